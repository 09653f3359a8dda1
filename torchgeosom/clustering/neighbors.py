"""The graph of nearest rows, on which partitions are compared and the number of clusters is read."""

import math

import torch
from torch import Tensor

from ..data.randomness import Random
from ..geometry.cmeans import draw_seeds, k_means
from ..ops import cell_sums, nearest
from ..ops.merge_tree import merge_tree

_LINKS = 10
_CELLS = 600
_FLOOR = 3e-5  # eigenvalues below this are all as good as zero
_PROMINENCE = 6.0, 4.5, 3.0  # in standard errors: a peak that is certain, likely and possible
_CLEAR_GAP = 1.5, 2.3  # a ratio of eigenvalues that decides among several likely peaks, and against just one


class NeighborGraph:
    """Distinct weighted rows, two or more, each linked to its ten nearest.

    A link's strength falls with its length on the local scale of Zelnik-Manor and Perona (2004).

    Args:
        x: The rows.
        weight: Theirs.
        counting: Find enough neighbours for `count` too.
    """

    def __init__(self, x: Tensor, weight: Tensor, counting: bool) -> None:
        links = min(_LINKS, max(2, len(x) // 4))
        reach = min(max(links, round(len(x) ** 0.5 / 2)), 31) if counting else links
        self._x, self._weight = x, weight.double()
        self._near = nearest(x, x, min(reach + 1, len(x)))[:, 1:]
        self._gaps = torch.stack([(x - x[column]).norm(dim=1) for column in self._near.T], 1).double() + 1e-30
        self._links, gaps = self._near[:, :links], self._gaps[:, :links]
        scale = gaps[:, 2 * gaps.shape[1] // 3]
        closeness = (-gaps.square() / (scale[:, None] * scale[self._links])).exp()
        self._strength = closeness * self._weight[:, None]

    def normalized_cut(self, labels: Tensor, count: int) -> float:
        """A normalized cut, summed under a root so that clusters which are cleanly apart count for more.

        A cluster leaks the share of its links that leave it, and an empty one leaks all.
        """
        table = self._between(labels, count)
        return float((1 - table.diagonal() / table.sum(1)).nan_to_num(1).clamp(min=0).sqrt().sum() ** 2)

    def count(self, random: Random) -> int:
        """The number of clusters. The density's peaks bracket it, and a gap in the spectrum settles it.

        Peaks alone miss small clusters, and the spectrum alone takes the parts of a long one for clusters.
        """
        prominence = self._prominences()
        certain, likely, possible = (max(1, sum(one > level for one in prominence)) for level in _PROMINENCE)
        values = self._spectrum(random).clamp(min=0) + _FLOOR
        ratios = (values[1:] / values[:-1])[: max(2, len(values) // 4)].tolist()  # [k - 1] is that after k
        most = len(ratios) if likely == 1 else min(len(ratios), max(possible, int(1.5 * likely) + 1))
        best = max(range(max(2, certain), most + 1), key=lambda count: ratios[count - 1], default=0)
        heaps = (self._weight > 20 * self._weight.median()) & (
            self._gaps[:, 0] > 3 * self._gaps[:, -1].median()
        )
        found = best if best and ratios[best - 1] > _CLEAR_GAP[likely == 1] else likely
        return found + int(heaps.sum())  # one row, repeated often and far from the rest, is a cluster too

    def _prominences(self) -> list[float]:
        """How far each peak of the density stands above the pass to a higher one, in standard errors."""
        gaps, links, reach = self._gaps, self._links, self._gaps.shape[1]
        dimension = (1 / (gaps[:, -1:] / gaps[:, :-1]).log().mean()).nan_to_num(1).clamp(max=self._x.shape[1])
        mass = (self._weight + self._weight[self._near].sum(1)).log()
        height = mass - dimension / 2 * gaps.square().mean(1).log()
        height = (height + height[links].sum(1)) / (1 + links.shape[1])
        passes = (
            height[links]
            .minimum(height[:, None])
            .minimum(mass[:, None] - dimension * gaps[:, : links.shape[1]].log())
        )
        levels, order = passes.flatten().sort(descending=True, stable=True)
        sources, targets = (order // links.shape[1]).tolist(), links.flatten()[order].tolist()
        depth = (-height).tolist()
        merges = merge_tree(zip(sources, targets, levels.tolist(), strict=True), depth)
        found = [
            (-depth[peak] - level) * math.sqrt(reach) for peak, level, size in merges if 2 * size >= reach
        ]
        return found + [math.inf] * (len(depth) - len(merges))  # the highest peak of each connected component

    def _spectrum(self, random: Random) -> Tensor:
        """The normalized Laplacian's eigenvalues, rising, of the graph between small cells of rows."""
        x, weight = self._x, self._weight.to(self._x)
        seeds = draw_seeds(x, weight, min(_CELLS, max(len(x) // 3, min(len(x), 12))), random, spread=True)
        cells = k_means(x, weight, seeds, iterations=3)
        table = self._between(cells, int(cells.max()) + 1)
        table.diagonal().add_(1e-300)
        norm = table.sum(1).rsqrt()
        return 1 - torch.linalg.eigvalsh(norm[:, None] * table * norm).flip(0)

    def _between(self, labels: Tensor, count: int) -> Tensor:
        pairs = labels[:, None] * count + labels[self._links]
        table = cell_sums(self._strength.flatten(), pairs.flatten(), count**2).view(count, count)
        return table + table.T
