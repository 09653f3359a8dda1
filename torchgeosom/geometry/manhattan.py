"""Manhattan distance."""

from torch import Tensor

from ..data.cells import Cells, Centres
from ..ops.runtime import is_exporting
from ..ops.search.euclidean import exact_distances, search_by_kernel
from ..ops.sync import any_without_sync
from .base import Geometry, Query
from .euclidean import paired_norm


class Manhattan(Geometry):
    """The sum of absolute differences. A centre is a median, for which an epoch's rows are held in memory.

    With `missing`, a row is measured over the features that it has, scaled up to the full number.

    Example:
        >>> import torch
        >>> Manhattan().distances(torch.tensor([[3.0, 4]]), torch.zeros(1, 2)).tolist()
        [[7.0]]
    """

    median_centres = True

    def distances(self, x: Tensor, units: Tensor) -> Tensor:
        if is_exporting():  # ONNX has no cdist
            return paired_norm(x[:, None], units, 1, self.missing)
        x, units = self._shared_columns(x, units)
        if not (self.missing and any_without_sync(x.sum().isnan())):
            return exact_distances(units, x, 1).T
        present, total = (~x.isnan()).to(x.dtype), x.new_zeros(len(units), len(x))
        columns = zip(x.nan_to_num().T.contiguous(), present.T.contiguous(), units.T, strict=True)
        for values, counts, unit_values in columns:
            total.addcmul_((values - unit_values[:, None]).abs_(), counts)
        return (total / present.mean(1)).T

    def centres(self, cells: Cells) -> Centres:
        return cells.medians()

    def _search(self, units: Tensor, k: int) -> Query:
        by_distances = super()._search(units, k)

        def search(x: Tensor) -> Tensor:
            found = search_by_kernel(x, units, k, self.missing, order=1)
            return by_distances(x) if found is None else found

        return search

    def _paired(self, x: Tensor, units: Tensor) -> Tensor:
        return paired_norm(x, units, 1, self.missing)
