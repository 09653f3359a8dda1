"""The median rules of Sánchez Huertas et al. (2013): a unit becomes a blend of its cell's two medians."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..data.distributed import SINGLE_PROCESS, Collectives
from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..geometry.flat import Euclidean, Query
from ..ops.cuda_graphs import GraphedStep
from ..ops.medians import at_once, read_medians
from ..ops.sync import nonzero_without_sync
from .rule import Epoch


@dataclass
class MedianRule:
    """Assign the rows, then take both medians from the same cells. An empty cell keeps its unit."""

    metric: Euclidean
    data: Samples
    weight: Tensor
    blend: float
    norm: int | None  # None where the vector median has no share

    def step(self, epoch: int) -> Epoch:
        data, previous = self.data, self.weight
        cells = data.map(self.metric.search(previous, 1), torch.int64, 1).flatten()

        def read(rows: Tensor) -> Tensor:
            return self.metric.project(data.take(rows))

        self.weight = self._blended(read, data.weight, cells, previous, data.group)
        return Epoch((previous == self.weight).all(), {})

    def _blended(
        self,
        read: Query,
        weight: Tensor | None,
        cells: Tensor,
        units: Tensor,
        group: Collectives = SINGLE_PROCESS,
    ) -> Tensor:
        medians, member = read_medians(
            read, units, cells, len(units), weight, self.norm, (group.rank, group.world_size)
        )
        if group is not SINGLE_PROCESS:  # each cell was solved by one rank
            solved, member = group.all_reduce((~medians.isnan()).int()) > 0, group.all_reduce(member + 1) - 1
            medians = group.all_reduce(medians.nan_to_num()).where(solved, torch.nan)
        if self.norm:
            medians = read(member.clamp(min=0)).lerp(medians, self.blend)
        return self.metric.project(medians).where(~medians.isnan(), units)


@dataclass
class OnlineMedianRule(MedianRule):
    """The paper's equations 13 and 15. Cells start each epoch empty."""

    steps: int
    random: Random

    def step(self, epoch: int) -> Epoch:
        random = self.random.fork(epoch)
        x, weight = weighted_sample(self.data, self.steps, random)
        order = random.permutation(len(x))
        x, weight, units = self.metric.project(x[order]), weight[order], self.weight.clone()
        winners = torch.full_like(order, -1)

        def present(turn: Tensor) -> None:
            winners[turn] = winner = self.metric.between(x[turn], units).argmin(0, keepdim=True)
            rows = nonzero_without_sync(won := winners == winner)
            shares, cell = (weight * won)[rows], torch.zeros_like(rows)
            units[winner] = self._blended(lambda some: x[rows[some]], shares, cell, units[winner])

        step = GraphedStep(present, x.device) if at_once(len(x), x.shape[1], x.device, self.norm) else present
        for turn in torch.arange(len(x), device=x.device)[:, None]:
            step(turn)
        self.weight = units
        return Epoch(False, {})
