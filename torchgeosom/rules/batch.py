"""Kohonen's batch rule."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

from .. import checks
from ..data.cells import Assigned, Cells, Centres, Smoothing
from ..data.coreset import Coreset
from ..data.randomness import Random
from ..data.samples import ERRORS, Samples
from ..geometry import Geometry
from ..lattice import Lattice
from ..ops.runtime import widen
from .base import Epoch, MapState, Rule, Step
from .principal_cells import PrincipalCells
from .schedules import Schedule, exponential, sigma_schedule

# A subsample has this many rows for each neighbourhood. The last step needs the most, because its sampling
# noise stays in the map, whereas later steps correct that of earlier ones.
_EARLY_ROWS, _NARROW_ROWS, _LAST_ROWS = 24, 64, 100
_LEAST_EARLY_ROWS, _LEAST_LAST_ROWS = 512, 4096
_SMALL_DATA = 2048  # Every epoch reads all of this many rows, since sampling them would save nothing.


@dataclass(kw_only=True)
class Batch(Rule):
    """Move each unit to the centre of all rows, weighted by the neighbourhood `h` of their BMUs.

    This is the batch rule of [Kohonen (2001)](https://doi.org/10.1007/978-3-642-56927-2). With means for
    centres, `w_i = sum_n h(i, c_n) x_n / sum_n h(i, c_n)`, where `c_n` is the best-matching unit (BMU) of the
    row `x_n`, and h is the lattice's neighbourhood function.

    With errors, the BMU has the least chi-square, and each value also counts by its inverse variance.
    In a stream, a batch is weighed against the `mass` that earlier ones have left.

    Args:
        sigma: The neighbourhood's standard deviation in lattice steps, first and last. By default it falls
            from a quarter of the lattice's side to 1, or to an eighth of the side if that is less.
        subsample: Let an epoch read only as many rows as its neighbourhood needs.

    Example:
        >>> from torchgeosom import Map, geometry, lattice
        >>> som = Map(lattice.Grid(2), geometry.Euclidean(), Batch(sigma=0))
        >>> som.fit([[0.0], [1.0], [10.0], [11.0]]).weight.tolist()
        [[0.5], [10.5]]
    """

    sigma: Schedule | None = None
    subsample: bool = True

    uses_mass = True
    takes_errors = True
    _plain_cells: ClassVar[bool] = True  # False if `_cells` is overridden, as `PrincipalCells` bypasses it

    def configure(self, lattice: Lattice, geometry: Geometry) -> Self:
        checks.flag("subsample", self.subsample)
        return replace(self, sigma=sigma_schedule(self.sigma, lattice))

    def start(self, som: MapState, data: Samples, random: Random) -> Step:
        self.initialize(som, data, random)
        coreset = principal = None
        if self.subsample and data.random_access and len(data) > _SMALL_DATA:
            narrowest = self._smoothing(som, min(exponential(self.sigma, end, 2) for end in (0, 1)))
            size = 2 * _rows_needed(som, narrowest, last=True)
            coreset = Coreset(data, som.geometry.project, size, random.fork("pool"))
            is_plain = self._plain_cells and ERRORS not in data.side
            if is_plain and PrincipalCells.is_faster(som.geometry, som.weight):
                principal = PrincipalCells(som.geometry, coreset, random.fork("axes"))

        def move(smoothing: Smoothing, random: Random, last: bool) -> None:
            needed = _rows_needed(som, smoothing, last)
            # A narrower neighbourhood needs its BMUs in all the features.
            if coreset and principal and smoothing.sigma > 0.99:
                cells = principal.cells(som.weight, smoothing, coreset.draw(needed, random), last)
                points, mass = cells.means()
                centres = Centres(points if last else principal.restore(points), mass)
            else:
                rows = coreset.draw(needed, random).rows if coreset and needed < len(data) else data
                centres = som.geometry.centres(cells := self._cells(som, rows, smoothing))
            _move(som, data, smoothing, centres)
            if last and cells.mass is not None:
                som.cell_mass = cells.mass.mean(1).float()

        def step(epoch: int) -> Epoch:
            smoothing = self._smoothing(som, exponential(self.sigma, epoch, self.epochs))
            draws, last = random.fork(epoch), epoch == self.epochs - 1
            if coreset and last:  # An extra step makes up for the error that subsampling adds.
                move(smoothing, draws, last=False)
            move(smoothing, draws, last)
            return Epoch(scalars={"sigma": smoothing.sigma})

        return step

    def update(self, som: MapState, data: Samples, start: float, stop: float, random: Random) -> Epoch:
        smoothing = self._smoothing(som, exponential(self.sigma, start, self.epochs))
        before, earlier_mass, som.cell_mass = som.weight, som.mass, som.cell_mass[:0]
        _move(som, data, smoothing, som.geometry.centres(self._cells(som, data, smoothing)))
        share = (som.mass / (som.mass + earlier_mass)).nan_to_num_().to(before.dtype)
        som.weight, som.mass = som.geometry.move(before, som.weight, share), som.mass + earlier_mass
        return Epoch(scalars={"sigma": smoothing.sigma})

    def _cells(self, som: MapState, data: Samples, smoothing: Smoothing) -> Cells:
        """The rows, each assigned to its BMU."""
        if ERRORS in data.side:
            return Cells(_assigned_with_errors(som, data), som.weight, smoothing, True, data.group)
        geometry, search = som.geometry, som.geometry.search(som.weight, 1)
        assigned = (Assigned(geometry.project(x), weight, search(x)[:, 0]) for x, weight in data.weighted())
        return Cells(assigned, som.weight, smoothing, geometry.missing, data.group)

    def _smoothing(self, som: MapState, sigma: float) -> Smoothing:
        lattice, like = som.lattice, widen(som.mass)
        smooth = partial(lattice.smooth, sigma=sigma)
        return Smoothing(sigma, lattice.area(sigma), smooth, lambda a, b: lattice.weights(sigma, like)(a, b))


def _assigned_with_errors(som: MapState, data: Samples) -> Iterator[Assigned]:
    search = som.geometry.search_with_errors(som.weight, 1)
    for rows, x in data:
        precision = data.precision_of(rows, x)
        weight = precision if data.weight is None else precision * data.weight[rows, None]
        yield Assigned(x, weight, search(x, precision)[:, 0])


def _move(som: MapState, data: Samples, smoothing: Smoothing, centres: Centres) -> None:
    """Put the units at the centres. A unit that no row reaches stays where it is."""
    points, mass = centres
    som.weight = som.geometry.project(points.where(mass > 0, som.weight)).to(som.weight.dtype)
    som.mass = mass * (data.weight_scale / smoothing.area)


def _rows_needed(som: MapState, smoothing: Smoothing, last: bool) -> int:
    least, each = (_LEAST_LAST_ROWS, _LAST_ROWS) if last else (_LEAST_EARLY_ROWS, _EARLY_ROWS)
    # Such a step is nearly one of k-means, and sampling noise would undo its small gain.
    if smoothing.area < 2 and not last:
        each = _NARROW_ROWS
    return max(least, round(each * len(som.weight) / smoothing.area))
