"""Exact weighted medians of groups that share their rows, as a map's neighbourhoods do."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..runtime import chunks
from ..statistics import sort_nan_last
from ..sums.cells import cumsum, plane_sums
from .by_cell import BALANCED


def shared_medians(
    x: Tensor,
    weight: Tensor,
    cells: Tensor,
    count: int,
    share: Callable[[Tensor, Tensor], Tensor],
    smooth: Callable[[Tensor], Tensor],
) -> tuple[Tensor, Tensor]:
    """For each of `count` groups, each column's weighted median, where every row counts for every group.

    Row n weighs `weight[n] * share(i, cells[n])` for group i, and a NaN weighs nothing. Each sorted column
    is split into runs. Smoothing the runs' total weights locates the run that holds a group's median, and
    only that run is scanned, so a column costs about `count * sqrt(N)` instead of `count * N`.

    Args:
        x: Rows, `(N, D)`.
        weight: `(N,)` float64.
        cells: `(N,)`.
        count: The number of cells, and of groups.
        share: Gives the float64 shares for tensors of groups and cells that broadcast.
        smooth: Multiplies `(count, F)` by the table of shares.

    Returns:
        The medians, and the total weight for each, both `(count, D)`.
    """
    length = math.isqrt(len(x) - 1) + 1
    runs = -(-len(x) // length)
    group = torch.arange(count, device=x.device)[:, None, None]
    medians, mass = x.new_empty(count, x.shape[1]), weight.new_empty(count, x.shape[1])
    for columns in chunks(x.shape[1], max(len(x), count * length), x.device):
        values, order = sort_nan_last(x.T[columns].contiguous(), 1)
        weights, run_cells, values = (
            pad(plane, (0, runs * length - len(x))).unflatten(1, (runs, length))
            for plane in (weight[order] * ~values.isnan(), cells[order], values.nan_to_num())
        )
        sums = plane_sums(weights, run_cells, count)
        cum_weight = cumsum(smooth(sums.flatten(0, 1).T.contiguous()).view(count, -1, runs))
        mass[:, columns] = total = cum_weight[..., -1]

        column = torch.arange(len(values), device=x.device)
        ends = []
        for half in total[..., None] * (0.5 - BALANCED), total[..., None] * (0.5 + BALANCED):
            run = torch.searchsorted(cum_weight, half).clamp_(max=runs - 1)
            before = cum_weight.gather(2, (run - 1).clamp_(min=0)) * (run > 0)
            at = column, run[..., 0]
            within = cumsum(share(group, run_cells[at]) * weights[at])
            ends.append(values[*at, torch.searchsorted(within, half - before)[..., 0].clamp_(max=length - 1)])
        medians[:, columns] = ends[0].lerp(ends[1], 0.5)
    return medians, mass
