"""Kohonen's online rule, in any geometry."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self

from torch import Tensor

from .. import checks
from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import sample_rows, shuffled
from ..geometry import Geodesic, Geometry
from ..geometry.base import OnlineStep
from ..lattice import Lattice
from ..ops.runtime import widen
from ..ops.sync import any_without_sync
from .base import Epoch, MapState, Rule, Step
from .competition import Competition
from .schedules import Schedule, exponential, linear, sigma_schedule

BLOCK = 16  # the steps that share a point of the schedule
_GROUP = 32 * BLOCK  # the steps that a geometry may take together
_COMPETITIVE_RATE = (1.0, 0.25)


def steps_needed(units: int) -> int:
    """The length of a subsampled epoch. Ten of them give the 500 steps per unit that Kohonen advises."""
    return max(4096, 50 * units)


def epoch_length(data: Samples, units: int, subsample: bool) -> int:
    rows = data.weighted_rows
    return min(rows, steps_needed(units)) if subsample and data.random_access else rows


@dataclass(kw_only=True)
class Online(Rule):
    """Present one row at a time, and move each unit `learning_rate * h` of the way to it (Kohonen 2001).

    In a geodesic geometry, the units start on random vertices unless the map has an `init`.

    Args:
        schedule: `"exponential"` decay; or `"two-phase"`, that of Díaz Ramos (2010), in which the BMU alone
            moves in the first epoch, and sigma and the rate fall linearly over the rest.
        sigma: First and last. By default as for `Batch`; two-phase or geodesic, 0.3 to 0.1.
        learning_rate: First and last: 0.5 to 0.01; two-phase, 0.6 to 0.25.
        present: What an epoch presents: `"rows"`, shuffled anew. A geodesic geometry also has the thesis's
            fixed cycles: its `"vertices"`, or as many `"samples"` as its density is given.
        tolerance: After the first epoch, stop at a step whose mean squared movement is this or less.
        frequency_sensitive: The BMU minimises its distance times its count of wins.
        narrowing: A unit that wins more than its share has a narrower neighbourhood.
        subsample: Let an epoch present 50 rows per unit, and 4,096 at least, in place of all.
    """

    schedule: Literal["exponential", "two-phase"] = "exponential"
    sigma: Schedule | None = None
    learning_rate: Schedule | None = None
    present: Literal["rows", "vertices", "samples"] = "rows"
    tolerance: float | None = None
    frequency_sensitive: bool = False
    narrowing: bool = False
    subsample: bool = True

    def configure(self, lattice: Lattice, geometry: Geometry) -> Self:
        for name in "frequency_sensitive", "narrowing", "subsample":
            checks.flag(name, getattr(self, name))
        if self.tolerance is not None:
            checks.number("tolerance", self.tolerance)
        cyclic = checks.choice("present", self.present, "rows", "vertices", "samples") != "rows"
        if cyclic and not isinstance(geometry, Geodesic):
            raise ValueError(f"present={self.present!r} has no meaning without a geodesic geometry")
        two_phase = checks.choice("schedule", self.schedule, "exponential", "two-phase") == "two-phase"
        sigma, rate = self.sigma, self.learning_rate
        if sigma is None and (two_phase or isinstance(geometry, Geodesic)):
            sigma = 0.3, 0.1  # a wide neighbourhood strands geodesic units in the voids between clusters
        if rate is None:
            rate = (0.6, 0.25) if two_phase else (0.5, 0.01)
        rate = checks.endpoints("learning_rate", rate, high=1)
        return replace(self, sigma=sigma_schedule(sigma, lattice), learning_rate=rate)

    def initialize(self, som: MapState, data: Samples, random: Random) -> None:
        count = len(som.lattice)
        if isinstance(som.geometry, Geodesic):
            vertices = som.geometry.graph.vertices
            # This is drawn on resuming too, so that later draws stay the same.
            order = random.permutation(max(len(vertices), count))
            if not som.fitted and som.init is None:
                som.weight = vertices[order[:count] % len(vertices)]
        super().initialize(som, data, random)
        if len(som.wins) != (needed := count if self.frequency_sensitive or self.narrowing else 0):
            som.wins = som.wins.new_zeros(needed)

    def start(self, som: MapState, data: Samples, random: Random) -> Step:
        self.initialize(som, data, random)
        if self.present == "rows":
            count = epoch_length(data, len(som.weight), self.subsample)
            return lambda epoch: self._learn(
                som, shuffled(data, count, random.fork(epoch)), count, epoch, epoch + 1
            )
        cycle = self._cycle(som.geometry, data, random)
        return lambda epoch: self._learn(som, [cycle], len(cycle), epoch, epoch + 1)

    def update(self, som: MapState, data: Samples, start: float, stop: float, random: Random) -> Epoch:
        count = data.weighted_rows
        return self._learn(som, shuffled(data, count, random), count, start, stop)

    def _cycle(self, geometry: Geometry, data: Samples, random: Random) -> Tensor:
        assert isinstance(geometry, Geodesic)
        if self.present == "samples":
            count = geometry.sample_count(data)
            return sample_rows(data, count, random)[random.permutation(count)]
        # A unit that is drawn late to a remote vertex is stranded there, so those tend to come first.
        vertices = geometry.graph.vertices
        return vertices[(geometry.density(vertices) + random.exponential(len(vertices)).log()).argsort()]

    def _learn(self, som: MapState, chunks: Iterable[Tensor], count: int, start: float, stop: float) -> Epoch:
        """Present the `count` rows in `chunks`, while the schedule advances from epoch `start` to `stop`."""
        geometry, lattice = som.geometry, som.lattice
        units, wins = geometry.project(som.weight).clone(), som.wins.clone()
        competition = Competition(lattice, units, wins, self.frequency_sensitive, self.narrowing)
        moving = lattice.support(max(exponential(self.sigma, end, 2) for end in (0, 1)), units.dtype)
        tolerance = self.tolerance if start >= 1 else None
        active, steps = wins.new_ones(1), wins.new_zeros(1)  # `active` turns 0 once the tolerance is met

        def present(step: OnlineStep, sigma: float, rate: float, *block: Tensor) -> None:
            rows = zip(*(field.split(1) for field in block), strict=True)
            if tolerance is None:
                rates = competition.rates(sigma, rate, active)
                for row in rows:
                    step.apply(rates, *row)
                return
            for row in rows:
                before = units.clone()
                step.apply(competition.rates(sigma, rate * widen(active), active), *row)
                steps.add_(active)
                active.mul_(geometry.error(units, before).square().mean() > tolerance)

        done, length = 0, BLOCK if self.schedule == "exponential" else 1
        for x in chunks:
            step = geometry.online_step(units, geometry.project(x), moving)
            together = step.apply_all if units.is_cpu and tolerance is None and not len(wins) else None
            for group in zip(*(field.split(_GROUP) for field in step.inputs), strict=True):
                deferred = []
                for block in zip(*(field.split(length) for field in group), strict=True):
                    if tolerance is not None and not any_without_sync(active):
                        break
                    done += len(block[0])
                    sigma, rate = self._sigma_and_rate(start, stop, done, count)
                    if together:
                        deferred += [competition.rates(sigma, rate, active)] * len(block[0])
                    else:
                        present(step, sigma, rate, *block)
                if together:
                    together(deferred, *group)
        som.weight, som.wins = units, wins
        presented = round(start * count) + (done if tolerance is None else steps.sum())
        scalars = {"sigma": sigma, "learning_rate": rate, "steps": presented}
        return Epoch(tolerance is not None and active.sum() == 0, scalars)

    def _sigma_and_rate(self, start: float, stop: float, done: int, count: int) -> tuple[float, float]:
        """Their values once `done` of the `count` rows between epochs `start` and `stop` are presented."""
        if self.schedule == "exponential":
            progress = (start + (stop - start) * done / count) / max(1, self.epochs)
            return exponential(self.sigma, progress, 2), exponential(self.learning_rate, progress, 2)
        step = start * count + (stop - start) * (done - 1)
        if step < count:
            return 0.0, linear(_COMPETITIVE_RATE, step, count)
        cooperative = step - count, (self.epochs - 1) * count
        return linear(self.sigma, *cooperative), linear(self.learning_rate, *cooperative)
