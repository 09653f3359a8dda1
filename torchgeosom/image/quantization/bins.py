"""Distinct colours merged into the few thousand bins that a palette is trained on."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from ...ops.runtime import widen
from ...ops.sums.cells import cumsum
from ...ops.sync import CPU, to_device
from .greys import tint

_LEAST_BINS, _BINS_PER_ENTRY = 2048, 20  # more bins give a better palette, and a slower fit
_COLORS_PER_BIN = 8


class Bins(NamedTuple):
    """The bins of one set of colours."""

    points: Tensor  # (N, C): their mean colours
    weight: Tensor  # (N,): comparable only within the set
    opaque: Tensor  # (N,): the share of that weight which is opaque
    colors: Tensor  # (N, C) uint8: a colour from each bin, which the image really has
    own_weight: Tensor  # (N,): the weight of that colour


def summarize(
    colors: Tensor, weight: Tensor, sizes: list[int], entries: int, embed: Callable[..., Tensor]
) -> list[Bins]:
    """Merge each set's colours into bins. A bin is narrower where the colours have more pixels.

    The colours are sorted along a Z-order curve, which is cut into pieces of equal weight. It is also cut
    wherever it leaves a cube of 16 levels. All sums are of integers, so a set's bins do not depend on
    the other sets.

    Args:
        colors: `(U, C)` uint8, set by set.
        weight: `(U,)` float64: integers, not all 0 in any set.
        sizes: The colours in each set.
        entries: The length of the palettes, which sets the number of bins.
        embed: Maps all bins' mean colours on [0, 1], their opaque shares and their grey shares to points.
    """
    parts = _LEAST_BINS + _BINS_PER_ENTRY * entries
    owner, place, weight = _subsampled(weight, sizes, _COLORS_PER_BIN * parts, entries)
    planes = colors.T.gather(1, place.expand(colors.shape[1], -1))
    curve = _spaced_bits(len(planes), planes.device).gather(1, planes.long()).sum(0, dtype=torch.int32)
    curve, order = (curve if len(sizes) == 1 else curve + (owner << 32)).sort(stable=True)
    planes, weight = planes.gather(1, order.expand_as(planes)), weight.gather(0, order)

    opaque = planes[3:] == 255 if len(planes) == 4 else torch.ones_like(planes[:1])
    # Running sums of the weight times: each channel, being opaque, being grey, and 1.
    totals = pad(
        torch.cat([planes, opaque, tint(planes.T)[None] == 0, torch.ones_like(opaque)]), (1, 0)
    ).long()
    totals.mul_(pad(weight.long(), (1, 0))).cumsum_(1)
    sets = torch.arange(len(sizes) + 1, device=owner.device)
    starts = totals[-1].gather(0, torch.searchsorted(owner, sets))
    unit, box = (parts / widen(starts.diff())).gather(0, owner), curve >> 4 * len(planes)
    before = totals[-1, :-1] - starts.gather(0, owner)
    part = widen(before).mul_(unit).floor_()  # the weight quantile in which a colour starts
    heavy = (weight * unit)[1:] >= 1  # a colour that fills a whole quantile is a bin by itself
    ends = (part[1:] != part[:-1]) | heavy | (box[1:] != box[:-1])
    if min(sizes) <= parts:  # in a set of few colours, every colour is a bin
        ends |= to_device(torch.tensor(sizes, device=CPU) <= parts, owner.device).gather(0, owner[1:])
    edges = pad(ends, (1, 1), value=True).nonzero()[:, 0]
    sums = widen(totals.gather(1, edges.expand(len(totals), -1)).diff(dim=1))
    counts = torch.searchsorted(owner.gather(0, edges[:-1]), sets).diff().tolist()
    means, (opaque, grey) = (sums[:-3] / (255 * sums[-1])).float().T, (sums[-3:-1] / sums[-1]).float()
    firsts = planes.gather(1, edges[:-1].expand(len(planes), -1)).T, weight.gather(0, edges[:-1]).float()
    fields = embed(means, opaque, grey), sums[-1].float(), opaque, *firsts
    return [Bins(*parts) for parts in zip(*(field.split(counts) for field in fields), strict=True)]


def capped(weight: Tensor, count: int) -> Tensor:
    """Limit each of the integer weights `(*, N)` to about `1 / count` of their sum.

    A background needs one entry however large it is, and would otherwise take most of the bins and draws.
    """
    for _ in range(3):
        weight = weight.minimum(weight.sum(-1, keepdim=True).div_(count).ceil_())
    return weight


def _subsampled(weight: Tensor, sizes: list[int], most: int, entries: int) -> tuple[Tensor, Tensor, Tensor]:
    """Systematic resampling of each set to `most` colours. Gives the set, index and weight of those kept."""
    table = weight[None] if len(sizes) == 1 else pad_sequence(list(weight.split(sizes)), batch_first=True)
    table = capped(table, max(entries // 8, 8))
    lengths = to_device(torch.tensor(sizes, device=CPU), weight.device)
    if max(sizes) > most:
        cumulative = cumsum(table)
        steps = (cumulative[:, -1:] / most).where(lengths[:, None] > most, 1)
        table = cumulative.div_(steps).floor_().diff(prepend=torch.zeros_like(steps))
    kept = table.view(-1).nonzero()[:, 0]
    rows = torch.arange(len(sizes) + 1, device=table.device) * table.shape[1]
    owner = torch.repeat_interleave(torch.searchsorted(kept, rows).diff(), output_size=len(kept))
    padding = rows[:-1] - (lengths.cumsum(0) - lengths)  # the table's padding that precedes each set
    return owner, kept - padding.gather(0, owner), table.view(-1).gather(0, kept)


@cache
def _spaced_bits(channels: int, device: torch.device) -> Tensor:
    """`(channels, 256)`: each byte's contribution to a position on the Z-order curve."""
    bit, byte = torch.arange(8, device=device), torch.arange(256, device=device)
    spaced = ((byte[:, None] >> bit & 1) << channels * bit).sum(1)
    return (spaced << torch.arange(channels, device=device)[:, None]).int()
