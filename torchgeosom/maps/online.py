"""Kohonen's online rule: `w += rate * h * (x - w)`, one row at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..geometry.flat import Cosine, Euclidean, Query
from ..lattice import Lattice
from ..ops.runtime import chunks
from ..randomness import Random
from ..samples import Samples
from .schedules import geometric
from .training import Epoch

_RUN = 16  # the steps that share a width and a rate, and so a table of the neighbourhood


def steps_needed(lattice: Lattice) -> int:
    """The length of a subsampled epoch. Ten of them give the 500 steps a unit that Kohonen advises."""
    return max(4096, 50 * len(lattice))


@dataclass
class OnlineRule:
    """One run of the rule. An epoch presents the rows in a new order, in proportion to their weights."""

    lattice: Lattice
    metric: Euclidean
    data: Samples
    weight: Tensor
    sigma: tuple[float, float]
    epochs: int
    subsample: bool
    random: Random
    learning_rate: tuple[float, float]

    def step(self, epoch: int) -> Epoch:
        count = self._rows_that_count()
        if self.subsample and self.data.random_access:
            count = min(count, steps_needed(self.lattice))
        scalars = self.learn(epoch, epoch + 1, self.random.fork(epoch), count)
        return Epoch(False, scalars)

    def learn(self, start: float, stop: float, random: Random, count: int | None = None) -> dict[str, float]:
        """Present `count` rows, or all, while the schedule runs from epoch `start` to `stop`."""
        count, done = count or self._rows_that_count(), 0
        self.weight = self.metric.project(self.weight).clone()
        for chunk in self._shuffled(count, random):
            chunk = self.metric.project(chunk)
            heading, gaps = self.metric.heading(chunk, self.weight), self.metric.has_gaps(chunk)
            for run in chunk.split(_RUN):
                done += len(run)
                share = min(1.0, (start + (stop - start) * done / count) / max(1, self.epochs))
                sigma, rate = (geometric(span, share, 2) for span in (self.sigma, self.learning_rate))
                self._present(run, self.lattice.profile(sigma, run).mul_(rate), heading, gaps)
        return {"sigma": sigma, "learning_rate": rate}

    def _present(self, rows: Tensor, pull: Tensor, heading: Query, has_gaps: bool) -> None:
        units, order, code = self.weight, self.metric.order, self.lattice.codes(rows.device)[:, None]
        on_sphere = isinstance(self.metric, Cosine)
        for row in rows:
            gaps = row - units
            if has_gaps:
                gaps.nan_to_num_()
            winner = torch.linalg.vector_norm(gaps, order, 1).argmin()
            units.addcmul_(pull.take(code - code.take(winner)), heading(gaps))
            if on_sphere:
                torch.nn.functional.normalize(units, out=units)

    def _rows_that_count(self) -> int:
        return len(self.data) if self.data.weight is None else int(self.data.weight.count_nonzero())

    def _shuffled(self, count: int, random: Random) -> Iterator[Tensor]:
        data = self.data
        if not data.random_access:
            return (chunk[random.permutation(len(chunk))] for _, chunk in data)
        order = data.pick(count, random)[random.permutation(count)]
        return (data.take(order[rows]) for rows in chunks(count, data.features, data.device))
