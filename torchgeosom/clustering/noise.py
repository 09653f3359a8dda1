"""Marking the rows that belong to no cluster."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..ops import cell_medians, nearest
from ..ops.search.euclidean import distances_to
from ..ops.statistics import median
from ..ops.sync import nonzero_without_sync
from ..saving import Fitted, empty

_NEIGHBORS = 24  # more give a smoother density, and blur a cluster's edge


class NoiseDetector(Fitted):
    """A k-nearest-neighbour density, and for each cluster the level below which a row is noise.

    In D axes, a row's log-density is `log m - D / 2 * log s`, for the mass m of its neighbours and their mean
    squared distance s from it (Loftsgaarden and Quesenberry 1965).

    Most rows need no search. A row is first measured against its nearest leaf's neighbours, for which s is
    `|x - centre|^2 + variance`. Its own neighbours are at least as near, so if that density is high enough,
    the row is not noise.

    Attributes:
        points, mass, log_density: `(N, D)`, `(N,)` and `(N,)`: the rows that the density is made of.
        neighbors: How many of them a row is measured against.
        centres, variances, log_mass: `(V, D)`, `(V,)` and `(V,)`: those of each leaf's neighbours. Like
            `log_density`, they are empty in a model that version 0.3.0 or earlier has fitted.
        thresholds: One for each cluster.
    """

    points: Tensor
    mass: Tensor
    log_density: Tensor
    neighbors: Tensor
    centres: Tensor
    variances: Tensor
    log_mass: Tensor
    thresholds: Tensor

    def __init__(self) -> None:
        super().__init__(
            points=empty(),
            mass=empty(),
            log_density=empty(),
            neighbors=torch.tensor(_NEIGHBORS),
            centres=empty(),
            variances=empty(),
            log_mass=empty(),
            thresholds=empty(),
        )

    def fit(self, points: Tensor, mass: Tensor, leaves: Tensor, others: Tensor | None) -> None:
        """`leaves` indexes the points. `others` lists each point's nearest others, if they are known."""
        # Without this cap, one row that is repeated very often would make the rest of its cluster noise.
        self.points, self.mass = points, mass.minimum(median(mass[:, None]))
        count = min(_NEIGHBORS, max(4, len(points) // 10), len(points))
        self.neighbors = self.neighbors.new_tensor(count)
        if others is None:
            near = nearest(points, points, count)
        else:
            near = torch.cat([torch.arange(len(points), device=points.device)[:, None], others], 1)[:, :count]
        self.log_density = self._log_density(points, near)
        around = _without_nearest(near[leaves])
        self.centres = embedding_bag(around, points, mode="mean")
        self.variances = distances_to(self.centres, points, around).square().mean(1)
        self.log_mass = self.mass[near[leaves]].sum(1).log()

    def set_thresholds(self, labels: Tensor, count: int) -> None:
        """Set each cluster's threshold to `median - max(5 MAD, 2.5)` of its rows' log-densities."""

        def medians(values: Tensor) -> Tensor:
            found = cell_medians(values[:, None], labels, count, self.mass, norm=None)
            return found.marginal[:, 0].nan_to_num()

        log_density = self.log_density if len(self.log_density) else self._log_density(self.points)
        typical = medians(log_density)
        self.thresholds = typical - (5 * medians((log_density - typical[labels]).abs())).clamp(min=2.5)

    def forward(self, x: Tensor, labels: Tensor, leaf: Tensor) -> Tensor:
        """Whether each row is noise, given its cluster and its nearest leaf."""
        thresholds = self.thresholds[labels]
        if not len(self.centres):
            return self._log_density(x) < thresholds
        squares = (x - self.centres[leaf]).square_().sum(1) + self.variances[leaf]
        sparse = self.log_mass[leaf] - x.shape[1] / 2 * squares.log() < thresholds
        if len(doubtful := nonzero_without_sync(sparse)):
            sparse[doubtful] &= self._log_density(x[doubtful]) < thresholds[doubtful]
        return sparse

    def _log_density(self, x: Tensor, near: Tensor | None = None) -> Tensor:
        if near is None:
            near = nearest(x, self.points, min(int(self.neighbors), len(self.points)))
        squares = distances_to(x, self.points, _without_nearest(near)).square().mean(1).clamp_(min=1e-30)
        return self.mass[near].sum(1).log() - x.shape[1] / 2 * squares.log()


def _without_nearest(near: Tensor) -> Tensor:
    """A row's nearest point may be the row itself, so it is skipped unless there is no other."""
    return near[:, 1:] if near.shape[1] > 1 else near
