"""Superpixels: trained on a reduced image, and drawn at full resolution."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ... import checks
from ...geometry import Euclidean
from ...lattice import Grid
from ...maps import Callback, Map
from ...ops.runtime import no_autocast_no_compile
from ..color import convert, to_float, to_uint8
from ..inputs import AnyImage, as_image, split_batch
from .connectivity import connected
from .levels import has_8_bits
from .painting import split_alpha
from .slic import EPOCHS, ImageLattice, Slic
from .upsampling import upsample

COUNT, COMPACTNESS = 1000, 10.0
MAX_COUNT = 100_000

_WORKING_PIXELS = 160_000  # larger images are reduced to about this; the merging cost was fitted at this size
_LEAST_SHARE = 1 / 6  # a fragment that covers less of a cell than this joins a neighbour
_NARROW_RANGE = 0.25  # a deep image whose values span less is stretched to this
_TRANSPARENT_LIGHTNESS = -60  # added to transparent pixels, so that they differ from every colour


@no_autocast_no_compile
def superpixels(image: AnyImage, count: int = COUNT, compactness: float = COMPACTNESS) -> Tensor:
    """Cut an image into about `count` connected patches of like colour, whose borders follow its edges.

    The method is SLIC (Achanta et al. 2012), in CIELAB.

    Args:
        image: `(C, H, W)` or `(B, C, H, W)`, as for `segment`.
        count: The units of the map, up to 100,000. A unit that wins separate areas gives a patch for each.
        compactness: The difference in CIELAB that costs as much as a patch's width. Higher is more regular.

    Returns:
        `(H, W)` or `(B, H, W)` int64, numbered from 0 in each image, in reading order.

    Example:
        >>> superpixels(torch.tensor([[[0.0, 0, 1, 1, 1, 1]] * 3]), 2)[0].tolist()
        [0, 0, 1, 1, 1, 1]
    """
    image = as_image(image, deep=True)
    count = checks.count("count", count, maximum=MAX_COUNT)
    compactness = checks.number("compactness", compactness, 0.01)
    found = []
    for batch in split_batch(image.reshape(-1, *image.shape[-3:])):
        patches = Superpixels(batch, count, compactness)
        labels = patches.labels(patches.fit())[0].long()
        found.append(labels.sub_(labels[:, :1, :1].clone()))
    return torch.cat(found).view(*image.shape[:-3], *image.shape[-2:])


class Superpixels:
    """The superpixels of images `(B, C, H, W)`.

    Attributes:
        colors: `(B, 3, h, w)`: the reduced images in CIELAB.
    """

    def __init__(self, images: Tensor, count: int, compactness: float = COMPACTNESS) -> None:
        self._images = _prepared(images)
        area = images[0, 0].numel()
        scale = math.sqrt(max(_WORKING_PIXELS, 36 * count) / area)
        height, width = (max(1, round(side * min(1, scale))) for side in images.shape[2:])
        self._small = self._images
        if scale < 1:
            planes = [adaptive_avg_pool2d(one.float(), (height, width)) for one in self._images.split(1, 1)]
            self._small = torch.cat(planes, 1) / (255 if self._images.dtype == torch.uint8 else 1)
        self.colors = _lab(self._small)
        cell = max(1, int(math.sqrt(height * width / count)), max(height, width) // count)
        self._least_area = _LEAST_SHARE * min(cell, height) * min(cell, width) * area / (height * width)
        self._lattice = ImageLattice(self.colors, cell, compactness)

    def fit(self, callbacks: Sequence[Callback] = ()) -> Tensor:
        """Train the units, `(B, K, 5)`. With callbacks, there must be one image, which a `Map` trains on."""
        lattice, units = self._lattice, self._lattice.initial_units
        if callbacks:
            rule = Slic(width=self.colors.shape[3], cell=lattice.cell, compactness=lattice.compactness)
            som = Map(Grid(lattice.shape), Euclidean(), rule).to(units)
            return som.fit(lattice.rows(), callbacks=callbacks).weight[None]
        for _ in range(EPOCHS):
            units = lattice.step(units)
        return units

    def labels(self, units: Tensor) -> tuple[Tensor, int]:
        """The units' connected patches at full resolution, numbered across the batch, and their count."""
        labels = self._lattice.labels(units)
        if self._small is not self._images:
            labels = upsample(labels, to_uint8(self._small), to_uint8(self._images))
        patches, count = connected(labels, self._least_area)
        # In a pattern finer than a cell, every fragment is small, and they all merge. Such an image is cut
        # into plain cells instead.
        (rows, columns), firsts = self._lattice.shape, patches[:, 0, 0]
        few = firsts.diff(append=firsts.new_full((1,), count)) < rows * columns / 2
        if not few.any():
            return patches, count
        y, x = (
            torch.arange(side, device=few.device) * cells // side
            for side, cells in zip(labels.shape[1:], (rows, columns), strict=True)
        )
        return connected((y[:, None] * columns + x).int().where(few[:, None, None], labels), self._least_area)


def _prepared(images: Tensor) -> Tensor:
    """The images with a narrow range stretched, and with their colours premultiplied by alpha."""
    colors, alpha = split_alpha(images)
    if images.is_floating_point() and not has_8_bits(colors.flatten(0, 1).flatten(1)):
        low, high = _range(colors.flatten(1).float())[..., None, None, None]
        stretched = ((colors - low) * (_NARROW_RANGE / (high - low).clamp(min=1e-6)) + 0.4).clamp_(0, 1)
        colors = stretched.where(high - low < _NARROW_RANGE, colors)
    if not alpha.numel():
        return colors
    premultiplied = torch.cat([to_float(colors) * to_float(alpha), to_float(alpha)], 1)
    return to_uint8(premultiplied) if images.dtype == torch.uint8 else premultiplied


def _range(values: Tensor) -> Tensor:
    """`(2, B)`: the lowest and highest of each row of `(B, N)`, ignoring 0.1% at each end as hot pixels."""
    sample = values[:, :: 1 + values.shape[1] // 30_000].sort(1).values
    spared = sample.shape[1] // 1000
    return sample[:, [spared, -1 - spared]].T


def _lab(images: Tensor) -> Tensor:
    sets, channels, height, width = images.shape
    rgb = split_alpha(images)[0].expand(-1, 3, -1, -1).transpose(0, 1).flatten(1)
    lab = convert(rgb.T, "rgb_to_lab").T.view(3, sets, height, width).transpose(0, 1).contiguous()
    if channels % 2 == 0:
        lab[:, 0] += _TRANSPARENT_LIGHTNESS * (1 - to_float(images[:, -1]))
    return lab
