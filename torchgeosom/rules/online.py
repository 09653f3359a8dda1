"""Kohonen's online rule, in any geometry."""

from dataclasses import dataclass, replace
from typing import Self

import torch

from .. import checks
from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import shuffled
from ..geometry import Geometry
from ..lattice import Lattice
from ..ops.statistics import median
from .base import Epoch, MapState, Rule, Step
from .competition import Competition, initial_wins
from .schedules import Schedule, exponential, sigma_schedule

BLOCK = 16  # This many steps share one sigma and rate, and so one table of the neighbourhood.


def steps_needed(units: int) -> int:
    """The length of a subsampled epoch. Ten of them give the 500 steps per unit that Kohonen advises."""
    return max(4096, 50 * units)


def epoch_length(data: Samples, units: int, subsample: bool) -> int:
    rows = data.weighted_rows
    return min(rows, steps_needed(units)) if subsample and data.random_access else rows


@dataclass(kw_only=True)
class Online(Rule):
    """Present one row at a time, and move every unit toward it.

    This is the online rule of [Kohonen (2001)](https://doi.org/10.1007/978-3-642-56927-2). A row x moves each
    unit by `w_i += learning_rate * h(i, c) * (x - w_i)`, where c is its best-matching unit (BMU), and h is
    the lattice's neighbourhood function. Sigma and the rate decay exponentially.

    Args:
        sigma: The neighbourhood's width, first and last, as for `Batch`.
        learning_rate: First and last: 0.5 to 0.01.
        frequency_sensitive: The BMU minimises its distance times its count of wins.
        narrowing: A unit that wins more than its share has a narrower neighbourhood.
        subsample: Let an epoch present 50 rows per unit, and 4,096 at least, in place of all.

    Example:
        >>> from torchgeosom import Map, geometry, lattice
        >>> rule = Online(epochs=1, learning_rate=0.25)
        >>> Map(lattice.Grid(1), geometry.Euclidean(), rule, init=[[0.0]]).fit([[8.0]]).weight.tolist()
        [[2.0]]
    """

    sigma: Schedule | None = None
    learning_rate: Schedule | None = None
    frequency_sensitive: bool = False
    narrowing: bool = False
    subsample: bool = True

    def configure(self, lattice: Lattice, geometry: Geometry) -> Self:
        for name in "frequency_sensitive", "narrowing", "subsample":
            checks.flag(name, getattr(self, name))
        rate = (0.5, 0.01) if self.learning_rate is None else self.learning_rate
        rate = checks.endpoints("learning_rate", rate, high=1)
        return replace(self, sigma=sigma_schedule(self.sigma, lattice), learning_rate=rate)

    def initialize(self, som: MapState, data: Samples, random: Random) -> None:
        super().initialize(som, data, random)
        som.wins = initial_wins(som, counted=self.frequency_sensitive or self.narrowing)

    def start(self, som: MapState, data: Samples, random: Random) -> Step:
        self.initialize(som, data, random)
        count = epoch_length(data, len(som.weight), self.subsample)
        return lambda epoch: self._learn(som, data, count, epoch, epoch + 1, random.fork(epoch))

    def update(self, som: MapState, data: Samples, start: float, stop: float, random: Random) -> Epoch:
        return self._learn(som, data, data.weighted_rows, start, stop, random)

    def _learn(
        self, som: MapState, data: Samples, count: int, start: float, stop: float, random: Random
    ) -> Epoch:
        """Present `count` rows, while the schedule advances from epoch `start` to `stop`."""
        geometry, wins, done = som.geometry, som.wins.clone(), 0
        units = geometry.project(som.weight)
        competition = Competition(som.lattice, units, wins, self.frequency_sensitive, self.narrowing)
        for x in map(geometry.project, shuffled(data, count, random)):
            # Steps of a fixed size converge to a median. That size is each feature's mean deviation.
            if geometry.median_centres:
                points = torch.cat([x, units])
                deviation = (points - median(points)).abs().nanmean(0)
            for block in x.split(BLOCK):
                done += len(block)
                progress = (start + (stop - start) * done / count) / max(1, self.epochs)
                sigma = exponential(self.sigma, progress, 2)
                rate = exponential(self.learning_rate, progress, 2)
                rates = competition.rates(sigma, rate)
                for row in block.split(1):
                    fractions = rates(geometry.paired(row, units))
                    if geometry.median_centres:
                        row = units.addcmul((row - units).nan_to_num_().sign_(), deviation)
                    units = geometry.move(units, row, fractions)
        som.weight, som.wins = units, wins
        return Epoch(scalars={"sigma": sigma, "learning_rate": rate, "steps": round(start * count) + done})
