"""Centring, scaling and PCA, applied to rows before clustering."""

import math

import torch
from torch import Tensor

from ..data.randomness import Random
from ..ops.cells import cumsum
from ..ops.statistics import median, principal_axes
from ..saving import Fitted, empty

MANY_AXES = 20  # beyond this, hubs arise, and a covariance has too few rows for each of its parameters

_MAX_AXES = 50  # more axes keep more detail, and more of the noise that blurs who is nearest
_KEPT_COLUMNS = 16  # up to this many are used as they are
_ORDERED_ROWS = 1000  # that are sorted, for quantiles
_SPATIAL = 3  # up to this many columns may be coordinates, whose proportions matter
_SPATIAL_RATIO = 100  # the ratio of spreads that suggests different units, for those
_RATIO = 8  # and for more columns
_TAIL = 3.0  # beyond this many standard deviations, a standardized column is compressed logarithmically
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

    def fit(self, x: Tensor, weight: Tensor, scaling: str, random: Random) -> "Preprocessor":
        """Fit to rows with weights of sum 1."""
        offsets, weight = (x - median(x[:64])).double(), weight.double()
        ordered = offsets[:: 1 + len(x) // _ORDERED_ROWS].sort(0).values
        mean, spread = _robust_moments(offsets, ordered, weight)
        standardize = scaling == "standard" or (scaling == "auto" and _units_differ(ordered, spread))
        scale = spread if standardize else spread.amax().expand_as(spread)
        self.centre = (median(x[:64]) + mean).to(x.dtype)
        self.scale = scale.where(spread > 0, torch.inf).to(x.dtype)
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
        return x.div_(_TAIL).asinh_().mul_(_TAIL) if self.standardized else x


def _robust_moments(x: Tensor, ordered: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean and standard deviation, once stray values are pulled in.

    A value is stray if it lies beyond the central 99% of its column by more than that range's own width.
    """
    tail = math.ceil(len(ordered) / 200) if len(ordered) >= 20 else 0
    low, high = ordered[tail], ordered[-1 - tail]
    margin = (high - low).where(high > low, torch.inf)
    x = x.clamp(low - margin, high + margin)
    mean = weight @ x
    spread = (weight @ x.sub_(mean).square_()).sqrt()
    return mean, spread


def _units_differ(ordered: Tensor, spread: Tensor) -> bool:
    varied, widths = spread[spread > 0], _widths(ordered).sort().values
    if not len(widths):
        return False
    if (
        len(varied) > _SPATIAL and widths[-1] > _RATIO * varied.median()
    ):  # as beside ratings, which have no width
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


def _widths(ordered: Tensor) -> Tensor:
    """The span of each column's densest quarter, where that is not 0.

    Unlike the standard deviation, it is not inflated by outliers or by the distance between clusters.
    """
    quarter = max(1, len(ordered) // 4)
    widths = (ordered[quarter:] - ordered[:-quarter]).amin(0) if len(ordered) > 1 else ordered[0, :0]
    return widths[widths > 0]
