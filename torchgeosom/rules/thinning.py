"""The batch rule, less the rows that a wide neighbourhood does not need, and less the idle dimensions."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..geometry.flat import Cells, Euclidean
from ..lattice import Lattice
from ..ops import nearest
from ..ops.runtime import chunks
from ..ops.statistics import principal_axes
from ..ops.sync import CPU, to_device
from .batch import BatchRule
from .rule import Epoch
from .schedules import exponential

_ROWS_PER_NEIGHBORHOOD = 100
_FEWEST_ROWS = 4096
_SHADOW_FEATURES = 64
_PROBE_ROWS = 1024


def batch_rule(data: Samples, subsample: bool) -> type[BatchRule]:
    """The thinned rule, where it is allowed and there are rows to spare."""
    return ThinnedRule if subsample and data.random_access and len(data) > 2 * _FEWEST_ROWS else BatchRule


@dataclass
class ThinnedRule(BatchRule):
    """An epoch reads a sample of the rows, and looks for their winners in the leading principal axes."""

    def __post_init__(self) -> None:
        most = _rows_needed(self.lattice, min(self.sigma))
        self._pool = Pool(self.data, self.metric, 4 * most, self.random.fork("pool"))
        wide = min(self.weight.shape) >= 2 * _SHADOW_FEATURES and self._by_means and not self.metric.missing
        self._shadows = Shadows(self._pool, self.metric, self.random.fork("shadows")) if wide else None

    def step(self, epoch: int) -> Epoch:
        sigma, random = exponential(self.sigma, epoch, self.epochs), self.random.fork(epoch)
        self._learn_from_sample(sigma, random, last=False)
        if epoch == self.epochs - 1:  # a second step at the last width gains more than sampling loses
            self._learn_from_sample(sigma, random, last=True)
        return Epoch(False, {"sigma": sigma})

    def _learn_from_sample(self, sigma: float, random: Random, last: bool) -> None:
        places, weight = self._pool.draw(min(_rows_needed(self.lattice, sigma), len(self.data) // 2), random)
        if sigma < 0.99 or (shadows := self._shadows) is None:
            self.learn(((x, weight[rows]) for rows, x in self._pool.read(places)), sigma)
            return
        x = shadows.rows.index_select(0, to_device(places, weight.device))
        units = shadows.cast(self.metric.project(self.weight))
        winners = nearest(x, units)[:, 0]
        if last:  # the rows themselves give the units what lies outside the shadows' axes
            cells = (Cells(x, weight[rows], winners[rows]) for rows, x in self._pool.read(places))
            centres, mass = self.metric.centres(cells, self.weight, self.lattice, sigma)
        else:
            centres, mass = Euclidean().centres([Cells(x, weight, winners)], units, self.lattice, sigma)
            centres = shadows.lift(centres)
        self._move(centres, mass, sigma)


def _rows_needed(lattice: Lattice, sigma: float) -> int:
    return max(_FEWEST_ROWS, round(_ROWS_PER_NEIGHBORHOOD * len(lattice) / lattice.area(sigma)))


class Pool:
    """The rows from which epochs draw, chosen in one pass, with weights that keep every sum unbiased.

    Half of a row's odds are its weight, and half its weight times its squared distance from the mean: the
    lightweight coreset of Bachem, Lucic and Krause (2018). A rare class far from the rest is therefore drawn
    much more often than its size alone would have it.

    The pool is kept on the host, so that an epoch knows the size of its sample without asking a GPU.
    """

    def __init__(self, data: Samples, metric: Euclidean, count: int, random: Random) -> None:
        probe, weight = weighted_sample(data, _PROBE_ROWS, random)
        probe = metric.project(probe)
        mean = (weight[:, None] * probe).nansum(0) / (weight @ (~probe.isnan()).to(weight.dtype))

        def squares(x: Tensor) -> Tensor:
            gaps = x - mean
            return (
                torch.linalg.vector_norm(gaps.nan_to_num_() if metric.missing else gaps, dim=1).double() ** 2
            )

        spread = (weight.double() @ squares(probe)).clamp(min=1e-280)
        total = 2 * (len(data) if data.weight is None else data.weight.sum())
        kept = [(torch.empty(0, dtype=torch.int64, device=data.device), spread.new_empty(0))]
        for rows in chunks(data.offset, 1, data.device):  # the draws of the ranks before this one
            random.uniform(rows.stop - rows.start)
        for rows, chunk in data:
            odds = (1 + squares(metric.project(chunk)) / spread) / total
            odds = odds if data.weight is None else (odds * data.weight[rows]).nan_to_num_()
            index = (random.uniform(len(odds)) < odds * count).nonzero()[:, 0]
            kept.append((index + rows.start, odds[index]))
        self._index, self._odds = (
            data.group.all_gather(torch.cat(part)).cpu() for part in zip(*kept, strict=True)
        )
        self._data, self._chance = data, (self._odds * count).clamp_(max=1)

    def __len__(self) -> int:
        return len(self._index)

    def draw(self, count: int, random: Random) -> tuple[Tensor, Tensor]:
        """The places in the pool of about `count` rows, and their weights."""
        chance = (self._odds * count).minimum(self._chance)
        places = (random.on_cpu().uniform(len(self)) * self._chance < chance).nonzero()[:, 0]
        weight = 1 if self._data.cpu_weight is None else self._data.cpu_weight[self._index[places]]
        return places, to_device(weight / chance[places], self._data.device)

    def read(self, places: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """The rows at these places, in chunks."""
        index = self._index[places]
        for rows in chunks(len(index), self._data.features, self._data.device):
            yield rows, self._data.take(index[rows])


class Shadows:
    """A pool's rows in their leading principal axes, where a smooth map finds nearly the same winners.

    The axes come from rows drawn by the pool's odds and left unweighted, so a rare class has its say.
    """

    def __init__(self, pool: Pool, metric: Euclidean, random: Random) -> None:
        probe = metric.project(torch.cat([x for _, x in pool.read(pool.draw(2 * _PROBE_ROWS, random)[0])]))
        self._mean = probe.mean(0)
        sketch = random.normal(probe.shape[1], _SHADOW_FEATURES - 1, dtype=probe.dtype)
        _, axes = principal_axes(probe - self._mean, sketch)
        self._axes = torch.linalg.qr(torch.cat([axes, self._mean[:, None]], 1)).Q  # a cosine map rescales it
        self.rows = probe.new_empty(len(pool), _SHADOW_FEATURES)
        for rows, x in pool.read(torch.arange(len(pool), device=CPU)):
            self.rows[rows] = self.cast(metric.project(x))

    def cast(self, x: Tensor) -> Tensor:
        return (x - self._mean) @ self._axes

    def lift(self, shadows: Tensor) -> Tensor:
        return torch.addmm(self._mean, shadows.to(self._mean.dtype), self._axes.T)
