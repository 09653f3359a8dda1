"""The member of each cell with the least summed Euclidean distance to the rest, without trying them all."""

import torch
from torch import Tensor

from .cells import cell_sums, segment_argmin, segment_min
from .runtime import chunks

_BOUNDED_FEATURES = 48  # with more, members are all about as central, and bounds rule none out
_FEW = 16  # measuring this many members of each cell costs as much as a bound


class Centrality:
    """A member's cost is its mean distance to its cell. Lower bounds on it rule most members out.

    Args:
        x: float64 rows that stand cell by cell, each relative to a point in the middle of its cell.
        weight: Of sum 1 in each cell.
        cell: Each row's cell.
        sizes: The rows in each cell, none 0.
    """

    def __init__(self, x: Tensor, weight: Tensor, cell: Tensor, sizes: Tensor) -> None:
        self._x, self._weight, self._cell, self._sizes = x, weight, cell, sizes
        # A very remote row pulls by its direction alone, so it is brought in, where it drowns no difference.
        radius = x.norm(dim=1)
        typical = self._mean(radius.log().nan_to_num(neginf=0)) / self._mean((radius > 0).double())
        self._x = x * (1e5 * typical.exp()[cell] / radius).nan_to_num(1).clamp_(max=1)[:, None]

    def costs(self) -> Tensor:
        """Each row's cost, or infinity for a row that cannot have its cell's least."""
        x, cell, stop = self._x, self._cell, self._sizes.cumsum(0)
        start, squares = stop - self._sizes, x.square().sum(1)
        costs = torch.full_like(squares, torch.inf)
        rivals = self._contenders()
        # Of equal rows, the first will do.
        if x.shape[1] <= _BOUNDED_FEATURES and len(rivals) > 8 * _FEW * len(stop):
            kinds, kind = torch.cat([cell[rivals, None], x[rivals]], 1).unique(dim=0, return_inverse=True)
            rivals = segment_min(rivals, kind, len(kinds))
        for group in rivals.split(64):
            first, last = int(start[cell[group[0]]]), int(stop[cell[group[-1]]])
            total = squares.new_zeros(len(group))
            for part in chunks(last - first, 4 * len(group), x.device):
                rows = slice(first + part.start, first + part.stop)
                norms = squares[group, None] + squares[rows]
                table = norms.addmm(x[group], x[rows].T, alpha=-2)
                table.masked_fill_((table < norms.mul_(1e-13)) | (cell[group, None] != cell[rows]), 0)
                total += table.sqrt_() @ self._weight[rows]
            costs[group] = total
        return costs

    def _contenders(self) -> Tensor:
        """A paraboloid rules out most of a round cell, and tangent planes most of a thin one."""
        x, cell, count = self._x, self._cell, len(self._sizes)
        alive = torch.arange(len(x), device=x.device)
        if x.shape[1] > _BOUNDED_FEATURES or len(x) < 8 * _FEW * count:
            return alive
        radius = x.norm(dim=1)
        bound, probe = self._paraboloid(radius), segment_argmin(radius, cell, count)
        least, idle = torch.full_like(bound[:count], torch.inf), 0
        while len(alive) > _FEW * count and idle < 3:
            offsets = x - x[probe][cell]
            lengths = offsets.norm(dim=1)
            cost, slope = self._mean(lengths), self._mean(offsets / lengths.clamp(min=1e-200)[:, None])
            least, own = least.minimum(cost), cell[alive]
            bound = bound.maximum(cost[own] - (slope[own] * offsets[alive]).sum(1))  # the cost is convex
            kept = bound <= least[own] * (1 + 1e-9)
            idle = idle + 1 if len(alive) - int(kept.sum()) < _FEW * count else 0
            alive, bound = alive[kept], bound[kept]
            left = cell[alive].bincount(minlength=count)
            probe = alive[left.cumsum(0) - 1 - len(alive) % left]  # as good as one at random
        return alive

    def _paraboloid(self, radius: Tensor) -> Tensor:
        """A lower bound on each row's cost.

        Take a member at radius r along the unit vector u. Its distance from a point d, with |d| <= reach, is
        at least `r - u.d + (|d|^2 - (u.d)^2) / (2 (r + reach))`. Summed over the cell, that is one quadratic
        in d. Beyond the reach, the cost's convexity continues it along a straight line.
        """
        x, cell = self._x, self._cell
        innermost = segment_argmin(radius.where(radius > 0, torch.inf), cell, len(self._sizes))
        reach = (1.5 * radius[innermost] + 1e-100)[cell]
        unit, bend = x / radius.clamp(min=1e-200)[:, None], 0.5 / (radius + reach)
        curve = self._mean(bend)[cell] * radius.square()
        for column, offset in zip(unit.T, x.T, strict=True):
            curve -= (self._mean(unit * (column * bend)[:, None])[cell] * x).sum(1).mul_(offset)
        plane = self._mean(radius)[cell] - (self._mean(unit)[cell] * x).sum(1)
        return plane + curve * (reach / radius).clamp_(max=1)

    def _mean(self, values: Tensor) -> Tensor:
        weight = self._weight if values.ndim == 1 else self._weight[:, None]
        return cell_sums(values * weight, self._cell, len(self._sizes))
