"""Enlarging a label map so that its borders follow the edges of the full image."""

import torch
from torch import Tensor

from ...ops.runtime import chunks, empty_large

_PULL = 3  # the colour difference, in levels of a channel, that costs as much as a small pixel's width


def upsample(labels: Tensor, small: Tensor, full: Tensor) -> Tensor:
    """Give each pixel the label of the most alike of the four small pixels around it.

    Args:
        labels: `(B, h, w)` int32.
        small: `(B, C, h, w)` uint8: the image that they label.
        full: `(B, C, H, W)` uint8.

    Returns:
        `(B, H, W)` int32.
    """
    sets, _, height, width = full.shape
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


def _two_nearest(count: int, length: int, device: torch.device) -> list[tuple[Tensor, Tensor]]:
    """For each of `length` pixels, the two nearest of `count` small ones, and the cost of the distance to each."""
    position = (torch.arange(length, device=device) + 0.5) * (count / length) - 0.5
    nearest = [position.floor().clamp(min=0), position.ceil().clamp(max=count - 1)]
    return [(index.long(), (_PULL * (position - index).abs()).round().byte()) for index in nearest]
