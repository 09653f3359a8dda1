"""The rows that are clustered: a sample of the data, with repeats merged and discrete steps smoothed."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..geometry.cmeans import draw_seeds
from ..ops import cell_sums, nearest
from ..ops.search.euclidean import Search, distances_to
from ..ops.statistics import median
from ..ops.sums.cells import segment_min
from .discrete import step_noise
from .imputation import filled, impute_missing
from .neighbors import CANDIDATES
from .preprocessing import Preprocessor

FEW_POINTS = 5  # up to this many distinct rows are too few for a graph

_SAMPLE_ROWS = 10_000  # more rows resolve smaller clusters, and take longer
_WHOLE_ROWS = 20_000  # Data of up to this many rows is used whole, since sampling would only add noise.
_REMOTE_ROWS = 200  # this many are added to a sample, so that it includes any tiny, remote cluster
_REMOTE_SEEDS = 64  # a row is remote if it is far from all of these; more find clusters in narrower gaps
_PROBE_ROWS = 256  # the usual neighbourhood's radius is measured on this many
_NEAR_REPEAT = 0.02  # rows nearer than this share of the usual neighbourhood's radius count as one
_COPIES = 16  # an isolated row that is repeated very often shares its weight among this many copies
_TABLE_COLUMNS = 64  # more columns of numbers are taken for pixels or an embedding


class Sample(NamedTuple):
    """The distinct rows that are clustered.

    Attributes:
        columns: `(N, C)`: their values in the columns that are used.
        flags: How many of those columns have two values.
        points: `(N, R)`: the same rows after preprocessing.
        mass: `(N,)`: their weights, with a sum of 1.
        vertices: `(M, R)`: what the graph is built on. The first N are the points, with noise in discrete
            columns. The others are scattered copies of isolated rows that are repeated very often.
        vertex_mass: `(M,)`, with a sum of 1.
    """

    columns: Tensor
    flags: int
    points: Tensor
    mass: Tensor
    vertices: Tensor
    vertex_mass: Tensor

    @property
    def is_table(self) -> bool:
        """Whether the columns, flags apart, are few enough for Gaussians, unlike pixels or an embedding."""
        return self.columns.shape[1] - self.flags <= _TABLE_COLUMNS

    @property
    def is_discrete(self) -> bool:
        """Whether all columns are flags, or the steps of discrete ones make up over 5% of the variance."""
        if self.flags == self.columns.shape[1]:
            return True
        noise = self.vertices[: len(self.points)] - self.points
        return bool(noise.square().sum() > 0.05 * self.points.square().sum())


def sample_size(rows: int, clusters: int | None) -> int:
    """How many of the rows a fit may use."""
    return _WHOLE_ROWS if rows <= _WHOLE_ROWS else max(_SAMPLE_ROWS, 160 * min(clusters or 0, 200))


def draw_rows(data: Samples, count: int, random: Random) -> tuple[Tensor, Tensor]:
    """A weighted sample with its gaps filled. If it leaves rows out, the remotest of them are added."""
    x, weight = weighted_sample(data, count, random)
    x = impute_missing(x, random.seed()) if data.missing and x.isnan().any() else x
    if data.weighted_rows <= count:
        return x, weight
    seeds = draw_seeds(x[:: 1 + len(x) // 2000], weight[:: 1 + len(x) // 2000], _REMOTE_SEEDS, random, False)
    search, remote, distances, shares = Search(seeds), x[:0], weight[:0], weight[:0]
    for rows, weights in data.weighted():
        rows = filled(rows, seeds) if data.missing else rows
        weights = torch.ones_like(rows[:, 0]) if weights is None else weights.to(rows.dtype)
        found = distances_to(rows, seeds, search(rows))[:, 0] * (weights > 0)
        found, index = found.topk(min(_REMOTE_ROWS, len(rows)))
        distances, kept = torch.cat([distances, found]).topk(min(_REMOTE_ROWS, len(distances) + len(found)))
        remote, shares = torch.cat([remote, rows[index]])[kept], torch.cat([shares, weights[index]])[kept]
    (kept,) = torch.where(distances > 0)
    weight = torch.cat([weight, shares[kept] * (data.weight_scale / data.total_weight)])
    return torch.cat([x, remote[kept]]), weight / weight.sum()


def prepare(rows: Tensor, weight: Tensor, preprocessor: Preprocessor, random: Random) -> Sample:
    """Merge repeated rows, and fill the steps of discrete columns with noise.

    Otherwise a row's neighbours would all be its own copies, or share its discrete values.
    """
    points = preprocessor(rows)
    first, mass = _merged(points.unique(dim=0, return_inverse=True)[1], weight)
    distances = _probe(points[first])
    if len(first) > CANDIDATES:
        tolerance = _NEAR_REPEAT * median(distances[:, -1:])
        if (distances[:, 2] < tolerance).float().mean() >= 0.2:  # Fewer would not crowd out true neighbours.
            kept, mass = _merged(_near_repeats(points[first], tolerance), mass)
            first = first[kept]
            distances = _probe(points[first])
    rows, points = rows[first], points[first]
    columns = rows[:, preprocessor.scale.isfinite()]
    flags = _count_flags(columns)
    if len(points) <= FEW_POINTS:
        return Sample(columns, flags, points, mass, points, mass)

    radius = median(distances[:, :10][:, -1:])
    noise = step_noise(rows, radius * preprocessor.scale, bool(preprocessor.standardized), random)
    vertices = preprocessor(rows + noise) if noise.any() else points
    # An isolated row that is repeated very often is a cluster, and needs neighbours of its own to be one.
    (heavy,) = torch.where(mass > 10 * median(mass[:, None]))
    nearest_other = distances_to(vertices[heavy], vertices, nearest(vertices[heavy], vertices, 2))[:, 1]
    heavy = heavy[nearest_other > 3 * radius].repeat(_COPIES - 1)
    shared = mass.index_put((heavy,), mass[heavy] / _COPIES)
    copies = vertices[heavy] + 0.1 * radius * random.normal(len(heavy), points.shape[1], dtype=points.dtype)
    vertices, shared = torch.cat([vertices, copies]), torch.cat([shared, shared[heavy]])
    return Sample(columns, flags, points, mass, vertices, shared)


def _count_flags(x: Tensor) -> int:
    for rows in 32, len(x):  # A few rows rule out most columns.
        lowest, highest = x[:rows].aminmax(dim=0)
        x = x[:, ((x[:rows] == lowest) | (x[:rows] == highest)).all(0)]
        if not x.shape[1]:
            break
    return x.shape[1]


def _merged(group: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The first row of each group, and the group's weight."""
    count, rows = int(group.max()) + 1, torch.arange(len(group), device=group.device)
    return segment_min(rows, group, count), cell_sums(weight.float(), group, count)


def _probe(points: Tensor) -> Tensor:
    """For some of the points, the distances to their nearest others."""
    some = points[:: 1 + len(points) // _PROBE_ROWS]
    return distances_to(some, points, nearest(some, points, min(CANDIDATES + 1, len(points))))[:, 1:]


def _near_repeats(points: Tensor, tolerance: Tensor) -> Tensor:
    """A number for each point, which it shares with those that are within `tolerance` of it."""
    rows, near = torch.arange(len(points), device=points.device), nearest(points, points, CANDIDATES + 1)
    lowest = near.where(distances_to(points, points, near) < tolerance, rows[:, None]).amin(1)
    return lowest[lowest].unique(return_inverse=True)[1]
