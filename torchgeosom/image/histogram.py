"""An image's distinct colours, so that work follows their number and not the pixels'."""

from functools import cache, cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..ops.cells import add_to_cells, running_sums
from ..ops.runtime import chunks
from .color import to_uint8

_CODES = 1 << 24
_SORTED_PIXELS = 2_000_000  # up to here, sorting the pixels is quicker than a table of every code
_SAMPLED_PIXELS = 250_000
_SAMPLED_COLORS = 50_000  # with fewer, as in a drawing, a rare colour may well deserve an entry


class Histogram:
    """The distinct 8-bit colours of pixels: grey `(1, N)`, RGB `(3, N)` or RGBA `(4, N)`.

    Attributes:
        colors: `(U, 3)` or `(U, 4)` uint8.
    """

    def __init__(self, pixels: Tensor, weight: Tensor | None = None) -> None:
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
        if len(codes) <= _SORTED_PIXELS or channels == 4:
            distinct, self._keys, self._counts = codes.unique(return_inverse=True, return_counts=True)
        else:
            present = torch.zeros(_CODES, dtype=torch.bool, device=codes.device)
            for run in chunks(len(codes), 2, codes.device):
                present.index_fill_(0, codes[run].long(), True)
            self._keys, self._slots = codes, present.nonzero()[:, 0]
            distinct = self._slots.int()
        self.colors = _decoded(distinct, channels)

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

    def sampled(self) -> tuple[Tensor, Tensor]:
        """Colours and weights that stand for these. Of millions of pixels, an even sample is counted."""
        if self._slots is None or self._given is not None or len(self.colors) < _SAMPLED_COLORS:
            return self.colors, self.weight
        place = torch.arange(_SAMPLED_PIXELS, dtype=torch.float64, device=self._keys.device)
        place += (place * 0.6180339887).frac_()  # so that no stripe of the image is in step with the sample
        codes = self._keys.gather(0, place.mul_(len(self._keys) / _SAMPLED_PIXELS).long())
        distinct, counts = codes.unique(return_counts=True)
        return _decoded(distinct, 3), counts.double()

    def spread(self, values: Tensor) -> Tensor:
        """Give each pixel its colour's entry of `values` `(U,)`. A narrow dtype is the quicker."""
        if self._slots is None:
            return values.gather(0, self._keys)
        return values.new_empty(_CODES).index_copy_(0, self._slots, values).index_select(0, self._keys)


def _decoded(codes: Tensor, channels: int) -> Tensor:
    return torch.stack([(codes >> 8 * place).byte() for place in reversed(range(channels))]).T


def summarize(colors: Tensor, weight: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Merge distinct colours `(U, C)` into bins that are small where pixels are many, and never wide.

    Along a Z-order curve, a bin ends at every `size`-th part of the weight, and at every 16 levels.

    Returns:
        The bins' mean colours on [0, 1], their weights, and the share of each that is opaque.
    """
    if len(weight) > (draws := 12 * size):  # thin the lightest colours evenly
        step = weight.sum() / draws
        weight = (running_sums(weight) / step).floor_().diff(prepend=weight.new_zeros(1)).mul_(step)
    kept = weight.nonzero()[:, 0]
    planes = colors.T.gather(1, kept.expand(colors.shape[1], -1))
    spacing = _spaced_bits(len(planes), planes.device)
    curve, order = spacing.gather(1, planes.long()).sum(0, dtype=torch.int32).sort(stable=True)
    planes, weight = planes.gather(1, order.expand_as(planes)), weight.gather(0, kept.gather(0, order))

    opaque = planes[3:] == 255 if len(planes) == 4 else torch.ones_like(planes[:1])
    totals = pad(torch.cat([planes, opaque, torch.ones_like(opaque)]) * weight, (1, 0)).cumsum_(1)
    part, box = (totals[-1] * (size / totals[-1, -1])).long(), curve >> 4 * len(planes)
    ends = (part[1:-1] != part[:-2]) | (part[2:] != part[1:-1]) & (weight[1:] * size >= totals[-1, -1])
    edges = pad(ends | (box[1:] != box[:-1]), (1, 1), value=True).nonzero()[:, 0]
    sums = totals.gather(1, edges.expand(len(totals), -1)).diff(dim=1)
    return (sums[:-2] / (255 * sums[-1])).float().T, sums[-1].float(), (sums[-2] / sums[-1]).float()


@cache
def _spaced_bits(channels: int, device: torch.device) -> Tensor:
    """`(channels, 256)`: each byte's share of a place on the Z-order curve."""
    bit, byte = torch.arange(8, device=device), torch.arange(256, device=device)
    spaced = ((byte[:, None] >> bit & 1) << channels * bit).sum(1)
    return (spaced << torch.arange(channels, device=device)[:, None]).int()


def tally(bins: Tensor, count: int, values: Tensor, weight: Tensor | None = None) -> Tensor:
    """Sum `values * weight` `(N,)` into `count` bins in float64, without widening them all at once."""
    sums = values.new_zeros(count, dtype=torch.float64)
    for run in chunks(len(bins), 2, bins.device):
        terms = values[run].double()
        add_to_cells(sums, terms if weight is None else terms * weight[run], bins[run].long())
    return sums
