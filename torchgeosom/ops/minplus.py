"""Matrix products over the (min, +) semiring, in which shortest paths are powers."""

from torch import Tensor

from .runtime import chunks


def min_plus(a: Tensor, b: Tensor) -> Tensor:
    """`out[..., i, j] = min_k a[..., i, k] + b[..., k, j]`, for `(*, I, K)` and `(*, K, J)`."""
    out = a.new_empty(*a.shape[:-1], b.shape[-1])
    for rows in chunks(a.shape[-2], b.numel(), a.device):
        out[..., rows, :] = (a[..., rows, :, None] + b[..., None, :, :]).amin(-2)
    return out


def sparse_min_plus(columns: Tensor, values: Tensor, b: Tensor) -> Tensor:
    """`min_plus` whose left factor has `values` `(I, S)` at `columns` `(I, S)`, and infinity elsewhere."""
    out = b.new_empty(len(columns), b.shape[1])
    for rows in chunks(len(columns), columns.shape[1] * b.shape[1], b.device):
        terms = b.index_select(0, columns[rows].flatten()).unflatten(0, columns[rows].shape)
        out[rows] = terms.add_(values[rows, :, None]).amin(1)
    return out
