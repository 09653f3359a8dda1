"""Centring, scaling and PCA, applied to rows before clustering."""

import torch
from torch import Tensor

from ..data.randomness import Random
from ..ops.statistics import principal_axes
from ..saving import Fitted, empty

_MAX_AXES = 16  # more axes keep more variance, but make the density estimate too noisy
_SPATIAL = 3  # up to this many columns may be coordinates, whose proportions matter
_SPATIAL_RATIO = 100  # the ratio of spreads that suggests different units, for those
_RATIO = 8  # and for more columns
_TAIL = 3.0  # beyond this many standard deviations, a standardized column is compressed logarithmically
_EXACT_FEATURES = 256  # above this, PCA is randomized: faster, and approximate


class Preprocessor(Fitted):
    """Centres the columns, scales them if their units seem to differ, and keeps the leading principal axes.

    Attributes:
        centre: `(D,)`.
        scale: `(D,)`: what each column is divided by. It is infinite for a constant column.
        standardized: Whether each column has its own scale. If so, its tails are also compressed.
        axes: `(D, R)`.
    """

    centre: Tensor
    scale: Tensor
    standardized: Tensor
    axes: Tensor

    def __init__(self) -> None:
        super().__init__(centre=empty(), scale=empty(), standardized=torch.tensor(False), axes=empty())

    def fit(self, x: Tensor, weight: Tensor, scaling: str, random: Random) -> "Preprocessor":
        """Fit to rows with weights of sum 1."""
        offsets, weight = (x - x[0]).double(), weight.double()
        mean = weight @ offsets
        spread = (weight @ (offsets - mean).square()).sqrt()
        varied, widths = spread[spread > 0], _widths(offsets[:: 1 + len(x) // 2000])
        factor = _RATIO if len(varied) > _SPATIAL else _SPATIAL_RATIO
        differ = len(widths) > 1 and min(widths.max() / widths.min(), varied.max() / varied.min()) > factor
        standardize = scaling == "standard" or (scaling == "auto" and bool(differ))
        scale = spread if standardize else spread.amax().expand_as(spread)
        self.centre, self.scale = (x[0] + mean).to(x.dtype), scale.where(spread > 0, torch.inf).to(x.dtype)
        self.standardized = self.standardized.new_tensor(standardize)

        columns = (spread > 0).nonzero()[:, 0] if len(varied) else spread.new_zeros(1).long()
        if len(columns) <= _MAX_AXES:
            self.axes = (torch.arange(x.shape[1], device=x.device)[:, None] == columns).to(x.dtype)
        else:
            sketch = None
            if x.shape[1] > _EXACT_FEATURES:
                sketch = random.normal(x.shape[1], 3 * _MAX_AXES, dtype=x.dtype)
            variances, axes = principal_axes(self._scaled(x) * weight.sqrt().to(x.dtype)[:, None], sketch)
            self.axes = axes[:, : min(_MAX_AXES, int((variances > 1e-9 * variances[0]).sum()))].contiguous()
        return self

    def forward(self, x: Tensor) -> Tensor:
        return (self._scaled(x) @ self.axes).float()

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


def _widths(x: Tensor) -> Tensor:
    """The span of each column's densest quarter, where that is not 0.

    Unlike the standard deviation, it is not inflated by outliers or by the distance between clusters.
    """
    ordered, quarter = x.sort(0).values, max(1, len(x) // 4)
    widths = (ordered[quarter:] - ordered[:-quarter]).amin(0) if len(x) > 1 else x[0, :0]
    return widths[widths > 0]
