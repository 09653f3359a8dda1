"""From a sample to its clusters, and to the tree of which they are a cut."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..data.randomness import Random
from ..ops import cell_sums
from ..ops.sums.cells import segment_argmin, segment_min
from .neighbors import NeighborGraph
from .partition import Method, best_partition
from .sample import Sample
from .splits import Splits
from .tree import build_tree

# The leaves kept of a large sample, beside those at borders: more allow finer cuts, and predict slower.
_INNER_LEAVES = 600


class Hierarchy(NamedTuple):
    leaves: Tensor  # these two are a `Dendrogram`'s
    heights: Tensor
    mass: Tensor  # each leaf's share of the data
    count: int  # type: ignore[assignment]
    stability: dict[int, float]
    method: Method


def find_hierarchy(sample: Sample, count: int | None, rows: int, thin: bool, random: Random) -> Hierarchy:
    """Cluster a sample of `rows` rows. With `thin`, keep only the leaves that predicting needs."""
    size = len(sample.points)
    if size == 1:
        return Hierarchy(sample.points, sample.mass.new_zeros(1).long(), sample.mass, 1, {1: 1}, "graph")
    graph = NeighborGraph(sample.spread, sample.spread_mass)
    tree = build_tree(graph)
    stability: dict[int, float] = {}
    if count is None and size > 5:
        labels, stability = Splits(graph, tree).choose()
    else:  # so few points are clusters only if each is repeated
        labels = tree.cut(min(count or (size if rows >= 5 * size else 1), size))
    labels, method = best_partition(graph, labels, int(labels.max()) + 1, random)
    count = len(labels[:size].unique())
    tree = build_tree(graph, labels) if count > 1 else tree

    kept = torch.arange(len(labels), device=labels.device) < size  # a pile's copies are no leaves
    mass = sample.mass
    if thin:
        cells = min(len(labels), max(_INNER_LEAVES, 4 * count))
        cell = tree.cut(cells)
        central = central_rows(graph.x, torch.ones_like(graph.mass), cell, cells)
        at_border = (labels[graph.near] != labels[:, None]).any(1)
        kept &= at_border.index_fill_(0, central, True)
        mass = (cell_sums(sample.spread_mass, cell, cells) / cell_sums(kept.long(), cell, cells))[cell]
    places = kept[tree.order].nonzero()[:, 0]
    # Between two kept leaves, the highest of the merges is the one that joins them.
    follows = torch.searchsorted(places, torch.arange(len(labels), device=labels.device))
    heights = -segment_min(-tree.heights, follows, len(places) + 1)[:-1]
    heights[0] = 0
    rows_kept = tree.order[places]
    return Hierarchy(
        sample.points[rows_kept], heights.argsort().argsort(), mass[rows_kept], count, stability, method
    )


def central_rows(x: Tensor, mass: Tensor, labels: Tensor, count: int) -> Tensor:
    """For each group, the index of the row that is nearest to its weighted mean."""
    means = cell_sums(x * mass[:, None], labels, count) / cell_sums(mass, labels, count)[:, None]
    return segment_argmin((x - means[labels]).square().sum(1), labels, count)
