"""The exact marginal and vector medians of every cell of a partition, all cells at once."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .cells import cell_sums, first_least
from .centrality import Centrality
from .runtime import as_written, budget, chunks, widen

BALANCED = 1e-9  # two halves whose weights differ by less than this share are equal
_TIED = 1e-11  # and so are two sums of distances


class Medians(NamedTuple):
    """Each cell's medians. A cell without weight has NaN, and member -1."""

    marginal: Tensor  # (K, D)
    member: Tensor  # (K,): the row that is its vector median


@as_written
def cell_medians(
    x: Tensor, cells: Tensor, count: int, weight: Tensor | None = None, norm: int | None = 1
) -> Medians:
    """Find each cell's marginal median, and the member with the least summed distance to the rest.

    Where the weight parts evenly between two values, the marginal median is their mean. A tie between
    members goes to the lowest row.

    Args:
        x: Rows, `(N, D)`. With `norm=None`, a NaN is left out of its column.
        cells: Each row's cell, `(N,)`, below `count`.
        count: The number of cells.
        weight: `(N,)`, non-negative.
        norm: 1 or 2, for the distances. None finds the marginal medians alone.

    Example:
        >>> x = torch.tensor([[0.0, 9], [1, 1], [2, 2], [9, 0]])
        >>> medians = cell_medians(x, torch.zeros(4, dtype=torch.int64), 1)
        >>> medians.marginal.tolist(), medians.member.tolist()
        ([[1.5, 1.5]], [1])
    """
    x = widen(x)
    return read_medians(lambda rows: x.index_select(0, rows), x, cells, count, weight, norm)


def read_medians(
    read: Callable[[Tensor], Tensor],
    like: Tensor,
    cells: Tensor,
    count: int,
    weight: Tensor | None,
    norm: int | None,
) -> Medians:
    """As `cell_medians`, for rows like those of `like`, which `read` fetches a few cells at a time."""
    features, order = like.shape[1], _narrow(cells, count).argsort(stable=True)
    order = order if weight is None else order[weight[order] > 0]
    present, sizes = cells[order].unique_consecutive(return_counts=True)
    medians = Medians(like.new_full((count, features), torch.nan), cells.new_full((count,), -1))

    # Cells are taken in blocks that fit the cache, since a sort slows threefold outside it.
    starts = pad(sizes.cumsum(0), (1, 0))
    per_block = (starts[:-1] * features // (budget(like.device) // 4)).unique_consecutive(return_counts=True)[
        1
    ]
    firsts = pad(per_block.cumsum(0), (1, 0))
    for (first, start), (last, stop) in pairwise(zip(firsts.tolist(), starts[firsts].tolist(), strict=True)):
        rows, these = order[start:stop], present[first:last]
        shares = torch.ones_like(rows).double() if weight is None else weight[rows].double()
        block = _Block(read(rows), shares, sizes[first:last])
        medians.marginal[these], costs = block.sweep(with_costs=norm == 1)
        if norm is not None:
            if norm == 2:
                offsets = block.x.double() - medians.marginal[these][block.cell]
                costs = Centrality(offsets, block.weight, block.cell, sizes[first:last]).costs()
            medians.member[these] = rows[first_least(costs, block.cell, len(these), _TIED, block.noise)]
    return medians


class _Block:
    """Rows that stand cell by cell, with no cell empty."""

    def __init__(self, x: Tensor, weight: Tensor, sizes: Tensor) -> None:
        self.x, self.cell = x, torch.repeat_interleave(sizes, output_size=len(x))
        self.weight = (
            weight / cell_sums(weight, self.cell, len(sizes))[self.cell]
        )  # so no cell drowns another
        self.stop = sizes.cumsum(0)
        self.start = self.stop - sizes
        self.noise = weight.new_zeros(())  # the rounding error that running sums leave in the costs

    def sweep(self, with_costs: bool) -> tuple[Tensor, Tensor]:
        """The marginal medians, and each row's mean L1 distance to its cell.

        That distance is a sum over the columns, and in a sorted column two running sums give it.
        """
        x, cell, start, stop = self.x, self.cell, self.start, self.stop
        medians, costs = x.new_empty(len(start), x.shape[1]), torch.zeros_like(self.weight)
        for columns in chunks(x.shape[1], 2 * len(x), x.device):
            values, rows = self._sorted(x.T[columns].contiguous())
            weights = self.weight.expand_as(rows).gather(1, rows).masked_fill_(values.isnan(), 0)
            upto = pad(weights.cumsum(1), (1, 0))
            before, mass = upto[:, start], upto[:, stop] - upto[:, start]
            low, high = (
                values.gather(
                    1, torch.searchsorted(upto, before + mass * half).sub_(1).clamp_(start, stop - 1)
                )
                for half in (0.5 - BALANCED, 0.5 + BALANCED)
            )
            medians[:, columns] = (middle := low.lerp(high, 0.5)).T
            if with_costs:
                spread = cell.expand_as(rows)
                offsets = values.double().sub_(middle.gather(1, spread))
                moments = pad(weights.mul_(offsets).cumsum(1), (1, 0))
                heavier = upto[:, 1:].mul_(2).sub_((2 * before + mass).gather(1, spread))
                further = (
                    (moments[:, start] + moments[:, stop]).gather(1, spread).sub_(moments[:, 1:], alpha=2)
                )
                costs.scatter_add_(0, rows.flatten(), further.addcmul_(offsets, heavier).flatten())
                self.noise += 1e-14 * moments.abs_().amax(1).sum()
        return medians, costs

    def _sorted(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """Each plane's values, sorted within each cell, and the rows that they came from."""
        (count, length), cells = planes.shape, len(self.start)
        bits = planes.flatten().view(torch.int32 if planes.itemsize == 4 else torch.int64)
        # Floats sort as these integers do, and torch sorts a long run of integers by radix.
        by_value = (bits ^ (bits >> 8 * bits.itemsize - 1) & torch.iinfo(bits.dtype).max).argsort(stable=True)
        plane = torch.arange(count, device=planes.device)[:, None]
        groups = (_narrow(plane * cells, count * cells) + _narrow(self.cell, count * cells)).flatten()
        order = by_value.gather(0, groups.gather(0, by_value).argsort(stable=True))
        return planes.flatten().gather(0, order).view_as(planes), order.view(count, length).sub_(
            plane * length
        )


def _narrow(keys: Tensor, limit: int) -> Tensor:
    """Keys below `limit` in the narrowest type that holds them, since a radix sort takes a pass a byte."""
    return keys.to(torch.uint8 if limit <= 2**8 else torch.int16 if limit <= 2**15 else torch.int32)
