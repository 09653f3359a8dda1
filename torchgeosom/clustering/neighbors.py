"""The graph of nearest rows, on which clusters are found and compared."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, one_hot

from ..ops import cell_sums, nearest
from ..ops.search.euclidean import distances_to
from ..ops.statistics import median

SPATIAL_AXES = 3  # In up to this many axes, the density is estimated well enough to guide the clustering
CANDIDATES = 31  # the nearest rows from which links are chosen, and over which the density is taken
_DIFFUSION_STEPS = 20  # a random walk of this length averages the density in a row's surroundings


class _Kernel(NamedTuple):
    """How rows are linked, and how fast a link's weight falls.

    Attributes:
        links: The links of each row. More give a smoother graph, but bridge narrow valleys.
        rows_per_link: A small sample gets only one link for this many of its rows.
        scale_rank: Which neighbour's distance is a row's local scale.
        by_scale: The rate at which the weight falls with the link's squared length on that scale.
        by_excess: The rate at which it falls with the length beyond that of the row's shortest link. This
            tells links apart in many axes, where all their lengths are alike.
        by_density: The rate at which it falls where the data is sparser than in the surroundings.
        volume_kept: How much volume a sparse row keeps when its links are weakened. At 1, sparse rows form
            clusters of their own; at 0, they connect neighbouring clusters.
    """

    links: int
    rows_per_link: int
    scale_rank: int
    by_scale: float
    by_excess: float
    by_density: float
    volume_kept: float


_SPATIAL = _Kernel(
    links=10, rows_per_link=8, scale_rank=4, by_scale=1.5, by_excess=0, by_density=5, volume_kept=0.5
)
# With fewer links, chance gaps would break a line.
_LINE = _SPATIAL._replace(links=30, rows_per_link=4, scale_rank=20)
_WIDE = _Kernel(
    links=15, rows_per_link=8, scale_rank=6, by_scale=0.25, by_excess=2, by_density=0, volume_kept=1
)


class RowGraph:
    """Distinct rows, each linked to its nearest on the local scale (Zelnik-Manor and Perona 2004).

    Args:
        x: The rows, `(N, D)`, two or more.
        mass: `(N,)`: the weight of the data that each stands for.

    Attributes:
        near, distances: `(N, 31)`: each row's nearest others.
        links, lengths: `(N, L)`: those of them that it is linked to.
        edges, weights: `(N L, 2)` and `(N L,)`: the links with their conductance, which is low in valleys.
        volumes: `(N,)`: each row's size in a normalized cut.
    """

    def __init__(self, x: Tensor, mass: Tensor) -> None:
        self.x, self.spatial = x, x.shape[1] <= SPATIAL_AXES
        kernel = _LINE if x.shape[1] == 1 else _SPATIAL if self.spatial else _WIDE
        self.near = nearest(x, x, min(CANDIDATES + 1, len(x)))[:, 1:]
        self.distances = distances_to(x, x, self.near).clamp_(min=1e-12)
        # Cap each row's weight, so that repeating one row does not make a peak of the density.
        mass = mass.minimum(3 * median(mass[self.near].T))
        self.mass = mass / mass.mean()

        count = min(kernel.links, self.near.shape[1], max(3, len(x) // kernel.rows_per_link))
        scale = self.distances[:, min(kernel.scale_rank, count - 1)]
        squares = self.distances.square() / (scale[:, None] * scale[self.near])
        squares, chosen = (part[:, :count] for part in squares.sort(dim=1, stable=True))
        self.links, self.lengths = self.near.gather(1, chosen), self.distances.gather(1, chosen)
        excess = self.lengths - self.lengths.amin(1, keepdim=True)
        excess /= excess.mean(1, keepdim=True) + 1e-12
        closeness = (-kernel.by_scale * squares - kernel.by_excess * excess).clamp_(min=-25).exp_()
        self._closeness = closeness * (self.mass[:, None] * self.mass[self.links]).sqrt()
        self._steps = self._closeness / self._closeness.sum(1, keepdim=True)

        log_radius = self.distances[:, :count].square().mean(1).log() / 2 - self.mass.log() / x.shape[1]
        log_radius = self.diffuse(log_radius[:, None], 1)
        thinness = (log_radius - self.diffuse(log_radius, _DIFFUSION_STEPS)).clamp(0, 2)
        openness = (-kernel.by_density * thinness).exp()
        weights = self._closeness * openness * openness[:, 0][self.links]
        sources = torch.arange(len(x), device=x.device).repeat_interleave(count)
        self.edges, self.weights = torch.stack([sources, self.links.flatten()], 1), weights.flatten().double()
        self._degrees = self._at_both_ends(self._closeness)
        self.volumes = self._at_both_ends(weights).log().lerp(self._degrees.log(), kernel.volume_kept).exp()

    def diffuse(self, values: Tensor, steps: int) -> Tensor:
        """The mean of `values` `(N, F)` at the end of a random walk from each row."""
        for _ in range(steps):
            values = embedding_bag(self.links, values, per_sample_weights=self._steps, mode="sum")
        return values

    def refine(self, labels: Tensor, count: int) -> Tensor:
        """Move rows across the borders, by three steps of kernel k-means under two-step random walks."""
        volumes = self.volumes.float()
        for _ in range(3):
            reached = self.diffuse(one_hot(labels, count).float(), 2)
            sizes = cell_sums(volumes, labels, count)
            kept = cell_sums(volumes * reached.gather(1, labels[:, None])[:, 0], labels, count)
            moved = (2 * reached / sizes - kept / sizes.square()).argmax(1)
            if len(moved.unique()) < count:
                break
            labels = moved
        return labels

    def normalized_cut(self, labels: Tensor, count: int) -> Tensor:
        """The sum of the square roots of the clusters' cut ratios, which rewards any clean separation.

        A cluster's cut ratio is the share of its link weight that leaves it, and 1 if it is empty.
        """
        leaving = self._at_both_ends(self._closeness * (labels[:, None] != labels[self.links]))
        ratios = cell_sums(leaving, labels, count) / cell_sums(self._degrees, labels, count)
        return ratios.nan_to_num(1).sqrt().sum()

    def _at_both_ends(self, weights: Tensor) -> Tensor:
        weights = weights.double()
        return weights.sum(1) + cell_sums(weights.flatten(), self.links.flatten(), len(weights))
