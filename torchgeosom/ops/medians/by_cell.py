"""The exact marginal and vector medians of every cell of a partition, all cells at once."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..runtime import chunk_budget, chunks, has_float64, no_autocast_no_compile, to_working_dtype
from ..sums.cells import cell_sums, cumsum, segment_argmin, segment_min
from .vector import mean_distances

BALANCED = 1e-9  # relative tolerance within which the weights on the two sides of a median are equal


class Medians(NamedTuple):
    """Each cell's medians. A cell without weight has NaN, and member -1."""

    marginal: Tensor  # (K, D)
    member: Tensor  # (K,): the row that is its vector median


@no_autocast_no_compile
def cell_medians(
    x: Tensor, cells: Tensor, count: int, weight: Tensor | None = None, norm: int | None = 1
) -> Medians:
    """Find each cell's marginal median, and the member with the least summed distance to the rest.

    These are equations 12 and 14 of Sánchez Huertas et al. (2013). Where the weight splits evenly between two
    values, the marginal median is their mean. A tie between members goes to the lowest row index.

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
    x = to_working_dtype(x)
    return read_medians(lambda rows: x.index_select(0, rows), x, cells, count, weight, norm)


def read_medians(
    read: Callable[[Tensor], Tensor],
    like: Tensor,
    cells: Tensor,
    count: int,
    weight: Tensor | None,
    norm: int | None,
    rank_of: tuple[int, int] = (0, 1),
) -> Medians:
    """As `cell_medians`, but `read(indices)` fetches the rows, in the dtype and width of `like`.

    `rank_of` is `(rank, world_size)`: every rank reads all rows, but solves only its own share of cells.
    """
    if not has_float64(like.device):  # The sums of weights need float64, so use the CPU.
        given = like[:0].cpu(), cells.cpu(), count, None if weight is None else weight.cpu(), norm, rank_of
        found = read_medians(lambda rows: read(rows.to(like.device)).cpu(), *given)
        return Medians(*(field.to(like.device) for field in found))
    row_weight = torch.ones_like(cells).double() if weight is None else weight.double()
    if weight is not None:  # rows of zero weight go to an extra cell, which is dropped
        cells, row_weight = cells.where(weight > 0, count), row_weight.where(weight > 0, 1)
    medians = Medians(like.new_full((count + 1, like.shape[1]), torch.nan), cells.new_full((count + 1,), -1))
    (rank, world_size), parts = rank_of, _parts(cells, count, like.shape[1], norm)
    for first in range(0, len(parts), world_size):
        # `read` is a collective, so fetch every rank's part before computing any.
        fetched = [(read(part.rows), *part) for part in parts[first : first + world_size]]
        for x, rows, part_cells, sizes in fetched[rank : rank + 1]:
            block = _Block(x, row_weight[rows], sizes)
            medians.marginal[part_cells] = block.medians.where(sizes[:, None] > 0, torch.nan)
            if norm:
                medians.member[part_cells] = rows[block.members(norm)].where(sizes > 0, -1)
    return Medians(medians.marginal[:count], medians.member[:count])


class _Part(NamedTuple):
    """A group of cells, with their row indices sorted by cell."""

    rows: Tensor
    cells: Tensor
    sizes: Tensor


def _parts(cells: Tensor, count: int, features: int, norm: int | None) -> list[_Part]:
    """Group the cells into blocks that fit the cache. Sorting a larger block is three times slower."""
    order = _narrow(cells, count + 1).argsort(stable=True)
    sizes = cell_sums(torch.ones_like(cells), cells, count + 1)
    if cells.is_cuda and norm != 2 and 0 < len(cells) * features <= chunk_budget(cells.device) // 4:
        # One block takes all cells, the empty ones too, so that the GPU need not synchronize.
        return [_Part(order, torch.arange(count + 1, device=cells.device), sizes)]
    present = sizes[:count].nonzero()[:, 0]
    sizes = sizes[present]
    starts = pad(sizes.cumsum(0), (1, 0))
    block = starts[:-1] * features // (chunk_budget(cells.device) // 4)
    boundaries = pad(block.unique_consecutive(return_counts=True)[1].cumsum(0), (1, 0))
    ends = pairwise(zip(boundaries.tolist(), starts[boundaries].tolist(), strict=True))
    return [_Part(order[start:stop], present[a:b], sizes[a:b]) for (a, start), (b, stop) in ends]


class _Columns(NamedTuple):
    """Some of a block's columns, transposed. Each column's values are sorted within every cell."""

    values: Tensor  # (F, N)
    rows: Tensor  # (F, N): each value's original row
    cum_weight: Tensor  # (F, N + 1): the cumulative weight before each value
    median_index: Tensor  # (F, K): the position of each cell's lower median
    medians: Tensor  # (F, K)


class _Block:
    """The medians of rows that are sorted by cell. Results for an empty cell are undefined."""

    def __init__(self, x: Tensor, weight: Tensor, sizes: Tensor) -> None:
        self.x, self.cell = x, torch.repeat_interleave(sizes, output_size=len(x))
        self.weight = weight / cell_sums(weight, self.cell, len(sizes))[self.cell]  # sums to 1 in each cell
        self.sizes, self.stop = sizes, sizes.cumsum(0)
        self.start = self.stop - sizes
        self._columns = [
            self._column_medians(columns) for columns in chunks(x.shape[1], 2 * len(x), x.device)
        ]
        self.medians = torch.cat([column.medians for column in self._columns]).T

    def members(self, norm: int) -> Tensor:
        """The row of each cell's vector median."""
        if norm == 1:
            return segment_argmin(self._excess(), self.cell, len(self.sizes), margin=1e-9)
        offsets = self.x.double() - self.medians[self.cell]
        costs = mean_distances(offsets, self.weight, self.cell, self.sizes)
        return segment_argmin(costs, self.cell, len(self.sizes), share=1e-12)

    def _excess(self) -> Tensor:
        """By how much each row's mean L1 distance to its cell exceeds the marginal median's.

        That distance is a sum over the columns. Along a sorted column, it changes by the difference between
        consecutive values times the weight imbalance between the two sides. The minimum excess is at most
        the distance from the median to its nearest row. Increments are measured in that unit and capped at
        2, so that an outlier does not cost the cumulative sums their precision.
        """
        cell, total = self.cell, torch.zeros_like(self.weight)
        radius = (self.x.double() - self.medians[cell]).abs_().sum(1)
        unit = segment_min(radius, cell, len(self.start)).clamp_(min=1e-300)[cell]
        for values, rows, cum_weight, median_index, _ in self._columns:
            balance = (cum_weight[:, self.start] + cum_weight[:, self.stop]).gather(1, cell.expand_as(rows))
            diffs = values.double().diff(dim=1, prepend=values[:, :1]).abs_()
            slopes = balance.sub_(cum_weight[:, :-1], alpha=2).abs_()
            excess = cumsum(diffs.mul_(slopes).div_(unit).clamp_(max=2))
            excess -= excess.gather(1, median_index).gather(1, cell.expand_as(rows))
            total += torch.empty_like(excess).scatter_(1, rows, excess.abs_()).sum(0)
        return total

    def _column_medians(self, columns: slice) -> _Columns:
        values, rows = self._sorted(self.x.T[columns].contiguous())
        weights = self.weight.expand_as(rows).gather(1, rows).masked_fill_(values.isnan(), 0)
        cum_weight = pad(cumsum(weights), (1, 0))
        before, mass = cum_weight[:, self.start], cum_weight[:, self.stop] - cum_weight[:, self.start]
        last = (self.stop - 1).clamp_(min=0)
        halves = before + mass * (0.5 - BALANCED), before + mass * (0.5 + BALANCED)
        found = (torch.searchsorted(cum_weight, half).sub_(1) for half in halves)
        low, high = (index.clamp_(min=self.start).clamp_(max=last) for index in found)
        medians = values.gather(1, low).lerp(values.gather(1, high), 0.5)
        return _Columns(values, rows, cum_weight, low, medians)

    def _sorted(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """Each plane's values, sorted within each cell, and the rows that they came from."""
        (count, length), cells = planes.shape, len(self.start)
        bits = planes.flatten().view(torch.int32 if planes.itemsize == 4 else torch.int64)
        # These integers have the floats' order, and torch sorts many integers faster, by a radix sort.
        by_value = (bits ^ (bits >> 8 * bits.itemsize - 1) & torch.iinfo(bits.dtype).max).argsort(stable=True)
        plane = torch.arange(count, device=planes.device)[:, None]
        groups = (_narrow(plane * cells, count * cells) + _narrow(self.cell, count * cells)).flatten()
        order = by_value.gather(0, groups.gather(0, by_value).argsort(stable=True))
        values = planes.flatten().gather(0, order).view_as(planes)
        return values, order.view(count, length).sub_(plane * length)


def _narrow(keys: Tensor, limit: int) -> Tensor:
    """Keys below `limit` in the narrowest possible dtype, since a radix sort takes one pass per byte."""
    return keys.to(torch.uint8 if limit <= 2**8 else torch.int16 if limit <= 2**15 else torch.int32)
