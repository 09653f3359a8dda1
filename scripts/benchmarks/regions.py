"""`segment(by="region")` beside scikit-image's `felzenszwalb`: scores on the Berkeley images, and speed."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from torchgeosom import metrics, segment
from torchgeosom.image import read_frames

from .inputs import photograph, photographs
from .timing import Row, peak_memory, timed


class Example(NamedTuple):
    image: Tensor  # (3, H, W) uint8
    truth: Tensor  # (P, H, W): each person's segmentation


def bsds(data: Path, split: str) -> list[Example]:
    """A split of BSDS500 (Martin et al. 2001; Arbeláez et al. 2011), from `bsds.zip`."""
    examples = []
    with ZipFile(data / "bsds.zip") as archive:
        names = sorted(name for name in archive.namelist() if Path(name).parent.name == split)
        for photo in (name for name in names if name.endswith(".jpg")):
            people = [
                np.array(Image.open(archive.open(name)))
                for name in names
                if name.startswith(f"{photo[:-4]}-")
            ]
            examples.append(
                Example(read_frames(archive.read(photo)).images[0], torch.tensor(np.array(people, np.int64)))
            )
    return examples


def scores(labels: Tensor, truth: Tensor) -> list[float]:
    measures = metrics.covering, metrics.rand_index, metrics.variation_of_information
    return [measure(labels, truth).item() for measure in measures]


def network_features(name: str) -> Callable[[Tensor], Tensor]:
    """A timm transformer's last map of an image, at about the image's own size."""
    import timm

    model = timm.create_model(name, pretrained=True, dynamic_img_size=True).eval()

    @torch.no_grad()
    def features(image: Tensor) -> Tensor:
        size = [14 * round(side / 14) for side in image.shape[1:]]
        pixels = interpolate((image[None] / 255 - 0.45) / 0.225, size, mode="bilinear")
        return model.forward_intermediates(pixels, 1, norm=True, intermediates_only=True)[0][0]  # type: ignore[operator]

    return features


def quality(args: argparse.Namespace) -> Iterator[Row]:
    """On the val images, which the weights were not fitted to."""
    if args.data is None or not (args.data / "bsds.zip").exists():
        return
    examples = bsds(args.data, "val")
    ours = timed(lambda: [_regions(one.image.to(args.device)).cpu() for one in examples], 1)
    theirs = timed(lambda: [_felzenszwalb(one.image) for one in examples], 0)
    notes = []
    for results in ours.result, theirs.result:
        table = torch.tensor(
            [scores(labels, one.truth) for labels, one in zip(results, examples, strict=True)]
        )
        notes.append(" / ".join(f"{value:.3f}" for value in table.mean(0)))
    note = "covering / Rand index / variation of information {}, against {}".format(*notes)
    yield Row(f"regions, {len(examples)} images of 481 x 321", ours, "felzenszwalb", theirs, note)


def speed(args: argparse.Namespace) -> Iterator[Row]:
    path = photographs(args.data)[-1]
    for megapixels in 0.4, 12:
        image = photograph(path, megapixels)
        ours = timed(partial(_regions, image.to(args.device)), args.repeats)
        note = peak_memory(partial(_regions_of_file, path)) if megapixels > 1 else ""
        yield Row(
            f"regions, {megapixels} MP", ours, "felzenszwalb", timed(partial(_felzenszwalb, image), 0), note
        )


def _regions(image: Tensor) -> Tensor:
    return segment(image, by="region").indices


def _regions_of_file(path: Path) -> None:
    _regions(photograph(path, 12))


def _felzenszwalb(image: Tensor) -> Tensor:
    from skimage.segmentation import felzenszwalb

    return torch.tensor(felzenszwalb(image.permute(1, 2, 0).numpy(), scale=500, sigma=0.8, min_size=1500))
