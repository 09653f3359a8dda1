"""The bases of geometries that measure along a graph of the data."""

from abc import abstractmethod

import torch
from torch import Tensor

from ..data.cells import Cells, Centres
from ..data.randomness import Random
from ..ops.search.scores import bottom_k
from ..parts import is_built_in
from .base import Geometry, Query, Support


class OnGraph(Geometry):
    """A geometry whose `support` is a graph's vertices. A centre is a vertex, and so is an initial unit."""

    streams = False
    follows_data = True

    def __init__(self) -> None:
        super().__init__(missing=False)

    @property
    def support(self) -> Support:
        support = self._support()
        if is_built_in(self, "distances"):
            return support
        return support._replace(distances=self.distances(support.points, support.points))

    @abstractmethod
    def _support(self) -> Support:
        """The vertices, with the distances that the built-in geometry gives them."""

    def centres(self, cells: Cells) -> Centres:
        support = self.support
        losses = support.distances.pow(support.power).clamp_(max=torch.finfo(support.distances.dtype).max)
        means, mass = cells.means(lambda x, _: losses[support.search(x)[:, 0]], width=len(losses))
        return Centres(support.points[means.nan_to_num().argmin(1)].double(), mass)

    def initial_units(self, x: Tensor, weight: Tensor, coordinates: Tensor, random: Random) -> Tensor:
        """Start on vertices, since a unit between clusters would be too far from every row to win any."""
        support = self.support
        return support.points[support.search(super().initial_units(x, weight, coordinates, random))[:, 0]]

    def _refuse_gradients(self, *points: Tensor) -> None:
        if torch.is_grad_enabled() and any(one.requires_grad for one in points):
            raise ValueError("distances along the data have no gradient: detach x, or use a flat SOM")


class NearestVertex(OnGraph):
    """A point is measured from its nearest vertex, so a search costs one Euclidean search and one lookup."""

    @abstractmethod
    def _locator(self) -> Query:
        """A function from `(N, D)` points to their nearest vertices, `(N, 1)`."""

    @abstractmethod
    def _from_vertices(self, targets: Tensor) -> Tensor:
        """The distance from every vertex to each of the vertices `targets`, `(V, K)`."""

    def distances(self, x: Tensor, units: Tensor) -> Tensor:
        self._refuse_gradients(x, units)
        locate = self._locator()
        return self._from_vertices(locate(units)[:, 0]).to(units.dtype)[locate(x)[:, 0]]

    def _search(self, units: Tensor, k: int) -> Query:
        locate = self._locator()
        best = bottom_k(self._from_vertices(locate(units)[:, 0]).to(units.dtype), k)
        return lambda x: best[locate(x)[:, 0]]
