"""Agreement between two clusterings."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..data.arrays import ArrayLike, as_labels


class Contingency(NamedTuple):
    """A sparse contingency table: the float64 sizes of two labellings' groups, and of their overlaps."""

    first: Tensor
    second: Tensor
    joint: Tensor
    rows: Tensor  # each overlap's group in the first labelling
    columns: Tensor  # each overlap's group in the second

    @property
    def sizes(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.first, self.second, self.joint

    def entropies(self) -> list[Tensor]:
        """The entropies H(a), H(b) and H(a, b), in nats."""
        return [torch.special.entr(sizes / sizes.sum()).sum() for sizes in self.sizes]


def contingency(a: ArrayLike, b: ArrayLike) -> Contingency:
    device = a.device if isinstance(a, Tensor) else torch.device("cpu")
    (_, rows, first), (_, columns, second) = (
        as_labels(name, labels, (len(a),), device).unique(return_inverse=True, return_counts=True)
        for name, labels in [("a", a), ("b", b)]
    )
    pairs, joint = (rows * len(second) + columns).unique(return_counts=True)
    rows, columns = pairs // len(second), pairs % len(second)
    return Contingency(first.double(), second.double(), joint.double(), rows, columns)


def nmi(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The normalized mutual information of two labellings `(N,)`: a float64 scalar in [0, 1].

    It is `2 I(a; b) / (H(a) + H(b))`, as in Fred and Jain (2003).

    Example:
        >>> nmi([0, 0, 1, 1], [5, 5, 2, 2]).item()
        1.0
    """
    first, second, joint = contingency(a, b).entropies()
    return (2 - 2 * joint / (first + second)).nan_to_num(1).clamp(0, 1)


def ari(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The adjusted Rand index of two labellings `(N,)` (Hubert and Arabie 1985): 1 if equal, 0 by chance.

    If A, B and J count the pairs of rows that `a`, `b` and both put together, and `E = A B / (all pairs)`,
    it is `(J - E) / ((A + B) / 2 - E)`.

    Example:
        >>> round(ari([0, 0, 1, 1], [0, 0, 1, 2]).item(), 3)
        0.571
    """
    first, second, joint = ((sizes * (sizes - 1)).sum() for sizes in contingency(a, b).sizes)
    chance = first * second / max(1, len(a) * (len(a) - 1))
    return ((joint - chance) / ((first + second) / 2 - chance)).where(first + second > 2 * joint, 1)
