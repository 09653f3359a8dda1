"""All-pairs shortest distances.

For each vertex k in turn, Floyd-Warshall (Floyd 1962) sets `d[i, j] = min(d[i, j], d[i, k] + d[k, j])`. Díaz
Ramos (2010, section 3.2) finds geodesics with it.

It is Gaussian elimination over the (min, +) semiring, so the methods of sparse solvers apply (Sao et al.
2020). Vertices of low degree are eliminated first, many at a time. The dense core that remains is closed by
the blocked algorithm, and the eliminated vertices are then substituted back.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .dispatch import suits_kernel
from .paths.adjacency import neighbor_lists
from .paths.minplus import min_plus, min_plus_, sparse_min_plus
from .runtime import chunks, to_working_dtype

_SMALL = 320  # up to this many vertices, unblocked Floyd-Warshall over the whole batch is fastest
_CPU_BLOCK = 32  # pivots per block: larger blocks make fewer passes over memory, but overflow the cache
_GPU_BLOCK = 128
_GPU_SQUARING = 1024  # Up to this many vertices, a GPU spends more on launches than on arithmetic.
# The cost of starting an elimination round, and of writing one edge, in dense (min, +) operations.
_ROUND_COST = 2_000_000
_SCATTER_COST = 30


class _Round(NamedTuple):
    """Vertices eliminated together, none adjacent to another, with their edges at that time."""

    vertices: Tensor  # (S,)
    neighbors: Tensor  # (S, degree)
    lengths: Tensor  # (2, S, degree): to each neighbour, and from it


def floyd_warshall(weights: Tensor) -> Tensor:
    """Find the shortest distance between every two vertices of directed graphs.

    Args:
        weights: `(*, V, V)`. Entry `[i, j]` is the length of the edge from i to j, and `inf` means no
            edge. Zero and negative lengths are edges like any other. The diagonal is ignored.

    Returns:
        Distances, `(*, V, V)`, with `inf` where there is no path. They carry no gradient.

    Raises:
        ValueError: On NaN, `-inf` or a cycle of negative length.

    Example:
        >>> inf = torch.inf
        >>> floyd_warshall(torch.tensor([[0, 1, 5], [inf, 0, 2], [inf, inf, 0]])).tolist()
        [[0.0, 1.0, 3.0], [inf, 0.0, 2.0], [inf, inf, 0.0]]
    """
    if weights.ndim < 2 or weights.shape[-1] != weights.shape[-2]:
        raise ValueError(f"weights must have shape (*, V, V), got {tuple(weights.shape)}")
    distances = to_working_dtype(weights).clone(memory_format=torch.contiguous_format)
    if not distances.numel():
        return distances
    size = weights.shape[-1]
    graphs = distances.view(-1, size, size)
    graphs.diagonal(dim1=1, dim2=2).zero_()
    if not graphs.amin() > -torch.inf:
        raise ValueError("weights must be finite, or inf for no edge, got NaN or -inf")

    if len(graphs) == 1 and size <= _GPU_SQUARING and suits_kernel(graphs):
        graphs[0] = _squared(graphs[0])
    elif size <= _SMALL:
        for batch in chunks(len(graphs), size * size, graphs.device):
            _close_dense(graphs[batch])
    else:
        for graph in graphs:
            _close_sparse(graph)
    if not graphs.diagonal(dim1=1, dim2=2).amin() >= 0:
        raise ValueError("weights hold a cycle of negative length, so shortest paths do not exist")
    return distances


def _squared(graph: Tensor) -> Tensor:
    """A graph's distances by repeated squaring, which does more work in far fewer kernel launches."""
    for _ in range(len(graph).bit_length()):
        graph = min_plus(graph, graph)
    return graph


def _close_dense(graphs: Tensor) -> None:
    """Floyd-Warshall in place: on small graphs `(*, V, V)`, or in blocks on one large graph."""
    size, block = graphs.shape[-1], _GPU_BLOCK if graphs.is_cuda else _CPU_BLOCK
    if size <= _SMALL:
        detour = torch.empty_like(graphs)
        for column, row in zip(graphs.split(1, -1), graphs.split(1, -2), strict=True):
            torch.minimum(graphs, torch.add(column, row, out=detour), out=graphs)
        return
    for start in range(0, size, block):
        pivots = slice(start, start + block)
        corner = _squared(graphs[pivots, pivots])
        min_plus_(graphs, graphs[:, pivots].clone(), min_plus(corner, graphs[pivots]))


