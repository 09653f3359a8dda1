"""An image's distinct colours, so that work scales with their number instead of the number of pixels."""

from functools import cached_property

import torch
from torch import Tensor

from ..ops.cells import add_to_cells
from ..ops.runtime import chunks
from .color import to_uint8

_CODES = 1 << 24
_SORTED_PIXELS = 2_000_000  # up to this many, sorting is faster than a table of all 2^24 colours
_SAMPLED_PIXELS = 250_000  # a larger sample gives a better palette, and a slower fit
_SAMPLED_COLORS = 50_000  # images with fewer, such as drawings, are not sampled: rare colours matter


class Histogram:
    """The distinct 8-bit colours of pixels: grey `(1, N)`, RGB `(3, N)` or RGBA `(4, N)`.

    With `sets`, the pixels are that many images of equal size, and each gets its own histogram.

    Attributes:
        colors: `(U, 3)` or `(U, 4)` uint8, concatenated over the sets.
        sizes: The number of colours in each set.
    """

    def __init__(self, pixels: Tensor, weight: Tensor | None = None, sets: int = 1) -> None:
        channels = max(3, len(pixels))
        codes = torch.empty(pixels.shape[1], dtype=torch.int32, device=pixels.device)
        for part in chunks(len(codes), 4, codes.device):
            first, *others = to_uint8(pixels[:, part]).expand(channels, -1)
            code = codes[part].copy_(first)
            for plane in others:
                torch.add(plane, code, alpha=256, out=code)

        # A pixel's key is its colour's rank if the codes are sorted, and the code itself if a table is used.
        self._pixel_weight = weight
        self._slots: Tensor | None = None
        if sets > 1:
            offsets = torch.arange(sets + 1, device=codes.device) << 32
            codes = (codes.view(sets, -1) + offsets[:-1, None]).flatten()
        if len(codes) <= _SORTED_PIXELS or channels == 4 or sets > 1:
            distinct, self._keys, self._counts = codes.unique(return_inverse=True, return_counts=True)
        else:
            present = torch.zeros(_CODES, dtype=torch.bool, device=codes.device)
            for part in chunks(len(codes), 2, codes.device):
                present.index_fill_(0, codes[part].long(), True)
            self._keys, self._slots = codes, present.nonzero()[:, 0]
            distinct = self._slots.int()
        self.colors = _decode(distinct, channels)
        self.sizes = [len(distinct)]
        if sets > 1:
            self.sizes = torch.searchsorted(distinct, offsets - 2**31).diff().tolist()

    @cached_property
    def weight(self) -> Tensor:
        """`(U,)` float64: the number of pixels of each colour, or the sum of their given weights."""
        keys, weight = self._keys, self._pixel_weight
        if self._slots is None:
            return (
                self._counts.double() if weight is None else weighted_bincount(keys, len(self.colors), weight)
            )
        if weight is None:
            table = keys.new_zeros(_CODES).index_add_(0, keys, keys.new_ones(1).expand_as(keys))
            return table.gather(0, self._slots).double()
        return weighted_bincount(keys, _CODES, weight).gather(0, self._slots)

    def sampled(self) -> tuple[Tensor, Tensor, list[int]]:
        """Colours, weights and sizes to train on: these, or those of a sample if the image is very large."""
        if self._slots is None or self._pixel_weight is not None or len(self.colors) < _SAMPLED_COLORS:
            return self.colors, self.weight, self.sizes
        position = torch.arange(_SAMPLED_PIXELS, dtype=torch.float64, device=self._keys.device)
        position += (position * 0.6180339887).frac_()  # golden-ratio jitter avoids aliasing with stripes
        codes = self._keys.gather(0, position.mul_(len(self._keys) / _SAMPLED_PIXELS).long())
        distinct, counts = codes.unique(return_counts=True)
        return _decode(distinct, 3), counts.double(), [len(counts)]

    def pixel_labels(self, labels: Tensor, count: int) -> Tensor:
        """Give each pixel its colour's label, of `count`, in the narrowest dtype, which is the fastest."""
        values = labels.to(torch.uint8 if count <= 2**8 else torch.int16 if count <= 2**15 else torch.int32)
        if self._slots is None:
            return values.gather(0, self._keys)
        return values.new_empty(_CODES).index_copy_(0, self._slots, values).index_select(0, self._keys)


def _decode(codes: Tensor, channels: int) -> Tensor:
    return torch.stack([(codes >> 8 * position).byte() for position in reversed(range(channels))]).T


def weighted_bincount(bins: Tensor, count: int, values: Tensor, weight: Tensor | None = None) -> Tensor:
    """Sum `values * weight` `(N,)` into `count` bins in float64, without widening them all at once."""
    sums = values.new_zeros(count, dtype=torch.float64)
    for part in chunks(len(bins), 2, bins.device):
        terms = values[part].double()
        add_to_cells(sums, terms if weight is None else terms * weight[part], bins[part].long())
    return sums
