"""Which vertices a graph joins. Edges are `(E, 2)` and undirected."""

import torch
from torch import Tensor

from ..ops.runtime import chunks
from ..ops.statistics import median


def from_links(links: Tensor) -> Tensor:
    """Join each vertex to its row of `links` `(V, k)`. Each edge comes once, and loops are dropped."""
    own = torch.arange(len(links), device=links.device)[:, None].expand_as(links)
    return _distinct(own.flatten(), links.flatten(), len(links))


def connect(vertices: Tensor, edges: Tensor) -> Tensor:
    """Add the shortest straight edges that make the graph connected, by Borůvka's algorithm."""
    vertices = vertices - median(vertices)
    while (part := _components(edges, len(vertices))).any():
        gap, partner = vertices.new_empty(len(vertices)), torch.empty_like(part)
        for rows in chunks(len(vertices), len(vertices), vertices.device):
            gaps = torch.cdist(vertices[rows], vertices).masked_fill_(part[rows, None] == part, torch.inf)
            gap[rows], partner[rows] = gaps.min(1)
        shortest = gap == gap.scatter_reduce(0, part, gap, "amin", include_self=False)[part]
        ends = shortest.nonzero()[:, 0]
        edges = torch.cat([edges, _distinct(ends, partner[ends], len(vertices))])
    return edges


def _distinct(a: Tensor, b: Tensor, size: int) -> Tensor:
    codes = (torch.minimum(a, b) * size + torch.maximum(a, b))[a != b].unique()
    return torch.stack([codes // size, codes % size], 1)


def _components(edges: Tensor, size: int) -> Tensor:
    """Label each vertex with the lowest one that it is connected to."""
    part = torch.arange(size, device=edges.device)
    while True:
        ends = part[edges]
        merged = part.scatter_reduce(0, ends.flatten(), ends.flip(1).flatten(), "amin")
        merged = merged[merged]
        if torch.equal(merged, part):
            return part
        part = merged
