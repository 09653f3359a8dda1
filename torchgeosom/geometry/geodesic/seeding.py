"""Greedy k-means++ on a table of losses, where `loss[u, v]` is the cost of serving point u from point v."""

import math

import torch
from torch import Tensor

from ...data.randomness import Random, quantile_indices
from ...ops.medians.medoids import update_medoids

_MOST_RESTARTS = 8
# This bounds the seeds of all restarts together. A large seeding varies less, and needs fewer restarts.
_TOTAL_SEEDS = 800
_TRIAL_EPOCHS = 10


def best_seeds(loss: Tensor, mass: Tensor, count: int, random: Random) -> Tensor:
    """Seed `count` medoids several times, and return the seeding whose loss after k-medoids is lowest."""
    restarts = min(_MOST_RESTARTS, _TOTAL_SEEDS // count)
    if restarts < 2 and len(loss) < 2 * count:  # Most points become seeds, so there is little to choose.
        order = (random.exponential(len(mass)) / mass).argsort()
        return order[torch.arange(count, device=order.device) % len(order)]
    seedings, totals = _greedy_seeds(loss, mass, count, max(1, restarts), random), []
    if len(seedings) == 1:
        return seedings[0]
    for medoids in seedings:
        for _ in range(_TRIAL_EPOCHS):
            before, medoids = medoids, update_medoids(loss, medoids)
            if torch.equal(before, medoids):
                break
        totals.append(loss[:, medoids].amin(1).sum())
    return seedings[torch.stack(totals).argmin()]


def _greedy_seeds(loss: Tensor, mass: Tensor, count: int, restarts: int, random: Random) -> Tensor:
    """Greedy k-means++, all restarts at once: draw a few points by their current loss, and keep the best."""
    trials = 4 + 2 * int(math.log(count))
    restart = torch.arange(restarts, device=loss.device)
    seeds = [random.choice(mass, restarts)]
    columns = loss.T.contiguous() if count * trials * restarts > len(loss) else loss.T  # if it is read often
    current = columns[seeds[0]]
    for marks in random.stratified(min(count, len(loss)) - 1, restarts, trials):
        drawn = quantile_indices(current, marks)
        outcomes = columns[drawn].clamp_(max=current[:, None])
        best = outcomes.sum(2).argmin(1)
        seeds.append(drawn[restart, best])
        current = outcomes[restart, best]
    return torch.stack(seeds, 1)[:, torch.arange(count, device=loss.device) % len(seeds)]
