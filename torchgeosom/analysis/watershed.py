"""SL-SOM (Costa 1999): the regions of a trained map, found as the basins of its U-matrix.

Sánchez Huertas et al. (2013) use it to find clusters, and describe it in their section III-A.
"""

import heapq
from bisect import bisect_right
from itertools import groupby, pairwise

import torch
from torch import Tensor

from ..maps.codebook import Codebook
from ..ops.merge_tree import merge_tree
from ..ops.paths.adjacency import mean_lengths
from ..ops.sums.cells import farthest_first


def watershed(
    som: Codebook, count: int | None, eligible: Tensor
) -> tuple[list[int], float, list[float], list[int]]:
    """Each unit's marker, the threshold that chose the markers, and the number of regions at every level.

    The units below a threshold form connected regions, and a region counts if it has an `eligible` unit. The
    threshold is taken from the widest range, on a log scale, that gives `count` regions, or by default any
    one number above 1. Those regions are the markers from which the watershed floods. If no threshold gives
    `count`, the deepest basins are the markers. If they are too few, the units farthest from them are added.
    """
    basins = _Basins(som, eligible.tolist())
    threshold = basins.most_persistent(count)
    if threshold is not None:
        markers = basins.at(threshold)
    else:
        threshold, markers = basins.levels[-1], basins.deepest(count or 1)
        markers += _farthest(som, markers, min(count or 1, int(eligible.sum())) - len(markers), eligible)
    return basins.watershed(markers), threshold, basins.levels, basins.counts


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
        merged = {unit: level for unit, _, level, _ in merges if eligible[unit]}

        self.end = {unit: merged.get(unit, float("inf")) for _, _, unit in sorted(key) if eligible[unit]}
        self.levels = sorted(set(self.height))
        starts, ends = [self.height[unit] for unit in self.end], list(merged.values())
        self.counts = [bisect_right(starts, level) - bisect_right(ends, level) for level in self.levels]

    def most_persistent(self, count: int | None) -> float | None:
        """The midpoint of the widest range of thresholds that gives `count` regions (None: two or more).

        A range's width is the ratio of its ends. By their difference, one large gap between clusters would
        outweigh all others.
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
