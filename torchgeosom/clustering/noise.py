"""Marking the rows that belong to no cluster."""

import torch
from torch import Tensor

from ..ops import cell_medians, nearest
from ..ops.search.euclidean import distances_to
from ..ops.statistics import median
from ..saving import Fitted, empty

_NEIGHBORS = 24  # more give a smoother density, and blur a cluster's edge


class NoiseDetector(Fitted):
    """A k-nearest-neighbour log-density, and for each cluster the level below which a row is noise.

    Attributes:
        points, mass: `(N, D)` and `(N,)`: the rows that the density is made of.
        neighbors: How many of them a row is measured against.
        thresholds: One for each cluster.
    """

    points: Tensor
    mass: Tensor
    neighbors: Tensor
    thresholds: Tensor

    def __init__(self) -> None:
        super().__init__(points=empty(), mass=empty(), neighbors=torch.tensor(_NEIGHBORS), thresholds=empty())

    def fit(self, points: Tensor, mass: Tensor) -> None:
        """Each row's mass is capped, or one much-repeated row would make the rest of its cluster noise."""
        self.points, self.mass = points, mass.minimum(median(mass[:, None]))
        self.neighbors = self.neighbors.new_tensor(min(_NEIGHBORS, max(4, len(points) // 10)))

    def set_thresholds(self, labels: Tensor, count: int) -> None:
        """Put each cluster's threshold five median absolute deviations, or 2.5 if more, below its median."""

        def medians(values: Tensor) -> Tensor:
            found = cell_medians(values[:, None], labels, count, self.mass, norm=None)
            return found.marginal[:, 0].nan_to_num()

        log_density = self._log_density(self.points)
        typical = medians(log_density)
        self.thresholds = typical - (5 * medians((log_density - typical[labels]).abs())).clamp(min=2.5)

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        """Whether each row is noise."""
        return self._log_density(x) < self.thresholds[labels]

    def _log_density(self, x: Tensor) -> Tensor:
        near = nearest(x, self.points, min(int(self.neighbors), len(self.points)))
        others = near[:, 1:] if near.shape[1] > 1 else near  # the nearest may be the row itself
        squares = distances_to(x, self.points, others).square().mean(1).clamp_(min=1e-30)
        return self.mass[near].sum(1).log() - x.shape[1] / 2 * squares.log()
