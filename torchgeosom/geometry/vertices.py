"""The base of geometries in which a point stands at its nearest vertex."""

from abc import abstractmethod

import torch
from torch import Tensor

from ..ops.scores import bottom_k
from ..parts import fast_path
from .base import Geometry, Query


class NearestVertex(Geometry):
    """Distances are a table over vertices, so a search costs one Euclidean search and one lookup."""

    streams = False

    @abstractmethod
    def locator(self) -> Query:
        """A function from `(N, D)` points to their nearest vertices, `(N, 1)`."""

    @abstractmethod
    def from_vertices(self, targets: Tensor) -> Tensor:
        """The distance from every vertex to each of the vertices `targets`, `(V, K)`."""

    def distances(self, x: Tensor, units: Tensor) -> Tensor:
        if torch.is_grad_enabled() and (x.requires_grad or units.requires_grad):
            raise ValueError("distances along the data have no gradient: detach x, or use a flat SOM")
        locate = self.locator()
        return self.from_vertices(locate(units)[:, 0]).to(units.dtype)[locate(x)[:, 0]]

    def error(self, x: Tensor, units: Tensor) -> Tensor:
        """It is Euclidean, so that it compares between maps."""
        return torch.linalg.vector_norm(x - units, dim=-1)

    @fast_path("distances")
    def search(self, units: Tensor, k: int) -> Query:
        locate = self.locator()
        best = bottom_k(self.from_vertices(locate(units)[:, 0]).to(units.dtype), k)
        return lambda x: best[locate(x)[:, 0]]
