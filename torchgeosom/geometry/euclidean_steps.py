"""Faster batch steps for geometries that are Euclidean after `project`: on small data, and on wide data."""

import torch
from torch import Tensor

from ..data.cells import Assigned, Cells, Centres, Smoothing, means_of, sum_terms
from ..data.coreset import Coreset, Subsample
from ..data.randomness import Random
from ..data.samples import Samples
from ..ops import cell_sums, nearest
from ..ops.runtime import chunk_budget
from ..ops.search import Frame, Rows, Search
from ..ops.statistics import principal_axes
from ..ops.sync import CPU, to_device
from .base import BatchStep, Geometry

_PCA_COMPONENTS = 64  # more find truer BMUs, and fewer find them faster
_PCA_ROWS = 2048
_RESIDENT_CHUNKS = 8  # data of up to this size is laid out once, in three times its memory


def fastest_batch_step(
    geometry: Geometry, data: Samples, coreset: Coreset | None, count: int, random: Random
) -> BatchStep:
    if coreset is not None:
        if min(count, data.features) >= 2 * _PCA_COMPONENTS and not geometry.missing:
            return PCAStep(geometry, data, coreset, random)
    elif data.random_access and not data.group.distributed and data.device == CPU:
        small = len(data) * max(8, data.features) <= _RESIDENT_CHUNKS * chunk_budget(CPU)
        if small and not (geometry.missing and data.whole().isnan().any()):
            return ResidentStep(geometry, data)
    return BatchStep(geometry, data, coreset)


class ResidentStep(BatchStep):
    """Lays out the rows once, which would otherwise be up to half of a CPU epoch's work."""

    def __init__(self, geometry: Geometry, data: Samples) -> None:
        super().__init__(geometry, data, None)
        x = geometry.project(data.whole())
        self._rows, self._terms = Rows(x, Frame.around(x)), sum_terms(x, data.weight, geometry.missing)

    def __call__(
        self, units: Tensor, smoothing: Smoothing, sample: Subsample | None = None, final: bool = False
    ) -> Centres:
        bmus = Search(self.geometry.project(units), frame=self._rows.frame).find(self._rows)[:, 0]
        return means_of(smoothing.smooth(cell_sums(self._terms, bmus, len(units))), self.geometry.missing)


class PCAStep(BatchStep):
    """Searches in the leading principal components, where a smooth map has nearly the same BMUs.

    The components come from importance-sampled rows without their weights, so that a rare class counts.
    """

    coreset: Coreset

    def __init__(self, geometry: Geometry, data: Samples, coreset: Coreset, random: Random) -> None:
        super().__init__(geometry, data, coreset)
        x = geometry.project(torch.cat([x for x, _ in self.rows(coreset.draw(_PCA_ROWS, random))]))
        self._mean = x.mean(0)
        sketch = random.normal(data.features, _PCA_COMPONENTS - 1, dtype=x.dtype)
        _, axes = principal_axes(x - self._mean, sketch)
        # The mean is an axis too, since projecting a unit onto a sphere rescales it.
        self._axes = torch.linalg.qr(torch.cat([axes, self._mean[:, None]], 1)).Q
        self._reduced = x.new_empty(len(coreset), _PCA_COMPONENTS)
        for rows, x in coreset.read():
            self._reduced[rows] = self._transform(x)

    def __call__(
        self, units: Tensor, smoothing: Smoothing, sample: Subsample | None = None, final: bool = False
    ) -> Centres:
        if sample is None or smoothing.sigma < 0.99:  # a narrow neighbourhood fits detail in all features
            return super().__call__(units, smoothing, sample)
        reduced = self._reduced.index_select(0, to_device(sample.index, units.device))
        bmus = nearest(reduced, self._transform(units))[:, 0]
        if final:  # the full rows give the units what lies outside the components
            assigned = (
                Assigned(self.geometry.project(x), sample.weight[rows], bmus[rows])
                for rows, x in self.coreset.read(sample.index)
            )
            return Cells(assigned, units, smoothing).means()
        means, mass = Cells([Assigned(reduced, sample.weight, bmus)], units, smoothing).means()
        return Centres(torch.addmm(self._mean, means.to(units.dtype), self._axes.T), mass)

    def _transform(self, x: Tensor) -> Tensor:
        return (self.geometry.project(x) - self._mean) @ self._axes
