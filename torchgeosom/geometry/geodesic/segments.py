"""Lengths of straight segments under a cost that follows the density, in logs because it can overflow."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

import torch
from torch import Tensor

from ... import checks
from ...choices import Cost
from ...ops.sums.cells import cumsum

LogDensity = Callable[[Tensor], Tensor]  # (N, D) -> (N,); it need not be normalised


def checked_beta(beta: float | None, cost: str) -> float:
    """`beta`, or 1 by default. It applies only to `cost="density"`."""
    if checks.choice("cost", cost, *get_args(Cost)) == "rattray" and beta is not None:
        raise ValueError("beta has no meaning with cost='rattray'")
    return 1.0 if beta is None else checks.number("beta", beta)


@dataclass(frozen=True)
class SegmentIntegrator:
    """Measures segments in `steps` equal pieces. `log_segment_length` says what the settings mean."""

    log_density: LogDensity
    cost: str
    beta: float
    steps: int

    def log_lengths(self, a: Tensor, b: Tensor) -> Tensor:
        """The log-lengths `(*,)` of the segments from `a` to `b` `(*, D)`."""
        return self.log_pieces(a, b).logsumexp(-1)

    def log_pieces(self, a: Tensor, b: Tensor) -> Tensor:
        """The log-lengths of the segments' pieces, `(*, steps)`."""
        span = b - a
        norm = torch.linalg.vector_norm(span, dim=-1, keepdim=True)
        knots = torch.arange(self.steps + 1, dtype=span.dtype, device=span.device)
        if self.cost == "rattray":
            log_p = self._log_p(a, span, knots / self.steps)
            blocked = log_p == -torch.inf
            pieces = log_p.diff().abs().log().masked_fill(blocked[..., 1:] | blocked[..., :-1], torch.inf)
        else:
            log_p = self._log_p(a, span, (knots[1:] - 0.5) / self.steps)
            log_cost = (-self.beta * log_p).where(log_p != -torch.inf, torch.inf)
            pieces = log_cost + norm.log() - math.log(self.steps)
        return pieces.masked_fill_(norm == 0, -torch.inf)

    def _log_p(self, start: Tensor, span: Tensor, fractions: Tensor) -> Tensor:
        points = torch.addcmul(start[..., None, :], fractions[:, None], span[..., None, :]).flatten(0, -2)
        log_p = torch.as_tensor(self.log_density(points), dtype=span.dtype, device=span.device)
        if log_p.shape != points.shape[:1]:
            raise ValueError(f"log_density must give one value a row of {points.shape}, got {log_p.shape}")
        return log_p.view(*span.shape[:-1], len(fractions))


def log_segment_length(
    log_density: LogDensity,
    a: Tensor,
    b: Tensor,
    beta: float | None = None,
    steps: int = 8,
    *,
    cost: Cost = "density",
) -> Tensor:
    """The log of the length of the straight segment from `a` to `b`.

    Args:
        log_density: Maps `(N, D)` points to `log p`, `(N,)`.
        a: Starts, `(*, D)`.
        b: Ends; broadcasts with `a`.
        beta: How steeply the cost rises where the density falls: 1 by default.
        steps: The pieces in which a segment is measured.
        cost: `"density"` is the integral of `p^(-beta) ds`, taken at the pieces' midpoints. `"rattray"` is
            the total variation of `log p` (Rattray 2000), taken between their ends.

    Example:
        >>> flat = lambda x: torch.zeros(len(x))
        >>> round(log_segment_length(flat, torch.zeros(2), torch.tensor([3.0, 4.0])).exp().item(), 4)
        5.0
    """
    integrator = SegmentIntegrator(log_density, cost, checked_beta(beta, cost), checks.count("steps", steps))
    return integrator.log_lengths(a, b)


def point_along(corners: Tensor, pieces: Tensor, fraction: Tensor) -> Tensor:
    """The points at `fraction` `(N,)` of the lengths of polylines `(N, L, D)`, given their `log_pieces`."""
    steps = pieces.shape[2]
    limit = torch.finfo(pieces.dtype).max
    share = pieces.flatten(1).clamp(-limit, limit).softmax(1)
    covered = cumsum(share)
    goal = fraction[:, None] * covered[:, -1:]
    piece = torch.searchsorted(covered, goal).clamp_(max=share.shape[1] - 1)
    within = 1 - ((covered.gather(1, piece) - goal) / share.gather(1, piece)).nan_to_num_(1).clamp_(0, 1)
    segment, row = piece[:, 0] // steps, torch.arange(len(corners), device=corners.device)
    point = corners[row, segment].lerp(corners[row, segment + 1], (piece % steps + within) / steps)
    # Return the exact endpoints, which pieces too short to change the sum would otherwise hide.
    return point.where(fraction[:, None] < 1, corners[:, -1]).where(fraction[:, None] > 0, corners[:, 0])
