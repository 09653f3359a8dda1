"""The CDbw validity index, which rewards dense clusters that are far apart and have few rows between them.

There are c clusters. Cluster i has a few representative points, and a spread `s_i`: the norm of its standard
deviations. `d_ij` is the distance between the closest representatives of i and j, and `n_ij` counts the rows
of the two clusters that lie within `(s_i + s_j) / 2` of the midpoint of those representatives.
"""

from collections.abc import Iterator
from typing import Literal, get_args

import torch
from torch import Tensor

from .. import checks
from ..data.arrays import ArrayLike, as_labels
from ..data.samples import Samples
from ..ops.paths.adjacency import neighbor_lists
from ..ops.runtime import chunks, no_autocast_no_compile
from ..ops.search.euclidean import exact_distances
from ..ops.statistics import median
from ..ops.sums.cells import add_to_cells, cell_sums, farthest_first, segment_argmin, segment_min

Variant = Literal["wu-chow", "halkidi"]

MAX_CLUSTERS = 2000  # time and memory are quadratic in the number of clusters
_TOLERANCE = 1e-13  # relative tolerance on squared distances, for a row that lies on a ball's boundary


@no_autocast_no_compile
def cdbw(
    x: ArrayLike,
    labels: ArrayLike,
    variant: Variant = "wu-chow",
    *,
    representatives: ArrayLike | int = 10,
    representative_labels: ArrayLike | None = None,
) -> Tensor:
    """The CDbw index of a clustering. Higher is better, and the clusters' numbering does not matter.

    A single cluster scores 0. A cluster of identical rows has zero spread, and the density between two such
    clusters is 0. If all clusters have zero spread, `"halkidi"` is infinite.

    Args:
        x: The rows, `(N, D)`. The work is done on their device.
        labels: An integer for each row. Every value is a cluster, including -1. At most 2,000 clusters.
        variant: `"wu-chow"`, of Wu and Chow (2004), which Sánchez Huertas et al. (2013, equations 1 to 7)
            use, and which grows with N and with the scale of `x`; or `"halkidi"`, of Halkidi and Vazirgiannis
            (2008).
        representatives: The points that outline the clusters, `(R, D)`, such as a map's units; or how many
            to choose from each cluster's rows, farthest first.
        representative_labels: The cluster of each given point. Points of a cluster with no row are ignored.

    Returns:
        A float64 scalar.

    Example:
        >>> x = torch.tensor([[0.0], [1], [2], [10], [11], [12]])
        >>> bool(cdbw(x, [0, 0, 0, 1, 1, 1]) > cdbw(x, [0, 1, 0, 1, 0, 1]))
        True
    """
    checks.choice("variant", variant, *get_args(Variant))
    like = torch.empty(0, dtype=torch.float64, device=x.device if isinstance(x, Tensor) else "cpu")
    clusters = _Clusters(Samples(x, like), labels)
    if representative_labels is None:
        reps = clusters.choose(checks.count("representatives, without labels,", representatives))
    else:
        reps = clusters.given(representatives, representative_labels)
    if clusters.count == 1:
        return like.new_zeros(())
    return (_wu_chow if variant == "wu-chow" else _halkidi)(clusters, _Representatives(*reps, clusters.count))


