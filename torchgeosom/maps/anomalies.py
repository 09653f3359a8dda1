"""An anomaly score that holds when the training rows include the anomalies.

A clump of anomalies gets units of its own, so its rows lie near their best-matching units. Those units lie
far from the bulk of the data, though. So a row's score is the power distance of Buchet et al. (2016),
`min_k sqrt(d(x, w_k)^2 + r_k^2)`, where `r_k` is unit k's mean distance from the part of the data that is
nearest to it. `share` sets the size of that part.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ..geometry import Euclidean, Geometry
from ..ops.runtime import chunks


def power_distance(
    geometry: Geometry, units: Tensor, mass: Tensor, share: float
) -> Callable[[Tensor], Tensor]:
    """A function from rows `(N, D)` to their scores. The units stand for the data, each with its `mass`."""
    distances = (Euclidean() if geometry.follows_data else geometry).distances
    mass, remoteness = mass / mass.sum(), torch.empty_like(units[:, 0])
    for rows in chunks(len(units), len(units), units.device):
        lengths, order = distances(units[rows], units).sort(1)
        nearer = mass[order].cumsum(1).clamp_(max=share)
        remoteness[rows] = (lengths * nearer.diff(prepend=0 * nearer[:, :1])).sum(1) / share

    def score(x: Tensor) -> Tensor:
        scores = x.new_empty(len(x))
        for rows in chunks(len(x), len(units), x.device):
            scores[rows] = distances(x[rows], units).hypot_(remoteness).amin(1)
        return scores.masked_fill_((x - units[0]).isnan().all(1), torch.nan) if geometry.missing else scores

    return score
