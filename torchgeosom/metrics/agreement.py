"""Agreement between two clusterings."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..data.arrays import ArrayLike, as_labels


class Contingency(NamedTuple):
    """The float64 sizes of two labellings' groups, and of their intersections that are not empty."""

    first: Tensor
    second: Tensor
    joint: Tensor
    rows: Tensor  # each intersection's group in the first
    columns: Tensor  # and in the second

    @property
    def sizes(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.first, self.second, self.joint

    def entropies(self) -> list[Tensor]:
        """Those of the `sizes`, in nats."""
        return [torch.special.entr(sizes / sizes.sum()).sum() for sizes in self.sizes]


def contingency(a: ArrayLike, b: ArrayLike) -> Contingency:
    device = a.device if isinstance(a, Tensor) else torch.device("cpu")
    (_, rows, first), (_, columns, second) = (
        as_labels(name, labels, (len(a),), device).unique(return_inverse=True, return_counts=True)
        for name, labels in [("a", a), ("b", b)]
    )
    pairs, joint = (rows * len(second) + columns).unique(return_counts=True)
    return Contingency(
        first.double(), second.double(), joint.double(), pairs // len(second), pairs % len(second)
    )


def nmi(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The mutual information of two labellings `(N,)` over their mean entropy: a float64 scalar in [0, 1].

    Example:
        >>> nmi([0, 0, 1, 1], [5, 5, 2, 2]).item()
        1.0
    """
    first, second, joint = contingency(a, b).entropies()
    return (2 - 2 * joint / (first + second)).nan_to_num(1).clamp(0, 1)


def ari(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The adjusted Rand index of two labellings `(N,)` (Hubert and Arabie 1985): 1 if equal, 0 by chance.

    Example:
        >>> round(ari([0, 0, 1, 1], [0, 0, 1, 2]).item(), 3)
        0.571
    """
    first, second, joint = ((sizes * (sizes - 1)).sum() for sizes in contingency(a, b).sizes)
    chance = first * second / max(1, len(a) * (len(a) - 1))
    return ((joint - chance) / ((first + second) / 2 - chance)).where(first + second > 2 * joint, 1)
