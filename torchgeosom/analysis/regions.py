"""SL-SOM (Costa 1999): the regions of a trained map, found as the basins of its U-matrix."""

import heapq
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from .. import checks
from ..data.arrays import ArrayLike
from ..maps import Map
from ..ops.adjacency import mean_lengths
from ..ops.disjoint_sets import root
from .drawing import given_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Regions(NamedTuple):
    """A map cut into connected regions. A row's region is `labels[som.predict(x)]`."""

    labels: Tensor  # (K,) int64: each unit's region, numbered in the order of the units
    count: int  # type: ignore[assignment]
    threshold: float  # at which the markers were taken
    levels: Tensor  # the U-matrix's distinct values, rising
    counts: Tensor  # the number of connected regions at or below each


def regions(som: Map, count: int | None = None, x: ArrayLike | None = None) -> Regions:
    """Cut a map into regions along the ridges of its U-matrix.

    As a threshold rises, the units below it form a changing number of connected regions. Those of the count
    that lasts longest on a log scale, one region aside, are the markers, from which the rest is flooded.
    If no threshold gives two regions, the map is one region.

    Args:
        som: A fitted map of any kind.
        count: The number wanted. If no threshold gives it, the deepest basins are the markers, and where
            there are too few of those, the units farthest from them.
        x: Rows. With them, a region counts only if it wins a row, which finds the number more surely.

    Example:
        >>> from torchgeosom import SOM
        >>> units = torch.tensor([[0.0], [1], [2], [10], [11], [12]])
        >>> regions(SOM(6, init=units, epochs=0).fit(units)).labels.tolist()
        [0, 0, 0, 1, 1, 1]
    """
    units = torch.arange(len(som.lattice), device=som.device)
    return regions_of(som, count, units if x is None else units[som.hits(x) > 0])


def regions_of(som: Map, count: int | None, winners: Tensor) -> Regions:
    """`regions`, for a caller that has the rows' winners already."""
    count = None if count is None else checks.count("count", count, maximum=len(som.lattice))
    eligible = winners.new_zeros(len(som.lattice), dtype=torch.bool).index_fill_(0, winners, True)
    terrain = _Terrain(som, eligible.tolist())
    threshold = terrain.most_lasting(count)
    if threshold is not None:
        markers = terrain.basins_at(threshold)
    else:
        threshold, markers = terrain.levels[-1], terrain.deepest(count or 1)
        markers += _farthest(som, markers, min(count or 1, int(eligible.sum())) - len(markers), eligible)
    numbers: dict[int, int] = {}
    labels = [numbers.setdefault(marker, len(numbers)) for marker in terrain.flood(markers)]
    return Regions(
        torch.tensor(labels, device=som.device),
        len(numbers),
        threshold,
        som.weight.new_tensor(terrain.levels),
        torch.tensor(terrain.counts, device=som.device),
    )


def plot_region_counts(found: Regions, *, ax: "Axes | None" = None) -> "Axes":
    """The number of regions against the threshold, with the one that was chosen."""
    from matplotlib.ticker import MaxNLocator

    ax = given_or_new(ax)
    ax.step(found.levels.cpu().numpy(), found.counts.cpu().numpy(), where="post")
    ax.axvline(found.threshold, color="tab:red", linestyle="--", label=f"chosen: {found.count}")
    ax.set(xlabel="threshold on the U-matrix", ylabel="connected regions", ylim=(0, None))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax


class _Terrain:
    """A U-matrix as heights. One sweep of union-find over them gives the regions at every threshold.

    A basin is named by its lowest eligible unit, and lasts until the level at which it joins a deeper one.
    """

    def __init__(self, som: Map, eligible: list[bool]) -> None:
        links, lengths = som.links()
        self.height: list[float] = mean_lengths(links, lengths, len(eligible)).tolist()
        self.neighbors: list[dict[int, float]] = [{} for _ in self.height]
        for (a, b), length in zip(links.tolist(), lengths.tolist(), strict=True):
            self.neighbors[a][b] = self.neighbors[b][a] = length

        order = sorted(range(len(self.height)), key=self.height.__getitem__)
        self.end = {unit: float("inf") for unit in order if eligible[unit]}
        self.levels: list[float] = []
        self.counts: list[int] = []
        parent: dict[int, int] = {}

        alive = 0
        for level, units in groupby(order, self.height.__getitem__):
            for unit in units:
                parent[unit] = unit
                met = {root(parent, other) for other in [unit, *self.neighbors[unit]] if other in parent}
                deepest, *others = sorted(met, key=lambda one: (not eligible[one], self.height[one], one))
                for other in others:
                    parent[other] = deepest
                    if eligible[other]:
                        self.end[other], alive = level, alive - 1
                alive += eligible[unit]
            self.levels.append(level)
            self.counts.append(alive)

    def most_lasting(self, count: int | None) -> float | None:
        """The middle of the longest stretch of thresholds with this count, or with any above 1.

        Length is a ratio, or one wide gap between clusters would outlast all the narrower ones.
        """
        floor = 0.02 * self.levels[-1]
        starts = [
            next(run) for _, run in groupby(zip(self.levels, self.counts, strict=True), lambda at: at[1])
        ]
        stretches = [
            ((stop + floor) / (start + floor), (start + stop) / 2)
            for (start, found), (stop, _) in pairwise(starts)
            if (found > 1 if count is None else found == count)
        ]
        return max(stretches)[1] if stretches else None

    def basins_at(self, threshold: float) -> list[int]:
        return [unit for unit, end in self.end.items() if self.height[unit] <= threshold < end]

    def deepest(self, count: int) -> list[int]:
        basins = [unit for unit, end in self.end.items() if end > self.height[unit]]
        return sorted(basins, key=lambda unit: self.height[unit] - self.end[unit])[:count]

    def flood(self, markers: list[int]) -> list[int]:
        """Each unit's marker, by watershed: the lowest shore rises first.

        A unit that touches several regions joins that of its nearest neighbour.
        """
        owner = [-1] * len(self.height)
        for marker in markers:
            owner[marker] = marker
        shore = [(self.height[marker], 0.0, marker, marker) for marker in markers]
        heapq.heapify(shore)
        done = [False] * len(owner)
        while shore:
            _, _, unit, marker = heapq.heappop(shore)
            if not done[unit] and owner[unit] in (-1, marker):
                done[unit], owner[unit] = True, marker
                for other, length in self.neighbors[unit].items():
                    heapq.heappush(shore, (self.height[other], length, other, marker))
        return owner


def _farthest(som: Map, markers: list[int], count: int, eligible: Tensor) -> list[int]:
    """`count` more of the eligible units, each the farthest from the markers and from those before it."""
    chosen: list[int] = []
    if count > 0:
        gap = som.geometry.table(som.weight[markers])(som.weight).amin(1).where(eligible, -1)
        for _ in range(count):
            gap[markers + chosen] = -1
            chosen.append(int(gap.argmax()))
            gap = gap.minimum(som.geometry.table(som.weight[chosen[-1:]])(som.weight)[:, 0])
    return chosen