def _close_sparse(graph: Tensor) -> None:
    """Turn one graph's `(V, V)` lengths into distances, in place."""
    linked = graph < torch.inf
    linked.fill_diagonal_(False)
    if _row_counts(linked).sum() > linked.numel() // 4:
        _close_dense(graph)
        return
    source, target = linked.nonzero().unbind(1)
    symmetric = torch.equal(graph[source, target], graph[target, source])
    linked[target, source] = True
    rounds, core = _eliminate(graph, linked)

    # Number the vertices so that those already solved are always a prefix. Rows are faster to gather than
    # columns, so a directed graph keeps the transposed table too; a symmetric table is its own transpose.
    rank = torch.cat([core, *(done.vertices for done in reversed(rounds))]).argsort()
    tables = graph.new_empty(1 if symmetric else 2, *graph.shape)
    solved = len(core)
    closed = graph[core[:, None], core]
    _close_dense(closed)
    tables[-1, :solved, :solved] = closed.T
    tables[0, :solved, :solved] = closed
    for vertices, neighbors, lengths in reversed(rounds):
        old, new = slice(solved), slice(solved, solved + len(vertices))
        columns = rank[neighbors].clamp_(max=solved - 1)  # only padding is clamped, and it is infinite
        for side, table in enumerate(tables):
            table[new, old] = sparse_min_plus(columns, lengths[side], table[old, old])
            tables[-1 - side, old, new] = table[new, old].T
        within_round = sparse_min_plus(columns, lengths[0], tables[0, old, new])
        within_round.diagonal().clamp_(max=0)
        tables[-1, new, new] = within_round.T
        tables[0, new, new] = within_round
        solved = new.stop

    for rows in chunks(len(graph), len(graph), graph.device):
        reordered = tables[0].index_select(0, rank[rows])
        torch.gather(reordered, 1, rank.expand_as(reordered), out=graph[rows])


def _eliminate(graph: Tensor, linked: Tensor) -> tuple[list[_Round], Tensor]:
    """Eliminate vertices while that saves work, joining their neighbours to preserve distances.

    Returns the rounds and the vertices that remain. Both arguments are updated in place.
    """
    size = len(graph)
    remaining = torch.arange(size, device=graph.device)
    degree = _row_counts(linked)
    rounds = []
    while len(remaining) > _SMALL // 2:
        chosen = _independent_set(linked, degree, remaining)
        saving = len(remaining) ** 2 - _SCATTER_COST * int(degree[chosen].max()) ** 2
        if len(chosen) * saving < _ROUND_COST:
            break
        source, target = linked[chosen].nonzero().unbind(1)
        neighbors = neighbor_lists(source, target, padding=chosen)
        lengths = torch.stack([graph[chosen[:, None], neighbors], graph[neighbors, chosen[:, None]]])
        lengths.masked_fill_(neighbors == chosen[:, None], torch.inf)
        rounds.append(_Round(chosen, neighbors, lengths))

        for rows in chunks(len(chosen), neighbors.shape[1] ** 2, graph.device):
            pairs = (neighbors[rows, :, None] * size + neighbors[rows, None, :]).flatten()
            detours = lengths[1, rows, :, None] + lengths[0, rows, None, :]
            graph.view(-1).scatter_reduce_(0, pairs, detours.flatten(), "amin")
            linked.view(-1).index_fill_(0, pairs, True)
        linked[target, chosen[source]] = False
        linked.fill_diagonal_(False)
        touched = target.unique()
        degree[touched] = _row_counts(linked[touched])
        degree[chosen] = size
        remaining = remaining[degree[remaining] < size]
    return rounds, remaining


def _independent_set(linked: Tensor, degree: Tensor, remaining: Tensor) -> Tensor:
    """Choose vertices of low degree, no two of them adjacent, by Luby's algorithm. At least one remains."""
    # Equal degrees are ordered by a hash: in index order, a chain or a grid would yield one vertex a pass.
    order = (degree[remaining] * 65_536 + remaining * 40_503 % 65_536).argsort(stable=True)
    candidates = remaining[order[: len(remaining) // 2]]
    candidates = candidates[degree[candidates] <= 2 * degree[candidates[0]] + 4]
    position = torch.full_like(degree, len(candidates))
    position[candidates] = torch.arange(len(candidates), device=remaining.device)
    later, earlier = linked[candidates].nonzero().unbind(1)
    earlier = position[earlier]
    later, earlier = torch.stack([later, earlier])[:, earlier < later]

    undecided = torch.ones_like(candidates, dtype=torch.bool)
    chosen = ~undecided
    for _ in range(3):
        chosen |= undecided.index_fill(0, later[undecided[earlier]], False)
        undecided = (~chosen).index_fill_(0, later[chosen[earlier]], False)
    return candidates[chosen]


def _row_counts(mask: Tensor) -> Tensor:
    """`mask.sum(1)` in chunks, since torch would convert the whole mask to int64 at once."""
    counts = mask.new_empty(len(mask), dtype=torch.int64)
    for rows in chunks(len(mask), mask.shape[1], mask.device):
        counts[rows] = mask[rows].sum(1, dtype=torch.int32)
    return counts
