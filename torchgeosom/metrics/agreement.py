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
    first, second, joint = (torch.special.entr(sizes / len(a)).sum() for sizes in _group_sizes(a, b))
    return (2 - 2 * joint / (first + second)).nan_to_num(1).clamp(0, 1)


def ari(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The adjusted Rand index of two labellings `(N,)` (Hubert and Arabie 1985): 1 if equal, 0 by chance.

    Example:
        >>> round(ari([0, 0, 1, 1], [0, 0, 1, 2]).item(), 3)
        0.571
    """
    first, second, joint = ((sizes * (sizes - 1)).sum() for sizes in _group_sizes(a, b))
    chance = first * second / max(1, len(a) * (len(a) - 1))
    return ((joint - chance) / ((first + second) / 2 - chance)).where(first + second > 2 * joint, 1)


def _group_sizes(a: ArrayLike, b: ArrayLike) -> list[Tensor]:
    """The float64 sizes of the groups of `a`, of `b`, and of their intersections."""
    device = a.device if isinstance(a, Tensor) else torch.device("cpu")
    first, second = (
        as_labels(name, labels, (len(a),), device).unique(return_inverse=True)[1]
        for name, labels in [("a", a), ("b", b)]
    )
    return [
        labels.unique(return_counts=True)[1].double() for labels in (first, second, first * len(a) + second)
    ]
