"""Matrix products over the (min, +) semiring, in which shortest paths are powers."""

import torch
from torch import Tensor

from ..dispatch import Kernel, KernelDispatch, integer_matrix, suits_kernel
from ..runtime import chunks


def min_plus(a: Tensor, b: Tensor) -> Tensor:
    """`out[..., i, j] = min_k a[..., i, k] + b[..., k, j]`, for `(*, I, K)` and `(*, K, J)`.

    Example:
        >>> min_plus(torch.tensor([[1.0, 5]]), torch.tensor([[9.0], [2]])).tolist()
        [[7.0]]
    """
    return min_plus_(a.new_full((*a.shape[:-1], b.shape[-1]), torch.inf), a, b)


def sparse_min_plus(columns: Tensor, values: Tensor, b: Tensor) -> Tensor:
    """`min_plus` whose left factor has `values` `(I, S)` at `columns` `(I, S)`, and infinity elsewhere."""
    return min_plus_(b.new_full((len(columns), b.shape[1]), torch.inf), values, b, columns)


def min_plus_(out: Tensor, a: Tensor, b: Tensor, columns: Tensor | None = None) -> Tensor:
    """`out = min(out, min_plus(a, b))` in place. `out` must not share memory with `a` or `b`."""
    use_kernel = a.ndim == b.ndim == 2 and suits_kernel(out, a, b)
    if use_kernel and KERNEL.run(out.device, (columns is not None,), out, a, b, columns) is not None:
        return out
    for rows in chunks(a.shape[-2], b.numel() if columns is None else a.shape[1] * b.shape[1], a.device):
        if columns is None:
            terms = a[..., rows, :, None] + b[..., None, :, :]
        else:
            terms = b.index_select(0, columns[rows].flatten()).unflatten(0, columns[rows].shape)
            terms += a[rows, :, None]
        out[..., rows, :].clamp_(max=terms.amin(-2))
    return out


def _agrees(kernel: Kernel, device: torch.device, sparse: bool) -> bool:
    out, a, b = (integer_matrix(*shape) for shape in [(70, 67), (70, 9), (9, 67)])
    operands = [out, a.masked_fill(a > 9, torch.inf), b, *([a.long() % 9] if sparse else [])]
    found = kernel(*(operand.to(device, copy=True) for operand in operands))
    return torch.equal(found.cpu(), min_plus_(*operands))


KERNEL = KernelDispatch("paths.minplus_triton", "min_plus_", _agrees)
