"""LARFSOM (Araujo and Costa 2009): winners learn, and a row that none of them answers becomes a unit."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import vector_norm

from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import sample_rows, shuffled
from ..ops.cuda_graphs import GraphedStep
from ..ops.sync import any_without_sync
from .online import RUN, epoch_length, steps_needed
from .rule import Epoch

MAX_UNITS = 4096
_SEASONED = 100  # the wins after which a unit's rate falls no further
_RISE = 1000.0  # the factor by which a threshold that is not given rises over an epoch
_PROBE_ROWS = 2048


@dataclass(frozen=True)
class Growth:
    """The rule's settings. `GrowingSOM` says what they mean."""

    units: int | None
    threshold: float | None
    learning_rate: float
    decay: float
    tolerance: float
    subsample: bool

    def threshold_at(self, epoch: float) -> float:
        return _RISE ** min(epoch, 4) if self.threshold is None else self.threshold


def extent(data: Samples, random: Random) -> float:
    """The side of the cube, in three dimensions, whose diagonal is that of the box around nearly all rows."""
    ordered, stray = sample_rows(data, _PROBE_ROWS, random).double().sort(0).values, _PROBE_ROWS // 400
    bulk, whole = (float(vector_norm(ordered[-1 - skip] - ordered[skip])) for skip in (stray, 0))
    return (bulk or whole) / 3**0.5


class GrowingRule:
    """One run of the rule. Its tensors have room for every unit to come, and an empty slot is at infinity.

    Args:
        growth: The settings.
        data: The rows.
        start: The units so far, `(K, D)`. A lone one gets a partner from the rows.
        edges: Their links, `(E, 2)`.
        wins: Their wins, `(K,)`.
        scale: The length that counts as 1.
        random: What orders the rows.
    """

    def __init__(
        self,
        growth: Growth,
        data: Samples,
        start: Tensor,
        edges: Tensor,
        wins: Tensor,
        scale: float,
        random: Random,
    ) -> None:
        self._growth, self._data, self._scale, self._random = growth, data, scale, random
        self._most = growth.units or MAX_UNITS
        self._steps = epoch_length(data, growth.units or 0, growth.subsample)
        if data.cpu_weight is not None:  # heavy rows take most draws, and the light ones must still be met
            self._steps = max(self._steps, round(min(data.total_weight, steps_needed(growth.units or 0))))
        if len(start) == 1 < self._most:
            rows = sample_rows(data, _PROBE_ROWS, random)[random.permutation(_PROBE_ROWS)]
            start = torch.cat([start, rows[(rows != start).any(1)][:1]])
            edges = edges.new_tensor([[0, 1]])[: len(start) - 1]

        slots = self._most + 1  # the last takes what a GPU writes when nothing grows
        self._units = start.new_full((slots, data.features), torch.inf)
        self._wins, self._count = wins.new_zeros(slots), wins.new_full((1,), len(start))
        self._links = torch.zeros(slots, slots, dtype=torch.bool, device=data.device)
        self._units[: len(start)], self._wins[: len(wins)] = start, wins
        self._links[*edges.T] = True
        self._live = len(start) if start.is_cpu else self._most  # the slots that perhaps hold a unit
        age = torch.arange(_SEASONED + 1, dtype=start.dtype, device=data.device) / _SEASONED
        self._rates, self._one = growth.learning_rate * growth.decay**age, wins.new_ones(1)

    @property
    def weight(self) -> Tensor:
        return self._units[: int(self._count)]

    @property
    def memory(self) -> dict[str, Tensor]:
        count = int(self._count)
        links = self._links[:count, :count]
        scale = self._count.new_full((), self._scale, dtype=torch.float64)
        return {"wins": self._wins[:count], "edges": (links | links.T).triu(1).nonzero(), "scale": scale}

    def step(self, epoch: int) -> Epoch:
        growth, units, count = self._growth, self._units.clone(), self._count.clone()
        threshold = self.learn(epoch, epoch + 1, self._random.fork(epoch), self._steps)
        moves = ((self._units - units)[:-1] / (self._scale or 1)).nan_to_num_(0, 0, 0)
        settled = (count == self._count) & (moves.square().sum() < growth.tolerance * count)
        if growth.threshold is None:  # it rises until the map is full
            settled &= count == self._most
        return Epoch(settled, {"threshold": threshold, "units": self._count.sum()})

    def learn(self, start: float, stop: float, random: Random, count: int) -> float:
        """Present `count` rows, from epoch `start` to `stop`. Returns the threshold at the end."""
        present, done = GraphedStep(self._present, self._data.device), 0
        for chunk in shuffled(self._data, count, random):
            for run in chunk.split(RUN):
                done += len(run)
                present(run, threshold := self._growth.threshold_at(start + (stop - start) * done / count))
        return threshold

    def _present(self, rows: Tensor, threshold: float | Tensor) -> None:
        units, links, wins, scale = self._units, self._links.view(-1), self._wins, self._scale or 1
        room = any_without_sync(self._count < self._most)
        for row in rows[:, None]:
            distances = vector_norm(row - units[: self._live], dim=1)
            gap, first = distances.min(0, keepdim=True)
            second = distances.index_fill_(0, first, torch.inf).argmin(0, keepdim=True)
            links.index_fill_(0, second.add(first, alpha=len(units)), True)
            wins.index_add_(0, first, self._one)
            winner = units.index_select(0, first)
            rate = self._rates.take(wins.take(first).clamp_(max=_SEASONED))
            if room:
                span = vector_norm(winner - units.index_select(0, second)) / scale
                if any_without_sync(unanswered := (gap / -scale).exp_() < span.mul_(threshold)):
                    rate *= ~self._grow(unanswered & (gap > 0), row, first, second)
            units.index_copy_(0, first, winner.lerp_(row, rate))

    def _grow(self, wanted: Tensor, row: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """Add a unit at `row` if it is `wanted` and there is room, and say whether one was.

        Of the three links between it and the two nearest, the longest is left out.
        """
        units, links = self._units, self._links
        grows = wanted & (self._count < self._most) & (first != second)
        units.index_copy_(0, self._count.where(grows, self._most), row)
        ends = torch.cat([first, second, self._count]).where(grows, self._most)
        others = ends.roll(-1)
        lengths = vector_norm(units[ends] - units[others], dim=1)
        kept = torch.ones_like(ends, dtype=torch.bool).index_fill_(0, lengths.argmax(0, keepdim=True), False)
        links[ends, others] = links[others, ends] = kept
        self._count += grows
        if grows.is_cpu:
            self._live = int(self._count)
        return grows
