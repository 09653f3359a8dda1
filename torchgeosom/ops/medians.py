"""The exact marginal and vector medians of every cell of a partition, all cells at once."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .cells import cell_least, cell_sums, first_least
from .centrality import Centrality
from .runtime import as_written, budget, chunks, widen

BALANCED = 1e-9  # two halves whose weights differ by less than this share are equal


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
        medians.marginal[these] = block.medians
        if norm == 1:
            medians.member[these] = rows[first_least(block.excess(), block.cell, len(these), margin=1e-9)]
        elif norm == 2:
            offsets = block.x.double() - block.medians[block.cell]
            costs = Centrality(offsets, block.weight, block.cell, sizes[first:last]).costs()
            medians.member[these] = rows[first_least(costs, block.cell, len(these), share=1e-12)]
    return medians


class _Columns(NamedTuple):
    """Some of a block's columns as planes, each sorted within every cell."""

    values: Tensor  # (F, N)
    rows: Tensor  # (F, N): where they came from
    upto: Tensor  # (F, N + 1): the weight before each
    middle: Tensor  # (F, K): the place of each cell's lower median
    medians: Tensor  # (F, K)


class _Block:
    """Rows that stand cell by cell, with no cell empty."""

    def __init__(self, x: Tensor, weight: Tensor, sizes: Tensor) -> None:
        self.x, self.cell = x, torch.repeat_interleave(sizes, output_size=len(x))
        self.weight = (
            weight / cell_sums(weight, self.cell, len(sizes))[self.cell]
        )  # so no cell drowns another
        self.stop = sizes.cumsum(0)
        self.start = self.stop - sizes
        self._columns = [
            self._column_medians(columns) for columns in chunks(x.shape[1], 2 * len(x), x.device)
        ]
        self.medians = torch.cat([column.medians for column in self._columns]).T

    def excess(self) -> Tensor:
        """By how much each row's mean L1 distance to its cell exceeds the marginal median's.

        That distance is a sum over the columns. In a sorted one, it changes from value to value by their gap
        times the difference of the weights on its two sides. The winner's excess is at most the distance
        from the median to its nearest row. That is the unit here, and changes are capped at two of it, so
        an outlier costs the running sums no digits.
        """
        cell, total = self.cell, torch.zeros_like(self.weight)
        radius = (self.x.double() - self.medians[cell]).abs_().sum(1)
        unit = cell_least(radius, cell, len(self.start)).clamp_(min=1e-300)[cell]
        for values, rows, upto, middle, _ in self._columns:
            balance = (upto[:, self.start] + upto[:, self.stop]).gather(1, cell.expand_as(rows))
            gaps = values.double().diff(dim=1, prepend=values[:, :1]).abs_()
            climbed = (
                gaps.mul_(balance.sub_(upto[:, :-1], alpha=2).abs_()).div_(unit).clamp_(max=2).cumsum_(1)
            )
            climbed -= climbed.gather(1, middle).gather(1, cell.expand_as(rows))
            total.scatter_add_(0, rows.flatten(), climbed.abs_().flatten())
        return total

    def _column_medians(self, columns: slice) -> _Columns:
        values, rows = self._sorted(self.x.T[columns].contiguous())
        weights = self.weight.expand_as(rows).gather(1, rows).masked_fill_(values.isnan(), 0)
        upto = pad(weights.cumsum(1), (1, 0))
        before, mass = upto[:, self.start], upto[:, self.stop] - upto[:, self.start]
        low, high = (
            torch.searchsorted(upto, before + mass * half).sub_(1).clamp_(self.start, self.stop - 1)
            for half in (0.5 - BALANCED, 0.5 + BALANCED)
        )
        return _Columns(values, rows, upto, low, values.gather(1, low).lerp(values.gather(1, high), 0.5))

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
