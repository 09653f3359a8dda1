"""Manhattan distance."""

import torch
from torch import Tensor

from ..data.cells import Cells, Centres
from ..ops.runtime import is_exporting
from ..ops.search import exact_distances, search_by_kernel
from ..ops.statistics import median
from ..ops.sync import any_without_sync
from ..parts import fast_path
from .base import Geometry, OnlineStep, Query
from .euclidean import paired_norm


class Manhattan(Geometry):
    """The sum of absolute differences. A centre is a median, for which an epoch's rows are held in memory.

    With `missing`, a row is measured over the features that it has, scaled up to the full number.
    """

    def distances(self, x: Tensor, units: Tensor) -> Tensor:
        if is_exporting():  # ONNX has no cdist
            return paired_norm(x[:, None], units, 1, self.missing)
        if not (self.missing and any_without_sync(x.sum().isnan())):
            return exact_distances(units, x, 1).T
        present, total = (~x.isnan()).to(x.dtype), x.new_zeros(len(units), len(x))
        columns = zip(x.nan_to_num().T.contiguous(), present.T.contiguous(), units.T, strict=True)
        for values, counts, unit_values in columns:
            total.addcmul_((values - unit_values[:, None]).abs_(), counts)
        return (total / present.mean(1)).T

    def centres(self, cells: Cells) -> Centres:
        return cells.medians()

    @fast_path("distances")
    def search(self, units: Tensor, k: int) -> Query:
        by_distances = super().search(units, k)

        def search(x: Tensor) -> Tensor:
            found = search_by_kernel(x, units, k, self.missing, order=1)
            return by_distances(x) if found is None else found

        return search

    @fast_path("distances")
    def paired(self, x: Tensor, units: Tensor) -> Tensor:
        return paired_norm(x, units, 1, self.missing)

    @fast_path("move")
    def online_step(self, units: Tensor, x: Tensor, moving: int) -> OnlineStep:
        """Step by the sign of each difference, times the feature's mean deviation, which finds the median."""
        points = torch.cat([x, units])
        deviation = (points - median(points)).abs().nanmean(0)

        def apply(rates: Query, row: Tensor) -> None:
            units.addcmul_(
                rates(self.paired(row, units)), (row - units).nan_to_num_().sign_().mul_(deviation)
            )

        return OnlineStep((x,), apply)
