"""The hierarchy of a graph's rows."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..ops import cell_sums
from ..ops.linkage import average_linkage, groups
from ..ops.sums.cells import cell_means
from .neighbors import RowGraph


class Tree(NamedTuple):
    """Rows in an order that keeps every cluster together, and the merges between them."""

    order: Tensor  # (N,): the row at each place
    heights: Tensor  # (N,): the rank of the merge that joins each place to the one before, or 0 for the first

    def cut(self, count: int) -> Tensor:
        """Each row's cluster, numbered in the tree's order."""
        return self.labels(self.heights > len(self.order) - count)

    def raised(self, labels: Tensor) -> "Tree":
        """This tree with the merges between clusters made last. Each cluster must be one of its branches."""
        starts = labels[self.order] != labels[self.order].roll(1)
        heights = self.heights + len(labels) * (starts & (self.heights > 0))
        return Tree(self.order, heights.argsort().argsort())

    def labels(self, splits: Tensor) -> Tensor:
        """Each row's cluster, if a new one starts at each place where `splits` `(N,)` is True."""
        return torch.empty_like(self.order).index_put_((self.order,), splits.cumsum(0))


def build_tree(graph: RowGraph, labels: Tensor | None = None) -> Tree:
    """Merge the groups whose links most exceed what their volumes would give (Bonald et al. 2018).

    Groups with no link between them then merge by distance. With `labels`, each cluster is completed before
    any two merge, so that they are a cut of the tree.
    """
    merges, stages = graph.edges[:0], [torch.zeros_like(graph.links[:, 0])]
    for within in stages if labels is None else [labels, *stages]:
        for by_links in True, False:
            if len(merges) < len(graph.x) - 1:
                merges = torch.cat([merges, _further_merges(graph, merges, within, by_links)])
    return _ordered(merges)


def _further_merges(graph: RowGraph, merges: Tensor, within: Tensor, by_links: bool) -> Tensor:
    """Go on merging the groups that `merges` has made, but only those with the same `within`."""
    rows = torch.arange(len(graph.x), device=merges.device)
    group = groups(merges, len(rows))
    roots = rows[torch.ones_like(rows, dtype=torch.bool).index_fill_(0, merges[:, 1], False)]
    if by_links:
        edges, weights = group[graph.edges], graph.weights
        sizes = cell_sums(graph.volumes, group, len(roots))
    else:
        means = cell_means(graph.x.double(), group)
        edges = torch.triu_indices(len(roots), len(roots), 1, device=rows.device).T
        weights, sizes = (torch.pdist(means) + 1e-12) ** -2, torch.ones_like(means[:, 0])
    a, b = within[roots][edges].unbind(1)
    return roots[average_linkage(edges[a == b], weights[a == b], sizes)[0]]


def _ordered(merges: Tensor) -> Tree:
    """The tree of these merges, each of which puts its second group right after its first."""
    count = len(merges) + 1
    sizes, offsets = [1] * count, [0] * count
    for kept, absorbed in (pairs := merges.tolist()):
        offsets[absorbed] = sizes[kept]
        sizes[kept] += sizes[absorbed]
    for kept, absorbed in reversed(pairs):
        offsets[absorbed] += offsets[kept]
    places = merges.new_tensor(offsets)
    ranks = torch.arange(1, count, device=merges.device)
    return Tree(places.argsort(), torch.zeros_like(places).index_put_((places[merges[:, 1]],), ranks))
