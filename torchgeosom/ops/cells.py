"""Reductions over the cells of a partition."""

from torch import Tensor

from .runtime import NARROW


def cell_sums(values: Tensor, cells: Tensor, count: int) -> Tensor:
    """Sum the rows of `values` `(N, *)` by their cell `(N,)`, giving `(count, *)`."""
    return add_to_cells(values.new_zeros(count, *values.shape[1:]), values, cells)


def add_to_cells(sums: Tensor, values: Tensor, cells: Tensor) -> Tensor:
    """As `cell_sums`, added to `sums` in place."""
    if values.ndim == 2 and values.shape[1] < NARROW:
        planes = sums.T.contiguous().scatter_add_(1, cells.expand(values.shape[1], -1), values.T)
        return sums.copy_(planes.T)
    return sums.index_add_(0, cells, values)
