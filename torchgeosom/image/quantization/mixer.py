"""Palettes prepared for dithering, which searches and mixes their entries as sRGB values."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...ops.runtime import chunks, product_dtype
from ...ops.search.scores import as_slabs, best_in_slabs

LUMA = 0.299, 0.587, 0.114

# The eye sees fine noise in luma far better than in chroma, so the search weighs a squared difference in
# luma this much more than one in a single channel.
_LUMA_WEIGHT = 5.0
_TRANSLUCENT_PENALTY = 1e8  # keeps opaque pixels from translucent entries


class Mixer(NamedTuple):
    """B palettes. Their entries are 8-bit sRGB values centred on mid-grey, and premultiplied by alpha."""

    entries: Tensor  # (B, C, K)
    reach: Tensor  # (B, 1, K): the largest error that mixing in an entry's neighbours can correct
    score_matrix: Tensor  # (B, K, F): its product with a query is highest for the nearest entry

    @staticmethod
    def of(palettes: Tensor) -> "Mixer":
        """From uint8 `(B, K, C)`."""
        entries = premultiplied(palettes.mT)
        weighted, luma = entries.clone(), luma_of(entries)
        for plane, share in zip(weighted.unbind(1), LUMA, strict=False):
            plane.add_(luma[:, 0], alpha=_LUMA_WEIGHT * share)
        offset = (weighted * entries).sum(1, keepdim=True) / -2
        matrix = torch.cat([weighted, offset, -_TRANSLUCENT_PENALTY * (palettes.mT[:, 3:] < 255)], 1)
        matrix = matrix.mT.contiguous().to(product_dtype(luma.dtype, luma.device))
        return Mixer(entries, _reach(entries), matrix)

    @property
    def coarse(self) -> bool:
        """Whether there are so few entries that dithering must keep the mean at any cost in noise."""
        return self.entries.shape[2] <= 8

    def new_query(self, sets: int, length: int) -> Tensor:
        """A query `(sets, F, length)`. The caller fills in colours, and for RGBA a last row: 1 if opaque."""
        return self.entries.new_ones(sets, self.score_matrix.shape[2], length)

    def nearest(self, query: Tensor) -> Tensor:
        """The entries `(B, 1, N)` for a query whose length is a multiple of `SLAB`."""
        slabs = as_slabs(query.to(self.score_matrix.dtype))
        return best_in_slabs(self.score_matrix.expand(len(query), -1, -1), slabs)

    @property
    def box(self) -> tuple[Tensor, Tensor]:
        """The lowest and highest value of each channel, `(B, C, 1)`. No mixture lies outside them."""
        return self.entries.aminmax(dim=2, keepdim=True)


def premultiplied(planes: Tensor) -> Tensor:
    """`(B, C, N)` uint8 as floats centred on mid-grey, with the colours scaled by alpha."""
    values = planes.float().sub_(127.5)
    if planes.shape[1] == 4:
        values[:, :3] *= planes[:, 3:] / 255
    return values


def luma_of(planes: Tensor) -> Tensor:
    """`(B, 1, N)` from `(B, C, N)`."""
    return planes[:, :1] * LUMA[0] + planes[:, 1:2] * LUMA[1] + planes[:, 2:3] * LUMA[2]


def _reach(entries: Tensor) -> Tensor:
    """For each of the entries `(B, C, K)`, the larger of two distances.

    One is 3/4 of the way to its third nearest entry, and the other half of the way to a channel's next level.
    """
    sets, channels, count = entries.shape
    steps = entries.new_empty(sets, 1, count)
    for rows in chunks(count, sets * channels * count, entries.device):
        gaps = (entries[:, :, rows, None] - entries[:, :, None]).abs_().amax(1)
        gaps = gaps.where(gaps > 0, torch.inf).topk(min(3, count), largest=False).values
        steps[:, 0, rows] = gaps.nan_to_num_(posinf=0).amax(2)
    levels = entries.sort(2).values.contiguous()
    higher = torch.searchsorted(levels, entries.contiguous(), right=True).clamp_(max=count - 1)
    lower = torch.searchsorted(levels, entries.contiguous()).sub_(1).clamp_(min=0)
    above, below = levels.gather(2, higher), levels.gather(2, lower)
    level_steps = torch.maximum(above - entries, entries - below).amax(1, keepdim=True)
    return torch.maximum(0.75 * steps, level_steps / 2)
