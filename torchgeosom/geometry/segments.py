"""Lengths of straight segments under the cost `p^(-beta)`, in logs because that cost overflows."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

LogDensity = Callable[[Tensor], Tensor]  # (N, D) -> (N,); it need not be normalised


def log_pieces(log_density: LogDensity, a: Tensor, b: Tensor, beta: float, steps: int) -> Tensor:
    """The log-lengths `(*, steps)` of equal pieces of the segments from `a` to `b` `(*, D)`."""
    span = b - a
    middles = (torch.arange(steps, dtype=span.dtype, device=span.device) + 0.5) / steps
    points = torch.addcmul(a[..., None, :], middles[:, None], span[..., None, :]).flatten(0, -2)
    log_p = torch.as_tensor(log_density(points), dtype=span.dtype, device=span.device)
    if log_p.shape != points.shape[:1]:
        raise ValueError(f"log_density must map {tuple(points.shape)} to one value a row, got {log_p.shape}")
    log_cost = (-beta * log_p).where(log_p != -torch.inf, torch.inf).view(*span.shape[:-1], steps)
    norm = torch.linalg.vector_norm(span, dim=-1, keepdim=True)
    return (log_cost + norm.log() - math.log(steps)).masked_fill_(norm == 0, -torch.inf)


def log_segment_length(
    log_density: LogDensity, a: Tensor, b: Tensor, beta: float = 1.0, steps: int = 8
) -> Tensor:
    """The log of the integral of `p^(-beta) ds` from `a` to `b`, by the midpoint rule.

    Args:
        log_density: Maps `(N, D)` points to `log p`, `(N,)`.
        a: Starts, `(*, D)`.
        b: Ends; broadcasts with `a`.
        beta: How steeply the cost rises where the density falls.
        steps: The points at which the cost is taken.

    Example:
        >>> flat = lambda x: torch.zeros(len(x))
        >>> round(log_segment_length(flat, torch.zeros(2), torch.tensor([3.0, 4.0])).exp().item(), 4)
        5.0
    """
    return log_pieces(log_density, a, b, beta, steps).logsumexp(-1)


def point_along(corners: Tensor, pieces: Tensor, fraction: Tensor) -> Tensor:
    """The points at `fraction` `(N,)` of the lengths of polylines `(N, L, D)`, given their `log_pieces`."""
    steps = pieces.shape[2]
    limit = torch.finfo(pieces.dtype).max
    share = pieces.flatten(1).clamp(-limit, limit).softmax(1)
    covered = share.cumsum(1)
    goal = fraction[:, None] * covered[:, -1:]
    piece = torch.searchsorted(covered, goal).clamp_(max=share.shape[1] - 1)
    within = 1 - ((covered.gather(1, piece) - goal) / share.gather(1, piece)).nan_to_num_(1).clamp_(0, 1)
    leg, row = piece[:, 0] // steps, torch.arange(len(corners), device=corners.device)
    point = corners[row, leg].lerp(corners[row, leg + 1], (piece % steps + within) / steps)
    # Pieces too cheap to change the sum would otherwise cut the ends off.
    return point.where(fraction[:, None] < 1, corners[:, -1]).where(fraction[:, None] > 0, corners[:, 0])
