"""Shortest paths, recovered from the distances."""

import torch
from torch import Tensor

from ..runtime import chunks
from ..sync import any_without_sync
from .adjacency import neighbor_lists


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
    """`shortest_paths` for `(N,)` pairs, in a graph given as `(V, degree)` lists padded with `inf`.

    It steps greedily along each path, which is much cheaper than building a `NextHopTable` for one query.
    """
    reachable = distances[source, target].isfinite()
    steps, cyclic = [source.where(reachable, target)], torch.zeros_like(reachable)
    while (active := (steps[-1] != target) & ~cyclic).any():
        candidates = neighbors[steps[-1]]
        slot = (distances[candidates, target[:, None]] + lengths[steps[-1]]).argmin(1, keepdim=True)
        steps.append(candidates.gather(1, slot)[:, 0].where(active, target))
        cyclic |= active & (steps[-1] == steps[len(steps) // 2 - 1])  # ties have led to a cycle
    paths = torch.stack(steps, 1)
    if cyclic.any():
        table = NextHopTable(neighbors, lengths, distances, target[cyclic].unique())
        repaired = table.follow(source[cyclic], target[cyclic])
        paths = torch.cat([paths, target[:, None].expand(-1, repaired.shape[1])], 1)
        paths[cyclic] = target[cyclic, None]
        paths[cyclic, : repaired.shape[1]] = repaired
        paths = paths[:, : 1 + int((paths != target[:, None]).sum(1).max())]
    return paths.where(reachable[:, None], -1)


class NextHopTable:
    """The next hop from every vertex toward each of the sorted `goals`. The graph is as for `trace`."""

    def __init__(self, neighbors: Tensor, lengths: Tensor, distances: Tensor, goals: Tensor) -> None:
        self._distances, self._goals, self._longest = distances, goals, 0
        self._hops = neighbors.new_empty(len(goals), len(neighbors), dtype=torch.int32)
        for rows in chunks(len(goals), neighbors.numel(), goals.device):
            remaining = distances[:, goals[rows]].T
            self._hops[rows], longest = _next_hops(neighbors, lengths, remaining, goals[rows])
            self._longest = max(self._longest, longest)

    def follow(self, source: Tensor, target: Tensor) -> Tensor:
        """The paths between `(N,)` pairs. On a GPU, all are padded to the table's longest path."""
        reachable = self._distances[source, target].isfinite()
        steps, row = [source.where(reachable, target)], torch.searchsorted(self._goals, target.contiguous())
        while len(steps) <= self._longest and any_without_sync(steps[-1] != target):
            steps.append(self._hops[row, steps[-1]])
        return torch.stack(steps, 1).where(reachable[:, None], -1)


def _next_hops(neighbors: Tensor, lengths: Tensor, remaining: Tensor, goals: Tensor) -> tuple[Tensor, int]:
    """Each vertex's next hop, given its `(G, V)` distances to the goals, and the maximum hop count."""
    vertices = torch.arange(len(neighbors), device=goals.device)
    via = remaining[:, neighbors] + lengths
    hops = neighbors[vertices, via.min(2).indices]
    hops.scatter_(1, goals[:, None], goals[:, None])

    # Edges of length zero, or too short to change a sum, cause ties that can make the hops form a cycle.
    # Reattach such vertices to ones that reach the goal, by edges that are optimal to within rounding.
    tolerance = torch.finfo(via.dtype).eps
    while True:
        end, count = hops, (hops != vertices).long()
        for _ in range(len(vertices).bit_length()):
            end, count = end.gather(1, end), count + count.gather(1, end)
        arrives = end == goals[:, None]
        cyclic = ~arrives & remaining.isfinite()
        if not cyclic.any():
            return hops, int((count * arrives).max())
        length, slot = via.where(arrives[:, neighbors], torch.inf).min(2)
        if not (cyclic & length.isfinite()).any():
            raise ValueError("distances do not belong to these weights: a finite distance has no path")
        slack = (length - remaining) / remaining.abs().clamp(min=torch.finfo(via.dtype).tiny)
        slack = slack.where(cyclic, torch.inf)
        reattach = cyclic & length.isfinite() & (slack <= slack.amin(1, keepdim=True).clamp(min=tolerance))
        hops = neighbors[vertices, slot].where(reattach, hops)
