"""SL-SOM (Costa 1999): the regions of a trained map, found as the basins of its U-matrix."""

import heapq
from bisect import bisect_right
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from .. import checks
from ..data.arrays import ArrayLike
from ..maps.codebook import Codebook
from ..ops.adjacency import mean_lengths
from ..ops.cells import farthest_first
from ..ops.merge_tree import merge_tree
from .drawing import given_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Regions(NamedTuple):
    """A map split into connected regions. A sample's region is `labels[som.predict(x)]`."""

    labels: Tensor  # (K,) int64: each unit's region, numbered in the order of the units
    count: int  # type: ignore[assignment]
    threshold: float  # the U-matrix level at which the watershed markers were chosen
    levels: Tensor  # the U-matrix's distinct values, ascending
    counts: Tensor  # the number of connected regions at each level


def regions(som: Codebook, count: int | None = None, x: ArrayLike | None = None) -> Regions:
    """Split a map into regions along the ridges of its U-matrix.

    The units below a threshold form connected regions. The number of regions (above 1) that persists over
    the widest range of thresholds, on a log scale, is chosen, and these regions are the markers of a
    watershed that labels the other units. If no threshold gives two regions, the map is one region.

    Args:
        som: A fitted map of any kind.
        count: The number of regions. If no threshold gives it, the deepest basins are the markers, and if
            there are too few basins, the units farthest from them are added.
        x: Samples. If given, only regions that contain a best-matching unit (BMU) are counted, which makes
            the estimated number more reliable.

    Example:
        >>> from torchgeosom import SOM
        >>> units = torch.tensor([[0.0], [1], [2], [10], [11], [12]])
        >>> regions(SOM(6, init=units, epochs=0).fit(units)).labels.tolist()
        [0, 0, 0, 1, 1, 1]
    """
    units = torch.arange(len(som.lattice), device=som.device)
    return regions_of(som, count, units if x is None else units[som.hits(x) > 0])


def regions_of(som: Codebook, count: int | None, bmus: Tensor) -> Regions:
    """`regions`, for a caller that already has the samples' BMUs."""
    count = None if count is None else checks.count("count", count, maximum=len(som.lattice))
    eligible = bmus.new_zeros(len(som.lattice), dtype=torch.bool).index_fill_(0, bmus, True)
    basins = _Basins(som, eligible.tolist())
    threshold = basins.most_persistent(count)
    if threshold is not None:
        markers = basins.at(threshold)
    else:
        threshold, markers = basins.levels[-1], basins.deepest(count or 1)
        markers += _farthest(som, markers, min(count or 1, int(eligible.sum())) - len(markers), eligible)
    numbers: dict[int, int] = {}
    labels = [numbers.setdefault(marker, len(numbers)) for marker in basins.watershed(markers)]
    return Regions(
        torch.tensor(labels, device=som.device),
        len(numbers),
        threshold,
        som.weight.new_tensor(basins.levels),
        torch.tensor(basins.counts, device=som.device),
    )


def plot_region_counts(found: Regions, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the number of regions against the threshold, and mark the chosen threshold."""
    from matplotlib.ticker import MaxNLocator

    ax = given_or_new(ax)
    ax.step(found.levels.cpu().numpy(), found.counts.cpu().numpy(), where="post")
    ax.axvline(found.threshold, color="tab:red", linestyle="--", label=f"chosen: {found.count}")
    ax.set(xlabel="threshold on the U-matrix", ylabel="connected regions", ylim=(0, None))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax


class _Basins:
    """The basins of a U-matrix at every threshold, from its merge tree.

    A basin is identified by its lowest eligible unit. It ends at the level where it merges into a deeper one.
    """

    def __init__(self, som: Codebook, eligible: list[bool]) -> None:
        links, lengths = som.links()
        self.height: list[float] = mean_lengths(links, lengths, len(eligible)).tolist()
        self.neighbors: list[dict[int, float]] = [{} for _ in self.height]
        edges = []
        for (a, b), length in zip(links.tolist(), lengths.tolist(), strict=True):
            self.neighbors[a][b] = self.neighbors[b][a] = length
            edges.append((a, b, max(self.height[a], self.height[b])))
        key = [(not eligible[unit], height, unit) for unit, height in enumerate(self.height)]
        merges = merge_tree(sorted(edges, key=lambda edge: edge[2]), key)
        merged = {unit: level for unit, level, _ in merges if eligible[unit]}

        self.end = {unit: merged.get(unit, float("inf")) for _, _, unit in sorted(key) if eligible[unit]}
        self.levels = sorted(set(self.height))
        starts, ends = [self.height[unit] for unit in self.end], list(merged.values())
        self.counts = [bisect_right(starts, level) - bisect_right(ends, level) for level in self.levels]

    def most_persistent(self, count: int | None) -> float | None:
        """The midpoint of the widest range of thresholds that gives `count` regions (None: two or more).

        Width is a ratio. As a difference, one large distance between clusters would dominate all the others.
        """
        floor = 0.02 * self.levels[-1]
        runs = groupby(zip(self.levels, self.counts, strict=True), lambda pair: pair[1])
        starts = [next(run) for _, run in runs]
        ranges = [
            ((stop + floor) / (start + floor), (start + stop) / 2)
            for (start, found), (stop, _) in pairwise(starts)
            if (found > 1 if count is None else found == count)
        ]
        return max(ranges)[1] if ranges else None

    def at(self, threshold: float) -> list[int]:
        return [unit for unit, end in self.end.items() if self.height[unit] <= threshold < end]

    def deepest(self, count: int) -> list[int]:
        basins = [unit for unit, end in self.end.items() if end > self.height[unit]]
        return sorted(basins, key=lambda unit: self.height[unit] - self.end[unit])[:count]

    def watershed(self, markers: list[int]) -> list[int]:
        """Each unit's marker, by priority flooding. A unit between regions joins its nearest neighbour's."""
        owner, marked = [-1] * len(self.height), set(markers)
        queue = sorted((self.height[marker], 0.0, marker, marker) for marker in markers)
        while queue:
            _, _, unit, marker = heapq.heappop(queue)
            if owner[unit] < 0 and (unit == marker or unit not in marked):
                owner[unit] = marker
                for other, length in self.neighbors[unit].items():
                    heapq.heappush(queue, (self.height[other], length, other, marker))
        return owner


def _farthest(som: Codebook, markers: list[int], count: int, eligible: Tensor) -> list[int]:
    """Choose `count` more eligible units by farthest-first traversal from the markers."""

    def distance_to(units: Tensor) -> Tensor:
        return som.geometry.distances(som.weight, som.weight[units]).amin(1).where(eligible, -1)

    cells = torch.zeros_like(eligible, dtype=torch.int64)
    return [int(unit) for unit, _ in farthest_first(cells.new_tensor(markers), distance_to, count, cells, 1)]
