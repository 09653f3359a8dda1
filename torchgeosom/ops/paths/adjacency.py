"""Edge lists, and what follows from them for each vertex."""

import torch
from torch import Tensor

from ..sums.cells import cell_sums


def distinct_edges(a: Tensor, b: Tensor, count: int) -> Tensor:
    """The undirected edges between `a` and `b`, `(E, 2)`, sorted. Repeats and self-loops are dropped."""
    codes = (a.minimum(b) * count + a.maximum(b))[a != b].unique()
    return torch.stack([codes // count, codes % count], 1)


def neighbor_lists(source: Tensor, target: Tensor, padding: Tensor) -> Tensor:
    """Gather edges, sorted by `source`, into one row of targets for each source.

    Row i is padded with `padding[i]`, and there is at least one column.
    """
    degree = torch.bincount(source, minlength=len(padding))
    slot = torch.arange(len(source), device=source.device) - (degree.cumsum(0) - degree)[source]
    lists = padding[:, None].repeat(1, max(1, int(degree.max())))
    lists[source, slot] = target
    return lists


def mean_lengths(links: Tensor, lengths: Tensor, count: int) -> Tensor:
    """For each of `count` vertices, the mean length of its undirected `links` `(E, 2)`; 0 if it has none."""
    terms = torch.stack([lengths, torch.ones_like(lengths)], 1).repeat(2, 1)
    total, degree = cell_sums(terms, links.T.flatten(), count).unbind(1)
    return total / degree.clamp(min=1)
