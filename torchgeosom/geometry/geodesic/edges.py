"""Building a graph's edges, which are `(E, 2)` and undirected."""

import torch
from torch import Tensor

from ...ops.linkage import components
from ...ops.paths.adjacency import distinct_edges
from ...ops.runtime import chunks
from ...ops.search.euclidean import pairwise_distances
from ...ops.statistics import median


def from_links(links: Tensor) -> Tensor:
    """Join each vertex to its row of `links` `(V, k)`. Duplicates and self-loops are dropped."""
    source = torch.arange(len(links), device=links.device)[:, None].expand_as(links)
    return distinct_edges(source.flatten(), links.flatten(), len(links))


def connect(vertices: Tensor, edges: Tensor) -> Tensor:
    """Add the shortest straight edges that make the graph connected, by Borůvka's algorithm."""
    vertices = vertices - median(vertices)
    while (label := components(edges, len(vertices))[0]).any():
        distance, partner = vertices.new_empty(len(vertices)), torch.empty_like(label)
        for rows in chunks(len(vertices), len(vertices), vertices.device):
            table = pairwise_distances(vertices[rows], vertices)
            distance[rows], partner[rows] = table.masked_fill_(label[rows, None] == label, torch.inf).min(1)
        shortest = distance == distance.scatter_reduce(0, label, distance, "amin", include_self=False)[label]
        ends = shortest.nonzero()[:, 0]
        edges = torch.cat([edges, distinct_edges(ends, partner[ends], len(vertices))])
    return edges
