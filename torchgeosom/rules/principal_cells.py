"""Faster batch steps for wide rows, which find their best-matching units (BMUs) in the principal axes."""

import torch
from torch import Tensor

from ..data.cells import Assigned, Cells, Smoothing
from ..data.coreset import Coreset, Draw
from ..data.randomness import Random
from ..geometry import Geometry
from ..ops import cell_sums, nearest
from ..ops.runtime import widen
from ..ops.statistics import principal_axes
from ..ops.sums.cells import add_to_cells
from ..ops.sync import to_device

_AXES = 32  # More find truer BMUs, and fewer find them faster.
_PCA_ROWS = 768


class PrincipalCells:
    """Assigns rows to units in the data's leading principal axes, in place of all the features.

    A map with a wide neighbourhood is smooth, so its BMUs are nearly the same in those axes. The axes come
    from importance-sampled rows without their weights, so that a rare class counts.
    """

    @staticmethod
    def is_faster(geometry: Geometry, units: Tensor) -> bool:
        return geometry.is_linear and len(units) >= 4 * _AXES and units.shape[1] >= 3 * _AXES

    def __init__(self, geometry: Geometry, coreset: Coreset, random: Random) -> None:
        self._project = geometry.project
        x = geometry.project(coreset.draw(_PCA_ROWS, random).rows.whole())
        self._mean = x.mean(0)
        _, axes = principal_axes(x - self._mean, random.normal(x.shape[1], _AXES - 1, dtype=x.dtype))
        # The mean is an axis too, since projecting a unit onto a sphere rescales it.
        self._axes = torch.linalg.qr(torch.cat([axes, self._mean[:, None]], 1)).Q
        self._reduced = coreset.rows.map(self._reduce, x.dtype, _AXES)

    def cells(self, units: Tensor, smoothing: Smoothing, draw: Draw, last: bool) -> Cells:
        """Cells that each hold their rows' mean: on the axes, or in all features for the `last` step."""
        reduced, count = self._reduced.index_select(0, to_device(draw.positions, units.device)), len(units)
        bmus = nearest(reduced, self._reduce(units))[:, 0]
        weight = torch.ones_like(reduced[:, 0]) if draw.rows.weight is None else draw.rows.weight
        mass = cell_sums(widen(weight), bmus, count)
        shares = (weight / mass[bmus]).nan_to_num_(0).to(units.dtype)[:, None]
        if last:
            means = self._mean.repeat(count, 1)
            for rows, x in draw.rows:
                add_to_cells(means, (self._project(x) - self._mean).mul_(shares[rows]), bmus[rows])
        else:
            means = cell_sums(reduced * shares, bmus, count)
        return Cells([Assigned(means, mass, torch.arange(count, device=units.device))], units, smoothing)

    def restore(self, reduced: Tensor) -> Tensor:
        """Points on the axes, in all the features."""
        return torch.addmm(self._mean, reduced.to(self._mean.dtype), self._axes.T)

    def _reduce(self, x: Tensor) -> Tensor:
        return (self._project(x) - self._mean) @ self._axes
