"""Reductions over the cells of a partition.

Floating-point atomic adds on a GPU are nondeterministic in their last bits. Every scatter sum in the library
goes through this module, which computes it deterministically, in fixed point.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from ..dispatch import Kernel, KernelDispatch, integer_matrix
from ..runtime import NARROW, has_float64


def cell_sums(values: Tensor, cells: Tensor, count: int) -> Tensor:
    """Sum the rows of `values` `(N, *)` by their cell `(N,)`, giving `(count, *)`.

    Example:
        >>> cell_sums(torch.tensor([1.0, 2, 4]), torch.tensor([0, 2, 0]), 3).tolist()
        [5.0, 0.0, 2.0]
    """
    return add_to_cells(values.new_zeros(count, *values.shape[1:]), values, cells)


def cell_means(values: Tensor, cells: Tensor) -> Tensor:
    """The mean of the rows of `values` `(N, F)` in each cell up to the last. An empty cell's is NaN."""
    sizes = cells.bincount()
    return cell_sums(values, cells, len(sizes)) / sizes[:, None]


def add_to_cells(sums: Tensor, values: Tensor, cells: Tensor) -> Tensor:
    """As `cell_sums`, added to `sums` in place."""
    if _nondeterministic(values):
        if values.numel():
            planes = values.reshape(1, len(values), -1)
            _add_in_fixed_point(sums.view(1, len(sums), -1), planes, cells[None, :, None].expand_as(planes))
        return sums
    if values.ndim == 2 and values.shape[1] < NARROW:
        planes = sums.T.contiguous().scatter_add_(1, cells.expand(values.shape[1], -1), values.T)
        return sums.copy_(planes.T)
    return (sums.scatter_add_ if values.ndim == 1 else sums.index_add_)(0, cells, values)


def plane_sums(planes: Tensor, cells: Tensor, count: int) -> Tensor:
    """Sum `(*, N)` along its last axis into `(*, count)`. Each plane has its own `cells`, which broadcast."""
    sums, cells = planes.new_zeros(*planes.shape[:-1], count), cells.expand_as(planes)
    if not _nondeterministic(planes):
        return sums.scatter_add_(-1, cells, planes)
    if planes.numel():
        batched = (torch.atleast_2d(one)[None].flatten(0, -3) for one in (sums, planes, cells))
        _add_in_fixed_point(*(one.mT for one in batched))
    return sums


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
    """Whether a sum of `values` needs fixed point. That takes float64, so Apple's GPUs go without it."""
    return not values.is_cpu and values.is_floating_point() and has_float64(values.device)


def _add_in_fixed_point(sums: Tensor, values: Tensor, cells: Tensor) -> Tensor:
    """Add `values` `(B, N, F)` to `sums` `(B, K, F)` by their `cells`, as int64 with a scale for each sum."""
    variant = sums.dtype, values.dtype, cells.dtype
    if values.is_cuda and KERNEL.run(values.device, variant, sums, values, cells) is not None:
        return sums
    values, zeros = values.double(), torch.zeros(2, *sums.shape, dtype=torch.int64, device=sums.device)
    # Non-negative floats order as their bit patterns do, and a GPU has an atomic maximum for integers.
    largest = zeros[0].scatter_reduce_(1, cells, values.abs().view(torch.int64), "amax").view(torch.float64)
    finite, scale = largest.isfinite(), _fixed_point_scale(largest, values.shape[1])
    # A sum with a term that is not finite counts its infinities instead, by sign. NaN counts as both.
    infinities = (~(values < torch.inf)).long() + ((~(values > -torch.inf)).long() << 32)
    steps = (values / scale.gather(1, cells)).round_().long().where(finite.gather(1, cells), infinities)
    totals = zeros[1].scatter_add_(1, cells, steps)
    above, below = (torch.where(half != 0, torch.inf, 0) for half in (totals << 32, totals >> 32))
    return sums.add_((totals * scale).where(finite, above - below))


def _fixed_point_scale(largest: Tensor, terms: int) -> Tensor:
    """The smallest power-of-two scale at which a sum of `terms` values fits int64. Integers stay exact."""
    power = (largest.view(torch.int64) >> 52) + (terms.bit_length() - 61)
    return (power.clamp_(min=1) << 52).view(torch.float64)


def _agrees(kernel: Kernel, device: torch.device, *dtypes: torch.dtype) -> bool:
    operands = torch.ones(2, 13, 3), integer_matrix(2100, 3) - 6, integer_matrix(2, 3150)
    sums, values, cells = (one.view(2, -1, 3).to(dtype) for one, dtype in zip(operands, dtypes, strict=True))
    found = kernel(sums.to(device, copy=True), values.to(device), cells.to(device))
    return torch.equal(found.cpu(), _add_in_fixed_point(sums, values, cells.long()))


KERNEL = KernelDispatch("sums.cells_triton", "add_to_cells", _agrees)
