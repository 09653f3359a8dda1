"""Centring, scaling and PCA, applied to rows before clustering."""

import torch
from torch import Tensor

from ..data.randomness import Random
from ..ops.scaling import ColumnStatistics, compress_tails
from ..ops.statistics import principal_axes
from ..ops.sums.cells import cumsum
from ..saving import Fitted, empty

MANY_AXES = 20  # beyond this, hubs arise, and a covariance has too few rows for each of its parameters

_MAX_AXES = 50  # more axes keep more detail, and more of the noise that blurs who is nearest
_KEPT_COLUMNS = 16  # up to this many are used as they are
_SPATIAL = 3  # up to this many columns may be coordinates, whose proportions matter
_SPATIAL_RATIO = 50  # the ratio of spreads that suggests different units, for those
_RATIO = 8  # and for more columns
_EXACT_FEATURES = 1024  # above this, PCA is randomized: faster, and approximate


class Preprocessor(Fitted):
    """Centres the columns, scales them if their units seem to differ, and keeps the leading principal axes.

    Attributes:
        centre: `(D,)`.
        scale: `(D,)`: what each column is divided by. It is infinite for a constant column.
        standardized: Whether each column has its own scale. If so, its tails are also compressed.
        axes: `(D, R)`.
        compressed: Whether each row's distance from the centre is replaced by its square root. In many
            axes, rows near the centre would otherwise be the nearest neighbours of all the rest.
    """

    centre: Tensor
    scale: Tensor
    standardized: Tensor
    axes: Tensor
    compressed: Tensor

    def __init__(self) -> None:
        super().__init__(
            centre=empty(),
            scale=empty(),
            standardized=torch.tensor(False),
            axes=empty(),
            compressed=torch.tensor(False),
        )

    def fit(self, x: Tensor, weight: Tensor, scaling: str, random: Random, mixed: bool) -> "Preprocessor":
        """Fit to complete rows with weights of sum 1. `mixed` tells whether some columns are categories."""
        found = ColumnStatistics.of(x, weight)
        spread = found.spread
        standardize = scaling == "standard" or (scaling == "auto" and (mixed or _units_differ(found)))
        scale = found.scales() if standardize else spread.amax().where(spread > 0, torch.inf)
        self.centre, self.scale = found.mean.to(x.dtype), scale.to(x.dtype)
        self.standardized = self.standardized.new_tensor(standardize)

        columns = (spread > 0).nonzero()[:, 0] if spread.any() else spread.new_zeros(1).long()
        if len(columns) <= _KEPT_COLUMNS:
            self.axes = (torch.arange(x.shape[1], device=x.device)[:, None] == columns).to(x.dtype)
        else:
            self.axes = _leading_axes(self._scaled(x), weight, random)
        self.compressed = self.compressed.new_tensor(self.axes.shape[1] > MANY_AXES)
        return self

    def forward(self, x: Tensor) -> Tensor:
        x = (self._scaled(x) @ self.axes).float()
        return x.div_(x.norm(dim=1, keepdim=True).sqrt_().clamp_(min=1e-12)) if self.compressed else x

    def describe(self) -> str:
        """A one-line summary of the preprocessing."""
        varied, axes = int(self.scale.isfinite().sum()), self.axes.shape[1]
        text = "standardized, with compressed tails" if self.standardized else "one factor for all columns"
        if varied < len(self.scale):
            text += f"; {len(self.scale) - varied} constant left out"
        if axes < varied:
            text += f"; reduced to {axes} principal axes"
        return text

    def _scaled(self, x: Tensor) -> Tensor:
        x = (x - self.centre) / self.scale
        return compress_tails(x) if self.standardized else x


def _units_differ(found: ColumnStatistics) -> bool:
    varied, widths = found.spread[found.spread > 0], found.width[found.width > 0].sort().values
    if not len(widths):
        return False
    if len(varied) > _SPATIAL and widths[-1] > _RATIO * varied.median():  # beside ratings, of no width
        return True
    narrow = widths[len(widths) // 10]  # of many columns, the very narrowest is so by chance
    factor = _RATIO if len(varied) > _SPATIAL else _SPATIAL_RATIO
    return bool(min(widths[-1] / narrow, varied.max() / varied.min()) > factor)


def _leading_axes(x: Tensor, weight: Tensor, random: Random) -> Tensor:
    """Up to 50 principal axes; or up to three, if those hold nearly all of the variance."""
    lengths = x.norm(dim=1, keepdim=True)
    shrink = (5 * lengths.median() / lengths).nan_to_num(1).clamp(max=1)  # so that no stray row sets the axes
    sketch = random.normal(x.shape[1], 2 * _MAX_AXES, dtype=x.dtype) if x.shape[1] > _EXACT_FEATURES else None
    x = x * (shrink.where(shrink > 0, 1) * weight.sqrt().to(x.dtype)[:, None])
    variances, axes = principal_axes(x, sketch, steps=3)
    needed = int((cumsum(variances) < 0.99 * x.square().sum()).sum()) + 1
    count = needed if needed <= _SPATIAL else min(_MAX_AXES, int((variances > 1e-9 * variances[0]).sum()))
    return axes[:, :count].contiguous()
