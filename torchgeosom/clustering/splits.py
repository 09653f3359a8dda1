"""Which splits of a hierarchy separate real clusters, and so how many there are."""

from collections import Counter

import torch
from torch import Tensor

from .evidence import Evidence, Split, measure
from .neighbors import RowGraph
from .tree import Tree

_MAX_SPLITS = 400  # how many of the tree's top splits are examined, which bounds the count
_THRESHOLD_SPREAD = 0.4  # to measure a count's stability, the threshold on scores varies by this much


# scripts/fit_split_weights.py fits these to labelled data sets, and to generated ones with one cluster.
SPATIAL_WEIGHTS = Evidence(
    bias=-0.8,
    valley=-1.6,
    prominence=0.14,
    bottleneck=-0.32,
    inverse_size=-3.05,
    gap_above=-0.24,
    few_rows=-2,
)
WIDE_WEIGHTS = Evidence(
    bias=-2.82, conductance=-0.47, modularity=-0.41, curvature=0.48, valley=-1.29, few_rows=-4.8
)


class Splits:
    """The top splits of a tree, from the lowest, each with its evidence.

    Attributes:
        evidence: `(S, F)`: a row of `Evidence` for each split.
    """

    def __init__(self, graph: RowGraph, tree: Tree) -> None:
        rows = len(graph.x)
        cells = min(rows, max(13, min(rows // 6, _MAX_SPLITS)))
        self._tree, self._spatial = tree, graph.spatial
        self._places = (tree.heights > rows - cells).nonzero()[:, 0]  # where cells 1, 2, ... start
        self.splits = _nested_splits(tree.heights[self._places].tolist())
        self.evidence = measure(graph, tree, [0, *self._places.tolist(), rows], self.splits)

    def choose(self) -> tuple[Tensor, dict[int, float]]:
        """Each row's cluster, and every plausible count with the share of thresholds that give it."""
        weights = SPATIAL_WEIGHTS if self._spatial else WIDE_WEIGHTS
        scores = self.evidence @ self.evidence.new_tensor(weights)
        quantiles = torch.linspace(0.02, 0.98, 25, device="cpu").double()
        thresholds = _THRESHOLD_SPREAD * torch.special.ndtri(quantiles)
        taken = self.taken(scores.cpu()[:, None] - thresholds)
        counts = Counter((taken.sum(0) + 1).tolist())
        starts = torch.zeros_like(self._tree.heights, dtype=torch.bool)
        starts[self._places] = taken[:, len(thresholds) // 2].to(starts.device)
        stability = {count: votes / len(thresholds) for count, votes in counts.most_common()}
        chosen = int(starts.sum()) + 1
        return self._tree.labels(starts), {chosen: stability[chosen]} | stability

    def taken(self, scores: Tensor) -> Tensor:
        """For each column of `scores` `(S, T)`, choose the splits with the highest total score.

        A split can be taken only with all those above it. Row i of the result tells whether a cluster starts
        at cell i + 1.
        """
        gains: dict[tuple[int, int], Tensor] = {}
        for (start, middle, stop), score in zip(self.splits, scores, strict=True):
            below = gains.get((start, middle), 0) + gains.get((middle, stop), 0)
            gains[start, stop] = (score + below).clamp(min=0)
        taken = torch.zeros_like(scores, dtype=torch.bool)
        reached: dict[tuple[int, int], Tensor] = {}
        for start, middle, stop in reversed(self.splits):
            taken[middle - 1] = (gains[start, stop] > 0) & reached.get((start, stop), True)
            reached[start, middle] = reached[middle, stop] = taken[middle - 1]
        return taken


def _nested_splits(heights: list[int]) -> list[Split]:
    """The splits from the lowest to the highest, given the height of each border between two cells."""
    start_of: dict[int, int] = {}
    stop_of: dict[int, int] = {}
    splits = []
    for middle in sorted(range(1, len(heights) + 1), key=lambda border: heights[border - 1]):
        start, stop = start_of.get(middle, middle - 1), stop_of.get(middle, middle + 1)
        start_of[stop], stop_of[start] = start, stop
        splits.append(Split(start, middle, stop))
    return splits
