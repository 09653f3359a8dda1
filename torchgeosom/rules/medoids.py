"""Units that sit on a graph's vertices: where they start, and the vertices that serve their cells best.

`loss[u, v]` is what the mass at vertex u pays when its unit is at vertex v.
"""

import math

import torch
from torch import Tensor

from ..data.randomness import Random
from ..lattice import Lattice
from ..ops import cell_sums
from ..ops.cells import add_to_cells
from ..ops.runtime import chunks
from ..ops.sync import nonzero_without_sync

_RESTARTS = 8
_TRIAL_EPOCHS = 10
_LANDMARKS = 64


def update_medoids(loss: Tensor, units: Tensor, lattice: Lattice, sigma: float) -> Tensor:
    """One batch epoch. Assign the vertices, then move each unit to where its neighbourhood pays least."""
    cells = loss[:, units].min(1).indices
    cost = lattice.smooth(cell_sums(loss, cells, len(units)), sigma)
    # A unit stays unless it gains. Without this, one whose cell is empty would jump to vertex 0.
    least, best = cost.min(1)
    best = units.where(cost.gather(1, units[:, None])[:, 0] <= least, best)
    return _separate(cost, best) if sigma else best


def _separate(cost: Tensor, best: Tensor) -> Tensor:
    """Of the units that chose one vertex the lowest keeps it, and the rest take the best that is free.

    Units that shared a vertex would otherwise win nothing, and never part again. The rounds are limited, as a
    GPU takes them all. That is several times what a last, narrow epoch needs.
    """
    count = len(best)
    unit = torch.arange(count, device=best.device)
    owner = unit.new_full(cost.shape[1:], count).scatter_reduce_(0, best, unit, "amin")
    for _ in range(8 + 2 * math.isqrt(count)):
        taken = owner < count
        ousted = (owner[best] != unit) & ~taken.all()
        if not len(these := nonzero_without_sync(ousted)):
            break
        choice = cost[these].masked_fill_(taken, torch.inf).min(1).indices
        best[these] = choice.where(ousted[these], best[these])
        owner.scatter_reduce_(0, best, unit.where(ousted, count), "amin")
    return best


def best_seeds(loss: Tensor, mass: Tensor, count: int, random: Random) -> Tensor:
    """Of several greedy seedings, the one that pays least once it has settled."""
    seedings = _greedy_seeds(loss, mass, count, random)
    chain = Lattice(count)
    totals = []
    for units in seedings:
        for _ in range(_TRIAL_EPOCHS):
            previous, units = units, update_medoids(loss, units, chain, sigma=0)
            if torch.equal(previous, units):
                break
        totals.append(loss[:, units].amin(1).sum())
    return seedings[torch.stack(totals).argmin()]


def pam_swap(loss: Tensor, units: Tensor) -> Tensor:
    """Move one unit at a time to wherever in the graph lowers the total most, until none does.

    An epoch moves a unit only within its cell, so it cannot mend two in one cluster and none in another.
    """
    units = units.clone()
    for _ in range(2 * len(units) * (len(units) > 1)):
        paid, owners = loss[:, units].topk(2, largest=False)
        gain, cost = torch.zeros_like(loss[0]), loss.new_zeros(len(units), len(loss))
        for rows in chunks(len(loss), 4 * len(loss), loss.device):
            change = loss[rows] - paid[rows, :1]
            gain -= change.clamp(max=0).sum(0)
            add_to_cells(cost, change.clamp_(min=0).clamp_(max=paid[rows].diff()), owners[rows, 0])
        least, place = cost.sub_(gain).flatten().min(0)
        if not least < -1e-5 * paid[:, 0].sum():
            break
        units[place // len(loss)] = place % len(loss)
    return units


def _greedy_seeds(loss: Tensor, mass: Tensor, count: int, random: Random) -> Tensor:
    """Greedy k-means++, all restarts at once: draw vertices by what they pay, and keep the best of them."""
    trials = 4 + 2 * int(math.log(count))
    restart = torch.arange(_RESTARTS, device=loss.device)
    seeds = [random.choice(mass, _RESTARTS)]
    columns = loss.T.contiguous() if count * trials * _RESTARTS > len(loss) else loss.T  # if that pays
    paid = columns[seeds[0]]
    for _ in range(min(count, len(loss)) - 1):
        drawn = random.choice(paid, trials)
        outcomes = columns[drawn].clamp_(max=paid[:, None])
        best = outcomes.sum(2).argmin(1)
        seeds.append(drawn[restart, best])
        paid = outcomes[restart, best]
    return torch.stack(seeds, 1)[:, torch.arange(count, device=loss.device) % len(seeds)]


def arrange(units: Tensor, distances: Tensor, lattice: Lattice) -> Tensor:
    """Put `units` in the order of the lattice, by sorting along their two principal geodesic axes."""
    landmarks = units[:_LANDMARKS]
    # Ranks stand in for the distances, of which a few can be larger than the rest by many orders.
    # On a curve a rank grows as the distance, and on a surface as its square.
    ranks = distances[landmarks[:, None], units].argsort(dim=1, stable=True).argsort(dim=1).double()
    squares = ranks.square() if lattice.is_chain else ranks
    squares = squares - squares.mean(0)
    axes = torch.linalg.svd(squares - squares.mean(1, keepdim=True), full_matrices=False).Vh[:2]
    axes = axes * torch.where(axes[:, :1] > 0, -1, 1)
    short, long = sorted([lattice.rows, lattice.columns])
    strips = axes[0].argsort(stable=True).view(long, short)
    strips = strips.gather(1, axes[-1, strips].argsort(dim=1, stable=True))
    return units[(strips if lattice.rows == long else strips.T).flatten()]
