"""Kohonen's batch rule: each unit moves to the centre of all rows, weighted by its neighbourhood."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from ..data.distributed import SINGLE_PROCESS, Collectives
from ..geometry.flat import Cells, Manhattan
from ..ops import cell_sums
from ..ops.runtime import chunk_budget
from ..ops.search import Frame, Rows, Search
from .rule import Epoch, KohonenRule
from .schedules import exponential

Chunks = Iterable[tuple[Tensor, Tensor | None]]  # of rows, each with its weights


@dataclass
class BatchRule(KohonenRule):
    """One run of the textbook rule, in which every epoch sees every row.

    Attributes:
        robust: Take medians for centres, whatever the metric.
        mass: The weight of data behind each unit, after a step.
    """

    robust: bool = False
    mass: Tensor | None = None

    def step(self, epoch: int) -> Epoch:
        sigma = exponential(self.sigma, epoch, self.epochs)
        if self._resident is None:
            self.learn(self.data.weighted(), sigma, group=self.data.group)
        else:
            rows, terms = self._resident
            winners = Search(self.metric.project(self.weight), frame=rows.frame).find(rows)[:, 0]
            sums = cell_sums(terms, winners, len(self.lattice))
            self._move(*self.metric.means(self.lattice.smooth(sums, sigma)), sigma)
        return Epoch(False, {"sigma": sigma})

    def learn(
        self, rows: Chunks, sigma: float, inertia: Tensor | None = None, group: Collectives = SINGLE_PROCESS
    ) -> None:
        """Move the units to the centres of `rows`, held back by the weight in `inertia`, if there is any."""
        search = self.metric.search(self.weight, 1)
        centring = Manhattan(self.metric.missing) if self.robust else self.metric
        cells = (Cells(x, weight, search(x)[:, 0]) for x, weight in rows)
        if self.robust:
            cells = (cell._replace(x=self.metric.project(cell.x)) for cell in cells)
        self._move(*centring.centres(cells, self.weight, self.lattice, sigma, group), sigma, inertia)

    def _move(self, centres: Tensor, mass: Tensor, sigma: float, inertia: Tensor | None = None) -> None:
        centres, mass = centres.where(mass > 0, self.weight), mass / self.lattice.area(sigma)
        if inertia is not None:
            centres = centres.lerp(self.weight.double(), (inertia / (inertia + mass)).nan_to_num_())
        self.weight = self.metric.project(centres).to(self.weight.dtype)
        self.mass = mass if inertia is None else inertia + mass

    @property
    def _by_means(self) -> bool:
        return self.metric.order == 2 and not self.robust

    @cached_property
    def _resident(self) -> tuple[Rows, Tensor] | None:
        """Data of one chunk, prepared once: for so little, preparing is half of an epoch's work."""
        data, metric = self.data, self.metric
        plain = (
            data.random_access and data.group is SINGLE_PROCESS and self.weight.is_cpu
        )  # a kernel needs none
        small = plain and len(data) * max(8, data.features) <= chunk_budget(data.device)
        if not (small and self._by_means) or metric.has_gaps(x := next(iter(data))[1]):
            return None
        points = metric.project(x)
        return Rows(points, Frame.around(points)), metric.terms(x, data.weight)
