"""The graph of adjacent regions. It records only sums, so merging two regions adds their rows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, normalize, pad

from ...ops.linkage import contract
from ...ops.runtime import product_dtype
from ...ops.search.scores import as_slabs, nearest_in_slabs
from ...ops.sums.cells import cell_sums
from ..quantization.splitting import SplittingChains
from .filters import blur, centre_pixels, gradients, halve, resize

COLORS = 32
_ORIENTATIONS, _CONTRASTS = 6, 4
TEXTONS = 1 + _ORIENTATIONS * _CONTRASTS
_PALETTE_PIXELS = 2048
_COLOR_BLUR = 5.0  # in CIELAB: a pixel also counts toward the palette entries within about this distance

# Takes images (B, C, h, w). Returns each pixel's entry, (B, h, w), and the entries' distances, (B, K, K).
PaletteMaker = Callable[[Tensor], tuple[Tensor, Tensor]]


class RegionGraph(NamedTuple):
    """The regions of a batch of images, and their borders. Areas and lengths are shares of the image's."""

    edges: Tensor  # (E, 2), the lower region first
    # (E, 5 or 6): sums along each border of 1, the fine gradient, two saliencies, weakness and any features
    borders: Tensor
    # (V, F): sums over each region of 1, CIELAB, position, gradient, three histograms, and any features
    regions: Tensor

    def contracted(self, labels: Tensor, count: int) -> "RegionGraph":
        return RegionGraph(
            *contract(self.edges, self.borders, labels, count), cell_sums(self.regions, labels, count)
        )

    def with_features(self, features: Tensor, owner: Tensor) -> "RegionGraph":
        """Add a network's maps `(B, C, h, w)`, read at each region's centre. `owner` `(V,)` is its image."""
        area, sizes = self.regions[:, :1], owner.bincount(minlength=len(features)).tolist()
        places = (2 * self.regions[:, 4:6] / area).flip(1).split(sizes)
        parts = []
        for maps, place in zip(features.split(1), places, strict=True):
            maps = maps - maps.mean((2, 3), keepdim=True)  # what all regions share cannot tell them apart
            sampled = grid_sample(maps, place[None, None], padding_mode="border", align_corners=False)
            values = sampled[0, :, 0].T
            parts.append(normalize(values.flatten(), dim=0).view_as(values) * math.sqrt(len(values)))
        values = torch.cat(parts)
        change = (values[self.edges[:, 0]] - values[self.edges[:, 1]]).norm(dim=1, keepdim=True)
        borders = torch.cat([self.borders, self.borders[:, :1] * change], 1)
        return RegionGraph(self.edges, borders, torch.cat([self.regions, area * values], 1))


def flat_palette(colors: Tensor) -> tuple[Tensor, Tensor]:
    """A `PaletteMaker` that trains as `quantize` does, with Euclidean distances."""
    planes = pad(colors.flatten(2), (0, 0, 0, 1), value=1)
    sample = planes[:, :-1, centre_pixels(_PALETTE_PIXELS, planes.shape[2], colors.device)].mT
    weight, pinned = torch.ones_like(sample[..., 0]), sample[0, :0]
    units = SplittingChains(sample, weight, COLORS, pinned, robust=False).units
    entries = nearest_in_slabs(units, as_slabs(planes.to(product_dtype(units.dtype, units.device))))
    distances = (units[:, :, None] - units[:, None]).norm(dim=3)
    return entries[:, 0, : planes.shape[2]].view_as(colors[:, 0]), distances


def owners(labels: Tensor, count: int) -> Tensor:
    """Each region's image `(V,)`, for `labels` `(B, H, W)` numbered across the batch in reading order."""
    index = torch.arange(count, dtype=labels.dtype, device=labels.device)
    return torch.searchsorted(labels[:, 0, 0].contiguous(), index, right=True) - 1


