"""The k-nearest-neighbour graph, used to compare partitions and to estimate the number of clusters."""

import math

import torch
from torch import Tensor

from ..data.randomness import Random
from ..geometry.cmeans import draw_seeds, k_means
from ..ops import cell_sums, nearest
from ..ops.merge_tree import merge_tree

_LINKS = 10  # more neighbours give a smoother graph, but bridge narrow valleys
_CELLS = 600  # the spectrum's k-means cells: more resolve smaller clusters, at cubic cost
_FLOOR = 3e-5  # eigenvalues below this count as zero
_PROMINENCE = 6.0, 4.5, 3.0  # in standard errors, for a peak to be certain, likely and possible
_EIGENGAP = 1.5  # the ratio of consecutive eigenvalues that overrides the number of likely peaks
_UNIMODAL_EIGENGAP = 2.3  # the same, when there is only one likely peak


class NeighborGraph:
    """Distinct weighted rows, two or more, each linked to its ten nearest.

    A link's strength falls with its length on the local scale of Zelnik-Manor and Perona (2004).

    Args:
        x: The rows.
        weight: Their weights.
        counting: Find enough neighbours for `count` too.
    """

    def __init__(self, x: Tensor, weight: Tensor, counting: bool) -> None:
        links = min(_LINKS, max(2, len(x) // 4))
        k = min(max(links, round(len(x) ** 0.5 / 2)), 31) if counting else links
        self._x, self._weight = x, weight.double()
        self._near = nearest(x, x, min(k + 1, len(x)))[:, 1:]
        columns = [(x - x[column]).norm(dim=1) for column in self._near.T]
        self._distances = torch.stack(columns, 1).double() + 1e-30
        self._links, distances = self._near[:, :links], self._distances[:, :links]
        scale = distances[:, 2 * distances.shape[1] // 3]
        closeness = (-distances.square() / (scale[:, None] * scale[self._links])).exp()
        self._strength = closeness * self._weight[:, None]

    def normalized_cut(self, labels: Tensor, count: int) -> float:
        """The squared sum of the square roots of the clusters' cut ratios, which rewards clean separation.

        A cluster's cut ratio is the fraction of its link weight that leaves it, and 1 if it is empty.
        """
        table = self._cut_weights(labels, count)
        return float((1 - table.diagonal() / table.sum(1)).nan_to_num(1).clamp(min=0).sqrt().sum() ** 2)

    def count(self, random: Random) -> int:
        """Estimate the number of clusters: density peaks bound it, and the largest eigengap decides.

        Peaks alone miss small clusters, and the eigengap alone splits elongated ones.
        """
        peaks = self._prominences()
        certain, likely, possible = (max(1, sum(peak > level for peak in peaks)) for level in _PROMINENCE)
        values = self._spectrum(random).clamp(min=0) + _FLOOR
        ratios = (values[1:] / values[:-1])[: max(2, len(values) // 4)].tolist()  # [k - 1]: the gap after k
        most = len(ratios) if likely == 1 else min(len(ratios), max(possible, int(1.5 * likely) + 1))
        best = max(range(max(2, certain), most + 1), key=lambda count: ratios[count - 1], default=0)
        threshold = _UNIMODAL_EIGENGAP if likely == 1 else _EIGENGAP
        found = best if best and ratios[best - 1] > threshold else likely
        # A row that is repeated often and is far from the rest is a cluster too.
        isolated = self._distances[:, 0] > 3 * self._distances[:, -1].median()
        return found + int((isolated & (self._weight > 20 * self._weight.median())).sum())

    def _prominences(self) -> list[float]:
        """Each density peak's height above the saddle that joins it to a higher one, in standard errors."""
        distances, links, k = self._distances, self._links, self._distances.shape[1]
        mean_log_ratio = (distances[:, -1:] / distances[:, :-1]).log().mean()
        dimension = (1 / mean_log_ratio).nan_to_num(1).clamp(max=self._x.shape[1])  # intrinsic dimension
        mass = (self._weight + self._weight[self._near].sum(1)).log()
        height = mass - dimension / 2 * distances.square().mean(1).log()
        height = (height + height[links].sum(1)) / (1 + links.shape[1])
        link_density = mass[:, None] - dimension * distances[:, : links.shape[1]].log()
        saddles = height[links].minimum(height[:, None]).minimum(link_density)
        levels, order = saddles.flatten().sort(descending=True, stable=True)
        sources, targets = (order // links.shape[1]).tolist(), links.flatten()[order].tolist()
        depth = (-height).tolist()
        merges = merge_tree(zip(sources, targets, levels.tolist(), strict=True), depth)
        found = [(-depth[peak] - level) * math.sqrt(k) for peak, level, size in merges if 2 * size >= k]
        return found + [math.inf] * (len(depth) - len(merges))  # the highest peak of each connected component

    def _spectrum(self, random: Random) -> Tensor:
        """The normalized Laplacian's eigenvalues, ascending, for the graph coarsened by k-means."""
        x, weight = self._x, self._weight.to(self._x)
        seeds = draw_seeds(x, weight, min(_CELLS, max(len(x) // 3, min(len(x), 12))), random, spread=True)
        cells = k_means(x, weight, seeds, iterations=3)
        table = self._cut_weights(cells, int(cells.max()) + 1)
        table.diagonal().add_(1e-300)
        norm = table.sum(1).rsqrt()
        return 1 - torch.linalg.eigvalsh(norm[:, None] * table * norm).flip(0)

    def _cut_weights(self, labels: Tensor, count: int) -> Tensor:
        pairs = labels[:, None] * count + labels[self._links]
        table = cell_sums(self._strength.flatten(), pairs.flatten(), count**2).view(count, count)
        return table + table.T
