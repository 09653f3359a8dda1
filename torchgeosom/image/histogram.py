"""An image's distinct colours, so that work follows their number and not the pixels'."""

import torch
from torch import Tensor

from ..ops.runtime import chunks
from .color import to_uint8

_CODES = 1 << 24
_SORTED_PIXELS = 2_000_000  # up to here, sorting the pixels is quicker than a table of every code


class Histogram:
    """The distinct 8-bit colours of `(3, N)` or grey `(1, N)` pixels, with optional `(N,)` alpha.

    Attributes:
        colors: `(U, 3)` uint8.
        weight: `(U,)` float64, the number of pixels of each colour, or the sum of their alpha.
    """

    def __init__(self, pixels: Tensor, alpha: Tensor | None = None) -> None:
        codes = torch.empty(pixels.shape[1], dtype=torch.int32, device=pixels.device)
        for run in chunks(len(codes), 4, codes.device):
            red, green, blue = to_uint8(pixels[:, run]).expand(3, -1)
            codes[run] = blue.int().add_(green.int(), alpha=1 << 8).add_(red.int(), alpha=1 << 16)

        # A colour has a slot, and each pixel a key to it: its rank where sorted, or else its code.
        if len(codes) <= _SORTED_PIXELS:
            distinct, self._keys, counts = codes.unique(return_inverse=True, return_counts=True)
            self._slots = torch.arange(len(distinct), device=codes.device)
        else:
            table = codes.new_zeros(_CODES).index_add_(0, codes, codes.new_ones(1).expand_as(codes))
            self._keys, self._slots = codes, table.nonzero()[:, 0]
            distinct, counts = self._slots.int(), table[self._slots]
        self.colors = torch.stack([(distinct >> shift).byte() for shift in (16, 8, 0)]).T
        if alpha is None:
            self.weight = counts.double()
        else:
            self.weight = tally(self._keys, int(self._slots[-1]) + 1, alpha)[self._slots]

    def spread(self, values: Tensor) -> Tensor:
        """Give each pixel its colour's entry of `values` `(U,)`. A narrow dtype is the quicker."""
        table = values.new_empty(int(self._slots[-1]) + 1).index_copy_(0, self._slots, values)
        return table.index_select(0, self._keys)


def tally(bins: Tensor, count: int, values: Tensor, weight: Tensor | None = None) -> Tensor:
    """Sum `values * weight` `(N,)` into `count` bins in float64, without widening them all at once."""
    sums = values.new_zeros(count, dtype=torch.float64)
    for run in chunks(len(bins), 2, bins.device):
        terms = values[run].double()
        sums.scatter_add_(0, bins[run].long(), terms if weight is None else terms * weight[run])
    return sums
