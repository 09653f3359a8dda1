"""Column scales that stray values do not move."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .cells import cell_sums
from .statistics import median

_ORDERED_ROWS = 1000  # that are sorted, for quantiles
_TAIL = 3.0  # beyond this many standard deviations, a standardized value is compressed logarithmically
_NORMAL_WIDTH = 0.64  # of the densest quarter of a normal distribution, in standard deviations


class ColumnStatistics(NamedTuple):
    """Each is `(D,)` float64."""

    mean: Tensor
    spread: Tensor  # the standard deviation
    width: Tensor  # the span of the densest quarter, which the distance between clusters does not inflate
    flag_step: Tensor  # for a column of two values, their difference; else 0

    @staticmethod
    def of(x: Tensor, weight: Tensor) -> "ColumnStatistics":
        """Of complete rows, with weights of sum 1, once stray values are pulled in.

        A value is stray if it lies beyond the central 99% of its column by more than that range's own width.
        """
        origin, weight = median(x[:64]), weight.double()
        x = (x - origin).double()
        ordered = x[:: 1 + len(x) // _ORDERED_ROWS].sort(0).values
        tail = math.ceil(len(ordered) / 200) if len(ordered) >= 20 else 0
        low, high = ordered[tail], ordered[-1 - tail]
        margin = (high - low).where(high > low, torch.inf)
        mean = weight @ x.clamp_(low - margin, high + margin)
        spread = (weight @ x.sub_(mean).square_()).sqrt()
        quarter = min(max(1, len(ordered) // 4), len(ordered) - 1)
        width = (ordered[quarter:] - ordered[: len(ordered) - quarter]).amin(0)
        two_values = (ordered.diff(dim=0) > 0).sum(0) == 1
        return ColumnStatistics(origin + mean, spread, width, (ordered[-1] - ordered[0]) * two_values)

    def scales(self, groups: Tensor) -> Tensor:
        """What to divide by for a variance of 1. Columns with one number in `groups` `(D,)` share a scale.

        A flag, such as a category's, gets a step of `cluster_spread`, so that it cannot swamp the rest.
        """
        varied = (self.spread > 0).double()
        sums = cell_sums(
            torch.stack([self.spread.square(), varied, torch.ones_like(varied)], 1), groups, len(groups)
        )
        shared, alone = (sums[:, 0] / sums[:, 1]).sqrt()[groups], sums[:, 2][groups] == 1
        scales = shared.where(~(alone & (self.flag_step > 0)), self.flag_step / self.cluster_spread())
        return scales.where(self.spread > 0, torch.inf)

    def cluster_spread(self) -> Tensor:
        """About the share of a typical column's spread that lies within a cluster."""
        shares = (self.width / (_NORMAL_WIDTH * self.spread)).where(self.width > 0, torch.nan)
        return median(shares[:, None])[0].nan_to_num(1).clamp(0.05, 1)


def compress_tails(z: Tensor) -> Tensor:
    """Standardized values, nearly unchanged up to 2, and growing logarithmically beyond 3."""
    return (z / _TAIL).asinh() * _TAIL


def expand_tails(z: Tensor) -> Tensor:
    return (z / _TAIL).sinh() * _TAIL
