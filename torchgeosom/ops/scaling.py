"""Column scales that stray values do not move."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .statistics import median

_GOLDEN = (5**0.5 - 1) / 2
_TAIL = 3.0  # beyond this many standard deviations, a standardized value is compressed logarithmically
_NORMAL_WIDTH = 0.64  # of the densest quarter of a normal distribution, in standard deviations
_ROUNDING_STEPS = 32  # rounding errors move a result by at most this many steps of its floating-point type


class ColumnStatistics(NamedTuple):
    """Robust statistics of each column. Every field is `(D,)` float64."""

    mean: Tensor
    spread: Tensor  # the standard deviation; 0 for a column that is constant but for rounding errors
    width: Tensor  # the span of the densest quarter, which the distance between clusters does not inflate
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

        A flag, such as a category's, gets a step of `cluster_spread`, so that it cannot swamp the rest.
        """
        scales = self.spread.where(self.flag_step == 0, self.flag_step / self.cluster_spread())
        return scales.where(self.spread > 0, torch.inf)

    def cluster_spread(self) -> Tensor:
        """About the share of a typical column's spread that lies within a cluster."""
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

    Errors on both sides of 0 are left by subtracting numbers of unknown size, which is taken to be 1. Values
    that are a whole unit apart, such as times in seconds, always differ.
    """
    size = highest.abs().masked_fill((lowest < 0) & (highest > 0), 1)
    return highest - lowest < (_ROUNDING_STEPS * torch.finfo(torch.float32).eps / 2 * size).clamp(max=1)


def compress_tails(z: Tensor) -> Tensor:
    """Standardized values, nearly unchanged up to 2, and growing logarithmically beyond 3."""
    return (z / _TAIL).asinh() * _TAIL


def expand_tails(z: Tensor) -> Tensor:
    return (z / _TAIL).sinh() * _TAIL
