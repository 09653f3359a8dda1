"""An image's distinct colours, so that work follows their number and not the pixels'."""

from functools import cached_property

import torch
from torch import Tensor

from ..ops.cells import add_to_cells
from ..ops.runtime import chunks
from .color import to_uint8

_CODES = 1 << 24
_SORTED_PIXELS = 2_000_000  # up to here, sorting the pixels is quicker than a table of every code
_SAMPLED_PIXELS = 250_000
_SAMPLED_COLORS = 50_000  # with fewer, as in a drawing, a rare colour may well deserve an entry


class Histogram:
    """The distinct 8-bit colours of pixels: grey `(1, N)`, RGB `(3, N)` or RGBA `(4, N)`.

    With `sets`, the pixels are that many images of one size, each with colours of its own.

    Attributes:
        colors: `(U, 3)` or `(U, 4)` uint8, set by set.
        sizes: How many each set has.
    """

    def __init__(self, pixels: Tensor, weight: Tensor | None = None, sets: int = 1) -> None:
        channels = max(3, len(pixels))
        codes = torch.empty(pixels.shape[1], dtype=torch.int32, device=pixels.device)
        for run in chunks(len(codes), 4, codes.device):
            first, *others = to_uint8(pixels[:, run]).expand(channels, -1)
            code = codes[run].copy_(first)
            for plane in others:
                torch.add(plane, code, alpha=256, out=code)

        # Each pixel has a key to its colour: its rank where the codes are sorted, or else its code.
        self._given = weight
        self._slots: Tensor | None = None
        if sets > 1:
            firsts = torch.arange(sets + 1, device=codes.device) << 32
            codes = (codes.view(sets, -1) + firsts[:-1, None]).flatten()
        if len(codes) <= _SORTED_PIXELS or channels == 4 or sets > 1:
            distinct, self._keys, self._counts = codes.unique(return_inverse=True, return_counts=True)
        else:
            present = torch.zeros(_CODES, dtype=torch.bool, device=codes.device)
            for run in chunks(len(codes), 2, codes.device):
                present.index_fill_(0, codes[run].long(), True)
            self._keys, self._slots = codes, present.nonzero()[:, 0]
            distinct = self._slots.int()
        self.colors = _decoded(distinct, channels)
        self.sizes = (
            torch.searchsorted(distinct, firsts - 2**31).diff().tolist() if sets > 1 else [len(distinct)]
        )

    @cached_property
    def weight(self) -> Tensor:
        """`(U,)` float64: the number of pixels of each colour, or the sum of their given weights."""
        keys, given = self._keys, self._given
        if self._slots is None:
            return self._counts.double() if given is None else tally(keys, len(self.colors), given)
        if given is None:
            table = keys.new_zeros(_CODES).index_add_(0, keys, keys.new_ones(1).expand_as(keys))
            return table.gather(0, self._slots).double()
        return tally(keys, _CODES, given).gather(0, self._slots)

    def sampled(self) -> tuple[Tensor, Tensor, list[int]]:
        """Colours, weights and sizes that stand for these. Of millions of pixels, a sample is counted."""
        if self._slots is None or self._given is not None or len(self.colors) < _SAMPLED_COLORS:
            return self.colors, self.weight, self.sizes
        place = torch.arange(_SAMPLED_PIXELS, dtype=torch.float64, device=self._keys.device)
        place += (place * 0.6180339887).frac_()  # so that no stripe of the image is in step with the sample
        codes = self._keys.gather(0, place.mul_(len(self._keys) / _SAMPLED_PIXELS).long())
        distinct, counts = codes.unique(return_counts=True)
        return _decoded(distinct, 3), counts.double(), [len(counts)]

    def spread(self, values: Tensor) -> Tensor:
        """Give each pixel its colour's entry of `values` `(U,)`. A narrow dtype is the quicker."""
        if self._slots is None:
            return values.gather(0, self._keys)
        return values.new_empty(_CODES).index_copy_(0, self._slots, values).index_select(0, self._keys)


def _decoded(codes: Tensor, channels: int) -> Tensor:
    return torch.stack([(codes >> 8 * place).byte() for place in reversed(range(channels))]).T


def tally(bins: Tensor, count: int, values: Tensor, weight: Tensor | None = None) -> Tensor:
    """Sum `values * weight` `(N,)` into `count` bins in float64, without widening them all at once."""
    sums = values.new_zeros(count, dtype=torch.float64)
    for run in chunks(len(bins), 2, bins.device):
        terms = values[run].double()
        add_to_cells(sums, terms if weight is None else terms * weight[run], bins[run].long())
    return sums
