"""Keeping greys neutral.

A tint that goes unnoticed in a colourful area is obvious in a grey one. So in an image that has grey areas,
greys train palette entries of their own, and are then mapped and dithered to the neutral entries alone.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

GREY_SHARE = 0.01  # an image has grey areas if they cover more of it than this
_MARGIN = 96  # a grey this many levels darker or lighter than every neutral entry may take a tinted one


def tint(colors: Tensor) -> Tensor:
    """For uint8 colours `(*, C)`, the highest of red, green and blue minus the lowest. A grey has none."""
    red, green, blue = colors[..., :3].unbind(-1)
    return red.maximum(green).maximum(blue) - red.minimum(green).minimum(blue)


def as_grey(colors: Tensor) -> Tensor:
    """Colours `(*, C)` with their red and blue set to their green."""
    return torch.cat([colors[..., 1:2].expand_as(colors[..., :3]), colors[..., 3:]], -1)


def grey_shares(pixels: Tensor, most_tint: int = 0) -> Tensor:
    """The share of each uint8 RGB or RGBA image `(B, C, H, W)` that lies in grey areas, from a sample.

    An area is a block of grey pixels, since a colour photograph has single ones by chance. Transparent pixels
    do not count, nor do those near black or white, which are usually a backdrop or clipped light.
    """
    step = max(1, math.isqrt(pixels[0, 0].numel()) // 192)
    sample = pixels[..., ::step, ::step].contiguous().permute(0, 2, 3, 1)
    counted = (sample[..., 1] >= 32) & (sample[..., 1] < 240) & sample[..., 3:].ne(0).all(3)
    grey, share = (
        avg_pool2d(mask.float(), 4, ceil_mode=True) for mask in (tint(sample) <= most_tint, counted)
    )
    return (share * (grey == 1)).mean((1, 2))


def is_neutral(palette: Tensor) -> Tensor:
    """Whether each entry is opaque, and either grey or only slightly tinted and far from every grey entry.

    A palette of black, white and bluish greys is thus not reduced to black and white.
    """
    opaque, level = (palette[:, 3:] == 255).all(1), palette[:, 1].float()
    greys = level[opaque & (tint(palette) == 0)]
    gap = (level[:, None] - greys).abs().amin(1) if len(greys) else 0
    return opaque & (tint(palette) <= gap / 8)


def kept_neutral(colors: Tensor, palette: Tensor, most_tint: int = 0) -> Tensor:
    """Whether each of the colours `(U, C)` may take only the palette's neutral entries."""
    levels = palette[is_neutral(palette), 1].float()
    if len(levels) < 2:
        return torch.zeros_like(colors[:, 0], dtype=torch.bool)
    in_range = (colors[:, 1] > levels.min() - _MARGIN) & (colors[:, 1] < levels.max() + _MARGIN)
    return (tint(colors) <= most_tint) & in_range & (colors[:, 3:] == 255).all(1)
