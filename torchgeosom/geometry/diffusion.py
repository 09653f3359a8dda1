"""Diffusion distance, which follows the data in hundreds of features."""

import torch
from torch import Tensor

from .. import checks
from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..ops import cell_sums
from ..ops.runtime import product_dtype
from ..ops.scores import bottom_k
from ..ops.search import Search, pairwise_distances
from ..ops.statistics import principal_axes
from ..saving import empty
from .base import Query, Support
from .cmeans import draw_seeds, k_means
from .vertices import NearestVertex

MAX_VERTICES = 10_000  # the work grows as their cube

_AXES = 50  # more keep more detail, and more of the noise that blurs who is nearest
_PCA_ROWS = 2048
_SCALE_RANK = 6  # a vertex's local scale is its mean distance from this many others


class Diffusion(NearestVertex):
    """How differently random walks on a graph of the data spread from two points (Coifman and Lafon 2006).

    It weighs all paths where a geodesic takes the shortest, so one chance link makes no short cut. It needs
    no density: links are measured on each vertex's local scale, in up to 50 principal axes. Distances run
    from 0 to `sqrt(2)`, and a centre is a vertex.

    Args:
        vertices: The most k-means cells in the graph: by default two per feature, from 500 to 1,000.
        neighbors: The links that each vertex makes.
        steps: The length of a walk.
        subsample: False builds the graph from every row, in place of 8 per vertex.

    Attributes:
        means: The vertices, `(V, D)`.
        table: Their distances, `(V, V)`.
    """

    means: Tensor
    mass: Tensor
    centre: Tensor
    axes: Tensor
    table: Tensor

    def __init__(
        self, vertices: int | None = None, neighbors: int = 10, steps: int = 16, subsample: bool = True
    ) -> None:
        super().__init__()
        self.vertices = None if vertices is None else checks.count("vertices", vertices, maximum=MAX_VERTICES)
        self.neighbors, self.steps = checks.count("neighbors", neighbors), checks.count("steps", steps)
        self.subsample = checks.flag("subsample", subsample)
        self._buffers.update({name: empty() for name in ("means", "mass", "centre", "axes", "table")})

    def fit(self, data: Samples, random: Random) -> None:
        vertices = self.vertices or min(max(500, 2 * data.features), 1000)
        x, weight = weighted_sample(data, 8 * vertices if self.subsample else len(data), random)
        self.centre, self.axes = weight @ x, x.new_empty(0)
        if data.features > _AXES:
            sketch = random.normal(data.features, min(_AXES + 10, data.features), dtype=x.dtype)
            some = x[:: 1 + len(x) // _PCA_ROWS] - self.centre
            self.axes = principal_axes(some, sketch)[1][:, :_AXES].contiguous()
        points = self._reduced(x)
        count = min(vertices, max(len(x) // 2, 200))
        cells = k_means(points, weight, draw_seeds(points, weight, count, random, spread=False), iterations=1)
        self.mass = cell_sums(weight, cells, count := int(cells.max()) + 1)
        self.means = (
            self.centre + cell_sums((x - self.centre) * weight[:, None], cells, count) / self.mass[:, None]
        )
        self.table = self._diffusion_distances(self._reduced(self.means))

    def _support(self) -> Support:
        return Support(self.means, self.mass, self.table, self._locator(), power=2)

    def _locator(self) -> Query:
        search = Search(self._reduced(self.means))
        return lambda x: search(self._reduced(x))

    def _from_vertices(self, targets: Tensor) -> Tensor:
        return self.table[targets].T

    def _paired(self, x: Tensor, units: Tensor) -> Tensor:
        locate = self._locator()
        return self.table[locate(x)[:, 0], locate(units)[:, 0]]

    def _reduced(self, x: Tensor) -> Tensor:
        if not self.axes.numel():
            return x
        dtype = product_dtype(x.dtype, x.device)
        return ((x - self.centre).to(dtype) @ self.axes.to(dtype)).to(x.dtype)

    def _diffusion_distances(self, points: Tensor) -> Tensor:
        if len(points) == 1:
            return points.new_zeros(1, 1)
        points = points - points.mean(0)
        distances = (
            pairwise_distances(points, points)
            .clamp_(min=1e-6 * points.abs().amax())
            .fill_diagonal_(torch.inf)
        )
        scale = distances.gather(1, bottom_k(distances, min(_SCALE_RANK, len(points) - 1))).mean(1)
        squares = distances.div_(scale.sqrt()).div_(scale.sqrt()[:, None]).square_()
        links = bottom_k(squares, max(1, min(self.neighbors, len(points) // 8)))
        squares = squares.gather(1, links)
        weights = torch.zeros_like(distances).scatter_(1, links, (-((squares / squares[:, :1]) ** 1.5)).exp())
        # A walk may rest, or on a graph with two sides it would never reach the other in an even count.
        weights = (weights + weights.T).fill_diagonal_(0.1)
        norm = weights.sum(1).rsqrt()
        walks = _power(weights.mul_(norm).mul_(norm[:, None]), 2 * self.steps)  # the walks' inner products
        norm = walks.diagonal().rsqrt()
        diffusion = walks.mul_(norm).mul_(norm[:, None]).mul_(-2).add_(2).clamp_(min=0)
        # Walks that never meet are all equally far apart, so the straight distance breaks the ties.
        straight = pairwise_distances(points, points).square_()
        return diffusion.lerp_(straight.mul_(2 / straight.amax()), 1e-4).sqrt_().fill_diagonal_(0)


def _power(matrix: Tensor, exponent: int) -> Tensor:
    """`matrix_power`, with tiny entries dropped before they become denormal, which is slow."""
    if exponent == 1:
        return matrix
    half = torch.threshold_(_power(matrix, exponent // 2).clone(), 1e-12, 0)
    return half @ half @ matrix if exponent % 2 else half @ half
