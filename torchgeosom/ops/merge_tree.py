"""The merge tree of a graph: how its connected components join as edges are added in order."""

from collections.abc import Iterable, Sequence
from typing import Any


def merge_tree(
    edges: Iterable[tuple[int, int, float]], key: Sequence[Any]
) -> list[tuple[int, int, float, int]]:
    """Add the edges `(a, b, level)` in order, by union-find. A component's root is its vertex of least `key`.

    Returns:
        For each merge: the absorbed root, the kept root, the edge's level, and the smaller component's size.
    """
    parent, size, merges = list(range(len(key))), [1] * len(key), []
    for a, b, level in edges:
        if (a := _root(parent, a)) != (b := _root(parent, b)):
            kept, absorbed = (b, a) if key[b] < key[a] else (a, b)
            merges.append((absorbed, kept, level, min(size[a], size[b])))
            parent[absorbed], size[kept] = kept, size[a] + size[b]
    return merges


def _root(parent: list[int], vertex: int) -> int:
    while parent[vertex] != vertex:
        parent[vertex] = parent[parent[vertex]]  # path halving
        vertex = parent[vertex]
    return vertex
