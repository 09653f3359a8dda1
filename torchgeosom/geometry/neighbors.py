"""The graph of near neighbours: two vertices are linked by the rows that lie near both.

This is the anchor graph of Liu, He and Chang (2010). Its vertices are a map's units, or k-means cells. A link
is strong only if rows lie between its two vertices, so even a short link is weak across a gap in the data.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..ops import cell_sums, nearest
from ..ops.paths.adjacency import distinct_edges
from ..ops.search.euclidean import distances_to
from .base import Geometry

NEIGHBORS = 5  # Each row links this many vertices. More give a smoother graph, but bridge narrow gaps.
# A row's share in a vertex falls by exp(-3) from its nearest vertex to the first one that is left out.
_SHARPNESS = 3.0
# At each step, a walk stops with this probability times the share of the vertices that have a label.
_STOPPING = 0.1


class Memberships(NamedTuple):
    """Each row's shares in its nearest vertices. They are the rows of a sparse matrix Z, `(N, V)`."""

    vertices: Tensor  # (N, k), nearest first
    shares: Tensor  # (N, k), which sum to 1

    @staticmethod
    def from_distances(vertices: Tensor, distances: Tensor) -> "Memberships":
        """`z_i = softmax(-3 (d_i^2 - d_1^2) / (d_last^2 - d_1^2))`. The last vertex only sets the scale."""
        if vertices.shape[1] == 1:
            return Memberships(vertices, torch.ones_like(distances))
        squares = distances.square()
        excess = squares - squares[:, :1]
        scores = (excess[:, :-1] / excess[:, -1:]).nan_to_num_(0).mul_(-_SHARPNESS)
        return Memberships(vertices[:, :-1].contiguous(), scores.softmax(1))

    @staticmethod
    def of(x: Tensor, vertices: Tensor, k: int = NEIGHBORS) -> "Memberships":
        """The shares of the rows `x` `(N, D)` in their `k` nearest `vertices` `(V, D)`."""
        index = nearest(x, vertices, min(k + 1, len(vertices)))
        return Memberships.from_distances(index, distances_to(x, vertices, index))

    def interpolate(self, values: Tensor) -> Tensor:
        """`Z @ values`: each row's weighted mean of its vertices' `values` `(V, F)`."""
        return embedding_bag(self.vertices, values, per_sample_weights=self.shares.to(values), mode="sum")

    def accumulate(self, values: Tensor, count: int) -> Tensor:
        """`Z.T @ values`: each of `count` vertices' sum of its shares of the rows' `values` `(N, F)`."""
        parts = zip(self.vertices.T, self.shares.T, strict=True)
        return torch.stack(
            [cell_sums(values * share[:, None], vertex, count) for vertex, share in parts]
        ).sum(0)


class NeighborGraph:
    """The weighted links `W = Z.T @ diag(weight) @ Z`, which include a loop at each vertex.

    Args:
        rows: The memberships Z.
        weight: The rows' weights, `(N,)`.
        count: The number of vertices.

    Attributes:
        source, target, weights: `(E,)`: every link in both directions, sorted by its source.
        degrees: `(V,)`: the sum of each vertex's weights, which is its share of the rows.
    """

    def __init__(self, rows: Memberships, weight: Tensor, count: int) -> None:
        vertices, shares = rows
        pairs, pair = (vertices[:, :, None] * count + vertices[:, None]).flatten().unique(return_inverse=True)
        products = shares[:, :, None] * (shares * weight[:, None].to(shares))[:, None]
        self.source, self.target = pairs // count, pairs % count
        self.weights = cell_sums(products.flatten(), pair, len(pairs))
        self.degrees = cell_sums(self.weights, self.source, count)
        self._offsets = torch.searchsorted(self.source, torch.arange(count, device=pairs.device))
        self._steps = (self.weights / self.degrees[self.source]).nan_to_num_(0)

    def dense(self) -> Tensor:
        """W as a table, `(V, V)`."""
        table = self.weights.new_zeros(len(self.degrees), len(self.degrees))
        return table.index_put_((self.source, self.target), self.weights)

    def average(self, values: Tensor) -> Tensor:
        """One step of the random walk: each vertex's mean of its neighbours' `values` `(V, F)`."""
        steps = self._steps.to(values)
        return embedding_bag(self.target, values, self._offsets, per_sample_weights=steps, mode="sum")

    def smooth(self, values: Tensor, persistence: float) -> Tensor:
        """The mean of `values` `(V, F)` at the end of a walk that goes on with probability `persistence`."""
        smoothed = values
        for _ in range(round(3 / (1 - persistence))):  # Longer walks have 5% of the weight.
            smoothed = values.lerp(self.average(smoothed), persistence)
        return smoothed

    def spread(self, counts: Tensor) -> tuple[Tensor, Tensor]:
        """Spread labels by random walks (Zhou et al. 2004), given each vertex's `counts` of them `(V, C)`.

        Returns:
            Each vertex's shares of the classes, which are 0 if no path leads to a label; and how often the
            walks reach it, `(V,)`.
        """
        # The fewer vertices have a label, the longer a walk must be to reach one.
        labelled = float((counts.sum(1) > 0).sum() / (self.degrees > 0).sum())
        persistence = min(max(1 - _STOPPING * labelled, 0.5), 0.98)
        reached = self.smooth(counts / self.degrees[:, None].clamp(min=1e-6 / len(counts)), persistence)
        evidence = reached.sum(1)
        shares = (reached / evidence[:, None]).nan_to_num_(0)
        while True:  # Along a thin curve, the walks end before they reach every vertex.
            onward, unreached = self.average(shares), shares.sum(1, keepdim=True) == 0
            if not (onward * unreached).any():
                return shares, evidence
            shares = shares.where(~unreached, (onward / onward.sum(1, keepdim=True)).nan_to_num_(0))


def hebbian_edges(geometry: Geometry, units: Tensor, x: Tensor) -> Tensor:
    """Link the two nearest units of each row of `x` (Martinetz and Schulten 1991), as `(E, 2)` edges."""
    index = geometry.search(units, min(2, len(units)))(x)
    return distinct_edges(index[:, 0], index[:, -1], len(units))
