"""Reductions over the cells of a partition."""

import torch
from torch import Tensor

from .runtime import NARROW


def cell_sums(values: Tensor, cells: Tensor, count: int) -> Tensor:
    """Sum the rows of `values` `(N, *)` by their cell `(N,)`, giving `(count, *)`."""
    return add_to_cells(values.new_zeros(count, *values.shape[1:]), values, cells)


def add_to_cells(sums: Tensor, values: Tensor, cells: Tensor) -> Tensor:
    """As `cell_sums`, added to `sums` in place."""
    if values.is_cuda and values.is_floating_point():  # whose atomic additions come in no fixed order
        return sums.add_(ordered_sums(values, cells, len(sums)))
    if values.ndim == 2 and values.shape[1] < NARROW:
        planes = sums.T.contiguous().scatter_add_(1, cells.expand(values.shape[1], -1), values.T)
        return sums.copy_(planes.T)
    return sums.index_add_(0, cells, values)


def ordered_sums(values: Tensor, cells: Tensor, count: int) -> Tensor:
    """`cell_sums` in float64 that no order of the rows changes, since they are added as whole numbers.

    Each sum's unit is its largest term, over the power of two that leaves room for all the rows.
    """
    values = values.double()
    largest = cell_least(values.abs().neg_(), cells, count).neg_()
    unit = (largest * 2.0 ** (len(values).bit_length() - 62)).clamp_(min=1e-300)
    steps = (values / unit[cells]).round_().long()
    return steps.new_zeros(unit.shape).index_add_(0, cells, steps) * unit


def cell_least(values: Tensor, cells: Tensor, count: int) -> Tensor:
    """The least of `values` `(N, *)` in each cell, `(count, *)`; 0 for an empty one."""
    index = cells.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
    return values.new_zeros(count, *values.shape[1:]).scatter_reduce_(
        0, index, values, "amin", include_self=False
    )


def first_least(values: Tensor, cells: Tensor, count: int, share: float = 0, margin: float = 0) -> Tensor:
    """The lowest row of each cell whose value `(N, *)` is the least, to within this share and margin."""
    least = cell_least(values, cells, count)
    limit = (least + share * least.abs() if share else least) + margin
    row = torch.arange(len(values), device=values.device).view(-1, *[1] * (values.ndim - 1))
    return cell_least(row.where(values <= limit[cells], len(values)), cells, count)
