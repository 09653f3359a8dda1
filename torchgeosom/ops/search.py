"""The nearest-unit search."""

import torch
from torch import Tensor

from .runtime import chunks, full_precision, product_dtype

_PACKED_FEATURES = 4
_PACKED_UNITS = 512
_RESOLVED = 1e-4  # float32 resolves squared distances down to this share of the squared norm


@full_precision()
def nearest(x: Tensor, codebook: Tensor, k: int = 1) -> Tensor:
    """Find the `k` rows of `codebook` nearest to each row of `x`, by Euclidean distance.

    Exact ties go to the lowest index. Distances that agree to about three digits may count as tied.

    Args:
        x: Points, `(N, D)`.
        codebook: Candidates, `(K, D)`.
        k: How many to find, at most K.

    Returns:
        Indices, `(N, k)` int64, nearest first.

    Example:
        >>> nearest(torch.tensor([[0.9], [4.0]]), torch.tensor([[0.0], [1.0], [5.0]]), k=2).tolist()
        [[1, 0], [2, 1]]
    """
    if x.ndim != 2 or codebook.ndim != 2 or x.shape[1] != codebook.shape[1]:
        raise ValueError(f"expected (N, D) and (K, D), got {tuple(x.shape)} and {tuple(codebook.shape)}")
    count, features = codebook.shape
    if not 1 <= k <= count:
        raise ValueError(f"k must be from 1 to the codebook's {count} rows, got {k}")

    # |x - w|^2 = [x, |x|^2, 1] . [-2w, 1, |w|^2] cancels digits far from the origin, so centre both sides.
    # A median and a power of two keep whole numbers, and so their ties, exact.
    dtype = product_dtype(codebook.dtype, x.device)
    units = codebook.detach().to(dtype)
    centre = units.median(0).values
    units = units - centre
    scale = torch.frexp(units.abs().amax()).exponent.to(dtype).exp2()
    units = units / scale
    norms = units.square().sum(1, keepdim=True)
    right = torch.cat([-2 * units, torch.ones_like(norms), norms], 1).T.contiguous()

    packed = features <= _PACKED_FEATURES and count <= _PACKED_UNITS and dtype == torch.float32
    smallest = _smallest_packed if packed else _smallest
    found = torch.empty(len(x), k, dtype=torch.int64, device=x.device)
    for block in chunks(len(x), 4 * (features + 2), x.device):
        points = (x[block].detach().to(dtype) - centre) / scale
        norms = points.square().sum(1, keepdim=True)
        left = torch.cat([points, norms, torch.ones_like(norms)], 1)
        farthest = left.new_empty(len(left))
        for rows in chunks(len(left), count, x.device):
            farthest[rows] = smallest(left[rows] @ right, found[block][rows])
        if dtype == torch.float32:  # a tight group far from the centre needs more digits
            unresolved = (farthest < _RESOLVED * norms[:, 0]).nonzero()[:, 0]
            if len(unresolved):
                found[block][unresolved] = nearest(x[block][unresolved], codebook.double(), k)
    return found


def _smallest(scores: Tensor, out: Tensor) -> Tensor:
    """Write each row's smallest columns to `out`, in order, and return the last one's score.

    Unlike `topk`, `min` has a tie rule.
    """
    for rank in range(out.shape[1]):
        if rank:
            scores.scatter_(1, out[:, rank - 1 : rank], torch.inf)
        score, out[:, rank] = scores.min(1)
    return score


def _smallest_packed(scores: Tensor, out: Tensor) -> Tensor:
    """As `_smallest`, for few columns of non-negative float32.

    Such floats sort as their bits do. With the column written into the lowest bits, a bare `amin`, which
    is vectorized where `min` is not, returns the index along with the value.
    """
    mask = (1 << (scores.shape[1] - 1).bit_length()) - 1
    keys = scores.view(torch.int32).bitwise_and_(~mask)
    keys |= torch.arange(scores.shape[1], dtype=torch.int32, device=scores.device)
    for rank in range(out.shape[1]):
        if rank:
            keys.scatter_(1, out[:, rank - 1 : rank], torch.iinfo(torch.int32).max)
        key = keys.amin(1)
        out[:, rank] = key & mask
    return key.view(torch.float32)
