"""From a sample to its clusters, and to the tree of which they are a cut."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from .. import rules
from ..data.randomness import Random
from ..geometry.dendrogram import Dendrogram
from ..lattice import Grid
from ..maps import Callback, Map
from ..ops import cell_sums
from ..ops.sums.cells import segment_argmin, segment_min
from .neighbors import RowGraph
from .overlap import MAX_SEGMENTS, best_count, has_groups
from .partition import Method, balance, best_partition
from .preprocessing import MANY_AXES
from .sample import FEW_POINTS, Sample
from .splits import Splits
from .tree import Tree, build_tree

# A large sample keeps this many leaves besides those at borders. More allow finer cuts, but predict slower.
_INNER_LEAVES = 600
_MANY_ROWS = 250  # with fewer, a given count takes the tree's top splits as they are


class Hierarchy(NamedTuple):
    """A tree over some of a sample's points, and the count at which it is cut."""

    leaves: Tensor  # the indices of those points, in the tree's order
    heights: Tensor  # as in `Dendrogram`
    mass: Tensor  # each leaf's share of the data
    count: int  # type: ignore[assignment]
    stability: dict[int, float]
    method: Method
    near: Tensor | None  # each point's nearest others, if the graph was built on the points themselves


def find_hierarchy(sample: Sample, count: int | None, rows: int, thin: bool, random: Random) -> Hierarchy:
    """Cluster a sample of `rows` rows. With `thin`, keep only the leaves that predicting needs."""
    size = len(sample.points)
    if size == 1:
        zero = sample.mass.new_zeros(1).long()
        return Hierarchy(zero, zero.clone(), sample.mass, 1, {1: 1}, "graph", None)
    graph = RowGraph(sample.vertices, sample.vertex_mass)
    tree = build_tree(graph)
    stability: dict[int, float] = {}
    settled = False
    # Very few distinct rows, or the values of a single category, are clusters only if they are repeated.
    if size <= FEW_POINTS or size - 1 <= sample.flags == sample.columns.shape[1]:
        labels = tree.cut(min(count or (size if rows >= 5 * size else 1), size))
    elif count is None:
        labels, settled, stability = _found_clusters(graph, tree, sample, random)
    else:
        labels, settled = _given_clusters(graph, tree, min(count, size))
    labels, method = best_partition(graph, sample, labels, random.fork("borders"), settled)
    count = len(labels[:size].unique())
    tree = build_tree(graph, labels) if count > 1 else tree

    kept = torch.arange(len(labels), device=labels.device) < size  # The added copies of rows are not kept.
    mass = sample.mass
    if thin:
        cells = min(len(labels), max(_INNER_LEAVES, 4 * count))
        cell = tree.cut(cells)
        central = _central_rows(graph.x, torch.ones_like(graph.mass), cell, cells)
        at_border = (labels[graph.near] != labels[:, None]).any(1)
        kept &= at_border.index_fill_(0, central, True)
        mass = (cell_sums(sample.vertex_mass, cell, cells) / cell_sums(kept.long(), cell, cells))[cell]
    places = kept[tree.order].nonzero()[:, 0]
    # Between two kept leaves, the highest of the merges is the one that joins them.
    follows = torch.searchsorted(places, torch.arange(len(labels), device=labels.device))
    heights = -segment_min(-tree.heights, follows, len(places) + 1)[:-1]
    heights[0] = 0
    leaves, near = tree.order[places], graph.near if torch.equal(graph.x, sample.points) else None
    return Hierarchy(leaves, heights.argsort().argsort(), mass[leaves], count, stability, method, near)


def _found_clusters(
    graph: RowGraph, tree: Tree, sample: Sample, random: Random
) -> tuple[Tensor, bool, dict[int, float]]:
    """Find the clusters that density valleys separate. If there are none, k-means suggests the count.

    Returns:
        The labels, whether valleys separate them, and the plausible counts with their stabilities.
    """
    labels, stability = Splits(graph, tree).choose()
    count = int(labels.max()) + 1
    parted = count > 1 and bool(balance(graph, sample, labels) == 1)
    # Many clusters in a discrete table may be only combinations of its values, so k-means competes with them.
    doubtful = count > MAX_SEGMENTS and not graph.spatial and sample.is_discrete
    if (parted and not doubtful) or not has_groups(sample, random):
        return labels, parted, stability
    best = best_count(sample.points, sample.mass, random, labels if parted else None)
    if best == count and parted:
        return labels, True, stability
    return tree.cut(best), False, {best: stability.pop(count) + stability.pop(best, 0)} | stability


def _given_clusters(graph: RowGraph, tree: Tree, count: int) -> tuple[Tensor, bool]:
    """Find the clusters that density valleys separate, and merge or divide them to make `count`.

    The tree's own top splits can lie inside one large cluster, while small true ones are still joined.
    Finding the valleys first avoids that, but needs many rows in few axes. Otherwise the top splits are taken
    as they are, which is faster.

    Returns:
        The labels, and whether they were merged along valleys in up to three axes, where those are reliable.
    """
    if count == 1 or len(graph.x) < _MANY_ROWS or graph.x.shape[1] > MANY_AXES:
        return tree.cut(count), False
    labels = Splits(graph, tree).choose()[0]
    found = int(labels.max()) + 1
    if found == count:
        return labels, False
    if count < found:
        return tree.raised(labels).cut(count), graph.spatial
    return (build_tree(graph, graph.refine(labels, found)) if found > 1 else tree).cut(count), False


def _central_rows(x: Tensor, mass: Tensor, labels: Tensor, count: int) -> Tensor:
    """For each group, the index of the row that is nearest to its weighted mean."""
    means = cell_sums(x * mass[:, None], labels, count) / cell_sums(mass, labels, count)[:, None]
    return segment_argmin((x - means[labels]).square().sum(1), labels, count)


def map_of_cut(geometry: Dendrogram, mass: Tensor, count: int, callbacks: Iterable[Callback] | None) -> Map:
    """An untrained map with a unit for each cluster, largest first, on the leaf nearest to its mean."""
    leaves, labels = geometry.leaves, geometry.cut(count)
    sizes = cell_sums(mass, labels, count)
    units = leaves[_central_rows(leaves, mass, labels, count)]
    with torch.device(leaves.device):
        init = units[sizes.argsort(descending=True, stable=True)]
        som = Map(Grid(count), geometry, rules.Batch(epochs=0, subsample=False), init=init).float()
    return som.fit(leaves, sample_weight=mass, callbacks=callbacks)