class _Clusters:
    """Rows centred on their median. Clusters are renumbered by first row, so label values do not matter."""

    def __init__(self, data: Samples, labels: ArrayLike) -> None:
        self.data = data
        names, cells = as_labels("labels", labels, (len(data),), data.device).unique(return_inverse=True)
        self.count = checks.count("the number of clusters", len(names), maximum=MAX_CLUSTERS)
        first, order = segment_min(torch.arange(len(data), device=data.device), cells, self.count).sort()
        self.names, self.cells = names[order], order.argsort()[cells]
        self.origin = median(data.take(torch.arange(0, len(data), 1 + len(data) // 64, device=data.device)))

        self.size = self.cells.bincount().double()
        anchors = data.take(first) - self.origin  # so that identical rows give a spread of exactly 0
        sums, squares = torch.zeros_like(anchors), torch.zeros_like(self.size)
        for x, cell in self.chunks():
            add_to_cells(sums, x - anchors[cell], cell)
        self.centroid = anchors + sums / self.size[:, None]
        for x, cell in self.chunks():
            add_to_cells(squares, (x - self.centroid[cell]).square_().sum(1), cell)
        self.spread = (squares / (self.size - 1).clamp(min=1)).sqrt()

    def chunks(self, width: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """The rows and their clusters, in chunks sized for temporaries of `width` elements per row."""
        for rows, chunk in self.data:
            for part in chunks(len(chunk), 2 * width, chunk.device):
                yield chunk[part] - self.origin, self.cells[rows][part]

    def choose(self, most: int) -> tuple[Tensor, Tensor]:
        """Choose up to `most` distinct representatives per cluster. Returns them and their clusters."""

        def squares_to(points: Tensor) -> Tensor:
            squares = self.size.new_empty(len(self.data))
            for rows, x in self.data:
                squares[rows] = (x - self.origin).sub_(points[self.cells[rows]]).square_().sum(1)
            return squares

        first = segment_argmin(-squares_to(self.centroid), self.cells, self.count)
        steps = min(most, int(self.size.max())) - 1
        later = farthest_first(
            first, lambda rows: squares_to(self.data.take(rows) - self.origin), steps, self.cells, self.count
        )
        index = torch.cat([first, *(rows[distance > 0] for rows, distance in later)])
        return self.data.take(index) - self.origin, self.cells[index]

    def given(self, points: ArrayLike, labels: ArrayLike) -> tuple[Tensor, Tensor]:
        points = Samples(points, self.size, features=self.data.features, name="representatives").whole()
        labels = as_labels("representative_labels", labels, (len(points),), points.device)
        point, cell = (labels[:, None] == self.names).nonzero().unbind(1)
        if lacking := self.names[cell.bincount(minlength=self.count) == 0].tolist():
            raise ValueError(f"every cluster needs a representative, and cluster {lacking[0]} has none")
        return points[point] - self.origin, cell


class _Representatives:
    """The points that represent the clusters.

    Attributes:
        closest: `(R, c)`: for each point, the index of the nearest point in each cluster.
        distance: `(R, c)`: the distance to it.
    """

    def __init__(self, points: Tensor, cells: Tensor, count: int) -> None:
        self.points, self.cells = points, cells
        self.closest = cells.new_empty(len(points), count)
        self.distance = points.new_empty(len(points), count)
        for rows in chunks(len(points), len(points), points.device):
            table = exact_distances(points, points[rows])
            nearest = segment_argmin(table, cells, count)
            self.closest[rows], self.distance[rows] = nearest.T, table.gather(0, nearest).T
        self._squares = points.square().sum(1)

    def squares(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The rows' squared distances to all points, `(N, R)`, and the rounding error in those, `(N, 1)`."""
        own = x.square().sum(1, keepdim=True)
        return torch.addmm(own + self._squares, x, self.points.T, alpha=-2), _TOLERANCE * own


def _wu_chow(clusters: _Clusters, reps: _Representatives) -> Tensor:
    """`intra * sum d_ij / (1 + sum d_ij n_ij / (s_i + s_j))`, with the sums over all i != j.

    `intra` counts the rows within `sqrt(mean s^2)` of each of their cluster's representatives, divided by c.
    """
    count, spread = clusters.count, clusters.spread
    near = segment_argmin(reps.distance, reps.cells, count)  # [i, j]: the point of i that is nearest to j
    far, distance = reps.closest.gather(0, near), reps.distance.gather(0, near)
    # Use the same pair of points for (i, j) and (j, i), even under ties.
    near, far = near.triu() + far.triu(1).T, far.triu() + near.triu(1).T
    spread_sum = spread[:, None] + spread
    # |x - a|^2 + |x - b|^2 = 2 |x - midpoint|^2 + |a - b|^2 / 2, which tests for a ball around the midpoint.
    threshold = (spread_sum.square() + distance.square()) / 2 * (1 + _TOLERANCE)
    radius = spread.square().mean() * (1 + _TOLERANCE)

    inside, between = distance.new_zeros(()), torch.zeros_like(distance)
    for x, cell in clusters.chunks(len(reps.points)):
        squares, error = reps.squares(x)
        inside += ((squares <= radius + error) & (cell[:, None] == reps.cells)).sum()
        sums = squares.gather(1, near[cell]) + squares.gather(1, far[cell])
        add_to_cells(between, (sums <= threshold[cell] + error).double(), cell)
    inter = (distance / spread_sum * (between + between.T)).where(spread_sum > 0, 0).sum()
    return inside / count * distance.sum() / (1 + inter)


def _halkidi(clusters: _Clusters, reps: _Representatives) -> Tensor:
    """`mean(intra)^2 / (1 + mean |diff(intra)|) * mean_i min_j d_ij / (1 + mean_i max_j density_ij)`.

    `density_ij = d_ij n_ij / ((s_i + s_j) (|i| + |j|))`. It and `d_ij` are averaged over all pairs of
    representatives that are each other's closest. `intra` has a value for each shrinking of the
    representatives toward their centroid, by 0.1 to 0.8: the mean share of a cluster's rows that lie within
    `mean s` of one of them, divided by `mean s`.
    """
    count, spread, cells = clusters.count, clusters.spread, reps.cells
    point = torch.arange(len(cells), device=cells.device)
    mutual = reps.closest[reps.closest, cells[:, None]] == point[:, None]
    a, other = (mutual & (cells[:, None] != torch.arange(count, device=cells.device))).nonzero().unbind(1)
    b, distance, own = reps.closest[a, other], reps.distance[a, other], cells[a]
    radius = (spread[own] + spread[other]) / 2
    threshold = (2 * radius.square() + distance.square() / 2) * (1 - _TOLERANCE)
    pairs, members = _indices_by_cell(own, count), _indices_by_cell(cells, count)

    mean_spread = spread.mean()
    shrink = torch.arange(1, 9, device=cells.device).to(spread)[:, None, None] / 10
    centroid_squares = (reps.points - clusters.centroid[cells]).square().sum(1)
    between, inside = torch.zeros_like(distance), spread.new_zeros(8)
    for x, cell in clusters.chunks(max(len(cells), pairs.shape[1], 8 * members.shape[1])):
        squares, error = reps.squares(x)
        pair, member = pairs[cell], members[cell]
        sums = squares.gather(1, a[pair]) + squares.gather(1, b[pair])
        counted = (sums < threshold[pair] - error) & (pair >= 0)
        add_to_cells(between, counted.flatten().double(), pair.clamp(min=0).flatten())
        # Stewart's theorem gives the distance to a point between a representative and its centroid.
        to_centroid = (x - clusters.centroid[cell]).square().sum(1, keepdim=True)
        to_members = squares.gather(1, member % len(cells))
        to_shrunk = (1 - shrink) * (to_members - shrink * centroid_squares[member]) + shrink * to_centroid
        within = (to_shrunk <= mean_spread.square() * (1 + _TOLERANCE) + error) & (member >= 0)
        inside += within.sum(2).double() @ (1 / (clusters.size[cell] * (member >= 0).sum(1)))

    reverse = torch.searchsorted(a * count + other, b * count + own)  # the index of the pair (b, a)
    share = (between + between[reverse]) / (clusters.size[own] + clusters.size[other])
    pair_density = (distance * share / (2 * radius)).where(radius > 0, 0)
    terms = torch.stack([distance, pair_density, torch.ones_like(distance)], 1)
    pair_distance, density, number = cell_sums(terms, own * count + other, count**2).T.view(3, count, count)
    nearest = (pair_distance / number).nan_to_num_(nan=torch.inf, posinf=torch.inf).amin(1)
    separation = nearest.mean() / (1 + (density / number.clamp(min=1)).amax(1).mean())
    if mean_spread == 0:
        return separation.where(separation == 0, torch.inf)
    intra = inside / (count * mean_spread)
    return intra.mean().square() / (1 + intra.diff().abs().mean()) * separation


def _indices_by_cell(cells: Tensor, count: int) -> Tensor:
    """For each cell, its indices in `cells`, padded with -1."""
    return neighbor_lists(*cells.sort(stable=True), padding=cells.new_full((count,), -1))
