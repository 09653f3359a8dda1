"""Weighted statistics of the values in each cell of a partition. NaN is left out, and an empty cell is NaN.

Each function takes `values` `(N, F)`, their `weight` `(N,)` or None, their `cells` `(N,)`, and the number of
cells, K.
"""

import torch
from torch import Tensor

from ..statistics import sort_nan_last
from .cells import cell_sums, cumsum


def cell_moments(values: Tensor, weight: Tensor | None, cells: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The total weight of each cell's values, and their weighted sum, both `(K, F)`."""
    weights = _weights(values, weight)
    return cell_sums(weights, cells, count), cell_sums(values.where(weights > 0, 0) * weights, cells, count)


def cell_quantiles(values: Tensor, weight: Tensor | None, cells: Tensor, count: int, q: Tensor) -> Tensor:
    """The quantiles at `q` `(Q,)`, as `(K, F, Q)`.

    Without weights, they are interpolated as NumPy's are. With weights, a quantile is the value at which the
    cumulative weight passes q, or the midpoint of two values if it stops at q between them.
    """
    values, order = sort_nan_last(values.T, 1)
    cells, by_cell = cells[order].sort(dim=1, stable=True)
    values = values.gather(1, by_cell)
    weights = (~values.isnan()).to(values.dtype) * (1 if weight is None else weight[order.gather(1, by_cell)])
    cumulative = torch.nn.functional.pad(cumsum(weights), (1, 0))
    numbers = torch.arange(count + 1, device=cells.device).repeat(len(cells), 1)
    bounds = cumulative.gather(1, torch.searchsorted(cells.contiguous(), numbers))[..., None]
    before, total = bounds[:, :-1], bounds.diff(dim=1)
    if weight is None:
        rank = q * (total - 1)
        low, high, share = rank.floor() + 0.5, rank.ceil() + 0.5, rank.frac()
    else:
        low, high = (total * (q + nudge).clamp(1e-9, 1 - 1e-9) for nudge in (-1e-9, 1e-9))
        share = torch.full_like(low, 0.5)

    def value_at(place: Tensor) -> Tensor:
        index = torch.searchsorted(cumulative, (before + place).flatten(1)) - 1
        return values.gather(1, index.clamp_(0, values.shape[1] - 1)).view_as(place)

    lower, upper = value_at(low), value_at(high)
    found = lower.where(lower == upper, lower.lerp(upper, share))
    return found.where(total > 0, torch.nan).transpose(0, 1)


def cell_histograms(
    values: Tensor, weight: Tensor | None, cells: Tensor, count: int, edges: Tensor
) -> Tensor:
    """The weight in each bin between the `edges` `(B + 1,)`, as `(K, F, B)`. The last bin has both ends."""
    bins, columns = len(edges) - 1, values.shape[1]
    inside = (values >= edges[0]) & (values <= edges[-1])
    index = (torch.searchsorted(edges, values.contiguous(), right=True) - 1).clamp_(0, bins - 1)
    index += (cells[:, None] * columns + torch.arange(columns, device=cells.device)) * bins
    weights = (_weights(values, weight) * inside).flatten()
    return cell_sums(weights, index.flatten(), count * columns * bins).view(count, columns, bins)


def _weights(values: Tensor, weight: Tensor | None) -> Tensor:
    return (~values.isnan()).to(values.dtype) * (1 if weight is None else weight[:, None])
