"""An image's distinct colours, so that work scales with their number instead of the number of pixels."""

from functools import cached_property

import torch
from torch import Tensor

from ..ops.runtime import chunks, empty_large, wide_dtype, widen
from ..ops.sums.cells import add_to_cells
from .color import to_uint8

_CODES = 1 << 24
_SORTED_PIXELS = 2_000_000  # up to this many, sorting is faster than a table of all 2^24 colours


class Histogram:
    """The distinct 8-bit colours of pixels: grey `(1, N)`, RGB `(3, N)` or RGBA `(4, N)`.

    With `sets`, the pixels are that many images of equal size, and each gets its own histogram.

    Attributes:
        colors: `(U, 3)` or `(U, 4)` uint8, concatenated over the sets.
        sizes: The number of colours in each set.
    """

    def __init__(self, pixels: Tensor, sets: int = 1) -> None:
        channels, codes = max(3, len(pixels)), _encode(pixels)
        # A pixel's key is its colour's rank if the codes are sorted, and the code itself if a table is used.
        self._slots: Tensor | None = None
        if sets > 1:
            offsets = torch.arange(sets + 1, device=codes.device) << 32
            codes = (codes.view(sets, -1) + offsets[:-1, None]).flatten()
        if len(codes) <= _SORTED_PIXELS or channels == 4 or sets > 1:
            self._distinct, self._keys = codes.unique(return_inverse=True)
        else:
            present = empty_large(_CODES, torch.bool, codes.device).zero_()
            for part in chunks(len(codes), 2, codes.device):
                present.index_fill_(0, codes[part].long(), True)
            self._keys, self._slots = codes, present.nonzero()[:, 0]
            self._distinct = self._slots.int()
        shifts = reversed(range(0, 8 * channels, 8))
        self.colors = torch.stack([(self._distinct >> shift).byte() for shift in shifts]).T
        self.sizes = [len(self._distinct)]
        if sets > 1:
            self.sizes = torch.searchsorted(self._distinct, offsets - 2**31).diff().tolist()

    @cached_property
    def counts(self) -> Tensor:
        """`(U,)` float64: the number of pixels of each colour."""
        return self.sums(self._keys.new_ones(1, dtype=torch.int32).expand_as(self._keys))

    def sums(self, values: Tensor) -> Tensor:
        """`(U,)` float64: the sum of the pixels' `values` `(N,)` for each colour."""
        length = len(self.colors) if self._slots is None else _CODES
        if values.dtype == torch.int32:  # summing in int32 halves the memory traffic of float64
            table = values.new_zeros(length).index_add_(0, self._keys, values)
        else:
            table = weighted_bincount(self._keys, length, values)
        return widen(table if self._slots is None else table.gather(0, self._slots))

    def is_among(self, colors: list[Tensor]) -> Tensor:
        """`(U,)`: whether each colour is among its own set's `colors` `(K, C)`."""
        codes = _encode(torch.cat(colors).T).to(self._distinct.dtype)
        if len(colors) > 1:
            parts = codes.split([len(own) for own in colors])
            codes = torch.cat([own + (index << 32) for index, own in enumerate(parts)])
        place = torch.searchsorted(self._distinct, codes).clamp_(max=len(self._distinct) - 1)
        matches = (self._distinct[place] == codes).int()
        return matches.new_zeros(len(self._distinct)).index_add_(0, place, matches) > 0

    def pixel_labels(self, labels: Tensor, count: int) -> Tensor:
        """Give each pixel its colour's label. The dtype is the narrowest that holds `count`, for speed."""
        values = labels.to(torch.uint8 if count <= 2**8 else torch.int16 if count <= 2**15 else torch.int32)
        if self._slots is None:
            return values.gather(0, self._keys)
        table = empty_large(_CODES, values.dtype, values.device).scatter_(0, self._slots, values)
        found = empty_large(len(self._keys), values.dtype, values.device)
        for part in chunks(len(found), 2, found.device):
            torch.gather(table, 0, self._keys[part].long(), out=found[part])
        return found


def _encode(pixels: Tensor) -> Tensor:
    """Each pixel's channels as the bytes of an int32."""
    codes = empty_large(pixels.shape[1], torch.int32, pixels.device)
    for part in chunks(len(codes), 4, codes.device):
        first, *others = to_uint8(pixels[:, part]).expand(max(3, len(pixels)), -1)
        code = codes[part].copy_(first)
        for plane in others:
            torch.add(plane, code, alpha=256, out=code)
    return codes


def weighted_bincount(bins: Tensor, count: int, values: Tensor, weight: Tensor | None = None) -> Tensor:
    """Sum `values * weight` `(N,)` into `count` bins in float64, without widening them all at once."""
    sums = values.new_zeros(count, dtype=wide_dtype(values.device))
    for part in chunks(len(bins), 2, bins.device):
        terms = widen(values[part])
        add_to_cells(sums, terms if weight is None else terms * weight[part], bins[part].long())
    return sums
