"""Kohonen's batch rule: each unit moves to the centre of all rows, weighted by its neighbourhood."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from ..geometry.flat import Cells, Euclidean, Manhattan
from ..lattice import Lattice
from ..ops import cell_sums, nearest
from ..ops.runtime import budget
from ..ops.search import Frame, Rows, Search
from ..randomness import Random
from ..samples import Samples
from ..team import ALONE, Team
from .schedules import geometric
from .thinning import FEWEST_ROWS, SHADOW_FEATURES, Pool, Shadows, rows_needed
from .training import Epoch

Chunks = Iterable[tuple[Tensor, Tensor | None]]  # of rows, each with its weights


@dataclass
class BatchRule:
    """One run of the rule.

    With `subsample`, an epoch costs no more than its neighbourhood's width calls for: it reads a sample of
    the rows, and looks for their winners in the leading principal axes.

    Attributes:
        robust: Take medians for centres, whatever the metric.
        mass: The weight of data behind each unit, after a step.
    """

    lattice: Lattice
    metric: Euclidean
    data: Samples
    weight: Tensor
    sigma: tuple[float, float]
    epochs: int
    subsample: bool
    random: Random
    robust: bool = False
    mass: Tensor | None = None

    def step(self, epoch: int) -> Epoch:
        sigma, data = geometric(self.sigma, epoch, self.epochs), self.data
        if self.subsample and data.random_access and len(data) > 2 * FEWEST_ROWS:
            count, random = min(rows_needed(self.lattice, sigma), len(data) // 2), self.random.fork(epoch)
            self._learn_from_sample(count, sigma, random, last=False)
            if epoch == self.epochs - 1:  # a second step at the last width gains more than sampling loses
                self._learn_from_sample(count, sigma, random, last=True)
        elif self._resident is None:
            self.learn(data.weighted(), sigma, team=data.team)
        else:
            rows, terms = self._resident
            winners = Search(self.metric.project(self.weight), frame=rows.frame).find(rows)[:, 0]
            sums = cell_sums(terms, winners, len(self.lattice))
            self._move(*self.metric.means(self.lattice.smooth(sums, sigma)), sigma)
        return Epoch(False, {"sigma": sigma})

    def learn(self, rows: Chunks, sigma: float, memory: Tensor | None = None, team: Team = ALONE) -> None:
        """Move the units to the centres of `rows`, held back by the weight in `memory`, if there is any."""
        search = self.metric.search(self.weight, 1)
        centring = Manhattan(self.metric.missing) if self.robust else self.metric
        cells = (Cells(self.metric.project(x), weight, search(x)[:, 0]) for x, weight in rows)
        self._move(*centring.centres(cells, self.weight, self.lattice, sigma, team), sigma, memory)

    def _learn_from_sample(self, count: int, sigma: float, random: Random, last: bool) -> None:
        places, weight = self._pool.draw(count, random)
        if sigma < 0.99 or (shadows := self._shadows) is None:
            self.learn(((x, weight[rows]) for rows, x in self._pool.read(places)), sigma)
            return
        x, units = shadows.rows.index_select(0, places), shadows.cast(self.metric.project(self.weight))
        winners = nearest(x, units)[:, 0]
        if last:  # the rows themselves give the units what lies outside the shadows' axes
            cells = (Cells(x, weight[rows], winners[rows]) for rows, x in self._pool.read(places))
            centres, mass = self.metric.centres(cells, self.weight, self.lattice, sigma)
        else:
            centres, mass = Euclidean().centres([Cells(x, weight, winners)], units, self.lattice, sigma)
            centres = shadows.lift(centres)
        self._move(centres, mass, sigma)

    def _move(self, centres: Tensor, mass: Tensor, sigma: float, memory: Tensor | None = None) -> None:
        centres, mass = centres.where(mass > 0, self.weight), mass / self.lattice.area(sigma)
        if memory is not None:
            centres = centres.lerp(self.weight.double(), (memory / (memory + mass)).nan_to_num_())
        self.weight = self.metric.project(centres).to(self.weight.dtype)
        self.mass = mass if memory is None else memory + mass

    @property
    def _by_means(self) -> bool:
        return self.metric.order == 2 and not self.robust

    @cached_property
    def _pool(self) -> Pool:
        most = rows_needed(self.lattice, min(self.sigma))
        return Pool(self.data, self.metric, 4 * most, self.random.fork("pool"))

    @cached_property
    def _shadows(self) -> Shadows | None:
        wide = min(self.weight.shape) >= 2 * SHADOW_FEATURES
        if wide and self._by_means and not self.metric.missing:
            return Shadows(self._pool, self.metric, self.random.fork("shadows"))
        return None

    @cached_property
    def _resident(self) -> tuple[Rows, Tensor] | None:
        """Data of one chunk, prepared once: for so little, preparing is half of an epoch's work."""
        data, metric = self.data, self.metric
        plain = data.random_access and data.team is ALONE and not self.weight.is_cuda  # a kernel needs none
        small = plain and len(data) * max(8, data.features) <= budget(data.device)
        if not (small and self._by_means) or metric.has_gaps(x := next(iter(data))[1]):
            return None
        points = metric.project(x)
        return Rows(points, Frame.around(points)), metric.terms(x, data.weight)
