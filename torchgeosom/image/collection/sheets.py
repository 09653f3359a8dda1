"""Pictures of an image collection: contact sheets, and a map drawn with thumbnails."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from ...analysis import plot_labels, plot_thumbnails
from ...maps import Map
from ...ops.sums.cells import segment_argmin
from ..color import to_uint8, visible
from ..io.reading import read_image
from ..io.workers import in_threads

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIDE = 96
_ACROSS = 10


def thumbnails(paths: Sequence[Path]) -> Tensor:
    """Each image fitted into a square, `(N, 4, 96, 96)` uint8, with transparent margins."""

    def thumbnail(path: Path) -> Tensor:
        image = read_image(path, at_least=_SIDE)
        height, width = (max(1, side * _SIDE // max(image.shape[1:])) for side in image.shape[1:])
        image = interpolate(image[None], (height, width), mode="bilinear", antialias=True)[0]
        opaque = pad(to_uint8(visible(image)), (0, 0, 0, 0, 0, 1), value=255)
        top, left = (_SIDE - height) // 2, (_SIDE - width) // 2
        return pad(opaque, (left, _SIDE - width - left, top, _SIDE - height - top))

    return torch.stack(list(in_threads(thumbnail, paths)))


def contact_sheet(paths: Sequence[Path], most: int = 100) -> Tensor:
    """Up to `most` of the images, taken evenly from the list, in rows of ten on white: `(3, H, W)` uint8.

    Example:
        >>> from torchgeosom.image import sample_photograph
        >>> contact_sheet([sample_photograph()] * 3).shape
        torch.Size([3, 100, 300])
    """
    shown = min(most, len(paths))
    tiles = pad(thumbnails([paths[place * len(paths) // shown] for place in range(shown)]), (2, 2, 2, 2))
    across = min(_ACROSS, shown)
    tiles = pad(tiles, (0, 0, 0, 0, 0, 0, 0, -shown % across)).unflatten(0, (-1, across))
    return to_uint8(visible(tiles.permute(2, 0, 3, 1, 4).flatten(3, 4).flatten(1, 2)))


def plot_collection(
    som: Map, descriptors: Tensor, paths: Sequence[Path], *, ax: "Axes | None" = None
) -> "Axes":
    """Draw a labelled map: at each unit, the nearest of its images, framed in its cluster's colour.

    Example:
        >>> from torchgeosom.image import cluster_images, describe, sample_photograph
        >>> descriptors, paths, _ = describe([sample_photograph()] * 2)
        >>> ax = plot_collection(cluster_images(descriptors), descriptors, paths)
    """
    bmus = som.predict(descriptors)
    errors = som.geometry.error(descriptors.to(som.weight), som.weight[bmus])
    units = bmus.unique()
    nearest = segment_argmin(errors, bmus, len(som.weight))[units]
    tiles = torch.zeros(len(som.weight), 4, _SIDE, _SIDE, dtype=torch.uint8)
    tiles[units.cpu()] = thumbnails([paths[row] for row in nearest.tolist()])
    return plot_thumbnails(som, pad(tiles, (6, 6, 6, 6)), ax=plot_labels(som, ax=ax))
