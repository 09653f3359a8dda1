"""Hierarchical clustering in parallel rounds: average linkage on a sparse graph, and Ward's on a table."""

import torch
from torch import Tensor

from .sums.cells import cell_sums, segment_argmin


def contract(edges: Tensor, weights: Tensor, labels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The graph between `count` groups of vertices: each pair once, lower first, with its summed weights."""
    a, b = labels[edges].unbind(1)
    (kept,) = torch.where(a != b)
    pairs, pair = (a.minimum(b) * count + a.maximum(b))[kept].unique(return_inverse=True)
    return torch.stack([pairs // count, pairs % count], 1), cell_sums(weights[kept], pair, len(pairs))


def mutual_best(edges: Tensor, cost: Tensor, count: int) -> Tensor:
    """The indices of the edges that are the cheapest at both of their vertices. No two share a vertex."""
    index = torch.arange(len(edges), device=edges.device)
    best = segment_argmin(cost.repeat_interleave(2), edges.flatten(), count) // 2
    return index[(best[edges] == index[:, None]).all(1)]


def average_linkage(edges: Tensor, weights: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Merge the two groups of highest affinity, `weight between / (size * size)`, until no edge is left.

    A merge never raises an affinity, so all pairs of groups that are each other's best partner can merge in
    one round. The tree is the same as if one pair were merged at a time.

    Args:
        edges: `(E, 2)`, undirected. Repeated ones add up.
        weights: `(E,)`, positive.
        sizes: `(V,)`, positive.

    Returns:
        The merges, `(M, 2)`, and their affinities, descending. A group is named by its lowest vertex, so a
        merge `(a, b)` has `a < b`, and b is never seen again.
    """
    count = len(sizes)
    names, sizes = torch.arange(count, device=edges.device), sizes.clone()
    ceilings = torch.full_like(sizes, torch.inf)  # Rounding must not lift a merge above its parts' merges.
    merges, affinities = [edges[:0]], [weights[:0]]
    edges, weights = contract(edges, weights, names, count)
    while len(edges):
        affinity = weights / sizes[edges].prod(1)
        # With ties, as on a lattice, only one pair might merge per round. A hash of the edge breaks them.
        jitter = 1 + 1e-12 * (edges.prod(1) + edges[:, 1]).double().sin()
        chosen = mutual_best(edges, -affinity * jitter, count)
        kept, absorbed = (pairs := edges[chosen]).unbind(1)
        ceilings[kept] = affinity[chosen].minimum(ceilings[pairs].amin(1))
        merges.append(pairs)
        affinities.append(ceilings[kept])
        sizes[kept] += sizes[absorbed]
        edges, weights = contract(edges, weights, names.index_put((absorbed,), kept), count)
    affinity, order = torch.cat(affinities).sort(descending=True, stable=True)
    return torch.cat(merges)[order], affinity


def ward_linkage(distances: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Merge the two groups of least cost, `|mean_a - mean_b|^2 / (1 / size_a + 1 / size_b)` (Ward 1963).

    Returns:
        The merges, as for `average_linkage`, and their heights `sqrt(2 cost)`, ascending.
    """
    names, squares = torch.arange(len(sizes), device=sizes.device), distances.square().nan_to_num()
    squares = squares.maximum(squares.T).fill_diagonal_(0)  # between the groups' centroids
    merges, heights, floors = [names.new_empty(0, 2)], [sizes[:0]], torch.zeros_like(sizes)
    while len(names) > 1:
        cost = (squares / (1 / sizes + 1 / sizes[:, None])).fill_diagonal_(torch.inf)
        (least, partner), index = cost.min(1), torch.arange(len(names), device=names.device)
        kept = index[(partner[partner] == index) & (index < partner)]
        absorbed = partner[kept]
        floors[kept] = (2 * least[kept]).sqrt().maximum(floors[kept].maximum(floors[absorbed]))
        merges.append(torch.stack([names[kept], names[absorbed]], 1))
        heights.append(floors[kept])
        share = (sizes[absorbed] / (sizes[kept] + sizes[absorbed]))[:, None]
        shrinkage = share * (1 - share) * squares[kept, absorbed][:, None]
        for table in squares, squares.T:
            table[kept] = table[kept].lerp(table[absorbed], share) - shrinkage
        sizes = sizes.index_put((kept,), sizes[kept] + sizes[absorbed])
        left = torch.ones_like(index, dtype=torch.bool).index_fill_(0, absorbed, False)
        names, sizes, floors, squares = names[left], sizes[left], floors[left], squares[left][:, left]
        squares = squares.maximum(squares.T).clamp_(min=0)
    height, order = torch.cat(heights).sort(stable=True)
    return torch.cat(merges)[order], height


def groups(merges: Tensor, count: int) -> Tensor:
    """Each of `count` vertices' group after these merges, numbered as by `components`."""
    return components(merges, count)[0]


def components(edges: Tensor, count: int) -> tuple[Tensor, int]:
    """Each vertex's connected component, numbered in the order of their lowest vertices; and the count.

    Each root hooks onto the lowest root that it has an edge to, and pointers then jump to the new roots.
    """
    root = index = torch.arange(count, device=edges.device)
    a, b = edges.T.contiguous()
    while len(a):
        root = root.scatter_reduce(0, a.maximum(b), a.minimum(b), "amin")
        while not torch.equal(jumped := root.gather(0, root), root):
            root = jumped.gather(0, jumped)
        a, b = root.gather(0, a), root.gather(0, b)
        (apart,) = torch.where(a != b)
        a, b = a.gather(0, apart), b.gather(0, apart)
    number = (root == index).cumsum(0)
    return number.gather(0, root) - 1, int(number[-1]) if count else 0


def spanning_tree(distances: Tensor) -> Tensor:
    """The minimum spanning tree of a table `(V, V)`, as sorted edges `(V - 1, 2)`, by Borůvka's rounds."""
    count = len(distances)
    lengths = distances.minimum(distances.T).nan_to_num(posinf=torch.finfo(distances.dtype).max)
    index, edges = torch.arange(count, device=distances.device), distances.new_empty(0, 2).long()
    labels, parts = index, count
    while parts > 1:
        length, other = lengths.masked_fill(labels == labels[:, None], torch.inf).min(1)
        # Equal lengths are ordered by their ends, the same from both sides, so that no cycle forms.
        code, order = (index.minimum(other) * count + index.maximum(other)).sort()
        chosen = code[segment_argmin(length[order], labels[order], parts)]
        edges = torch.cat([edges, torch.stack([chosen // count, chosen % count], 1)]).unique(dim=0)
        labels, parts = components(edges, count)
    return edges
