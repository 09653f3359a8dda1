"""Reductions over the cells of a partition.

A GPU adds floats in whatever order its threads arrive, which changes their last bits from run to run. Every
such sum in the library is therefore taken here, in a way that has no order.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from .runtime import NARROW, product_dtype


def cell_sums(values: Tensor, cells: Tensor, count: int) -> Tensor:
    """Sum the rows of `values` `(N, *)` by their cell `(N,)`, giving `(count, *)`."""
    return add_to_cells(values.new_zeros(count, *values.shape[1:]), values, cells)


def add_to_cells(sums: Tensor, values: Tensor, cells: Tensor) -> Tensor:
    """As `cell_sums`, added to `sums` in place."""
    if _unordered(values):
        if values.ndim != 2 or len(sums) > values.shape[1]:
            return sums.add_(_fixed_point_sums(values, cells, len(sums)))
        dtype = product_dtype(values.dtype, values.device)  # wide rows: a product is much the quicker
        members = cells == torch.arange(len(sums), device=cells.device)[:, None]
        return sums.add_(members.to(dtype) @ values.to(dtype))
    if values.ndim == 2 and values.shape[1] < NARROW:
        planes = sums.T.contiguous().scatter_add_(1, cells.expand(values.shape[1], -1), values.T)
        return sums.copy_(planes.T)
    return (sums.scatter_add_ if values.ndim == 1 else sums.index_add_)(0, cells, values)


def plane_sums(planes: Tensor, cells: Tensor, count: int) -> Tensor:
    """Sum `(*, N)` along its last axis into `(*, count)`. Each plane has its own `cells`, which broadcast."""
    sums, cells = planes.new_zeros(*planes.shape[:-1], count), cells.expand_as(planes)
    if not _unordered(planes):
        return sums.scatter_add_(-1, cells, planes)
    firsts = torch.arange(0, sums.numel(), count, device=cells.device).view(*planes.shape[:-1], 1)
    return add_to_cells(sums.view(-1), planes.flatten(), (firsts + cells).flatten()).view_as(sums)


def cumsum(values: Tensor) -> Tensor:
    """`cumsum` along the last axis, of finite values."""
    if not (_unordered(values) and values.numel() == values.shape[-1] > 0):  # one run is cut among threads
        return values.cumsum(-1)
    unit = _unit(values.abs().amax().double(), values.numel())
    return ((values.double() / unit).round_().long().cumsum(-1) * unit).to(values.dtype)


def segment_min(values: Tensor, cells: Tensor, count: int) -> Tensor:
    """The least of `values` `(N, *)` in each cell, `(count, *)`; 0 for an empty one."""
    index = cells.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
    least = values.new_zeros(count, *values.shape[1:])
    return least.scatter_reduce_(0, index, values, "amin", include_self=False)


def segment_argmin(values: Tensor, cells: Tensor, count: int, share: float = 0, margin: float = 0) -> Tensor:
    """The lowest row of each cell whose value `(N, *)` is the least, to within this share and margin."""
    least = segment_min(values, cells, count)
    limit = (least + share * least.abs() if share else least) + margin
    row = torch.arange(len(values), device=values.device).view(-1, *[1] * (values.ndim - 1))
    return segment_min(row.where(values <= limit[cells], len(values)), cells, count)


def farthest_first(
    chosen: Tensor, distance_to: Callable[[Tensor], Tensor], steps: int, cells: Tensor, count: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Farthest-first traversal of every cell at once, starting from the rows `chosen`.

    `distance_to(rows)` gives each row's distance `(N,)` to the nearest of `rows` in its cell. Each step
    yields every cell's next row, and that row's distance to those chosen before, both `(count,)`.
    """
    distance = None
    for _ in range(steps):
        distance = distance_to(chosen) if distance is None else distance_to(chosen).minimum(distance)
        chosen = segment_argmin(-distance.index_fill_(0, chosen, -1), cells, count)
        yield chosen, distance[chosen]


def _unordered(values: Tensor) -> bool:
    return not values.is_cpu and values.is_floating_point()


def _fixed_point_sums(values: Tensor, cells: Tensor, count: int) -> Tensor:
    """`cell_sums` in float64, of the values as whole numbers of a unit that suits each cell."""
    values = values.double()
    sizes = values.abs().view(torch.int64)  # they order as these do, and a GPU has an atomic maximum for them
    unit = _unit(segment_min(-sizes, cells, count).neg_().view(torch.float64), len(values))
    steps = (values / unit[cells]).round_().long()
    return steps.new_zeros(unit.shape).index_add_(0, cells, steps) * unit


def _unit(largest: Tensor, terms: int) -> Tensor:
    """The least power of two in which so many terms fit int64. Whole numbers stay exact in it."""
    power = (largest.view(torch.int64) >> 52) + (terms.bit_length() - 61)
    return (power.clamp_(min=1) << 52).view(torch.float64)
