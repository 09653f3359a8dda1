"""Which unit wins an online step, and how far that moves each unit."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..geometry.base import Query
from ..lattice import Lattice
from ..ops.runtime import widen
from .base import MapState


def initial_wins(som: MapState, counted: bool) -> Tensor:
    """The map's wins so far: one count for each unit if they are `counted`, and otherwise none."""
    size = len(som.lattice) if counted else 0
    return som.wins if len(som.wins) == size else som.wins.new_zeros(size)


@dataclass
class Competition:
    """The nearest unit wins, unless frequent winners are penalized (Díaz Ramos 2010, section 1.4).

    One is added to every unit's wins, so that those with none still compete by distance.

    Args:
        lattice: The map's lattice.
        like: A tensor of the units' dtype and device.
        wins: `(K,)` int64, updated in place; or empty, for plain competition.
        frequency_sensitive: The BMU minimises its distance times its wins.
        narrowing: If the BMU has more wins than the mean, sigma is multiplied by `mean wins / its wins`.
    """

    lattice: Lattice
    like: Tensor
    wins: Tensor
    frequency_sensitive: bool
    narrowing: bool

    def rates(self, sigma: float, rate: float) -> Query:
        """A function from the units' distances `(K,)` to `rate * h` `(K, 1)`. It counts the win."""
        h, wins = self.lattice.weights(sigma, self.like, rate), self.wins
        if not len(wins):
            return lambda distances: h(distances.argmin())

        def rates(distances: Tensor) -> Tensor:
            counts = wins + 1
            bmu = (distances * counts if self.frequency_sensitive else distances).argmin()
            wins.index_add_(0, bmu[None], torch.ones_like(wins[:1]))
            if not self.narrowing:
                return h(bmu)
            share = widen(counts).mean().div_(counts.take(bmu)).clamp_(max=1)
            return self.lattice.weights(share.mul_(sigma), self.like, rate)(bmu)

        return rates
