"""Float images as 256 levels a channel, placed where the image's own values lie."""

import torch
from torch import Tensor

from ...ops.runtime import chunks
from ...ops.sums.cells import cell_sums
from ..color import to_uint8

_STEPS = 1 << 18  # across a channel's range; finer than the steps of a 16-bit file


def to_levels(pixels: Tensor) -> tuple[Tensor, Tensor | None]:
    """Pixels `(C, N)` as uint8 levels, and the levels' values `(C, 256)`, or None if they are `level / 255`.

    Rounding to 8 bits would merge the values of a 12-bit scan or of a thermal image, which span a few levels.
    """
    if pixels.dtype == torch.uint8 or has_8_bits(pixels):
        return pixels, None
    levels, values = zip(*map(_channel_levels, pixels), strict=True)
    return torch.stack(levels), torch.stack(values)


def has_8_bits(pixels: Tensor) -> bool:
    """Whether floats `(C, N)` are all multiples of 1 / 255."""
    tolerance = max(1e-6, torch.finfo(pixels.dtype).eps / 2)
    parts = (pixels[:, part] for part in chunks(pixels.shape[1], 8, pixels.device))
    return all((to_uint8(part) / 255 - part).abs_().amax() <= tolerance for part in parts)


def _channel_levels(plane: Tensor) -> tuple[Tensor, Tensor]:
    """A value's level averages its position in the range with its quantile, which outliers do not move."""
    low, high = plane.float().aminmax()
    step = ((high - low) / (_STEPS - 1)).clamp(min=1e-30)
    steps = (plane.float() - low).div_(step).round_().int()
    table = steps.bincount(minlength=_STEPS)
    present = table.nonzero()[:, 0]
    counts = table[present].double()
    level = torch.arange(len(present), device=plane.device)
    if len(present) > 256:
        quantile = (counts.cumsum(0) - counts / 2) / len(plane)
        level = (128 * (quantile + present / _STEPS)).long().clamp_(max=255)
    sums = cell_sums(torch.stack([counts * present, counts], 1), level, 256)
    values = low + step * (sums[:, 0] / sums[:, 1].clamp(min=1)).float()
    return table.byte().index_copy_(0, present, level.byte()).index_select(0, steps), values
