"""Multidimensional scaling (MDS): coordinates in the plane from distances."""

import torch
from torch import Tensor

from .search.euclidean import pairwise_distances

PIVOTS = 64  # More pivots give more accurate axes for large graphs, and the time grows linearly.
_STRESS_WORK = 2e8  # the pairs visited by all stress steps together, which bounds their time


def pivot_mds(squares: Tensor) -> Tensor:
    """Up to two principal coordinates of N points, `(2, N)`, from squared distances to P pivots, `(P, N)`.

    This is Pivot MDS (Brandes and Pich 2007). The scale is arbitrary.
    """
    squares = squares - squares.mean(0)
    _, values, axes = torch.linalg.svd(squares - squares.mean(1, keepdim=True), full_matrices=False)
    return axes[:2] * torch.where(axes[:2, :1] > 0, -1, 1) * values[:2, None].sqrt()


def reduce_stress(points: Tensor, distances: Tensor) -> Tensor:
    """Move `points` `(N, 2)` so that their distances match `distances` `(N, N)`, by stress majorization.

    The stress is `sum (|p_i - p_j| - d_ij)^2 / d_ij^2`, so short distances count the most.
    """
    weights = distances.pow(-2).nan_to_num_(posinf=0)
    weights /= weights.sum(1, keepdim=True).clamp_(min=1e-30)
    for _ in range(min(200, int(_STRESS_WORK / distances.numel()))):
        stretch = (weights * distances / pairwise_distances(points, points)).nan_to_num_(0, 0)
        points = (weights - stretch) @ points + stretch.sum(1, keepdim=True) * points
    return points