def region_graph(
    labels: Tensor,
    count: int,
    colors: Tensor,
    palette: PaletteMaker = flat_palette,
    valid: Tensor | None = None,
) -> RegionGraph:
    """Measure `count` regions `(B, H, W)` on their `valid` pixels in the reduced images `(B, C, h, w)`.

    The images are in CIELAB. For bands, the first three principal components take the place of L, a and b.
    """
    device, (height, width) = colors.device, colors.shape[2:]
    rows, columns = (centre_pixels(colors.shape[axis], labels.shape[axis], device) for axis in (-2, -1))
    cells, smoothed = labels[:, rows][:, :, columns].flatten().long(), blur(colors)
    if valid is not None:  # Masked pixels are summed into a spare region, which is dropped.
        cells = cells.where(valid[:, rows][:, :, columns].flatten(), count)

    def histogram(bins: Tensor, length: int) -> Tensor:
        counts = (cells * length + bins.flatten()).bincount(minlength=(count + 1) * length)
        return counts.view(-1, length)[:count].float()

    (fine_gradient, fine_textons), (gradient, textons) = _textons(colors), _textons(smoothed)
    y, x = ((torch.arange(side, device=device) + 0.5) / side - 0.5 for side in (height, width))
    planes = torch.broadcast_tensors(*colors[:, :3].unbind(1), y[:, None], x, gradient[:, 0])
    entries, distances = palette(colors)
    counts, dtype = histogram(entries, COLORS), product_dtype(colors.dtype, device)
    by_image = counts.to(dtype).split(owners(labels, count).bincount().tolist())
    kernels = distances.div(_COLOR_BLUR).square_().div_(-2).clamp_(min=-30).softmax(2)
    regions = [
        # A thin region may cover the centre of no reduced pixel.
        counts.sum(1, keepdim=True).clamp_(min=1e-3),
        cell_sums(torch.stack(planes).flatten(1).T, cells, count + 1)[:count],
        torch.cat([own @ kernel for own, kernel in zip(by_image, kernels.to(dtype), strict=True)]).float(),
        histogram(fine_textons, TEXTONS),
        histogram(textons, TEXTONS),
    ]
    half = blur(halve(smoothed))
    eighth = blur(halve(blur(halve(half))))
    saliencies = (resize(_saliency(level), colors.shape[2:]) for level in (half, eighth))
    edges, borders = _borders(labels, count, torch.cat([fine_gradient, *saliencies], 1))
    # Weakness sums the inverse of contrast, so a border's faintest stretches, as in soft shade, dominate it.
    roots, length = (regions[2] / regions[0]).sqrt_(), borders[:, :1]
    change = (roots[edges[:, 0]] - roots[edges[:, 1]]).norm(dim=1, keepdim=True)
    weakness = length / (change * borders[:, 2:3] / length + 0.1)
    return RegionGraph(edges, torch.cat([borders, weakness], 1), torch.cat(regions, 1) / (height * width))


def _textons(colors: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient of lightness `(B, 1, h, w)`, and its class by orientation and contrast; 0 is flat."""
    across, down = gradients(colors[:, :1])
    size = across.square().addcmul_(down, down).sqrt_()
    contrast = (size + 0.5).log2_().add_(1).mul_(0.8).floor_().clamp_(max=_CONTRASTS)
    orientation = torch.atan2(down, across).mul_(_ORIENTATIONS / math.pi).round_()
    orientation -= _ORIENTATIONS * (orientation / _ORIENTATIONS).floor_()
    return size, orientation.add_(contrast, alpha=_ORIENTATIONS).sub_(_ORIENTATIONS - 1).clamp_(min=0).long()


def _saliency(colors: Tensor) -> Tensor:
    """The colour gradient divided by its local mean. It is high on a lone edge and low in a texture."""
    across, down = gradients(colors)
    energy = across.square_().addcmul_(down, down)
    size = (energy[:, :1] + 4 * energy[:, 1:].sum(1, keepdim=True)).sqrt_()
    return size / resize(blur(halve(halve(size)), 1.5), size.shape[2:]).add_(1.5)


def _borders(labels: Tensor, count: int, maps: Tensor) -> tuple[Tensor, Tensor]:
    """The pairs of regions that touch at full resolution, and the sums of 1 and `maps` along each border."""
    (_, height, width), (small_height, small_width) = labels.shape, maps.shape[2:]
    flat, planes, pairs, terms = labels.flatten(), maps.transpose(0, 1).flatten(1), [], []
    for axis, step in (1, width), (2, 1):
        differs = labels != labels.roll(-1, axis)
        differs.select(axis, -1).fill_(False)
        first = differs.flatten().nonzero()[:, 0]
        sides = torch.stack([first, first + step])
        pairs.append(flat[sides].T.long())
        if (height, width) != (small_height, small_width):
            row, column = sides // width, sides % width  # rows are counted across the whole batch
            sides = row * small_height // height * small_width + column * small_width // width
        before, after = (planes.gather(1, side.expand(len(planes), -1)) for side in sides)
        terms.append(before.lerp_(after, 0.5))
    sums = pad(torch.cat(terms, 1), (0, 0, 1, 0), value=1).T / math.sqrt(height * width)
    return contract(torch.cat(pairs), sums, torch.arange(count, device=labels.device), count)
