"""Who wins a step of an online rule, and how hard that pulls each unit."""

import torch
from torch import Tensor

from ..geometry.flat import Query
from ..lattice import Lattice


class Competition:
    """The nearest unit wins, unless frequent winners are held back (Díaz Ramos 2010, section 1.4).

    Every unit counts one win more than it has, so that those with none still compete by distance.

    Args:
        lattice: Where the units live.
        like: A tensor of the units' dtype and device.
        frequency_sensitive: The winner minimises its distance times its wins.
        narrowing: A winner with more than the mean wins has its sigma cut by that ratio.

    Attributes:
        wins: `(K,)` int64, or empty if neither option needs them.
    """

    def __init__(self, lattice: Lattice, like: Tensor, frequency_sensitive: bool, narrowing: bool) -> None:
        self._lattice, self._like = lattice, like
        self._frequency_sensitive, self._narrowing = frequency_sensitive, narrowing
        self.wins = like.new_zeros(len(lattice) * (frequency_sensitive or narrowing), dtype=torch.int64)
        self._one = self.wins.new_ones(1)

    def at(self, sigma: float | Tensor, rate: float | Tensor, worth: Tensor | None = None) -> Query:
        """A function from the units' distances `(K,)` to `rate * h` `(K, 1)`, which counts `worth` wins."""
        lattice, wins, worth = self._lattice, self.wins, self._one if worth is None else worth
        left, right = lattice.codes(wins.device)
        left, table = left[:, None], lattice.profile(sigma, self._like).mul_(rate)

        def pulls(distances: Tensor) -> Tensor:
            return table.take(left - right.take(distances.argmin()))

        def counted_pulls(distances: Tensor) -> Tensor:
            handicap, narrowed = wins + 1, table
            winner = (distances * handicap if self._frequency_sensitive else distances).argmin()
            if self._narrowing:
                share = handicap.mean(dtype=torch.float64).div_(handicap.take(winner)).clamp_(max=1)
                narrowed = lattice.profile(share.mul_(sigma), self._like).mul_(rate)
            wins.index_add_(0, winner[None], worth)
            return narrowed.take(left - right.take(winner))

        return counted_pulls if len(wins) else pulls
