"""Reductions over the cells of a partition.

Floating-point atomic adds on a GPU are nondeterministic in their last bits. Every scatter sum in the library
goes through this module, which computes it deterministically: in fixed point, or as a matrix product.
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
    if _nondeterministic(values):
        if values.ndim != 2 or len(sums) > values.shape[1]:
            return sums.add_(_fixed_point_sums(values, cells, len(sums)))
        dtype = product_dtype(values.dtype, values.device)  # wide rows: a matmul is much faster
        members = cells == torch.arange(len(sums), device=cells.device)[:, None]
        return sums.add_(members.to(dtype) @ values.to(dtype))
    if values.ndim == 2 and values.shape[1] < NARROW:
        planes = sums.T.contiguous().scatter_add_(1, cells.expand(values.shape[1], -1), values.T)
        return sums.copy_(planes.T)
    return (sums.scatter_add_ if values.ndim == 1 else sums.index_add_)(0, cells, values)


def plane_sums(planes: Tensor, cells: Tensor, count: int) -> Tensor:
    """Sum `(*, N)` along its last axis into `(*, count)`. Each plane has its own `cells`, which broadcast."""
    sums, cells = planes.new_zeros(*planes.shape[:-1], count), cells.expand_as(planes)
    if not _nondeterministic(planes):
        return sums.scatter_add_(-1, cells, planes)
    offsets = torch.arange(0, sums.numel(), count, device=cells.device).view(*planes.shape[:-1], 1)
    return add_to_cells(sums.view(-1), planes.flatten(), (offsets + cells).flatten()).view_as(sums)


def cumsum(values: Tensor) -> Tensor:
    """A deterministic `cumsum` of finite values along the last axis."""
    if not (_nondeterministic(values) and values.numel() == values.shape[-1] > 0):  # only 1-D scans vary
        return values.cumsum(-1)
    scale = _fixed_point_scale(values.abs().amax().double(), values.numel())
    return ((values.double() / scale).round_().long().cumsum(-1) * scale).to(values.dtype)


def segment_min(values: Tensor, cells: Tensor, count: int) -> Tensor:
    """The minimum of `values` `(N, *)` in each cell, `(count, *)`; 0 for an empty one."""
    index = cells.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
    minima = values.new_zeros(count, *values.shape[1:])
    return minima.scatter_reduce_(0, index, values, "amin", include_self=False)


def segment_argmin(values: Tensor, cells: Tensor, count: int, share: float = 0, margin: float = 0) -> Tensor:
    """The first row in each cell whose value `(N, *)` is within `share * |min| + margin` of the minimum."""
    minima = segment_min(values, cells, count)
    limit = (minima + share * minima.abs() if share else minima) + margin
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


def _nondeterministic(values: Tensor) -> bool:
    return not values.is_cpu and values.is_floating_point()


def _fixed_point_sums(values: Tensor, cells: Tensor, count: int) -> Tensor:
    """`cell_sums` in float64, accumulated in int64 fixed point with a scale for each cell."""
    values = values.double()
    # Non-negative floats order as their bit patterns do, and a GPU has an atomic maximum for integers.
    magnitudes = values.abs().view(torch.int64)
    scale = _fixed_point_scale(segment_min(-magnitudes, cells, count).neg_().view(torch.float64), len(values))
    steps = (values / scale[cells]).round_().long()
    return steps.new_zeros(scale.shape).index_add_(0, cells, steps) * scale


def _fixed_point_scale(largest: Tensor, terms: int) -> Tensor:
    """The smallest power-of-two scale at which a sum of `terms` values fits int64. Integers stay exact."""
    power = (largest.view(torch.int64) >> 52) + (terms.bit_length() - 61)
    return (power.clamp_(min=1) << 52).view(torch.float64)
