"""What every geometry offers to the rules and to a fitted map."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from .. import checks
from ..data.cells import Assigned, Cells, Centres, Smoothing
from ..data.coreset import Coreset, Subsample
from ..data.distributed import SINGLE_PROCESS, Collectives
from ..data.randomness import Random
from ..data.samples import Samples, WeightedRows
from ..data.sampling import weighted_sample
from ..ops.runtime import chunks
from ..ops.scores import bottom_k
from ..parts import Configurable
from ..saving import Fitted

Query = Callable[[Tensor], Tensor]

_PAIR_BLOCK = 64  # rows per call in `paired`: more waste work off the diagonal, and fewer add calls


class Candidates(NamedTuple):
    """The points among which medoids are chosen."""

    points: Tensor  # (V, D)
    mass: Tensor  # (V,): the share of the data that each stands for
    distances: Tensor  # (V, V)
    search: Query  # from (N, D) rows to their nearest point, (N, 1)


class OnlineStep(NamedTuple):
    """`apply(rates, *row)` moves the units in place toward one row, which is a slice of each of `inputs`.

    `rates` maps the row's distances from the units, `(K,)`, to the fraction that each moves, `(K, 1)`. A
    geometry may also offer `apply_all(rates, *inputs)`, a faster way for a CPU to take many rows, each with
    its `rates`.
    """

    inputs: tuple[Tensor, ...]
    apply: Callable[..., None]
    apply_all: Callable[..., None] | None = None


class Geometry(Configurable, Fitted, ABC):
    """A way to measure rows against units. It is a module, so its buffers move and are saved with the map.

    A subclass defines `distances`. By default a unit moves in a straight line and a centre is a mean:
    override `move` and `centres` where that is wrong.

    Args:
        missing: Take NaN for a missing value, which moves no unit.
    """

    streams: ClassVar[bool] = True  # whether `fit` on the first batch serves a stream; else it is repeated

    def __init__(self, missing: bool = False) -> None:
        super().__init__()
        self.missing = checks.flag("missing", missing)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.settings().items() if value)

    def fit(self, data: Samples, random: Random) -> None:
        """Learn what the geometry needs from the training rows, before any unit moves."""

    @abstractmethod
    def distances(self, x: Tensor, units: Tensor) -> Tensor:
        """The distance of each row `(N, D)` from each unit `(K, D)`, as `(N, K)`."""

    def project(self, x: Tensor) -> Tensor:
        """The nearest points at which a unit may lie, such as directions of length 1."""
        return x

    def move(self, units: Tensor, x: Tensor, fraction: Tensor) -> Tensor:
        """Each unit, moved `fraction` `(K, 1)` of the way to its row of `x` `(K or 1, D)`."""
        return self.project(units.lerp(x.where(~x.isnan(), units) if self.missing else x, fraction))

    def centres(self, cells: Cells) -> Centres:
        """For each unit, the point that best represents the rows in its neighbourhood."""
        return cells.means()

    def search(self, units: Tensor, k: int) -> Query:
        """A function from `(N, D)` rows to their `k` nearest units, `(N, k)`. Ties go to the lowest index."""

        def search(x: Tensor) -> Tensor:
            found = torch.empty(len(x), k, dtype=torch.int64, device=x.device)
            for rows in chunks(len(x), len(units), x.device):
                found[rows] = bottom_k(self.distances(x[rows], units), k)
            return found

        return search

    def paired(self, x: Tensor, units: Tensor) -> Tensor:
        """The distance of each row from the unit at the same index, `(N,)`. A single row pairs with all."""
        if len(x) == 1:
            return self.distances(x, units)[0]
        blocks = zip(x.split(_PAIR_BLOCK), units.split(_PAIR_BLOCK), strict=True)
        return torch.cat([self.distances(*block).diagonal() for block in blocks])

    def error(self, x: Tensor, units: Tensor) -> Tensor:
        """The quantization error of each row, given its BMU."""
        return self.paired(x, units)

    def candidates(self, data: Samples, count: int, random: Random) -> Candidates:
        """Points that can serve as medoids: about `count` of the rows."""
        x, mass = weighted_sample(data, count, random)
        points = self.project(x)
        return Candidates(points, mass, self.distances(points, points), self.search(points, 1))

    def recall(self, units: Tensor, mass: Tensor, count: int, random: Random) -> Tensor:
        """`count` rows, in random order, that stand for the data behind units of this `mass`."""
        return units[random.choice(mass, count)[random.permutation(count)]]

    def online_step(self, units: Tensor, x: Tensor, moving: int) -> OnlineStep:
        """Prepare to present the rows `x` one at a time. At most `moving` units move in a step."""

        def apply(rates: Query, row: Tensor) -> None:
            units.copy_(self.move(units, row, rates(self.paired(row, units))))

        return OnlineStep((x,), apply)

    def batch_step(self, data: Samples, coreset: Coreset | None, count: int, random: Random) -> "BatchStep":
        """Prepare for batch epochs of `count` units on `data`, or on subsamples of `coreset`."""
        return BatchStep(self, data, coreset)


@dataclass
class BatchStep:
    """Assigns rows to their BMUs, and finds the centres of the cells."""

    geometry: Geometry
    data: Samples
    coreset: Coreset | None

    def __call__(
        self, units: Tensor, smoothing: Smoothing, sample: Subsample | None = None, final: bool = False
    ) -> Centres:
        """Read all the rows, or a `sample` of the coreset. Only a `final` step must be at full precision."""
        return self.geometry.centres(self.cells(units, smoothing, sample))

    def cells(self, units: Tensor, smoothing: Smoothing, sample: Subsample | None) -> Cells:
        geometry, search = self.geometry, self.geometry.search(units, 1)
        assigned = (Assigned(geometry.project(x), weight, search(x)[:, 0]) for x, weight in self.rows(sample))
        return Cells(assigned, units, smoothing, geometry.missing, self.group(sample))

    def group(self, sample: Subsample | None) -> Collectives:
        """The ranks over which the rows are sharded. Every rank reads the whole of a sample."""
        return self.data.group if sample is None else SINGLE_PROCESS

    def rows(self, sample: Subsample | None) -> Iterator[WeightedRows]:
        if sample is None or self.coreset is None:
            return self.data.weighted()
        return ((x, sample.weight[rows]) for rows, x in self.coreset.read(sample.index))
