"""Column scales that are robust to outliers."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .statistics import median

_GOLDEN = (5**0.5 - 1) / 2
_TAIL = 3.0  # beyond this many standard deviations, a standardized value is compressed logarithmically
_NORMAL_WIDTH = 0.64  # The densest quarter of a normal distribution is this many standard deviations wide.
_ROUNDING_STEPS = 32  # rounding errors move a result by at most this many steps of its floating-point type


class ColumnStatistics(NamedTuple):
    """Robust statistics of each column. Every field is `(D,)` float64."""

    mean: Tensor
    spread: Tensor  # the standard deviation; 0 for a column that is constant but for rounding errors
    # the shortest range that holds a quarter of the values; gaps between clusters do not widen it
    width: Tensor
    flag_step: Tensor  # for a column of two values, their difference; else 0

    @staticmethod
    def of(x: Tensor, weight: Tensor) -> "ColumnStatistics":
        """The statistics of complete rows `(N, D)` with weights `(N,)`. Rows of weight 0 are left out.

        Stray values are clamped first. A value is stray if it lies beyond the central 99% of its column by
        more than that range's own width.
        """
        if not weight.all():
            x, weight = x[weight > 0], weight[weight > 0]
        origin, weight = median(x[:64]), weight.double() / weight.double().sum()
        x = (x - origin).double()
        ordered = some_rows(x).sort(0).values
        tail = math.ceil(len(ordered) / 200) if len(ordered) >= 20 else 0
        low, high = ordered[tail], ordered[-1 - tail]
        margin = (high - low).where(high > low, torch.inf)
        mean = weight @ x.clamp_(low - margin, high + margin)
        lowest, highest = x.aminmax(dim=0)
        two_values = ((x == lowest) | (x == highest)).all(0)
        spread = (weight @ x.sub_(mean).square_()).sqrt()
        quarter = min(max(1, len(ordered) // 4), len(ordered) - 1)
        width = (ordered[quarter:] - ordered[: len(ordered) - quarter]).amin(0)
        # Rounding errors have a narrow range, and take the same few values again and again.
        (narrow,) = torch.where(_within_rounding(origin + lowest, origin + highest))
        values = 1 + (ordered[:, narrow].diff(dim=0) > 0).sum(0)
        varied = torch.ones_like(two_values)
        varied[narrow] = values > min(_ROUNDING_STEPS, len(ordered) // 2)
        flag_step = (highest - lowest) * two_values
        return ColumnStatistics(origin + mean, spread * varied, width * varied, flag_step * varied)

    def scales(self) -> Tensor:
        """What to divide each column by for a variance of 1. It is infinite for a constant column.

        A flag (a column of two values, such as a one-hot category) is scaled so that its values lie
        `cluster_spread` apart. It would otherwise dominate the distances.
        """
        scales = self.spread.where(self.flag_step == 0, self.flag_step / self.cluster_spread())
        return scales.where(self.spread > 0, torch.inf)

    def cluster_spread(self) -> Tensor:
        """Estimate a typical column's spread within one cluster, as a share of its overall spread."""
        shares = (self.width / (_NORMAL_WIDTH * self.spread)).where(self.width > 0, torch.nan)
        return median(shares[:, None])[0].nan_to_num(1).clamp(0.05, 1)


def some_rows(x: Tensor, count: int = 1000) -> Tensor:
    """Up to `count` rows, one from each equal part of `x`. An even stride could miss every second group."""
    if len(x) <= count:
        return x
    parts = torch.arange(count + 1, device=x.device)
    starts = parts * len(x) // count
    return x[starts[:-1] + (parts[:-1] * _GOLDEN % 1 * starts.diff()).long()]


def _within_rounding(lowest: Tensor, highest: Tensor) -> Tensor:
    """Whether a range is as narrow as float32's rounding errors, which survive a cast or a text file.

    A range around 0 may be the error of a subtraction, whose operands are assumed to be of size 1. A range of
    1 or more, such as that of times in seconds, never counts as rounding.
    """
    size = highest.abs().masked_fill((lowest < 0) & (highest > 0), 1)
    return highest - lowest < (_ROUNDING_STEPS * torch.finfo(torch.float32).eps / 2 * size).clamp(max=1)


def compress_tails(z: Tensor) -> Tensor:
    """Standardized values, nearly unchanged up to 2, and growing logarithmically beyond 3."""
    return (z / _TAIL).asinh() * _TAIL


def expand_tails(z: Tensor) -> Tensor:
    return (z / _TAIL).sinh() * _TAIL
