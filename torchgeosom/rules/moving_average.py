"""The update of a map inside a network: a moving average of the batch rule's sums."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from .. import checks
from ..data.cells import sum_terms
from ..data.distributed import SINGLE_PROCESS, Collectives
from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import shuffled
from ..geometry import Geometry
from ..lattice import Lattice
from ..ops import cell_sums
from ..ops.runtime import widen
from ..ops.sums.cells import segment_argmin
from ..ops.sync import any_without_sync, nonzero_without_sync, number_without_sync
from .base import Epoch, MapState, Rule
from .schedules import Schedule

EARLY_STEPS = 200  # in which a new encoder changes fastest, so that a new codebook has to follow it faster

_MINIBATCH = 256  # the rows of a step, when a map is trained on a table
_SIGMA = 2, 0.25  # The units start in order, so the first width need not grow with the lattice.
_FORGOTTEN = 0.1  # the share of the past that a step forgets, if it has a row or more for each unit
_FORGOTTEN_EARLY = 0.4  # the further share that the first step forgets
_COUNTED_ROWS = 40  # per unit, in the window of `counts`
_SHIFT_STEPS = 10  # over which the shift is phased in, so that one early batch cannot move a whole codebook
_IDLE_HITS = 8  # A unit is idle once it has missed this many of the hits that an average unit gets,
_IDLE_STEPS = 16  # and this many steps have passed, since the rows of one batch are often alike.
_REVIVED = 128  # the most units that one step revives
_TINY = 1e-30


@dataclass(kw_only=True)
class MovingAverage(Rule):
    """Keep each unit at an exponential moving average of the rows in its neighbourhood.

    A minibatch gives unit i the sums `S_i = sum_n h(i, c_n) x_n` and `n_i = sum_n h(i, c_n)`. Then
    `mass_i = decay * mass_i + n_i`, and `w_i += (S_i - n_i w_i) / mass_i`. This is the codebook update of
    van den Oord, Vinyals and Kavukcuoglu (2017), with a neighbourhood. `SOMLayer` takes a step in each call.

    A unit that has long been without a row is idle. It is revived: it moves to the worst rows of a cell that
    has a high error and is near it on the lattice.

    By default, the rule adapts to the rows. For N rows and K units, `decay = 1 - 0.1 sqrt(N / K)`, and at
    least 0.9. In the first 200 steps it forgets faster, and revives units sooner. If the mean of `x_n - w_c`
    is too large to be noise, all units shift by it, even those without a row.

    Args:
        sigma: The neighbourhood's standard deviation, first and last. The default is from 2, or a quarter of
            the side if that is less, to 0.25.
        anneal_steps: The steps over which sigma falls.
        decay: The share of the past that a step keeps. Giving it turns the adaptation off. At 1, no unit is
            revived either.

    Example:
        >>> from torchgeosom import SOMLayer
        >>> SOMLayer((4, 4), dim=3, decay=0.99).rule.decay
        0.99
    """

    sigma: Schedule | None = None
    anneal_steps: int = 50
    decay: float | None = None

    def configure(self, lattice: Lattice, geometry: Geometry) -> Self:
        if not geometry.has_mean_centres or geometry.missing or not geometry.streams:
            raise ValueError(
                f"a moving average has no meaning unless a centre is a mean of whole rows, got {geometry!r}"
            )
        checks.count("anneal_steps", self.anneal_steps)
        checks.number("decay", self.decay or 0, high=1)
        sigma = (min(lattice.side / 4, _SIGMA[0]), _SIGMA[1]) if self.sigma is None else self.sigma
        return replace(self, sigma=checks.endpoints("sigma", sigma))

    def buffers(self) -> dict[str, Tensor]:
        """`counts` is each unit's decayed number of hits, and `steps` counts minibatches.

        `idle` is 0 after a hit, and rises with each step without one. The unit is revived at 1.
        """
        return {"counts": torch.zeros(1), "idle": torch.zeros(1), "steps": torch.tensor(0)}

    def update(self, som: MapState, data: Samples, start: float, stop: float, random: Random) -> Epoch:
        for chunk in shuffled(data, data.weighted_rows, random):
            for x in som.geometry.project(chunk).split(_MINIBATCH):
                bmus = som.geometry.search(som.weight, 1)(x)[:, 0]
                for name, value in self.step(som, x, None, bmus, som.steps, SINGLE_PROCESS).items():
                    setattr(som, name, value.to(getattr(som, name).dtype))
        return Epoch(scalars={"sigma": self.sigma_at(som.steps)})

    def step(
        self,
        som: Any,
        x: Tensor,
        valid: Tensor | None,
        bmus: Tensor,
        age: Tensor,
        ranks: Collectives,
        move: bool = True,
    ) -> dict[str, Tensor]:
        """The new values of the map's buffers after one minibatch. It never synchronizes with a GPU.

        Args:
            som: A map or a layer.
            x: Finite rows, `(N, D)`.
            valid: `(N,)`: the rows that count. None means all.
            bmus: `(N,)`.
            age: The step of the schedules. It is more than `som.steps` if the units were trained before.
            ranks: Those whose minibatches are summed.
            move: False moves the idle units only, and leaves the others to an optimizer.
        """
        units, count = som.weight.detach(), len(som.weight)
        residuals = widen(x - units.index_select(0, bmus))
        errors = torch.linalg.vecdot(residuals, residuals)[:, None]
        sums = ranks.all_reduce(
            cell_sums(sum_terms(torch.cat([errors, residuals], 1), valid, False), bmus, count)
        )
        hits, total = sums[:, -1], sums.sum(0)
        rows, adaptive = number_without_sync(total[-1]), self.decay is None
        learns = _clamp(rows, 0, 1)  # An empty batch changes nothing.
        early = _clamp(1 - number_without_sync(age) / EARLY_STEPS, 0, 1) ** 2 if adaptive else 0
        counted = _clamp(rows / (_COUNTED_ROWS * count), 0.01, 0.2) * learns
        new = {
            "steps": som.steps + (rows > 0),
            "counts": hits + (1 - counted) * som.counts,
            "idle": (som.idle + _idling(hits, rows, early)) * (hits == 0),
            "mass": som.mass,
        }
        if move:
            of_rows = sums[:, 1:].to(units.dtype, copy=True)
            of_rows[:, :-1].addcmul_(of_rows[:, -1:], units)  # from sums of residuals to sums of rows
            if adaptive:
                phase = _clamp(number_without_sync(som.steps) / _SHIFT_STEPS, 0, 1)
                units = units + _shift(total[1:-1], total[0], rows, phase).to(units.dtype)
            smoothed = som.lattice.smooth(of_rows, self.sigma_at(age))
            totals, mass = smoothed[:, :-1], smoothed[:, -1:]
            decay = (1 - self.forgotten(rows, count)) * (1 - _FORGOTTEN_EARLY * early)
            new["mass"] = mass + (1 - (1 - decay) * learns) * som.mass
            units = units.addcdiv(totals.addcmul(mass, units, value=-1), new["mass"].clamp(min=_TINY))
        if self.decay != 1 and any_without_sync(new["idle"].max() >= 1):
            # A high power of each row's share of its cell's error picks the worst rows, and sums over ranks.
            emphasis = (errors / sums[bmus, :1].clamp(min=_TINY)).pow(4)
            emphasis = emphasis if valid is None else emphasis.where(valid[:, None], 0)
            worst = ranks.all_reduce(cell_sums(torch.cat([x * emphasis, emphasis], 1), bmus, count))
            recent_errors = (sums[:, 0] / hits * new["counts"]).where(worst[:, -1] > _TINY, 0)
            cells, revived = _match(som.lattice, new["idle"], recent_errors)
            moved = nonzero_without_sync(revived)
            targets = (worst[cells[moved], :-1] / worst[cells[moved], -1:]).to(units.dtype)
            units = units.index_copy(0, moved, targets.where(revived[moved, None], units[moved]))
            new["idle"], new["mass"] = new["idle"].where(~revived, 0), new["mass"].where(~revived[:, None], 1)
        return new | {"weight": som.geometry.project(units) if move else units}

    def sigma_at(self, steps: Tensor) -> float | Tensor:
        """Sigma falls by equal ratios, or by equal differences if an end is zero, and then stays."""
        assert isinstance(self.sigma, tuple)
        first, last = self.sigma
        progress = _clamp(number_without_sync(steps) / self.anneal_steps, 0, 1)
        return first * (last / first) ** progress if first and last else first + (last - first) * progress

    def forgotten(self, rows: float | Tensor, units: int) -> float | Tensor:
        """`1 - decay` after the early steps, for a step with this many rows."""
        return _FORGOTTEN * _clamp(rows / units, 0, 1) ** 0.5 if self.decay is None else 1 - self.decay


def _shift(residual: Tensor, error: Tensor, rows: float | Tensor, share: float | Tensor) -> Tensor:
    """A share of the mean residual, from the sums of the residuals and of their squares.

    Noise gives `|residual|^2` about the size of `error`. The mean is shrunk to zero unless it is twice that,
    as in the estimator of James and Stein (1961), so a single outlier shifts nothing.
    """
    noise = number_without_sync(error) / (number_without_sync(residual @ residual) + _TINY)
    return residual * (share * _clamp(1 - 2 * noise, 0, 1) / _clamp(rows, 1, math.inf))


def _idling(hits: Tensor, rows: float | Tensor, early: float | Tensor) -> float | Tensor:
    """What a step without a hit adds to `idle`. Early steps add more if few units get hits."""
    expected = len(hits) * (1 - math.e ** (-rows / len(hits)))  # the units that even rows would hit
    crowding = _clamp(2 - 2 * number_without_sync(hits.count_nonzero()) / (expected + _TINY), 0, 1)
    return _clamp(rows / (_IDLE_HITS * len(hits)), 0, 1 / _IDLE_STEPS) * (1 + _IDLE_STEPS * early * crowding)


def _match(lattice: Lattice, idle: Tensor, errors: Tensor) -> tuple[Tensor, Tensor]:
    """Each unit's cell, and whether the unit is revived there, both `(K,)`.

    The units that have been idle longest each choose the cell with the highest `error / (1 + d^2)^1.5`, where
    d is the distance on the lattice. If several choose one cell, the highest score wins and the others wait.
    """
    units = nonzero_without_sync(idle >= 1)
    units = units[idle[units].argsort(descending=True, stable=True)[:_REVIVED]]
    cells = nonzero_without_sync(errors >= errors.max().clamp(max=_TINY))  # those with an error, or else all
    scores, best = (errors[cells] / lattice.between(units[:, None], cells).square_().add_(1).pow_(1.5)).max(1)
    scores, cells = scores.where(idle[units] >= 1, 0), cells[best]
    wins = (scores > 0) & (units[segment_argmin(-scores, cells, len(idle))[cells]] == units)
    chosen = cells.new_zeros(len(idle)).index_copy_(0, units, cells)
    return chosen, wins.new_zeros(len(idle)).index_copy_(0, units, wins)


def _clamp(value: float | Tensor, low: float, high: float) -> float | Tensor:
    return value.clamp(low, high) if isinstance(value, Tensor) else min(max(value, low), high)
