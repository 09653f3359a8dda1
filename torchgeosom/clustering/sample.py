"""The rows that are clustered: a sample of the data, without the patterns that recording it has added."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..geometry.cmeans import draw_seeds
from ..ops import cell_sums, nearest
from ..ops.search.euclidean import Search, distances_to
from ..ops.statistics import median
from ..ops.sums.cells import segment_min
from .imputation import filled, impute_missing
from .neighbors import CANDIDATES
from .preprocessing import Preprocessor

_REMOTE_ROWS = 200  # added to a sample, so that a tiny cluster far from the rest is in it
_REMOTE_SEEDS = 64  # from which remoteness is measured: more find clusters in narrower gaps, and take longer
_PROBE_ROWS = 256
_NEAR_REPEAT = 0.02  # rows nearer than this share of the usual neighbourhood's radius count as one
_ROUNDED_COLUMNS = 24  # that are spread: in more, such as word counts, the noise would drown the data
_PILE_COPIES = 16


class Sample(NamedTuple):
    points: Tensor  # (N, R): distinct rows after preprocessing
    mass: Tensor  # (N,), with a sum of 1
    spread: Tensor  # (M, R): the points for the graph. The first N stand for `points`
    spread_mass: Tensor


def draw_rows(data: Samples, count: int, random: Random) -> tuple[Tensor, Tensor]:
    """`weighted_sample`. If that leaves rows out, those farthest from it are added, at their weights."""
    x, weight = weighted_sample(data, count, random)
    x = impute_missing(x, random.seed()) if data.missing and x.isnan().any() else x
    if data.weighted_rows <= count:
        return x, weight
    seeds = draw_seeds(x[:: 1 + len(x) // 2000], weight[:: 1 + len(x) // 2000], _REMOTE_SEEDS, random, False)
    search, remote, distances, shares = Search(seeds), x[:0], weight[:0], weight[:0]
    for rows, weights in data.weighted():
        rows = filled(rows, seeds) if data.missing else rows
        weights = torch.ones_like(rows[:, 0]) if weights is None else weights.to(rows.dtype)
        found = distances_to(rows, seeds, search(rows))[:, 0] * (weights > 0)
        found, index = found.topk(min(_REMOTE_ROWS, len(rows)))
        distances, kept = torch.cat([distances, found]).topk(min(_REMOTE_ROWS, len(distances) + len(found)))
        remote, shares = torch.cat([remote, rows[index]])[kept], torch.cat([shares, weights[index]])[kept]
    (kept,) = torch.where(distances > 0)
    weight = torch.cat([weight, shares[kept] * (data.weight_scale / data.total_weight)])
    return torch.cat([x, remote[kept]]), weight / weight.sum()


def prepare(rows: Tensor, weight: Tensor, preprocessor: Preprocessor, random: Random) -> Sample:
    """Merge repeated rows, spread rounded values over their step, and give a lone pile some extent.

    Otherwise a row's neighbours would all be its own copies, or share its rounded value.
    """
    points = preprocessor(rows)
    first, mass = _merged(points.unique(dim=0, return_inverse=True)[1], weight)
    if len(first) > CANDIDATES:
        kept, mass = _without_near_repeats(points[first], mass)
        first = first[kept]
    points = spread = points[first]
    if len(points) > 5:
        radius = median(_probe(points)[:, :10][:, -1:])
        steps = _rounding_steps(rows[first], bool(preprocessor.standardized))
        steps = steps.where(steps > radius * preprocessor.scale, 0)
        if 0 < steps.count_nonzero() <= _ROUNDED_COLUMNS:
            spread = preprocessor(
                rows[first] + steps * (random.uniform(len(first), len(steps)) - 0.5).to(rows)
            )
        (piles,) = torch.where(mass > 10 * median(mass[:, None]))
        nearest_other = distances_to(spread[piles], spread, nearest(spread[piles], spread, 2))[:, 1]
        piles = piles[nearest_other > 3 * radius].repeat(_PILE_COPIES - 1)
        shared = mass.index_put((piles,), mass[piles] / _PILE_COPIES)
        copies = spread[piles] + 0.1 * radius * random.normal(len(piles), points.shape[1], dtype=points.dtype)
        return Sample(points, mass, torch.cat([spread, copies]), torch.cat([shared, shared[piles]]))
    return Sample(points, mass, points, mass)


def _merged(group: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The first row of each group, and the group's weight."""
    count, rows = int(group.max()) + 1, torch.arange(len(group), device=group.device)
    return segment_min(rows, group, count), cell_sums(weight.float(), group, count)


def _probe(points: Tensor) -> Tensor:
    """For some of the points, the distances to their nearest others."""
    some = points[:: 1 + len(points) // _PROBE_ROWS]
    return distances_to(some, points, nearest(some, points, min(CANDIDATES + 1, len(points))))[:, 1:]


def _without_near_repeats(points: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
    rows, distances = torch.arange(len(points), device=points.device), _probe(points)
    tolerance = _NEAR_REPEAT * median(distances[:, -1:])
    if (distances[:, 2] < tolerance).float().mean() < 0.2:  # too few to fill anyone's neighbours
        return rows, mass
    near = nearest(points, points, CANDIDATES + 1)
    lowest = near.where(distances_to(points, points, near) < tolerance, rows[:, None]).amin(1)
    return _merged(lowest[lowest].unique(return_inverse=True)[1], mass)


def _rounding_steps(x: Tensor, any_flag: bool) -> Tensor:
    """Each column's step, if most of its values are evenly spaced or it is a flag; else 0.

    A flag has the values 0 and 1, or with `any_flag` any two.
    """
    steps = x[:: 1 + len(x) // 500].sort(0).values.diff(dim=0)
    count, steps = (steps > 0).sum(0), steps.where(steps > 0, torch.nan)
    step = median(steps).nan_to_num()
    even = ((steps - step).abs() < 0.01 * step).sum(0)
    return step.where(((even >= 2) & (2 * even > count)) | (step == 1) | ((count == 1) & any_flag), 0)
