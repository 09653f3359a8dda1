"""Superpixels: trained on a reduced image, and drawn at full resolution."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, pad

from ... import checks
from ...data.arrays import ArrayLike
from ...geometry import Euclidean
from ...lattice import Grid
from ...maps import Callback, Map
from ...maps.codebook import Codebook
from ...ops.runtime import chunks, no_autocast_no_compile
from ..bands import Scene, as_scene, principal_components, thin
from ..color import convert, to_float, to_uint8
from .connectivity import connected
from .filters import filled
from .levels import has_8_bits
from .painting import split_alpha
from .slic import EPOCHS, ImageLattice, Slic
from .upsampling import upsample

COUNT, COMPACTNESS = 1000, 10.0
MAX_COUNT = 100_000

_WORKING_PIXELS = 160_000  # larger images are reduced to about this; the merging cost was fitted at this size
_LEAST_SHARE = 1 / 6  # a fragment that covers less of a cell than this joins a neighbour
_NARROW_RANGE = 0.25  # a deep image whose values span less is stretched to this
# Principal components are scaled from this range to [0, 1], since borders are refined on 8-bit levels.
_COMPONENT_RANGE = 255
_TRANSPARENT_LIGHTNESS = -60  # added to transparent pixels, so that they differ from every colour


@no_autocast_no_compile
def superpixels(
    image: ArrayLike,
    count: int = COUNT,
    compactness: float = COMPACTNESS,
    *,
    mask: ArrayLike | None = None,
    bands: bool | None = None,
) -> Tensor:
    """Cut an image into about `count` connected patches of like colour, whose borders follow its edges.

    The method is SLIC ([Achanta et al. 2012](https://doi.org/10.1109/TPAMI.2012.120)): k-means on `|colour
    difference|^2 + (compactness / S)^2 |position difference|^2`, in CIELAB, where S is a patch's width.

    Args:
        image: `(C, H, W)` or `(B, C, H, W)`, as for `segment`.
        count: The units of the map, up to 100,000. A unit that wins separate areas gives a patch for each.
        compactness: The difference in CIELAB that costs as much as a patch's width. Higher is more regular.
        mask, bands: As for `segment`. Bands are scaled to the spread of a photograph in CIELAB.

    Returns:
        `(H, W)` or `(B, H, W)` int64, numbered from 0 in each image, in reading order. Masked pixels are -1.

    Example:
        >>> superpixels(torch.tensor([[[0.0, 0, 1, 1, 1, 1]] * 3]), 2)[0].tolist()
        [0, 0, 1, 1, 1, 1]
    """
    scene = as_scene(image, mask, bands)
    count = checks.count("count", count, maximum=MAX_COUNT)
    compactness = checks.number("compactness", compactness, 0.01)
    found = []
    for batch in batches(scene):
        patches = Superpixels(batch, count, compactness)
        labels = patches.labels(patches.fit())[0].long()
        found.append(labels.sub_(labels[:, :1, :1].clone()))
    labels = torch.cat(found).view_as(scene.image[..., 0, :, :])
    return labels if scene.valid is None else labels.masked_fill_(~scene.valid, -1)


def batches(scene: Scene, singly: bool = False) -> list[Scene]:
    """The images in batches of bounded memory. Bands and masks are worked on image by image."""
    batch = scene if scene.image.ndim == 4 else scene.part(None)
    if singly or scene.bands or scene.valid is not None:
        return [batch.part(slice(index, index + 1)) for index in range(len(batch.image))]
    return list(map(batch.part, chunks(len(batch.image), 4 * batch.fewest_pixels, batch.image.device)))


class Superpixels:
    """The superpixels of one of the `batches`. They cover masked pixels too, which are filled in.

    Attributes:
        colors: `(B, 3 or more, h, w)`: the reduced images in CIELAB, or their bands' principal components.
    """

    def __init__(self, batch: Scene, count: int, compactness: float = COMPACTNESS) -> None:
        self._images = images = _prepared(batch)
        self._valid = batch.valid
        area = images[0, 0].numel()
        self._valid_share = batch.fewest_pixels / area
        count = min(round(count / self._valid_share), MAX_COUNT)
        scale = math.sqrt(max(_WORKING_PIXELS, 36 * count) / area)
        height, width = (max(1, round(side * min(1, scale))) for side in images.shape[2:])
        self._small = images
        if scale < 1:
            planes = [adaptive_avg_pool2d(one.float(), (height, width)) for one in images.split(1, 1)]
            self._small = torch.cat(planes, 1) / (255 if images.dtype == torch.uint8 else 1)
        self.colors = (self._small - 0.5) * _COMPONENT_RANGE if batch.bands else _lab(self._small)
        cell = max(1, int(math.sqrt(height * width / count)), max(height, width) // count)
        least_area = _LEAST_SHARE * min(cell, height) * min(cell, width) * area / (height * width)
        self._least_area = min(least_area, batch.fewest_pixels)
        self._lattice = ImageLattice(self.colors, cell, compactness)

    def fit(self) -> Tensor:
        """Train the units, `(B, K, C + 2)`."""
        units = self._lattice.initial_units
        for _ in range(EPOCHS):
            units = self._lattice.step(units)
        return units

    def fit_map(self, callbacks: Sequence[Callback]) -> Map:
        """Train the units of a single image as a `Map`, which callbacks can observe."""
        lattice = self._lattice
        rule = Slic(width=self.colors.shape[3], cell=lattice.cell, compactness=lattice.compactness)
        som = Map(Grid(lattice.shape), Euclidean(), rule).to(self.colors)
        return som.fit(lattice.rows(), callbacks=callbacks)

    def nearest_units(self, som: Codebook, step: int) -> Tensor:
        """The BMU in that map of each pixel that `thin` keeps of the full image."""
        y, x = (
            thin(torch.arange(full, device=self.colors.device)[None], step)[0] * small // full
            for full, small in zip(self._images.shape[2:], self.colors.shape[2:], strict=True)
        )
        return som.predict(self._lattice.rows(y, x)).view(len(y), len(x))

    def labels(self, units: Tensor) -> tuple[Tensor, int]:
        """The units' connected patches at full resolution, numbered across the batch, and their count."""
        labels = self._lattice.labels(units)
        if self._small is not self._images:
            labels = upsample(labels, to_uint8(self._small), to_uint8(self._images))
        patches, count = connected(labels, self._least_area, self._valid)
        # In a pattern finer than a cell, every fragment is small, and they all merge. Such an image is cut
        # into plain cells instead.
        (rows, columns), firsts = self._lattice.shape, patches[:, 0, 0]
        few = firsts.diff(append=firsts.new_full((1,), count)) < self._valid_share * rows * columns / 2
        if not few.any():
            return patches, count
        y, x = (
            torch.arange(side, device=few.device) * cells // side
            for side, cells in zip(labels.shape[1:], (rows, columns), strict=True)
        )
        cells = (y[:, None] * columns + x).int()
        return connected(cells.where(few[:, None, None], labels), self._least_area, self._valid)


def _prepared(batch: Scene) -> Tensor:
    """Images on about [0, 1], with masked pixels filled in, and colours premultiplied by alpha.

    Bands become three or more principal components, and a picture with a narrow range is stretched.
    """
    images = batch.image
    if batch.bands:
        components = principal_components(batch.part(0))[None]
        images = pad(components, (0, 0, 0, 0, 0, max(0, 3 - components.shape[1]))) / _COMPONENT_RANGE + 0.5
    if batch.valid is not None:
        whole = filled(to_float(images), batch.valid[:, None])
        images = to_uint8(whole) if images.dtype == torch.uint8 else whole
    if batch.bands:
        return images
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
