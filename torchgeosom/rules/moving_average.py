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
from ..ops.sync import CPU

_ROWS_PER_UNIT = 40  # in the average's window: more lower the noise, and fewer follow the encoder sooner
_DECAY_RANGE = 0.8, 0.99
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
        x = x.double()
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
        rows = hits.sum()
        has_rows = rows > 0
        decay = self._decay(rows).where(has_rows, 1)
        if move:
            smoothed = self.lattice.smooth(sums, self.sigma_at(state.steps))
            totals, mass = smoothed[:, :-1], smoothed[:, -1:]
            new_mass = mass.addcmul(decay, state.mass)
            pull = totals.addcmul(mass, state.weight, value=-1)
            state.weight.copy_(self.geometry.project(state.weight.addcdiv(pull, new_mass + _TINY)))
            state.mass.copy_(new_mass)
        state.counts.copy_(hits.addcmul(decay, state.counts))
        state.steps.add_(has_rows)

    def sigma_at(self, steps: Tensor) -> Tensor:
        """Sigma falls by equal ratios, or by equal differences if an end is zero, and then stays."""
        first, last = self.sigma
        progress = (steps.double() / self.anneal_steps).clamp_(max=1)
        return first * (last / first) ** progress if first and last else first + (last - first) * progress

    def _decay(self, rows: Tensor) -> Tensor:
        if self.decay is not None:
            return torch.full_like(rows, self.decay)
        return (1 - rows / (_ROWS_PER_UNIT * len(self.lattice))).clamp_(*_DECAY_RANGE)
