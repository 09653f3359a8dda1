"""Cosine and correlation distances, which are Euclidean geometry on a sphere."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..ops.runtime import widen
from ..ops.search.euclidean import Search
from ..ops.sync import any_without_sync
from .base import Query
from .euclidean import Euclidean


class Cosine(Euclidean):
    """`1 - cos`, which is half the squared distance between directions. A centre is a mean direction.

    A row of zeros has no direction: it is at distance 1 from every unit.

    Example:
        >>> Cosine().distances(torch.tensor([[2.0, 0]]), torch.tensor([[5.0, 0], [0, 1], [-1, 0]])).tolist()
        [[0.0, 1.0, 2.0]]
    """

    compares_columns = True

    def __init__(self) -> None:
        super().__init__(missing=False)

    def project(self, x: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        return x / length.where(length > 0, 1)

    def distances(self, x: Tensor, units: Tensor) -> Tensor:
        return (1 - self.project(widen(x)) @ self.project(widen(units)).T).clamp(min=0).to(units.dtype)

    def _paired(self, x: Tensor, units: Tensor) -> Tensor:
        cosines = (self.project(widen(x)) * self.project(widen(units))).sum(-1)
        return (1 - cosines).clamp(min=0).to(units.dtype)

    def _search(self, units: Tensor, k: int) -> Query:
        directions = self.project(units)
        zero = (directions == 0).all(1, keepdim=True)
        if not any_without_sync(zero):
            return super()._search(units, k)
        # A unit of zeros is put on an extra axis, which is orthogonal to every row.
        search = Search(torch.cat([directions, zero], 1), k)
        return lambda x: search(pad(self.project(x), (0, 1)))


class Correlation(Cosine):
    """`1 - r`, for Pearson's correlation r between the features, so a row's offset and scale do not matter.

    Units have mean 0 and length 1. A constant row is at distance 1 from every unit.

    Example:
        >>> rising = torch.tensor([[1.0, 2, 3]])
        >>> Correlation().distances(rising, torch.cat([10 * rising + 5, -rising])).round().tolist()
        [[0.0, 2.0]]
    """

    def project(self, x: Tensor) -> Tensor:
        x = x - x[..., :1]  # This makes a constant row exactly zero.
        return super().project(x - x.mean(-1, keepdim=True))
