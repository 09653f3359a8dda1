"""Statistics of any values, by the unit that each row belongs to."""

from collections.abc import Iterator, Sequence
from typing import Literal, get_args

import torch
from torch import Tensor

from .. import checks
from ..data.arrays import ArrayLike, as_numbers, to_tensor
from ..data.samples import Samples
from ..ops.runtime import widen
from ..ops.sums.statistics import cell_histograms, cell_moments, cell_quantiles

Name = Literal["mean", "median", "std", "min", "max", "sum", "count", "histogram"]
Statistic = Name | float | Sequence[float]

_QUANTILES = {"min": 0.0, "median": 0.5, "max": 1.0}


def aggregate(
    values: Samples, cells: Tensor, count: int, statistic: Statistic, bins: ArrayLike | None
) -> Tensor:
    """`Codebook.aggregate`, as `(K, F, ...)`, for rows in these `cells`. A row in cell -1 is left out."""
    if isinstance(statistic, str):
        statistic = _QUANTILES.get(checks.choice("statistic", statistic, *get_args(Name)), statistic)
    if (bins is not None) != (isinstance(statistic, str) and statistic == "histogram"):
        raise ValueError(
            "a histogram needs the edges of its bins in `bins`, and no other statistic takes them"
        )
    cells = cells % (count + 1)  # The rows of cell -1 go to a spare cell, which is cut off at the end.
    weight = None if values.weight is None else values.weight * values.weight_scale

    def chunks() -> Iterator[tuple[Tensor, Tensor | None, Tensor]]:
        for rows, x in values if len(values) else [(slice(0), values.whole())]:
            yield widen(x), None if weight is None else weight[rows], cells[rows]

    if not isinstance(statistic, str):
        q = to_tensor(as_numbers("statistic", statistic), torch.float64, values.device)
        if q.ndim > 1 or not ((q >= 0) & (q <= 1)).all():
            raise ValueError(f"a quantile must be from 0 to 1, got {statistic}")
        if not len(values):
            return q.new_full((count, values.features, *q.shape), torch.nan)
        columns = values.whole().split(8, 1)  # Sorting takes several copies, so it gets a few at a time.
        parts = [cell_quantiles(widen(part), weight, cells, count + 1, q.view(-1)) for part in columns]
        return torch.cat(parts, 1)[:count].reshape(count, -1, *q.shape)
    if bins is not None:
        edges = to_tensor(as_numbers("bins", bins), torch.float64, values.device)
        if edges.ndim != 1 or len(edges) < 2 or not (edges.diff() > 0).all():
            raise ValueError(f"bins must be two or more edges in ascending order, got {bins}")
        return sum(cell_histograms(*chunk, count + 1, edges) for chunk in chunks())[:count]  # type: ignore[index]

    mass, total = sum(torch.stack(cell_moments(*chunk, count + 1)) for chunk in chunks())  # type: ignore[misc]
    mean = total / mass
    if statistic == "std":
        squares = (cell_moments((x - mean[own]).square_(), w, own, count + 1)[1] for x, w, own in chunks())
        return (sum(squares) / mass).sqrt()[:count]
    return {"count": mass, "sum": total, "mean": mean}[statistic][:count]
