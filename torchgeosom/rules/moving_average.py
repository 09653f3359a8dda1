"""The update of a map inside a network: a moving average of the batch rule's sums."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..data.cells import sum_terms
from ..data.distributed import Collectives
from ..data.randomness import Random
from ..geometry import Geometry
from ..lattice import Lattice
from ..ops import cell_sums
from ..ops.runtime import widen
from ..ops.sync import CPU, number_without_sync

_ROWS_PER_UNIT = 40  # in the average's window: more lower the noise, and fewer follow the encoder sooner
_FORGOTTEN = 0.01, 0.2  # the least and the most of the past that a step forgets
_TINY = 1e-30


class Averages(NamedTuple):
    """A layer's state, which is updated in place."""

    weight: Tensor  # (K, D)
    mass: Tensor  # (K, 1): the decayed sum of `h` behind each unit
    counts: Tensor  # (K,): the decayed number of rows whose BMU each unit was
    steps: Tensor  # (): the batches learnt from


@dataclass
class MovingAverage:
    """Nothing here reads a tensor's value on the host, so a GPU never waits.

    Rows `x` are `(N, D)` and finite. `valid`, `(N,)`, marks those that count, and None marks all.
    """

    lattice: Lattice
    geometry: Geometry
    sigma: tuple[float, float]
    anneal_steps: int
    decay: float | None

    def template(self, features: int, seed: int) -> Tensor:
        """The lattice on random axes, with mean 0 and variance 1, for `initialize` to shift and scale."""
        random, points = Random(seed, CPU), self.lattice.embedding(CPU)
        axes = random.normal(points.shape[1], features, dtype=points.dtype)
        units = (points - points.mean(0)) @ axes
        units += 0.1 * random.normal(*units.shape, dtype=units.dtype)  # so that no two units are equal
        return units / units.square().mean().sqrt()

    def initialize(self, state: Averages, x: Tensor, valid: Tensor | None, ranks: Collectives) -> None:
        """Give the units the mean and the spread of the rows, unless a batch has been learnt from."""
        x = widen(x)
        sums = ranks.all_reduce(sum_terms(torch.cat([x, x.square()], 1), valid, missing=False).sum(0))
        mean, square = (sums[:-1] / sums[-1]).chunk(2)
        # Equal rows have no spread, and equal units might never separate.
        spread = (square - mean.square()).maximum(1e-6 * square.mean() + 1e-12).sqrt()
        units = self.geometry.project(mean + spread * state.weight)
        # Through `data`, or autograd would refuse an earlier call's graph, although nothing has changed.
        state.weight.data.copy_(units.where((state.steps == 0) & (sums[-1] > 0), state.weight))

    def update(
        self, state: Averages, x: Tensor, valid: Tensor | None, bmus: Tensor, ranks: Collectives, move: bool
    ) -> None:
        """Count the rows of all ranks, and with `move`, bring the units toward them."""
        terms = sum_terms(x if move else x[:, :0], valid, missing=False)
        sums = ranks.all_reduce(cell_sums(terms, bmus, len(state.weight)))
        hits = sums[:, -1]
        rows = number_without_sync(hits.sum())
        decay = 1 - self._forgotten(rows) * _clamp(rows, 0, 1)  # a batch without rows changes nothing
        if move:
            smoothed = self.lattice.smooth(sums, self.sigma_at(state.steps))
            totals, mass = smoothed[:, :-1], smoothed[:, -1:]
            new_mass = mass + decay * state.mass
            pull = totals.addcmul(mass, state.weight, value=-1)
            state.mass.copy_(new_mass)
            state.weight.copy_(self.geometry.project(state.weight.addcdiv(pull, new_mass.clamp_(min=_TINY))))
        state.counts.mul_(decay).add_(hits)
        state.steps.add_(rows > 0)

    def sigma_at(self, steps: Tensor) -> float | Tensor:
        """Sigma falls by equal ratios, or by equal differences if an end is zero, and then stays."""
        first, last = self.sigma
        progress = _clamp(number_without_sync(steps) / self.anneal_steps, 0, 1)
        return first * (last / first) ** progress if first and last else first + (last - first) * progress

    def _forgotten(self, rows: float | Tensor) -> float | Tensor:
        if self.decay is not None:
            return 1 - self.decay
        return _clamp(rows / (_ROWS_PER_UNIT * len(self.lattice)), *_FORGOTTEN)


def _clamp(value: float | Tensor, low: float, high: float) -> float | Tensor:
    return value.clamp(low, high) if isinstance(value, Tensor) else min(max(value, low), high)
