"""Shortest paths, recovered from the distances."""

import torch
from torch import Tensor

from .adjacency import neighbor_lists
from .runtime import chunks


def shortest_paths(weights: Tensor, distances: Tensor, source: Tensor | int, target: Tensor | int) -> Tensor:
    """Recover the vertices of shortest paths in one graph.

    Args:
        weights: The `(V, V)` lengths that `floyd_warshall` was given.
        distances: What it returned.
        source: First vertices, `(*,)`.
        target: Last vertices; broadcasts with `source`.

    Returns:
        `(*, L)` int64. A path of fewer than L vertices repeats its target. Where there is none, all are -1.

    Example:
        >>> from torchgeosom.ops import floyd_warshall
        >>> weights = torch.tensor([[0, 1, 5], [1, 0, 2], [5, 2, 0]])
        >>> shortest_paths(weights, floyd_warshall(weights), 0, 2).tolist()
        [0, 1, 2]
    """
    if weights.ndim != 2 or not weights.shape == distances.shape == weights.shape[::-1]:
        raise ValueError(f"expected two (V, V) tables, got {tuple(weights.shape)}, {tuple(distances.shape)}")
    pairs = torch.stack(
        torch.broadcast_tensors(*(torch.as_tensor(end, device=weights.device) for end in (source, target)))
    )
    if pairs.is_floating_point() or ((pairs < 0) | (pairs >= len(weights))).any():
        raise ValueError(f"source and target must be integers from 0 to {len(weights) - 1}")
    vertices = torch.arange(len(weights), device=weights.device)
    tails, heads = (weights < torch.inf).nonzero().unbind(1)
    neighbors = neighbor_lists(tails, heads, padding=vertices)
    lengths = weights.gather(1, neighbors).to(distances.dtype)
    lengths.masked_fill_(neighbors == vertices[:, None], torch.inf)
    paths = trace(neighbors, lengths, distances, *pairs.reshape(2, -1).long())
    return paths.view(*pairs.shape[1:], paths.shape[1])


def trace(neighbors: Tensor, lengths: Tensor, distances: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """`shortest_paths` for `(N,)` pairs, in a graph given as `(V, degree)` lists padded with `inf`."""
    goals, row = target.unique(return_inverse=True)
    hops = neighbors.new_empty(len(goals), len(neighbors))
    for rows in chunks(len(goals), neighbors.numel(), goals.device):
        hops[rows] = _next_hops(neighbors, lengths, distances[:, goals[rows]].T, goals[rows])
    reachable = distances[source, target].isfinite()
    steps = [source.where(reachable, target)]
    while not torch.equal(steps[-1], target):
        steps.append(hops[row, steps[-1]])
    return torch.stack(steps, 1).where(reachable[:, None], -1)


def _next_hops(neighbors: Tensor, lengths: Tensor, remaining: Tensor, goals: Tensor) -> Tensor:
    """For each goal, and the `(G, V)` distances to it, find the vertex that follows each vertex."""
    vertices = torch.arange(len(neighbors), device=goals.device)
    via = remaining[:, neighbors] + lengths
    hops = neighbors[vertices, via.min(2).indices]
    hops.scatter_(1, goals[:, None], goals[:, None])

    # Edges of length zero, or too short to change a sum, can tie so that the hops run in a circle.
    # Reattach such vertices to ones that do arrive, by edges that are as good to within rounding.
    tolerance = torch.finfo(via.dtype).eps
    while True:
        end = hops
        for _ in range(len(vertices).bit_length()):
            end = end.gather(1, end)
        arrives = end == goals[:, None]
        lost = ~arrives & remaining.isfinite()
        if not lost.any():
            return hops
        length, slot = via.where(arrives[:, neighbors], torch.inf).min(2)
        if not (lost & length.isfinite()).any():
            raise ValueError("distances do not belong to these weights: they promise a path that is absent")
        slack = (length - remaining) / remaining.abs().clamp(min=torch.finfo(via.dtype).tiny)
        slack = slack.where(lost, torch.inf)
        mend = lost & length.isfinite() & (slack <= slack.amin(1, keepdim=True).clamp(min=tolerance))
        hops = neighbors[vertices, slot].where(mend, hops)
