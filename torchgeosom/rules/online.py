"""Kohonen's online rule: `w += rate * h * (x - w)`, one row at a time."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import shuffled
from ..geometry.flat import Cosine, Query
from ..ops.cuda_graphs import GraphedStep
from .competition import Competition
from .rule import Epoch, KohonenRule
from .schedules import exponential

RUN = 16  # the steps that share their place in the schedule, and on a GPU one launch


def steps_needed(units: int) -> int:
    """The length of a subsampled epoch. Ten of them give the 500 steps a unit that Kohonen advises."""
    return max(4096, 50 * units)


def epoch_length(data: Samples, units: int, subsample: bool) -> int:
    rows = data.weighted_rows
    return min(rows, steps_needed(units)) if subsample and data.random_access else rows


@dataclass
class OnlineRule(KohonenRule):
    """One run of the rule."""

    subsample: bool
    learning_rate: tuple[float, float]
    competition: Competition

    @property
    def memory(self) -> dict[str, Tensor]:
        return {"wins": self.competition.wins}

    def step(self, epoch: int) -> Epoch:
        count = epoch_length(self.data, len(self.lattice), self.subsample)
        return Epoch(False, self.learn(epoch, epoch + 1, self.random.fork(epoch), count))

    def learn(self, start: float, stop: float, random: Random, count: int) -> dict[str, float]:
        """Present `count` rows, while the schedule runs from epoch `start` to `stop`."""
        self.weight, done = self.metric.project(self.weight).clone(), 0
        for chunk in shuffled(self.data, count, random):
            chunk = self.metric.project(chunk)
            heading, gaps = self.metric.heading(chunk, self.weight), self.metric.has_gaps(chunk)
            present = GraphedStep(partial(self._present, heading, gaps), chunk.device)
            for run in chunk.split(RUN):
                done += len(run)
                share = min(1.0, (start + (stop - start) * done / count) / max(1, self.epochs))
                sigma, rate = (exponential(span, share, 2) for span in (self.sigma, self.learning_rate))
                present(run, sigma, rate)
        return {"sigma": sigma, "learning_rate": rate}

    def _present(
        self, heading: Query, has_gaps: bool, rows: Tensor, sigma: float | Tensor, rate: float | Tensor
    ) -> None:
        units, order, pulls = self.weight, self.metric.order, self.competition.at(sigma, rate)
        on_sphere = isinstance(self.metric, Cosine)
        for row in rows:
            gaps = row - units
            if has_gaps:
                gaps.nan_to_num_()
            units.addcmul_(pulls(torch.linalg.vector_norm(gaps, order, 1)), heading(gaps))
            if on_sphere:
                torch.nn.functional.normalize(units, out=units)
