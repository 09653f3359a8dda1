"""Each cell's medoid under Euclidean distance, with lower bounds that prune most candidates."""

import torch
from torch import Tensor

from .cells import cell_sums, segment_argmin, segment_min
from .runtime import chunks

_BOUNDED_FEATURES = 48  # in more dimensions the bounds prune almost nothing, so they are skipped
_EXACT_ROWS = 16  # exact costs for this many rows per cell take as long as one round of bounds


class MedoidCosts:
    """A row's cost is its weighted mean distance to the rows of its cell.

    Args:
        x: float64 rows sorted by cell, each relative to a central point of its cell.
        weight: The rows' weights, which sum to 1 in each cell.
        cell: Each row's cell.
        sizes: The number of rows in each cell, all positive.
    """

    def __init__(self, x: Tensor, weight: Tensor, cell: Tensor, sizes: Tensor) -> None:
        self._weight, self._cell, self._sizes = weight, cell, sizes
        # Only the direction of an extreme outlier affects the ranking, so clamp its radius to keep precision.
        radius = x.norm(dim=1)
        typical = self._mean(radius.log().nan_to_num(neginf=0)) / self._mean((radius > 0).double())
        self._x = x * (1e5 * typical.exp()[cell] / radius).nan_to_num(1).clamp_(max=1)[:, None]

    def costs(self) -> Tensor:
        """Each row's cost, or infinity for a row that cannot be its cell's medoid."""
        x, cell, stop = self._x, self._cell, self._sizes.cumsum(0)
        start, squares = stop - self._sizes, x.square().sum(1)
        costs = torch.full_like(squares, torch.inf)
        candidates = self._candidates()
        # Keep only the first of duplicate rows.
        if x.shape[1] <= _BOUNDED_FEATURES and len(candidates) > 8 * _EXACT_ROWS * len(stop):
            keys = torch.cat([cell[candidates, None], x[candidates]], 1)
            distinct, inverse = keys.unique(dim=0, return_inverse=True)
            candidates = segment_min(candidates, inverse, len(distinct))
        for group in candidates.split(64):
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

    def _candidates(self) -> Tensor:
        """The rows that survive pruning: by a quadratic bound in round cells, and tangents in thin ones."""
        x, cell, count = self._x, self._cell, len(self._sizes)
        survivors = torch.arange(len(x), device=x.device)
        if x.shape[1] > _BOUNDED_FEATURES or len(x) < 8 * _EXACT_ROWS * count:
            return survivors
        radius = x.norm(dim=1)
        bound, probe = self._quadratic_bound(radius), segment_argmin(radius, cell, count)
        best_cost, stalled = torch.full_like(bound[:count], torch.inf), 0
        while len(survivors) > _EXACT_ROWS * count and stalled < 3:
            offsets = x - x[probe][cell]
            lengths = offsets.norm(dim=1)
            cost, gradient = self._mean(lengths), self._mean(offsets / lengths.clamp(min=1e-200)[:, None])
            best_cost, their_cell = best_cost.minimum(cost), cell[survivors]
            tangent = cost[their_cell] - (gradient[their_cell] * offsets[survivors]).sum(1)
            bound = bound.maximum(tangent)  # the cost is convex, so a tangent plane is a lower bound
            kept = bound <= best_cost[their_cell] * (1 + 1e-9)
            stalled = stalled + 1 if len(survivors) - int(kept.sum()) < _EXACT_ROWS * count else 0
            survivors, bound = survivors[kept], bound[kept]
            remaining = cell[survivors].bincount(minlength=count)
            probe = survivors[remaining.cumsum(0) - 1 - len(survivors) % remaining]  # pseudo-random
        return survivors

    def _quadratic_bound(self, radius: Tensor) -> Tensor:
        """A lower bound on each row's cost.

        Take a row at radius r along the unit vector u. Its distance from a point d, with |d| <= reach, is at
        least `r - u.d + (|d|^2 - (u.d)^2) / (2 (r + reach))`. Summed over the cell, that is one quadratic
        in d. Beyond `reach` it is extended linearly, which is valid because the cost is convex.
        """
        x, cell = self._x, self._cell
        innermost = segment_argmin(radius.where(radius > 0, torch.inf), cell, len(self._sizes))
        reach = (1.5 * radius[innermost] + 1e-100)[cell]
        unit, curvature = x / radius.clamp(min=1e-200)[:, None], 0.5 / (radius + reach)
        quadratic = self._mean(curvature)[cell] * radius.square()
        for column, offset in zip(unit.T, x.T, strict=True):
            quadratic -= (self._mean(unit * (column * curvature)[:, None])[cell] * x).sum(1).mul_(offset)
        linear = self._mean(radius)[cell] - (self._mean(unit)[cell] * x).sum(1)
        return linear + quadratic * (reach / radius).clamp_(max=1)

    def _mean(self, values: Tensor) -> Tensor:
        weight = self._weight if values.ndim == 1 else self._weight[:, None]
        return cell_sums(values * weight, self._cell, len(self._sizes))
