"""Centring, scaling and PCA, applied to rows before clustering."""

import torch
from torch import Tensor

from ..data.randomness import Random
from ..ops.scaling import ColumnStatistics, compress_tails, some_rows
from ..ops.statistics import principal_axes
from ..ops.sums.cells import cumsum
from ..saving import Fitted, empty
from .discrete import discrete_steps, unrelated_columns

MANY_AXES = 20  # in more axes, a few rows are everyone's neighbours, and a covariance needs too many rows

_MAX_AXES = 50  # more axes keep more detail, but also more noise, which hides the true neighbours
_KEPT_COLUMNS = 16  # Up to this many columns are used without PCA.
_SPATIAL = 3  # up to this many columns may be coordinates, whose proportions matter
_TABLE_COLUMNS = 32  # more columns than this may be pixels or an embedding, whose spreads vary in one unit
_RATIO = 8  # the ratio between the columns' spreads that suggests different units
_PROBE_ROWS = 256  # two scalings are compared on this many rows
_CLEAR_GAIN = 0.1  # a scaling is clearly better if it lowers the neighbourhoods' log radius by this much
_CONSTANT_SCALE = 1e-4  # a constant column's scale for anomalies, as a share of its value, or of 1 if more
_EXACT_FEATURES = 1024  # above this, PCA is randomized: faster, and approximate


class Preprocessor(Fitted):
    """Centres the columns, scales them if their units seem to differ, and keeps the leading principal axes.

    Constant columns are left out.

    Attributes:
        centre: `(D,)`.
        scale: `(D,)`: what each column is divided by. It is infinite for a column that is left out.
        unused_scale: `(D,)`: the scale on which a column that is left out can still make a row an anomaly.
            It is infinite for the other columns.
        standardized: Whether each column has its own scale. If so, its tails are also compressed.
        axes: `(D, R)`.
        compressed: Whether each row's distance from the centre is replaced by its square root. In many
            axes, rows near the centre would otherwise be the nearest neighbours of all the rest.
    """

    centre: Tensor
    scale: Tensor
    unused_scale: Tensor
    standardized: Tensor
    axes: Tensor
    compressed: Tensor

    def __init__(self) -> None:
        super().__init__(
            centre=empty(),
            scale=empty(),
            unused_scale=empty(),
            standardized=torch.tensor(False),
            axes=empty(),
            compressed=torch.tensor(False),
        )

    def fit(
        self, x: Tensor, weight: Tensor, scaling: str, random: Random, drop_unrelated: bool = False
    ) -> "Preprocessor":
        """Fit to complete rows `(N, D)`, whose weights sum to 1.

        With `drop_unrelated`, a discrete column is left out if it is unrelated to all the other columns.
        """
        every = ColumnStatistics.of(x, weight)
        used = every.spread > 0
        if drop_unrelated:
            used &= ~unrelated_columns(x, every)
        found = ColumnStatistics(*(statistic * used for statistic in every))
        standardize = scaling == "standard" or (scaling == "auto" and _units_differ(x, found))
        scale = found.scales() if standardize else found.spread.amax().where(used, torch.inf)
        if standardize:  # No discrete step may be wider than the spread within a cluster, as for flags.
            scale = scale.maximum(discrete_steps(x) / found.cluster_spread())
        self.centre, self.scale = every.mean.to(x.dtype), scale.to(x.dtype)
        unused = every.scales().where(every.spread > 0, _CONSTANT_SCALE * every.mean.abs().clamp(min=1))
        self.unused_scale = unused.masked_fill(used, torch.inf).to(x.dtype)
        self.standardized = self.standardized.new_tensor(standardize)

        columns = used.nonzero()[:, 0] if used.any() else used.new_zeros(1).long()
        if len(columns) <= _KEPT_COLUMNS:
            axes = torch.eye(len(columns), dtype=x.dtype, device=x.device)
        else:
            axes = _leading_axes(self._scaled(x)[:, columns], weight, random)
        self.axes = axes.new_zeros(len(used), axes.shape[1]).index_copy_(0, columns, axes)
        self.compressed = self.compressed.new_tensor(self.axes.shape[1] > MANY_AXES)
        return self

    def forward(self, x: Tensor) -> Tensor:
        x = (self._scaled(x) @ self.axes).float()
        return x.div_(x.norm(dim=1, keepdim=True).sqrt_().clamp_(min=1e-12)) if self.compressed else x

    def excess(self, x: Tensor) -> Tensor:
        """How far each row lies beyond three standard deviations, in the columns that are left out."""
        z = (x - self.centre).abs() / self.unused_scale
        z = z.nan_to_num(0)  # A gap is not unusual.
        return compress_tails((z - 3).clamp_(min=0)).norm(dim=1).float()

    def describe(self) -> str:
        """A one-line summary of the preprocessing."""
        varied, axes = int(self.scale.isfinite().sum()), self.axes.shape[1]
        text = "standardized, with compressed tails" if self.standardized else "one factor for all columns"
        if varied < len(self.scale):
            text += f"; {len(self.scale) - varied} constant or unrelated left out"
        if axes < varied:
            text += f"; reduced to {axes} principal axes"
        return text

    def _scaled(self, x: Tensor) -> Tensor:
        x = (x - self.centre) / self.scale
        return compress_tails(x) if self.standardized else x


def _units_differ(x: Tensor, found: ColumnStatistics) -> bool:
    """Whether some columns dominate because of their units, and not because they separate clusters.

    Among scalings of equal volume, rows are nearest to their neighbours under the one that makes their
    neighbourhoods round. So the units differ if standardizing brings neighbours nearer.
    """
    varied, flags = found.spread > 0, found.flag_step > 0
    numbers = varied & ~flags
    if numbers.sum() > _TABLE_COLUMNS:
        widths = found.width[found.width > 0].sort().values
        if not len(widths):
            return False
        if (found.flag_step > _RATIO * found.spread[numbers].median()).any():  # flags beside an embedding
            return True
        narrow = widths[len(widths) // 10].minimum(found.spread[varied].median())
        if widths[-1] <= _RATIO * narrow:
            return False
    elif flags.any():  # A flag cannot have the same unit as the numbers.
        return True
    if numbers.sum() < 2:
        return False
    spread = found.spread[numbers]
    z = (some_rows(x, _PROBE_ROWS)[:, numbers] - found.mean[numbers]) / spread
    gain = _log_radius(z * spread / spread.log().mean().exp()) - _log_radius(z)
    # If the gain is unclear, standardize only a narrow table whose widest column is far wider than its
    # narrowest, and has no clumps.
    suspect = _SPATIAL < len(spread) <= _TABLE_COLUMNS and spread.max() > _RATIO * spread.min()
    return gain > (-_CLEAR_GAIN if suspect and not _is_clumped(z[:, spread.argmax()]) else _CLEAR_GAIN)


def _is_clumped(z: Tensor) -> bool:
    """Whether the densest tenth of standardized values spans under half of a normal distribution's, 0.25."""
    ordered, tenth = z.sort().values, 1 + len(z) // 10
    return bool((ordered[tenth:] - ordered[:-tenth]).min() < 0.125)


def _log_radius(x: Tensor) -> float:
    """The mean log of the distance from a row to its fifth nearest."""
    x = x.unique(dim=0)
    distances = torch.cdist(x, x).topk(min(6, len(x)), largest=False).values[:, -1]
    return float(distances.log().mean())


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
