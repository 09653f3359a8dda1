"""Matrix products over the (min, +) semiring, in which shortest paths are powers."""

from collections.abc import Callable

import torch
from torch import Tensor

from .dispatch import KernelDispatch, integer_matrix
from .runtime import chunks


def min_plus(a: Tensor, b: Tensor) -> Tensor:
    """`out[..., i, j] = min_k a[..., i, k] + b[..., k, j]`, for `(*, I, K)` and `(*, K, J)`."""
    return min_plus_(a.new_full((*a.shape[:-1], b.shape[-1]), torch.inf), a, b)


def sparse_min_plus(columns: Tensor, values: Tensor, b: Tensor) -> Tensor:
    """`min_plus` whose left factor has `values` `(I, S)` at `columns` `(I, S)`, and infinity elsewhere."""
    return min_plus_(b.new_full((len(columns), b.shape[1]), torch.inf), values, b, columns)


def min_plus_(out: Tensor, a: Tensor, b: Tensor, columns: Tensor | None = None) -> Tensor:
    """`out = min(out, min_plus(a, b))` in place. `out` must not share memory with `a` or `b`."""
    if a.ndim == b.ndim == 2 and (kernel := KERNEL.kernel_for(out, a, b)):
        return kernel(out, a, b, columns)
    for rows in chunks(a.shape[-2], b.numel() if columns is None else a.shape[1] * b.shape[1], a.device):
        if columns is None:
            terms = a[..., rows, :, None] + b[..., None, :, :]
        else:
            terms = b.index_select(0, columns[rows].flatten()).unflatten(0, columns[rows].shape)
            terms += a[rows, :, None]
        out[..., rows, :].clamp_(max=terms.amin(-2))
    return out


def _agrees(kernel: Callable[..., Tensor], device: torch.device) -> bool:
    a, b, out = (integer_matrix(*shape, device) for shape in [(70, 9), (9, 67), (70, 67)])
    a = a.masked_fill(a > 9, torch.inf)
    return all(
        torch.equal(kernel(out.clone(), a, b, columns), min_plus_(out.clone(), a, b, columns))
        for columns in (None, integer_matrix(70, 9, device).long() % 9)
    )


KERNEL = KernelDispatch("minplus_triton", "min_plus_", _agrees)
