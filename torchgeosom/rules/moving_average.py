"""The update of a map inside a network: a moving average of the batch rule's sums."""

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
from ..ops.sync import number_without_sync
from .base import Epoch, MapState, Rule
from .schedules import Schedule

_MINIBATCH = 256  # the rows of a step, when a map is trained on a table
_ROWS_PER_UNIT = 40  # in the average's window: more lower the noise, and fewer follow the encoder sooner
_FORGOTTEN = 0.01, 0.2  # the least and the most of the past that a step forgets
_TINY = 1e-30


@dataclass(kw_only=True)
class MovingAverage(Rule):
    """Keep each unit at an exponential moving average of the rows in its neighbourhood.

    A minibatch gives unit i the sums `S_i = sum_n h(i, c_n) x_n` and `n_i = sum_n h(i, c_n)`. Then
    `mass_i = decay * mass_i + n_i`, and `w_i += (S_i - n_i w_i) / mass_i`. This is the codebook update of
    van den Oord, Vinyals and Kavukcuoglu (2017), with a neighbourhood. `SOMLayer` takes a step in each call.

    Args:
        sigma: The neighbourhood's standard deviation, first and last: from a quarter of the side to 0.3.
        anneal_steps: The steps over which sigma falls.
        decay: The share of the past that a step keeps. By default about 40 rows per unit are kept, with a
            decay from 0.8 to 0.99.
    """

    sigma: Schedule | None = None
    anneal_steps: int = 200
    decay: float | None = None

    def configure(self, lattice: Lattice, geometry: Geometry) -> Self:
        if not geometry.has_mean_centres or geometry.missing or not geometry.streams:
            raise ValueError(
                f"a moving average has no meaning unless a centre is a mean of whole rows, got {geometry!r}"
            )
        checks.count("anneal_steps", self.anneal_steps)
        checks.number("decay", self.decay or 0, high=1)
        sigma = (max(lattice.side / 4, 0.3), 0.3) if self.sigma is None else self.sigma
        return replace(self, sigma=checks.endpoints("sigma", sigma))

    def buffers(self) -> dict[str, Tensor]:
        """`counts` is the decayed number of rows whose BMU each unit was, and `steps` counts minibatches."""
        return {"counts": torch.zeros(1), "steps": torch.tensor(0)}

    def update(self, som: MapState, data: Samples, start: float, stop: float, random: Random) -> Epoch:
        for chunk in shuffled(data, data.weighted_rows, random):
            for x in som.geometry.project(chunk).split(_MINIBATCH):
                bmus = som.geometry.search(som.weight, 1)(x)[:, 0]
                for name, value in self.step(som, x, None, bmus, SINGLE_PROCESS).items():
                    setattr(som, name, value.to(getattr(som, name).dtype))
        return Epoch(scalars={"sigma": self.sigma_at(som.steps)})

    def step(
        self, som: Any, x: Tensor, valid: Tensor | None, bmus: Tensor, ranks: Collectives, move: bool = True
    ) -> dict[str, Tensor]:
        """The new values of the map's buffers after one minibatch. It never synchronizes with a GPU.

        Args:
            som: A map or a layer.
            x: Finite rows, `(N, D)`.
            valid: `(N,)`: the rows that count. None means all.
            bmus: `(N,)`.
            ranks: Those whose minibatches are summed.
            move: False counts the rows, and leaves the units where they are.
        """
        units = som.weight.detach()
        sums = ranks.all_reduce(cell_sums(sum_terms(x if move else x[:, :0], valid, False), bmus, len(units)))
        hits = sums[:, -1]
        rows = number_without_sync(hits.sum())
        decay = 1 - self._forgotten(rows, len(units)) * _clamp(rows, 0, 1)  # An empty batch changes nothing.
        new = {"counts": hits + decay * som.counts, "steps": som.steps + (rows > 0)}
        if move:
            smoothed = som.lattice.smooth(sums, self.sigma_at(som.steps))
            totals, mass = smoothed[:, :-1], smoothed[:, -1:]
            new["mass"] = mass + decay * som.mass
            pull = totals.addcmul(mass, units, value=-1)
            new["weight"] = som.geometry.project(units.addcdiv(pull, new["mass"].clamp(min=_TINY)))
        return new

    def sigma_at(self, steps: Tensor) -> float | Tensor:
        """Sigma falls by equal ratios, or by equal differences if an end is zero, and then stays."""
        assert isinstance(self.sigma, tuple)
        first, last = self.sigma
        progress = _clamp(number_without_sync(steps) / self.anneal_steps, 0, 1)
        return first * (last / first) ** progress if first and last else first + (last - first) * progress

    def _forgotten(self, rows: float | Tensor, units: int) -> float | Tensor:
        if self.decay is not None:
            return 1 - self.decay
        return _clamp(rows / (_ROWS_PER_UNIT * units), *_FORGOTTEN)


def _clamp(value: float | Tensor, low: float, high: float) -> float | Tensor:
    return value.clamp(low, high) if isinstance(value, Tensor) else min(max(value, low), high)
