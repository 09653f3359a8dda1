"""Greedy k-means++ on a table of losses, where `loss[u, v]` is the cost of serving point u from point v."""

import math

import torch
from torch import Tensor

from ..data.randomness import Random, quantile_indices
from ..ops.cuda_graphs import GraphedStep
from ..ops.medoids import update_medoids

_RESTARTS = 8
_TRIAL_EPOCHS = 10


def best_seeds(loss: Tensor, mass: Tensor, count: int, random: Random) -> Tensor:
    """Of several seedings, the one whose loss is least once it has converged."""
    seedings, totals = _greedy_seeds(loss, mass, count, random), []
    medoids = torch.empty_like(seedings[0])

    def improve() -> None:
        medoids.copy_(update_medoids(loss, medoids))

    step = GraphedStep(improve, loss.device)
    for seeds in seedings:
        medoids.copy_(seeds)
        for _ in range(_TRIAL_EPOCHS):
            before = medoids.clone()
            step()
            if torch.equal(before, medoids):
                break
        totals.append(loss[:, medoids].amin(1).sum())
    return seedings[torch.stack(totals).argmin()]


def _greedy_seeds(loss: Tensor, mass: Tensor, count: int, random: Random) -> Tensor:
    """Greedy k-means++, all restarts at once: draw a few points by their current loss, and keep the best."""
    trials = 4 + 2 * int(math.log(count))
    restart = torch.arange(_RESTARTS, device=loss.device)
    seeds = [random.choice(mass, _RESTARTS)]
    columns = loss.T.contiguous() if count * trials * _RESTARTS > len(loss) else loss.T  # if it is read often
    current, chosen = columns[seeds[0]], torch.empty_like(seeds[0])

    def add_seed(marks: Tensor) -> None:
        drawn = quantile_indices(current, marks)
        outcomes = columns[drawn].clamp_(max=current[:, None])
        best = outcomes.sum(2).argmin(1)
        chosen.copy_(drawn[restart, best])
        current.copy_(outcomes[restart, best])

    rounds = random.stratified(min(count, len(loss)) - 1, _RESTARTS, trials)
    step = GraphedStep(add_seed, loss.device, calls=len(rounds))
    for marks in rounds:
        step(marks)
        seeds.append(chosen.clone())
    return torch.stack(seeds, 1)[:, torch.arange(count, device=loss.device) % len(seeds)]
