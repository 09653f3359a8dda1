"""The coordinates in which rows are clustered."""

import torch
from torch import Tensor

from ..data.randomness import Random
from ..ops.statistics import principal_axes
from ..state import Fitted, empty

_MOST_AXES = 16  # a density of more is noise at the sizes that are sampled
_UNLIKE = 100, 8  # the ratio of spreads that suggests different units, in few columns and in more
_TAIL = 3.0  # beyond so many deviations, a standardized column grows as a logarithm
_SPATIAL = 3  # up to so many columns may well be positions
_EXACT_FEATURES = 256


class Preprocessor(Fitted):
    """Centres the columns, scales them if their units seem to differ, and keeps the leading principal axes.

    Attributes:
        centre: `(D,)`.
        scale: `(D,)`: what each column is divided by. It is infinite for a constant column.
        standardized: Whether each column has its own scale. If so, its tails are also drawn in.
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
        factor = _UNLIKE[len(varied) > _SPATIAL]
        unlike = len(widths) > 1 and min(widths.max() / widths.min(), varied.max() / varied.min()) > factor
        standardize = scaling == "standard" or (scaling == "auto" and bool(unlike))
        scale = spread if standardize else spread.amax().expand_as(spread)
        self.centre, self.scale = (x[0] + mean).to(x.dtype), scale.where(spread > 0, torch.inf).to(x.dtype)
        self.standardized = self.standardized.new_tensor(standardize)

        columns = (spread > 0).nonzero()[:, 0] if len(varied) else spread.new_zeros(1).long()
        if len(columns) <= _MOST_AXES:
            self.axes = (torch.arange(x.shape[1], device=x.device)[:, None] == columns).to(x.dtype)
        else:
            sketch = (
                random.normal(x.shape[1], 3 * _MOST_AXES, dtype=x.dtype)
                if x.shape[1] > _EXACT_FEATURES
                else None
            )
            variances, axes = principal_axes(self._scaled(x) * weight.sqrt().to(x.dtype)[:, None], sketch)
            self.axes = axes[:, : min(_MOST_AXES, int((variances > 1e-9 * variances[0]).sum()))].contiguous()
        return self

    def forward(self, x: Tensor) -> Tensor:
        return (self._scaled(x) @ self.axes).float()

    def describe(self) -> str:
        """What it does to the columns, in words."""
        varied, axes = int(self.scale.isfinite().sum()), self.axes.shape[1]
        steps = [
            "each column standardized, with its tails drawn in"
            if self.standardized
            else "one factor for all columns"
        ]
        steps += [f"{len(self.scale) - varied} constant left out"] * (varied < len(self.scale))
        return "; ".join(steps + [f"reduced to {axes} principal axes"] * (axes < varied))

    def _scaled(self, x: Tensor) -> Tensor:
        x = (x - self.centre) / self.scale
        return x.div_(_TAIL).asinh_().mul_(_TAIL) if self.standardized else x


def _widths(x: Tensor) -> Tensor:
    """The span of each column's densest quarter, where that is not 0.

    Unlike a deviation, it is not widened by the gaps between clusters, or by an outlier.
    """
    ordered, quarter = x.sort(0).values, max(1, len(x) // 4)
    widths = (ordered[quarter:] - ordered[:-quarter]).amin(0) if len(x) > 1 else x[0, :0]
    return widths[widths > 0]
