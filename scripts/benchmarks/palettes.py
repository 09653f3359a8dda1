"""`quantize` beside libimagequant, and its command beside pngquant."""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from torchgeosom import quantize, write_image

from .inputs import photograph, photographs
from .timing import Row, Timing, peak_memory, timed


def in_process(args: argparse.Namespace) -> Iterator[Row]:
    """Means over the photographs at 0.4 MP, and over every third of them at 12 MP."""
    paths = photographs(args.data)
    for megapixels, chosen, repeats in (0.4, paths, args.repeats), (12, paths[::3], args.repeats // 4):
        images = [photograph(path, megapixels) for path in chosen]
        for count, dither in product((32, 256), (0, 1)):
            theirs = _each([libimagequant(image, count, dither) for image in images], repeats // 2)
            for ordered in (False, True) if dither else (False,):
                settings = {"colors": count, "dither": dither, "ordered": ordered}
                ours = _each(
                    [partial(_discarded, image.to(args.device), settings) for image in images], repeats
                )
                how = ", ordered" if ordered else ", diffused" if dither else ""
                note = peak_memory(partial(_quantize_file, paths[0])) if megapixels > 1 and not dither else ""
                yield Row(
                    f"quantize, {count} colours{how}, {megapixels} MP", ours, "libimagequant", theirs, note
                )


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


def libimagequant(image: Tensor, count: int, dither: float) -> Callable[[], tuple[bytes, list[int]]]:
    """The peer's call, with its input ready. It gives the indices and the RGBA palette."""
    from imagequant import quantize_raw_rgba_bytes

    pixels = torch.cat([image, torch.full_like(image[:1], 255)]).permute(1, 2, 0).numpy().tobytes()
    return partial(
        quantize_raw_rgba_bytes, pixels, *image.shape[:0:-1], dithering_level=dither, max_colors=count
    )


def _discarded(image: Tensor, settings: dict[str, Any]) -> None:
    quantize(image, **settings)


def _quantize_file(path: Path) -> None:
    quantize(photograph(path, 12))
