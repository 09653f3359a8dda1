"""A faster batch step for wide rows, which finds their best-matching units (BMUs) in the principal axes."""

import torch
from torch import Tensor

from ..data.cells import Assigned, Cells, Centres, Smoothing
from ..data.coreset import Coreset, Draw
from ..data.randomness import Random
from ..geometry import Geometry
from ..ops import nearest
from ..ops.statistics import principal_axes
from ..ops.sync import to_device

_AXES = 64  # more find truer BMUs, and fewer find them faster
_PCA_ROWS = 2048


class PrincipalStep:
    """A map with a wide neighbourhood is smooth, so it has nearly the same BMUs in the leading axes.

    The axes come from importance-sampled rows without their weights, so that a rare class counts.
    """

    @staticmethod
    def is_faster(geometry: Geometry, units: Tensor) -> bool:
        return geometry.is_linear and min(units.shape) >= 2 * _AXES

    def __init__(self, geometry: Geometry, coreset: Coreset, random: Random) -> None:
        self._project = geometry.project
        x = geometry.project(coreset.draw(_PCA_ROWS, random).rows.whole())
        self._mean = x.mean(0)
        _, axes = principal_axes(x - self._mean, random.normal(x.shape[1], _AXES - 1, dtype=x.dtype))
        # The mean is an axis too, since projecting a unit onto a sphere rescales it.
        self._axes = torch.linalg.qr(torch.cat([axes, self._mean[:, None]], 1)).Q
        self._reduced = coreset.rows.map(self._reduce, x.dtype, _AXES)

    def centres(self, units: Tensor, smoothing: Smoothing, draw: Draw, final: bool) -> Centres:
        """The means of the neighbourhoods: within the axes, or on a `final` step in all the features."""
        reduced = self._reduced.index_select(0, to_device(draw.positions, units.device))
        bmus, weight = nearest(reduced, self._reduce(units))[:, 0], draw.rows.weight
        assert weight is not None
        if final:
            assigned = (Assigned(self._project(x), weight[rows], bmus[rows]) for rows, x in draw.rows)
            return Cells(assigned, units, smoothing).means()
        means, mass = Cells([Assigned(reduced, weight, bmus)], units, smoothing).means()
        return Centres(torch.addmm(self._mean, means.to(units.dtype), self._axes.T), mass)

    def _reduce(self, x: Tensor) -> Tensor:
        return (self._project(x) - self._mean) @ self._axes
