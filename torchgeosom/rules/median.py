"""The median rules of Sánchez Huertas et al. (2013): MMSOM, VMSOM, and their blend, OVMMSOM."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor

from .. import checks
from ..choices import Mode
from ..data.cells import Cells, Centres, RowFunction, Smoothing
from ..data.distributed import SINGLE_PROCESS, Collectives
from ..data.inputs import training_samples
from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..geometry import Geometry
from ..geometry.base import Query
from ..lattice import Lattice
from ..ops.medians.by_cell import read_medians
from ..ops.sync import any_without_sync, nonzero_without_sync
from .base import Epoch, MapState, Rule, Step
from .batch import Batch
from .online import epoch_length
from .schedules import Schedule, sigma_schedule

# A larger sample gets closer to the medians of all rows, but takes longer.
_LEAST_SAMPLE, _ROWS_PER_UNIT = 4096, 64
_LEAST_SAVING = 4  # Data is sampled only if it is this many times larger than the sample.


@dataclass(kw_only=True)
class Median(Rule):
    """Set each unit to `blend * marginal median + (1 - blend) * vector median` of the rows whose BMU it is.

    This is the OVMMSOM of Sánchez Huertas et al. (2013, section IV). The marginal median is the median of
    each column (their equation 12). The vector median is the row whose summed distance from the others is
    least (equation 14). Both are taken in the coordinates in which the geometry would take a mean. So a
    geometry whose centre is a circular mean, as for hours of the day, gets a circular median. The paper's
    algorithm 1 trains one map for each median and blends the two. Here both medians are taken over the same
    cells.

    The rule has no neighbourhood, and cannot order a map. So a warm-up comes first, by the batch rule with
    medians in place of means. An empty cell keeps its unit. Training stops once no unit moves.

    Args:
        blend: 1 is MMSOM, 0 is VMSOM, and between them is OVMMSOM.
        norm: 1 or 2: the distance whose sum the vector median minimises.
        mode: `"batch"`; or `"online"`, the paper's equations 13 and 15, in which each row at once moves its
            BMU to the medians of the rows that this unit has won so far in the epoch.
        warmup: The epochs of the warm-up. There is no warm-up if `init` gives the units.
        sigma: The neighbourhood's width during the warm-up, as for `Batch`.
        subsample: Let the warm-up and the online epochs read a sample of the rows. On large data, every batch
            epoch but the last does so too.

    Example:
        >>> from torchgeosom import Map, geometry, lattice
        >>> x = [[0.0, 9], [1, 1], [2, 2], [9, 0]]  # marginal median (1.5, 1.5); vector median (1, 1)
        >>> Map(lattice.Grid(1), geometry.Euclidean(), Median(blend=0.5)).fit(x).weight.tolist()
        [[1.25, 1.25]]
    """

    epochs: int = 20
    blend: float = 0.35
    norm: int = 1
    mode: Mode = "batch"
    warmup: int = 10
    sigma: Schedule | None = None
    subsample: bool = True

    def configure(self, lattice: Lattice, geometry: Geometry) -> Self:
        checks.choice("mode", self.mode, "batch", "online")
        checks.count("norm", self.norm, maximum=2)
        checks.count("warmup", self.warmup, minimum=0)
        checks.flag("subsample", self.subsample)
        blend = checks.number("blend", self.blend, high=1)
        if geometry.missing and blend < 1:
            raise ValueError(
                "missing=True has no meaning for a vector median, which is a whole row: use blend=1"
            )
        return replace(self, blend=blend, sigma=sigma_schedule(self.sigma, lattice))

    def start(self, som: MapState, data: Samples, random: Random) -> Step:
        if not som.fitted and isinstance(som.init, str | None):
            warmup = _WarmUp(epochs=self.warmup, sigma=self.sigma, subsample=self.subsample)
            self.initialize(som, data, random)
            step = warmup.start(som, data, random.fork("warm"))
            with torch.inference_mode():
                for epoch in range(self.warmup):
                    step(epoch)
        self.initialize(som, data, random)
        if not data.random_access:  # rows are fetched cell by cell, which a loader cannot do
            data = training_samples(data.whole(), som.weight, None, missing=data.missing)
        if self.mode == "online":
            return lambda epoch: self._online_epoch(som, data, random.fork(epoch))
        size = max(_LEAST_SAMPLE, _ROWS_PER_UNIT * len(som.weight))
        if not self.subsample or data.weighted_rows < _LEAST_SAVING * size:
            return lambda epoch: self._batch_epoch(som, data)
        sample = Samples(
            weighted_sample(data, size, random.fork("sample"))[0], som.weight, missing=data.missing
        )
        settled = False

        def on_the_sample(epoch: int) -> Epoch | None:
            nonlocal settled
            if epoch == self.epochs - 1:
                return self._batch_epoch(som, data)
            if not settled:
                settled = not any_without_sync(~torch.as_tensor(self._batch_epoch(som, sample).converged))
            return None

        return on_the_sample

    def _batch_epoch(self, som: MapState, data: Samples) -> Epoch:
        geometry, before = som.geometry, som.weight
        bmus = data.map(geometry.search(before, 1), torch.int64, 1).flatten()

        def read(rows: Tensor) -> Tensor:
            return geometry.project(data.take(rows))

        som.weight = self._blended(geometry, read, data.weight, bmus, before, data.group)
        return Epoch((before == som.weight).all())

    def _online_epoch(self, som: MapState, data: Samples, random: Random) -> None:
        geometry, units = som.geometry, som.weight.clone()
        x, weight = weighted_sample(data, epoch_length(data, len(units), self.subsample), random)
        order = random.permutation(len(x))
        x, weight, bmus = geometry.project(x[order]), weight[order], torch.full_like(order, -1)
        for row in torch.arange(len(x), device=x.device)[:, None]:
            bmus[row] = bmu = geometry.paired(x[row], units).argmin(0, keepdim=True)
            rows = nonzero_without_sync(in_cell := bmus == bmu)
            weights, cells = (weight * in_cell)[rows], torch.zeros_like(rows)
            units[bmu] = self._blended(geometry, partial(x[rows].index_select, 0), weights, cells, units[bmu])
        som.weight = units

    def _blended(
        self,
        geometry: Geometry,
        read: Query,
        weight: Tensor | None,
        bmus: Tensor,
        units: Tensor,
        group: Collectives = SINGLE_PROCESS,
    ) -> Tensor:
        cells = _MedianCells(read, weight, bmus, units, self.norm if self.blend < 1 else None, group)
        medians, mass = geometry.centres(cells)
        medians = geometry.project(medians.where(mass > 0, units)).to(units.dtype)
        if self.blend == 1:
            return medians
        members = read(cells.members.clamp(min=0))
        blended = geometry.move(members, medians, units.new_full((len(units), 1), self.blend))
        return blended.where(cells.members[:, None] >= 0, units)


class _MedianCells(Cells):
    """Cells without a neighbourhood, which give medians when a geometry asks for means.

    Args:
        read: Gives the rows at some indices.
        weight, bmus: Those of all the rows.
        units: The map's units.
        norm: That of the vector medians, or None if they are not needed.
        group: The ranks, which share the cells.

    Attributes:
        members: The row that is each cell's vector median, or -1. It is set with the medians.
    """

    members: Tensor

    def __init__(
        self,
        read: Query,
        weight: Tensor | None,
        bmus: Tensor,
        units: Tensor,
        norm: int | None,
        group: Collectives,
    ) -> None:
        self._read, self._weight, self._bmus, self._norm = read, weight, bmus, norm
        self.units, self.group = units, group

    def means(self, function: RowFunction | None = None, width: int = 0) -> Centres:
        return self.medians(function)

    def medians(self, function: RowFunction | None = None) -> Centres:
        def read(rows: Tensor) -> Tensor:
            return self._read(rows) if function is None else function(self._read(rows), self._bmus[rows])

        group = self.group
        like = self.units if function is None else function(self.units[:1], self._bmus[:1] * 0)
        medians, self.members = read_medians(
            read, like, self._bmus, len(self.units), self._weight, self._norm, (group.rank, group.world_size)
        )
        solved = (~medians.isnan()).int()
        if group.distributed:  # Each cell was solved by one rank.
            solved, medians = group.all_reduce(solved), group.all_reduce(medians.nan_to_num())
            self.members = group.all_reduce(self.members + 1) - 1
        return Centres(medians, solved if function is None else solved.amin(1, keepdim=True))


class _WarmUp(Batch):
    """The batch rule with medians in any geometry, since outliers would pull means toward them."""

    _plain_cells = False

    def _cells(self, som: MapState, data: Samples, smoothing: Smoothing) -> Cells:
        return _SmoothedMedianCells(**vars(super()._cells(som, data, smoothing)))


class _SmoothedMedianCells(Cells):
    """Cells with a neighbourhood, which give medians when a geometry asks for means."""

    def means(self, function: RowFunction | None = None, width: int = 0) -> Centres:
        medians, mass = self.medians(function)
        return Centres(medians, mass if function is None else mass.amin(1, keepdim=True))
