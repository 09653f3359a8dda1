"""Diffusion distance, which follows the data in hundreds of features."""

from functools import cached_property

import torch
from torch import Tensor

from .. import checks
from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..ops import cell_sums
from ..ops.runtime import product_dtype
from ..ops.search.euclidean import Search, distances_to, pairwise_distances
from ..ops.statistics import principal_axes
from ..saving import empty, fitting
from .base import Query, Support
from .cmeans import draw_seeds, k_means
from .geodesic.graph import GeodesicGraph
from .geodesic.spacing import spacing_graph
from .neighbors import NEIGHBORS, Memberships, NeighborGraph
from .vertices import NearestVertex

MAX_VERTICES = 10_000  # the work grows as their cube

_AXES = 50  # More axes keep more detail, but also more noise, which hides the true neighbours.
_PCA_ROWS = 2048


class Diffusion(NearestVertex):
    """Diffusion distance: how differently random walks on a graph of the data spread from two points.

    It follows [Coifman and Lafon (2006)](https://doi.org/10.1016/j.acha.2006.04.006). The graph's vertices
    are k-means cells in up to 50 principal axes, linked by the rows that they share. The distance between two
    vertices is `sqrt(2 - 2 cos)`, where cos is the cosine between their walks' end distributions. It takes
    all paths into account, whereas a geodesic takes the shortest, so one accidental link does not become a
    shortcut. A point is measured from its nearest vertex, and a centre is a vertex.

    Within the data, distances run from 0 to `sqrt(2)`. If a point is farther from its vertex than the data's
    width, the excess is added to its distances, divided by that width.

    Args:
        vertices: The most k-means cells in the graph: by default two per feature, from 500 to 1,000.
        neighbors: How many of its nearest vertices each row links to one another.
        steps: The length of a walk.
        subsample: False builds the graph from every row, in place of 8 per vertex.

    Attributes:
        means: The vertices, `(V, D)`.
        table: Their distances, `(V, V)`.

    Example:
        >>> from torchgeosom import Map, lattice, rules
        >>> Map(lattice.Grid(4), Diffusion(vertices=30), rules.Medoid()).fit(torch.rand(200, 99)).weight.shape
        torch.Size([4, 99])
    """

    means: Tensor
    mass: Tensor
    centre: Tensor
    axes: Tensor
    table: Tensor

    def __init__(
        self, vertices: int | None = None, neighbors: int = NEIGHBORS, steps: int = 16, subsample: bool = True
    ) -> None:
        super().__init__()
        self.vertices = None if vertices is None else checks.count("vertices", vertices, maximum=MAX_VERTICES)
        self.neighbors, self.steps = checks.count("neighbors", neighbors), checks.count("steps", steps)
        self.subsample = checks.flag("subsample", subsample)
        self._buffers.update({name: empty() for name in ("means", "mass", "centre", "axes", "table")})

    @cached_property
    @fitting
    def graph(self) -> GeodesicGraph:
        """Shortest paths between any points, on the same vertices. It is built on first use."""
        self._require_fit(self.means)
        return spacing_graph(self.means, self.mass)

    def _buffers_changed(self) -> None:
        vars(self).pop("graph", None)

    def fit(self, data: Samples, random: Random) -> None:
        most = self.vertices or min(max(500, 2 * data.features), 1000)
        x, weight = weighted_sample(data, 8 * most if self.subsample else len(data), random)
        self.centre, self.axes = weight @ x, x.new_empty(0)
        if data.features > _AXES:
            sketch = random.normal(data.features, min(_AXES + 10, data.features), dtype=x.dtype)
            some = x[:: 1 + len(x) // _PCA_ROWS] - self.centre
            self.axes = principal_axes(some, sketch)[1][:, :_AXES].contiguous()
        points = self._reduced(x)
        count = min(most, max(len(x) // 2, 200))
        cells = k_means(points, weight, draw_seeds(points, weight, count, random, spread=False), iterations=1)
        self.mass = cell_sums(weight, cells, count := int(cells.max()) + 1)
        self.means = (
            self.centre + cell_sums((x - self.centre) * weight[:, None], cells, count) / self.mass[:, None]
        )
        vertices = self._reduced(self.means)
        links = NeighborGraph(Memberships.of(points, vertices, self.neighbors), weight, count)
        self._buffers_changed()
        self.table = _diffusion_distances(links.dense(), vertices, self.steps)

    def _support(self) -> Support:
        return Support(self.means, self.mass, self.table, self._locator(), power=2)

    def _locator(self) -> Query:
        search = Search(self._reduced(self.means))
        return lambda x: search(self._reduced(x))

    def _from_vertices(self, targets: Tensor) -> Tensor:
        return self.table[targets].T

    def distances(self, x: Tensor, units: Tensor) -> Tensor:
        self._refuse_gradients(x, units)
        (row_vertices, row_excess), (unit_vertices, unit_excess) = self._place(x), self._place(units)
        return self.table[unit_vertices].T[row_vertices] + row_excess[:, None] + unit_excess

    def _paired(self, x: Tensor, units: Tensor) -> Tensor:
        (row_vertices, row_excess), (unit_vertices, unit_excess) = self._place(x), self._place(units)
        return self.table[row_vertices, unit_vertices] + row_excess + unit_excess

    def _place(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's vertex, and how far beyond the data's width it lies from that vertex."""
        vertices = self._locator()(x)
        width = 2 * (self.mass @ (self.means - self.centre).square().sum(1)).sqrt()
        excess = distances_to(x, self.means, vertices)[:, 0] / width.where(width > 0, 1) - 1
        return vertices[:, 0], excess.clamp_(min=0)

    def _reduced(self, x: Tensor) -> Tensor:
        if not self.axes.numel():
            return x
        dtype = product_dtype(x.dtype, x.device)
        return ((x - self.centre).to(dtype) @ self.axes.to(dtype)).to(x.dtype)


def _diffusion_distances(weights: Tensor, vertices: Tensor, steps: int) -> Tensor:
    """The distances `(V, V)` between walks of this many `steps` on a graph with these `weights` `(V, V)`."""
    weights.diagonal().clamp_(min=1e-12)
    norm = weights.sum(1).rsqrt()
    products = _power(weights.mul_(norm).mul_(norm[:, None]), 2 * steps)  # between the walks' distributions
    norm = products.diagonal().rsqrt()
    squares = products.mul_(norm).mul_(norm[:, None]).mul_(-2).add_(2).clamp_(min=0)
    # Walks that never meet are all equally far apart, so the straight distance breaks those ties.
    vertices = vertices - vertices.mean(0)
    straight = pairwise_distances(vertices, vertices).square_()
    return squares.lerp_(straight.mul_(2 / straight.amax()), 1e-4).sqrt_().fill_diagonal_(0)


def _power(matrix: Tensor, exponent: int) -> Tensor:
    """`matrix_power`, with tiny entries dropped before they become denormal, which is slow."""
    if exponent == 1:
        return matrix
    half = torch.threshold_(_power(matrix, exponent // 2).clone(), 1e-12, 0)
    return half @ half @ matrix if exponent % 2 else half @ half
