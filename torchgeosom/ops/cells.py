"""Reductions over the cells of a partition."""

from torch import Tensor


def cell_sums(values: Tensor, cells: Tensor, count: int) -> Tensor:
    """Sum the rows of `values` `(N, *)` by their cell `(N,)`, giving `(count, *)`."""
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, cells, values)
