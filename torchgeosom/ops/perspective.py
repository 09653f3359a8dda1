"""The relational perspective map (Li 2004): points on a torus that repel by their distances in the data."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from .mds import PIVOTS, pivot_mds


def perspective_steps(distances: Tensor, rigidity: float, steps: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield positions `(N, 2)` on the unit torus and their energy, which never rises.

    Two points at distance `d` on the torus repel with the force `distances / d^(1 + rigidity)`. The start is
    the principal coordinates. A step that would raise the energy is not taken, and the next is shorter.
    """
    count = len(distances)
    points = pivot_mds(distances[:: 1 + count // PIVOTS].square()).T
    points = pad(points, (0, 2 - points.shape[1]))
    # Offsets by the golden angle separate equal points.
    angle = 2.4 * torch.arange(count, device=points.device)
    points = (0.4 * points / points.abs().amax()).nan_to_num() + 1e-3 * torch.stack(
        [angle.cos(), angle.sin()], 1
    )
    energy, move = _energy_and_move(points, distances, rigidity)
    rate = torch.ones_like(energy)
    for _ in range(steps):
        yield points % 1, energy
        trial = points + rate * move
        trial_energy, trial_move = _energy_and_move(trial, distances, rigidity)
        lower = trial_energy < energy
        points, move = trial.where(lower, points), trial_move.where(lower, move)
        energy, rate = trial_energy.where(lower, energy), rate * torch.where(lower, 1.2, 0.5)


def _energy_and_move(points: Tensor, distances: Tensor, rigidity: float) -> tuple[Tensor, Tensor]:
    """The energy, and each point's step, which is its force divided by its stiffness.

    On each circle of the torus, `d` is measured by the chord, which unlike the arc has no kink.
    """
    angles = 2 * math.pi * (points.T[:, :, None] - points.T[:, None])
    squares = (2 - 2 * angles.cos()).sum(0).clamp_(min=1e-12)
    potential = squares.log() / -2 if rigidity == 0 else squares ** (-rigidity / 2) / rigidity
    stiffness = (distances * squares ** (-1 - rigidity / 2)).fill_diagonal_(0)
    force = (stiffness * angles.sin_()).sum(2).T
    energy = (distances * potential).fill_diagonal_(0).sum() / 2
    return energy, force / (2 * math.pi * stiffness.sum(1, keepdim=True)).clamp(min=1e-300)
