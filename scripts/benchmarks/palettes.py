"""`quantize` beside libimagequant, and its command beside pngquant."""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from torchgeosom import metrics, quantize, write_image

from .inputs import by_colours, colours, photograph, photographs
from .timing import Row, Timing, peak_memory, timed


def in_process(args: argparse.Namespace) -> Iterator[Row]:
    """Means over the photographs at 0.4 MP, then those with the fewest and the most colours at 12 MP."""
    images = [photograph(path, 0.4) for path in photographs(args.data)]
    for count in 16, 64, 256:
        theirs = _each([_libimagequant(image, count) for image in images], args.repeats // 2)
        painted = [_painted(result, image) for result, image in zip(theirs.result, images, strict=True)]
        error, psnr = _quality(images, painted)
        for space in "lab", "rgb":
            calls = [partial(quantize, image.to(args.device), count, space=space) for image in images]
            ours = _each(calls, args.repeats)
            our_error, our_psnr = _quality(images, [result.image.cpu() for result in ours.result])
            note = f"CIEDE2000 x{our_error / error:.3f}, PSNR {our_psnr - psnr:+.2f} dB"
            yield Row(f"quantize, {count} colours, {space}, 0.4 MP", ours, "libimagequant", theirs, note)
    for path in by_colours(args.data):
        image = photograph(path, 12)
        for count in 16, 64, 256:
            ours = timed(partial(quantize, image.to(args.device), count), args.repeats)
            theirs = timed(_libimagequant(image, count), args.repeats // 4)
            note = peak_memory(partial(_quantize_file, path)) if count == 256 else ""
            case = f"quantize, {count} colours, 12 MP of {colours(image):,}"
            yield Row(case, ours, "libimagequant", theirs, note)


def command(args: argparse.Namespace) -> Iterator[Row]:
    """Whole processes on PNG files, without dithering. pngquant gets a process for each core."""
    if not shutil.which("pngquant"):
        return
    images = [photograph(path, 0.4) for path in photographs(args.data)]
    for count in 1, 100:
        with TemporaryDirectory() as scratch:
            paths = [Path(scratch, "in", f"{number}.png") for number in range(count)]
            for number, path in enumerate(paths):
                write_image(images[number % len(images)].roll(number, 2), path)
            line = [sys.executable, "-m", "torchgeosom", "quantize", f"{scratch}/in", "-o", f"{scratch}/out"]
            ours = timed(partial(_run, [*line, "--force", "--device", args.device]), 0)
            theirs = timed(partial(_pngquant, paths), 0)
            sizes = [
                sum(one.stat().st_size for one in Path(scratch).glob(pattern))
                for pattern in ("in/*[0-9].png", "out/*", "in/*-q.png")
            ]
        note = "{:,} bytes become {:,}, against {:,}".format(*sizes)
        yield Row(f"torchgeosom quantize, {count} of 0.4 MP", ours, "pngquant", theirs, note)


def _run(line: list[str]) -> None:
    subprocess.run(line, check=True, capture_output=True)


def _pngquant(paths: list[Path]) -> None:
    cores = min(len(paths), torch.get_num_threads())
    lines = [
        ["pngquant", "--nofs", "--force", "--ext", "-q.png", *map(str, paths[core::cores])]
        for core in range(cores)
    ]
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(_run, lines))


def _each(calls: list[Any], repeats: int) -> Timing:
    """The mean time of a call."""
    first, typical, results = timed(lambda: [call() for call in calls], repeats)
    return Timing(first / len(calls), typical / len(calls), results)


def _libimagequant(image: Tensor, count: int) -> Callable[[], Any]:
    from imagequant import quantize_raw_rgba_bytes

    pixels = torch.cat([image, torch.full_like(image[:1], 255)]).permute(1, 2, 0).numpy().tobytes()
    return partial(quantize_raw_rgba_bytes, pixels, *image.shape[:0:-1], dithering_level=0, max_colors=count)


def _painted(result: tuple[bytes, list[int]], like: Tensor) -> Tensor:
    indices, palette = (
        torch.frombuffer(bytearray(result[0]), dtype=torch.uint8),
        torch.tensor(result[1]).byte(),
    )
    return palette.view(-1, 4)[indices.long(), :3].T.reshape(like.shape)


def _quality(originals: list[Tensor], results: list[Tensor]) -> tuple[float, float]:
    """The mean CIEDE2000, on every seventh pixel, and the mean PSNR."""
    from skimage.color import deltaE_ciede2000, rgb2lab

    pairs = list(zip(originals, results, strict=True))
    errors = [
        deltaE_ciede2000(*(rgb2lab(one.flatten(1)[:, ::7].T.numpy()) for one in pair)).mean()
        for pair in pairs
    ]
    return mean(errors), mean(metrics.psnr(*pair).item() for pair in pairs)


def _quantize_file(path: Path) -> None:
    quantize(photograph(path, 12))
