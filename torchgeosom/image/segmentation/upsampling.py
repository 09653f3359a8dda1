"""Enlarging a label map so that its borders follow the edges of the full image."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...ops.runtime import chunks, empty_large
from ...ops.sums.cells import plane_sums

_PULL = 3  # a distance of one reduced pixel costs as much as a colour difference of this many levels


def upsample(labels: Tensor, small: Tensor, full: Tensor) -> Tensor:
    """Each full-size pixel chooses among the labels of the four reduced pixels around it, by mean colour.

    Args:
        labels: `(B, h, w)` int32.
        small: `(B, C, h, w)` uint8: the image that they label.
        full: `(B, C, H, W)` uint8.

    Returns:
        `(B, H, W)` int32.
    """
    sets, _, height, width = full.shape
    small = _mean_colors(labels, small)
    rows, columns = (
        _two_nearest(*sides, full.device) for sides in zip(labels.shape[1:], (height, width), strict=True)
    )
    widened = [(small[..., column], labels[..., column], cost) for column, cost in columns]
    found = empty_large((sets, height, width), labels.dtype, labels.device)
    for band in chunks(height, 4 * sets * width, full.device):
        pixels, best, least = full[:, :, band].contiguous(), found[:, band].zero_(), None
        for row, row_cost in rows:
            for colors, candidates, column_cost in widened:
                color = colors.index_select(2, row[band])
                cost = color.maximum(pixels).sub_(color.minimum(pixels)).amax(1).clamp_(max=255 - 2 * _PULL)
                cost.add_(row_cost[band, None]).add_(column_cost)
                change = candidates.index_select(1, row[band]).sub_(best)
                best += change if least is None else change.mul_(cost < least)
                least = cost if least is None else least.minimum(cost)
    return found


def _mean_colors(labels: Tensor, small: Tensor) -> Tensor:
    """Replace each pixel by its label's mean colour, because a pixel on an edge mixes both sides."""
    planes, cells = pad(small.flatten(2).float(), (0, 0, 0, 1), value=1), labels.flatten(1)[:, None].long()
    sums = plane_sums(planes, cells, int(labels.max()) + 1)
    means = (sums[:, :-1] / sums[:, -1:].clamp(min=1)).round_().byte()
    return means.gather(2, cells.expand(-1, small.shape[1], -1)).view_as(small)


def _two_nearest(count: int, length: int, device: torch.device) -> list[tuple[Tensor, Tensor]]:
    """For each of `length` pixels, the two nearest of `count` small ones, and their distance costs."""
    position = (torch.arange(length, device=device) + 0.5) * (count / length) - 0.5
    nearest = [position.floor().clamp(min=0), position.ceil().clamp(max=count - 1)]
    return [(index.long(), (_PULL * (position - index).abs()).round().byte()) for index in nearest]
