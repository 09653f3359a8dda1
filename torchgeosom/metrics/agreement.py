"""Agreement between two clusterings."""

import torch
from torch import Tensor

from ..data.arrays import ArrayLike, as_labels


def nmi(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The mutual information of two labellings `(N,)` over their mean entropy: a float64 scalar in [0, 1].

    Example:
        >>> nmi([0, 0, 1, 1], [5, 5, 2, 2]).item()
        1.0
    """
    device = a.device if isinstance(a, Tensor) else torch.device("cpu")
    first, second = (
        as_labels(name, labels, (len(a),), device).unique(return_inverse=True)[1]
        for name, labels in [("a", a), ("b", b)]
    )
    entropy_sum = _entropy(first) + _entropy(second)
    return (2 - 2 * _entropy(first * len(a) + second) / entropy_sum).nan_to_num(1).clamp(0, 1)


def _entropy(labels: Tensor) -> Tensor:
    return torch.special.entr(labels.unique(return_counts=True)[1].double() / len(labels)).sum()
