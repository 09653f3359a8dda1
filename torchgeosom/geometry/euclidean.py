"""Euclidean distance."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..ops.runtime import is_exporting, widen
from ..ops.search.euclidean import Search
from ..ops.statistics import median
from ..ops.sync import any_without_sync
from ..parts import is_built_in
from .base import Geometry, Query


class Euclidean(Geometry):
    """Straight-line distance. A centre is a mean.

    With `missing`, a row is measured over the features that it has, scaled up to the full number.

    Example:
        >>> Euclidean().distances(torch.tensor([[3.0, 4]]), torch.zeros(1, 2)).tolist()
        [[5.0]]
    """

    @property
    def is_linear(self) -> bool:
        return self.has_mean_centres and not self.missing and is_built_in(self, "distances", "search")

    def distances(self, x: Tensor, units: Tensor) -> Tensor:
        # To avoid cancellation in the matrix product, the points are centred, and it is taken in float64.
        x, units = self._shared_columns(x, units)
        x, units, dtype = widen(self.project(x)), widen(self.project(units)), units.dtype
        centre = median(units.detach())
        x, units = x - centre, units - centre
        if not (self.missing or is_exporting()):  # ONNX has no cdist
            return torch.cdist(x, units).to(dtype)
        present = ~x.isnan()
        x, present = x.where(present, 0), widen(present)
        squares = torch.cat([present, x], 1) @ torch.cat([units.square(), -2 * units], 1).T
        squares = (squares + x.square().sum(1, keepdim=True)) / present.mean(1, keepdim=True)
        # The clamp keeps the gradient finite at 0.
        return (
            squares.clamp(min=torch.finfo(squares.dtype).tiny).sqrt().masked_fill(squares <= 0, 0).to(dtype)
        )

    def search_with_errors(self, units: Tensor, k: int) -> Callable[[Tensor, Tensor], Tensor]:
        if not self.allows_scaling:
            return super().search_with_errors(units, k)
        search, known = Search(units.nan_to_num(), k, missing=True), ~units[0].isnan()
        return lambda x, precision: search(x, precision * known)

    def _paired(self, x: Tensor, units: Tensor) -> Tensor:
        return paired_norm(self.project(x), self.project(units), 2, self.missing)

    def _search(self, units: Tensor, k: int) -> Query:
        searches = [Search(self.project(units), k, missing) for missing in (False, True)[: 1 + self.missing]]
        return lambda x: searches[self._has_missing(x)](self.project(x))

    def _has_missing(self, x: Tensor) -> bool:
        return self.missing and any_without_sync(x.sum().isnan())


def paired_norm(x: Tensor, units: Tensor, order: int, missing: bool) -> Tensor:
    """The norm of `x - units`; with `missing`, over the features that both have, scaled up to all."""
    if not missing:
        return torch.linalg.vector_norm(x - units, order, dim=-1)
    present = ~(x - units).isnan()
    norm = torch.linalg.vector_norm((x - units).where(present, 0), order, dim=-1)
    return norm * (x.shape[-1] / present.sum(-1).to(x.dtype)) ** (1 / order)
