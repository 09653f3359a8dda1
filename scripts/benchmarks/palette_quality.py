"""How palettes look beside libimagequant's, by three perceptual scores, and how large their files are."""

import argparse
import shutil
import subprocess
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from torchgeosom import quantize, write_image
from torchgeosom.image import PaletteImage
from torchgeosom.image.io.indexed import encode_indexed
from torchgeosom.image.results import paint

from .inputs import photograph, photographs
from .palettes import libimagequant
from .timing import Row


def scores(args: argparse.Namespace) -> Iterator[Row]:
    """Means over the photographs at 0.4 MP. Butteraugli needs libjxl's `butteraugli_main`."""
    images = [photograph(path, 0.4) for path in photographs(args.data)]
    for count, dither in product((32, 256), (0, 1)):
        theirs = [_their_result(image, count, dither) for image in images]
        cases = {
            "diffused" if dither else "undithered": [
                quantize(image, count, dither=dither) for image in images
            ]
        }
        if dither:
            cases["ordered"] = [quantize(image, count, dither=1, ordered=True) for image in images]
        cases[f"{next(iter(cases))}, no larger"] = [
            _within(_size(other), image, count, dither) for image, other in zip(images, theirs, strict=True)
        ]
        reference = _means(images, theirs)
        for name, results in cases.items():
            ours = _means(images, results)
            ratio = ours / reference
            note = (
                f"SSIMULACRA2 {ours[0]:.1f} ({ours[0] - reference[0]:+.1f}), Butteraugli x{ratio[1]:.2f}, "
                f"CIEDE2000 x{ratio[2]:.3f}, {ours[3] / 1000:.0f} kB (x{ratio[3]:.2f}), {ours[4]:.0f} colours"
            )
            yield Row(f"{count} colours, {name}", None, "libimagequant", None, note)


def _their_result(image: Tensor, count: int, dither: float) -> PaletteImage:
    indices, palette = libimagequant(image, count, dither)()
    labels = torch.frombuffer(bytearray(indices), dtype=torch.uint8).view(image.shape[1:])
    return paint(labels, torch.tensor(palette).byte().view(-1, 4)[:count, :3])


def _size(result: PaletteImage) -> int:
    """Both sides' bytes come from one PNG encoder."""
    return len(encode_indexed(result.indices, result.palette, "PNG"))


def _within(size: int, image: Tensor, count: int, dither: float) -> PaletteImage:
    """Our result with as many colours, up to `count`, as fit in `size` bytes."""
    while _size(result := quantize(image, count, dither=dither)) > size and count > 2:
        count = int(0.96 * count)
    return result


def _means(images: list[Tensor], results: list[PaletteImage]) -> Tensor:
    return torch.tensor([_measure(*pair) for pair in zip(images, results, strict=True)]).mean(0)


def _measure(image: Tensor, result: PaletteImage) -> list[float]:
    """SSIMULACRA2, Butteraugli's 3-norm, CIEDE2000 on every seventh pixel, bytes and colours."""
    from skimage.color import deltaE_ciede2000, rgb2lab
    from ssimulacra2 import compute_ssimulacra2

    with TemporaryDirectory() as folder:
        paths = [str(Path(folder, name)) for name in ("a.ppm", "b.ppm")]
        write_image(image, paths[0])
        write_image(result.image, paths[1])
        similarity, butteraugli = compute_ssimulacra2(*paths), torch.nan
        if shutil.which("butteraugli_main"):
            printed = subprocess.run(["butteraugli_main", *paths], capture_output=True, check=True).stdout
            butteraugli = float(printed.split()[-1])
    difference = deltaE_ciede2000(
        *(rgb2lab(one.flatten(1)[:, ::7].T.numpy()) for one in (image, result.image))
    )
    return [similarity, butteraugli, difference.mean(), _size(result), len(result.palette)]
