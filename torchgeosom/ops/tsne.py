"""Laying out a weighted graph in a few dimensions, by t-SNE (van der Maaten and Hinton 2008)."""

import torch
from torch import Tensor

from .runtime import product_dtype
from .search.euclidean import nearest

_REPELLERS = 192  # Each step estimates the repulsion from this many vertices. More are smoother, but slower.
_RATE, _MOMENTUM = 1.7, 0.8
# Early exaggeration multiplies the attraction by 8, during this share of the steps.
_EXAGGERATION, _EARLY_SHARE = 8.0, 0.35
_CONTACTS = 8  # In `push_apart`, this many of its nearest vertices can push a vertex.


def tsne(places: Tensor, neighbors: Tensor, affinities: Tensor, steps: int, exaggerate: bool) -> Tensor:
    """Move the vertices by gradient descent on the Kullback-Leibler divergence of q from p.

    The gradient at i is `sum_j (p_ij - q_ij) k_ij (y_i - y_j)`, where `k_ij = 1 / (1 + |y_i - y_j|^2)` and q
    is k scaled to sum to 1. Each step estimates the terms of q from the next block of vertices.

    Args:
        places: `(V, dim)`: where the vertices start. They must be in random order.
        neighbors: `(V, k)`: the vertices that attract each one.
        affinities: `(V, k)`: their p, scaled to sum to about V.
        steps: The number of steps.
        exaggerate: Strengthen the attraction at first, which gathers each cluster in one piece.
    """
    count, dim = places.shape
    # The vertices lie along the last axis, where elementwise work is vectorized.
    y = places.T.to(product_dtype(places.dtype, places.device)).contiguous()
    velocity, ones = torch.zeros_like(y), torch.ones_like(y[:1])
    neighbors, affinities = neighbors.T.flatten().expand(dim, -1), affinities.T.contiguous()
    blocks = -(-count // _REPELLERS)
    for step in range(steps if count > 1 else 0):
        offsets = y[:, None] - y.gather(1, neighbors).view(dim, -1, count)
        attraction = offsets.mul_(affinities / offsets.square().sum(0).add_(1)).sum(1)

        terms = torch.cat([y, ones, y.square().sum(0, keepdim=True)])
        some = terms[:, step % blocks :: blocks]
        partners = torch.cat([-2 * some[:dim], some[-1:] + 1, some[dim:-1]])
        kernel = (partners.T @ terms).clamp_(min=1).reciprocal_()
        total = (kernel.sum() - len(kernel)).clamp_(min=1e-3 * len(kernel))  # without each vertex's own 1
        sums = some[:-1] @ kernel.square_()
        repulsion = (y * sums[-1]).sub_(sums[:-1]).mul_(count / total)

        strength = _EXAGGERATION if exaggerate and step < _EARLY_SHARE * steps else 1
        rate = _RATE * min(1, 4 * (1 - step / steps))
        y += velocity.mul_(_MOMENTUM).sub_(attraction.sub_(repulsion, alpha=1 / strength), alpha=rate)
    return y.T.to(places.dtype).contiguous()


def push_apart(places: Tensor, diameters: Tensor) -> Tensor:
    """Move discs of these `diameters` `(V,)` out of each other's way. This evens out t-SNE's clumps."""
    for _ in range(3):
        contacts = nearest(places, places, min(_CONTACTS + 1, len(places))).T[1:].contiguous()
        wanted, y = (diameters + diameters[contacts]) / 2, places.T.contiguous()
        for _ in range(4):
            offsets = y[:, None] - y[:, contacts]
            overlap = (wanted / offsets.square().sum(0).sqrt_().clamp_(min=1e-6)).sub_(1).clamp_(min=0)
            y = y.add(offsets.mul_(overlap).sum(1), alpha=0.35)
        places = y.T.contiguous()
    return places
