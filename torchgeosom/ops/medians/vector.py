"""The costs from which each cell's vector median is chosen under Euclidean distance."""

import torch
from torch import Tensor

from ..runtime import chunks
from ..sums.cells import cell_sums

_CANDIDATES = 64  # the rows that are measured against their cells in one matrix product


def mean_distances(x: Tensor, weight: Tensor, cell: Tensor, sizes: Tensor) -> Tensor:
    """Each row's weighted mean distance from the rows of its cell. The time is quadratic in a cell's size.

    Args:
        x: float64 rows sorted by cell, each relative to a central point of its cell.
        weight: The rows' weights, which sum to 1 in each cell.
        cell: Each row's cell.
        sizes: The number of rows in each cell, all positive.
    """
    # An extreme outlier affects the ranking by its direction alone, so clamp its radius to keep precision.
    radius, count = x.norm(dim=1), len(sizes)
    log_radius = cell_sums(weight * radius.log().nan_to_num(neginf=0), cell, count)
    typical = (log_radius / cell_sums(weight * (radius > 0), cell, count)).exp()
    x = x * (1e5 * typical[cell] / radius).nan_to_num(1).clamp_(max=1)[:, None]

    squares, costs, stop = x.square().sum(1), torch.zeros_like(weight), sizes.cumsum(0)
    for start in range(0, len(x), _CANDIDATES):
        group = slice(start, start + _CANDIDATES)
        first, last = int((stop - sizes)[cell[start]]), int(stop[cell[group][-1]])
        for part in chunks(last - first, 4 * _CANDIDATES, x.device):
            rows = slice(first + part.start, first + part.stop)
            norms = squares[group, None] + squares[rows]
            table = norms.addmm(x[group], x[rows].T, alpha=-2)
            table.masked_fill_((table < norms.mul_(1e-13)) | (cell[group, None] != cell[rows]), 0)
            costs[group] += table.sqrt_() @ weight[rows]
    return costs
