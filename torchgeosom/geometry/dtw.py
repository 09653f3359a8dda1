"""Dynamic time warping (DTW), for time series that differ in timing."""

from functools import cache, partial

import torch
from torch import Tensor

from .. import checks
from ..data.cells import Cells, Centres
from ..data.randomness import Random
from ..ops import nearest
from ..ops.dtw import BINS, LowerBounds, squared_dtw, warping_paths
from ..ops.mds import pivot_mds
from ..ops.runtime import chunks
from ..ops.search.euclidean import Search
from ..ops.sums.cells import plane_sums
from ..ops.sync import to_device
from .base import Geometry, Query

_INITIAL_ROWS, _PIVOTS = 512, 16  # each of these rows is measured against each pivot for the initial units
_TABLE_VALUES = 1 << 24  # the largest table of lower bounds
_MOST_PAIRS = 0.6  # If the bounds leave more than this share of the pairs, measuring them all is faster.


class DTW(Geometry):
    """Dynamic time warping ([Sakoe and Chiba 1978](https://doi.org/10.1109/TASSP.1978.1163055)).

    The distance is `min sqrt(sum |a_i - b_j|^2)`, where the sum runs over the pairs of times (i, j) of an
    alignment, and the minimum is over all alignments. A centre is one step of DTW barycentre averaging
    ([Petitjean et al. 2011](https://doi.org/10.1016/j.patcog.2010.09.013)): the mean of the rows, each
    aligned to its BMU.

    Args:
        band: The most steps by which an alignment may shift time. 0 is Euclidean, and None is no limit.
            A distance costs about `T * min(T, 2 * band)` operations.
        channels: For multivariate series, a row is `(T, channels)` flattened.

    Example:
        >>> early, late = torch.tensor([[0.0, 1, 0, 0]]), torch.tensor([[0.0, 0, 1, 0]])
        >>> DTW().distances(early, late).item(), DTW(band=0).distances(early, late).square().round().item()
        (0.0, 2.0)
    """

    compares_columns = True

    def __init__(self, band: int | None = None, channels: int = 1) -> None:
        super().__init__(missing=False)
        self.band = None if band is None else checks.count("band", band, minimum=0)
        self.channels = checks.count("channels", channels)

    def distances(self, x: Tensor, units: Tensor) -> Tensor:
        table = units.new_empty(len(x), len(units))
        for rows in chunks(len(x), 4 * units.numel(), x.device):
            if rows.stop - rows.start > len(units):  # the longer axis goes last, where it is vectorized
                table[rows] = self._between(x[None, rows], units[:, None]).T
            else:
                table[rows] = self._between(x[rows, None], units[None])
        return table

    def _search(self, units: Tensor, k: int) -> Query:
        """Measure a likely unit first, and then only the units whose lower bound is under its distance."""
        by_table = super()._search(units, k)
        # Pruning would force a GPU to synchronize.
        if k > 1 or not units.is_cpu or BINS * units.numel() > _TABLE_VALUES:
            return by_table
        series, _, band = self._series(units, units)
        lower_bounds, euclidean = cache(partial(LowerBounds, series, band)), Search(units)

        def bounded(x: Tensor) -> Tensor:
            bounds, likely = lower_bounds()(self._series(x, x)[0]), euclidean(x)
            limit = self._between(x, units[likely[:, 0]]).square_()[:, None] * (1 + 1e-5)
            rows, others = torch.where(bounds <= limit)
            if len(rows) > _MOST_PAIRS * bounds.numel():
                return by_table(x)
            table = bounds.fill_(torch.inf)
            for part in chunks(len(rows), 4 * x.shape[1], x.device):
                table[rows[part], others[part]] = self._between(x[rows[part]], units[others[part]])
            return table.argmin(1, keepdim=True)

        def search(x: Tensor) -> Tensor:
            if len(x) < BINS:  # The bounds' table would cost more than it saves.
                return by_table(x)
            return torch.cat([bounded(x[rows]) for rows in chunks(len(x), len(units), x.device)])

        return search

    def _paired(self, x: Tensor, units: Tensor) -> Tensor:
        return self._between(x, units)

    def move(self, units: Tensor, x: Tensor, fraction: Tensor) -> Tensor:
        sums, counts = self._aligned(x.expand_as(units), units)
        return units.lerp(sums / counts, fraction)

    def centres(self, cells: Cells) -> Centres:
        means, mass = cells.means(lambda x, bmus: torch.cat(self._aligned(x, cells.units[bmus]), 1))
        sums, counts = means.chunk(2, 1)
        return Centres(sums / counts, mass)

    def initial_units(self, x: Tensor, weight: Tensor, coordinates: Tensor, random: Random) -> Tensor:
        """Lay the lattice over an MDS embedding of the DTW distances, and give each unit the nearest row.

        The principal axes of the values would mostly capture timing, which this geometry ignores.
        """
        x = x[random.choice(weight, min(len(x), _INITIAL_ROWS))]
        pivots = x[:: 1 + len(x) // _PIVOTS]
        places = pivot_mds(self.distances(pivots, x).square()).T[:, : coordinates.shape[1]]
        places = (places / places.square().mean(0).sqrt()).nan_to_num_()
        return x[nearest(to_device(coordinates[:, : places.shape[1]], x.device), places)[:, 0]]

    def _between(self, a: Tensor, b: Tensor) -> Tensor:
        """The distances between rows `(*, D)` that broadcast."""
        a, b, band = self._series(a, b)
        if not (torch.is_grad_enabled() and (a.requires_grad or b.requires_grad)):
            return squared_dtw(a, b, band).sqrt()
        # The gradient is that of the Euclidean distance along the best path.
        pairs = torch.broadcast_shapes(a.shape, b.shape)[:-2]
        a, b = (series.flatten(0, -3) for series in torch.broadcast_tensors(a, b))
        i, j, valid = (field[..., None] for field in warping_paths(a.detach(), b.detach(), band))
        differences = (a.take_along_dim(i, 1) - b.take_along_dim(j, 1)) * valid
        return torch.linalg.vector_norm(differences, dim=(1, 2)).view(pairs)

    def _aligned(self, x: Tensor, units: Tensor) -> tuple[Tensor, Tensor]:
        """For each value of each unit, the sum and the number of its row's values that align with it."""
        x, units, band = self._series(x, units)
        i, j, valid = warping_paths(x, units, band)
        values = x.take_along_dim(i[..., None], 1).mT
        terms = torch.stack([values, torch.ones_like(values)]) * valid[:, None]
        sums, counts = plane_sums(terms, j[:, None], x.shape[1]).mT.flatten(2)
        return sums, counts

    def _series(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, int]:
        """Both as `(*, T, channels)`, and the band."""
        length, spare = divmod(a.shape[-1], self.channels)
        if spare:
            raise ValueError(f"rows of {a.shape[-1]} values do not divide into {self.channels} channels")
        shape = length, self.channels
        return a.unflatten(-1, shape), b.unflatten(-1, shape), length if self.band is None else self.band
