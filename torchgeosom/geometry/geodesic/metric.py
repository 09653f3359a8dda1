"""Geodesic distance under the data's density."""

from typing import Any, Literal

import torch
from torch import Tensor

from ... import checks
from ...choices import Cost
from ...data.randomness import Random
from ...data.samples import Samples
from ...data.sampling import sample_rows, weighted_sample
from ...ops.search.euclidean import Search
from ...saving import rebuild
from ..base import Query, Support
from ..vertices import OnGraph
from .density import SmoothParzen, default_samples
from .graph import MAX_VERTICES, GeodesicGraph

_DEFAULTS: dict[str, dict[str, Any]] = {
    "kmeans": {"vertices": 192, "neighbors": 12, "entries": 3, "steps": 3, "alpha": 1.0, "gamma": 0.0},
    "parzen": {"vertices": 200, "neighbors": 8, "entries": 5, "steps": 8, "alpha": 0.1, "gamma": 0.14},
}
# A Gaussian for each k-means cell, weighted by its mass, and blurred so that the density is smooth between.
_KMEANS_DENSITY: dict[str, Any] = {
    "window": 1,
    "fuzziness": 1,
    "blur": 0.1,
    "equal_weights": False,
    "iterations": 3,
}


class Geodesic(OnGraph):
    """Shortest paths on which travel is cheap where the data is dense (Díaz Ramos 2010, chapter 3).

    A path's length is the integral of `density^(-beta) ds`. `fit` estimates the density, and builds a
    `GeodesicGraph` on its components. Distances are in units of the graph's median edge. A centre is a
    vertex. A setting left at None takes its estimator's default. Below, the default for `"kmeans"` comes
    first, and that for `"parzen"` follows in brackets.

    Args:
        estimator: `"kmeans"`, a fast density with a connected graph; or `"parzen"`, the Smooth Parzen windows
            and the graph of the thesis.
        cost: `"density"`; or `"rattray"`, for which a path's length is the total variation of `log density`.
        beta: The exponent of the cost: 3 / D for D features (1).
        vertices: The graph's size: 192 (200).
        samples: The rows drawn for the density: 16 per vertex, and at least 8,192 (2, and at least 1,638).
        neighbors: How many other vertices each one is linked to: 12 (8).
        entries: The nearest vertices through which a point may enter the graph: 3 (5).
        steps: The pieces in which a segment is integrated: 3 (8).
        alpha: As for `SmoothParzen`, the share of each component's variance that is kept: 1 (0.1).
        gamma: As for `SmoothParzen`, the components' isotropic noise: 0 (0.14).
        subsample: False estimates the density from every row, in place of `samples` of them.

    Attributes:
        graph: The fitted `GeodesicGraph`, which answers queries about any points.

    Example:
        >>> from torchgeosom import Map, lattice, rules
        >>> som = Map(lattice.Grid(4), Geodesic(vertices=30), rules.Medoid()).fit(torch.rand(200, 2))
        >>> som.geometry.graph.vertices.shape
        torch.Size([30, 2])
    """

    exponential = True

    def __init__(
        self,
        estimator: Literal["kmeans", "parzen"] = "kmeans",
        *,
        cost: Cost = "density",
        beta: float | None = None,
        vertices: int | None = None,
        samples: int | None = None,
        neighbors: int | None = None,
        entries: int | None = None,
        steps: int | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
        subsample: bool = True,
    ) -> None:
        super().__init__()
        self.estimator = checks.choice("estimator", estimator, *_DEFAULTS)

        def or_default(name: str, value: Any) -> Any:
            return _DEFAULTS[estimator][name] if value is None else value

        self.vertices = checks.count("vertices", or_default("vertices", vertices), maximum=MAX_VERTICES)
        if samples is None:
            samples = (
                default_samples(self.vertices) if estimator == "kmeans" else max(1638, 2 * self.vertices)
            )
        self.cost, self.beta, self.samples = cost, beta, samples
        self.neighbors, self.entries = or_default("neighbors", neighbors), or_default("entries", entries)
        self.alpha, self.gamma = or_default("alpha", alpha), or_default("gamma", gamma)
        self.steps, self.subsample = or_default("steps", steps), checks.flag("subsample", subsample)
        self.graph = self._unfitted_graph(features=1, samples=samples, seed=0)  # This checks the settings.

    @property
    def density(self) -> SmoothParzen:
        """The fitted density, whose means are the graph's vertices."""
        assert isinstance(self.graph.log_density, SmoothParzen)
        return self.graph.log_density

    def _support(self) -> Support:
        graph, density = self.graph, self.density
        return Support(
            graph.vertices, density.weights, graph.distances, Search(graph.vertices), sample=density.sample
        )

    def sample_count(self, data: Samples) -> int:
        """How many rows to draw. Weighted rows may repeat, so there can be more draws than rows."""
        count = self.samples if self.subsample else len(data)
        return min(count, len(data)) if data.weight is None else count

    def fit(self, data: Samples, random: Random) -> None:
        count = self.sample_count(data)
        with torch.device(data.device):
            self.graph = self._unfitted_graph(data.features, count, random.seed())
        graph, density = self.graph.to(data.dtype).train(self.training), self.density
        if self.estimator == "kmeans":
            x, weight = weighted_sample(data, count, random)
            graph.fit(density.fit(x, sample_weight=weight).means)
        else:
            x = sample_rows(data, count, random)
            # With few rows, wide windows would all be the same, and so would the vertices.
            density.window = min(density.window, 1 + len(x) // 10)
            graph.fit(density.fit(x).means, density.likeliest_neighbors(self.neighbors))

    def distances(self, x: Tensor, units: Tensor) -> Tensor:
        self._refuse_gradients(x, units)
        return self.graph.router.table(x, units)

    def move(self, units: Tensor, x: Tensor, fraction: Tensor) -> Tensor:
        router = self.graph.router
        return router.move(router.routes(router.anchor(units), router.anchor(x)), fraction[:, 0])

    def _search(self, units: Tensor, k: int) -> Query:
        return self.graph.router.search(units, k)

    def _paired(self, x: Tensor, units: Tensor) -> Tensor:
        router = self.graph.router
        return router.routes(router.anchor(x), router.anchor(units)).length

    def _unfitted_graph(self, features: int, samples: int, seed: int) -> GeodesicGraph:
        kmeans, beta = self.estimator == "kmeans", self.beta
        if kmeans and beta is None and self.cost == "density":
            beta = 3 / features  # density falls as spacing^-D, so the cost is the spacing cubed for any D
        options = _KMEANS_DENSITY if kmeans else {}
        density = SmoothParzen(
            self.vertices, alpha=self.alpha, gamma=self.gamma, samples=samples, seed=seed, **options
        )
        sizes = {"neighbors": self.neighbors, "entries": self.entries, "steps": self.steps}
        return GeodesicGraph(density, beta=beta, cost=self.cost, connect=kmeans, **sizes)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if prefix + "graph.header" in state_dict:  # some of the graph's settings were found by fitting
            with torch.device(self.graph.device):
                self.graph = rebuild(state_dict, prefix + "graph.").to(self.graph.vertices.dtype)
            self.graph.train(self.training)
        super()._load_from_state_dict(state_dict, prefix, *args)
