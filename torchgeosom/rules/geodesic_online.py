"""The online rule of Díaz Ramos (2010), whose units compete and move along geodesics."""

from dataclasses import dataclass, replace
from typing import Literal, Self, cast

import torch
from torch import Tensor

from .. import checks
from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import sample_rows
from ..geometry import Geodesic, Geometry
from ..lattice import Lattice
from ..ops.sync import nonzero_without_sync
from .base import Epoch, MapState, Rule, Step
from .competition import Competition, initial_wins
from .schedules import Schedule, linear

_COMPETITIVE_RATE = (1.0, 0.25)


@dataclass(kw_only=True)
class GeodesicOnline(Rule):
    """Present a fixed cycle of points, and move the units toward each along geodesics.

    This is the rule of Díaz Ramos (2010, section 3.4), with the two phases of section 4.3.1 and the stopping
    criterion of section 4.3.2. For a point x, the best-matching unit (BMU) is `c = argmin_i d(w_i, x)`, where
    d is the geodesic distance. Each unit `w_i` then travels the fraction `learning_rate * h(i, c)` of its
    geodesic to x.

    The first epoch is competitive: the BMU alone moves, at a rate that falls from 1 to 0.25. The rest are
    cooperative, and sigma and the rate fall linearly over them. The units start on random vertices.

    Args:
        sigma: The neighbourhood's width, first and last. It is narrow, since a wide one leaves units in the
            empty space between clusters.
        learning_rate: First and last.
        present: What the cycle holds: the graph's `"vertices"`, or `"samples"` of the rows, as many as the
            density is fitted on.
        tolerance: After the first epoch, stop at a step whose mean squared movement is this or less.
        frequency_sensitive, narrowing: As for `Online`.

    Example:
        >>> from torchgeosom import Map, geometry, lattice
        >>> som = Map(lattice.Grid(3), geometry.Geodesic("parzen", vertices=12), GeodesicOnline())
        >>> som.fit(torch.rand(100, 2)).weight.shape
        torch.Size([3, 2])
    """

    epochs: int = 2
    sigma: Schedule = (0.3, 0.1)
    learning_rate: Schedule = (0.6, 0.25)
    present: Literal["vertices", "samples"] = "vertices"
    tolerance: float | None = None
    frequency_sensitive: bool = False
    narrowing: bool = False

    defined_for = Geodesic

    def configure(self, lattice: Lattice, geometry: Geometry) -> Self:
        checks.choice("present", self.present, "vertices", "samples")
        checks.number("tolerance", self.tolerance or 0)
        checks.flag("frequency_sensitive", self.frequency_sensitive)
        checks.flag("narrowing", self.narrowing)
        rate = checks.endpoints("learning_rate", self.learning_rate, high=1)
        return replace(self, sigma=checks.endpoints("sigma", self.sigma), learning_rate=rate)

    def start(self, som: MapState, data: Samples, random: Random) -> Step:
        geometry, count = cast(Geodesic, som.geometry), len(som.lattice)
        vertices = geometry.graph.vertices
        # A resumed run draws this too, so that its later random numbers are the same.
        order = random.permutation(max(len(vertices), count))
        if not som.fitted and som.init is None:
            som.weight = vertices[order[:count] % len(vertices)]
        self.initialize(som, data, random)
        som.wins = initial_wins(som, counted=self.frequency_sensitive or self.narrowing)
        cycle = self._cycle(geometry, data, random)
        return lambda epoch: self._epoch(som, geometry, cycle, epoch)

    def _epoch(self, som: MapState, geometry: Geodesic, cycle: Tensor, epoch: int) -> Epoch:
        # An anchored point keeps its segments into the graph, so a unit is measured again only if it moves.
        router, wins = geometry.graph.router.with_next_hops, som.wins.clone()
        units, points = router.anchor(som.weight.clone()), router.anchor(cycle)
        competition = Competition(som.lattice, units.points, wins, self.frequency_sensitive, self.narrowing)
        for index in range(len(cycle)):
            step = epoch * len(cycle) + index
            sigma, rate = self._sigma_and_rate(step, len(cycle))
            geodesics = router.routes(units, points.select(slice(index, index + 1)))
            fractions = competition.rates(sigma, rate)(geodesics.length)[:, 0]
            moving = nonzero_without_sync(fractions > 0)
            moved = router.move(geodesics.select(moving), fractions[moving])
            converged = epoch > 0 and self._has_converged(moved - units.points[moving], len(fractions))
            units.put(moving, router.anchor(moved))
            if converged:
                break
        som.weight, som.wins = units.points, wins
        return Epoch(converged, {"sigma": sigma, "learning_rate": rate, "steps": step + 1})

    def _sigma_and_rate(self, step: int, cycle_length: int) -> tuple[float, float]:
        if step < cycle_length:
            return 0.0, linear(_COMPETITIVE_RATE, step, cycle_length)
        cooperative = step - cycle_length, (self.epochs - 1) * cycle_length
        return linear(self.sigma, *cooperative), linear(self.learning_rate, *cooperative)

    def _has_converged(self, movements: Tensor, units: int) -> bool:
        return self.tolerance is not None and float(movements.square().sum()) / units <= self.tolerance

    def _cycle(self, geometry: Geodesic, data: Samples, random: Random) -> Tensor:
        if self.present == "samples":
            count = geometry.sample_count(data)
            return sample_rows(data, count, random)[random.permutation(count)]
        # Vertices of low density tend to come first, since a unit that moves to one late would stay there.
        vertices = geometry.graph.vertices
        return vertices[torch.argsort(geometry.density(vertices) + random.exponential(len(vertices)).log())]
