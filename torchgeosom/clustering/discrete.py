"""Discrete columns: categories, flags, counts, rounded values, and columns that are mostly one value.

The steps between their values look like valleys to a graph of nearest rows. So such a column is left out if
it is unrelated to all the others, and otherwise its steps are filled with noise before the graph is built.
"""

import torch
from torch import Tensor

from ..data.randomness import Random
from ..ops.scaling import ColumnStatistics, some_rows
from ..ops.statistics import median

_FEW_VALUES = 8  # a column with up to this many values is discrete
_UNEVEN_VALUES = 24  # so is one with up to this many that are not evenly spaced, such as a price list
_COMMON = 0.4  # and so is a column in which this share of the rows has one value
_CHANCE = 0.002  # the probability that an unrelated column is taken for a related one
_SORTED_ROWS = 300  # this many rows tell whether a column is discrete
_TESTED_ROWS = 2000  # more rows would reveal relations that are too weak to matter
# No noise is added to more unstandardized columns than this, such as pixels, since it would drown the data.
_NOISY_COLUMNS = 24


def unrelated_columns(x: Tensor, found: ColumnStatistics) -> Tensor:
    """Which discrete columns correlate with no other column beyond chance, `(D,)`.

    The flags of one category are judged together. If every column is unrelated, only the flags are reported,
    so that some columns remain. In a table that has only flags, no column is reported.
    """
    x, varied, flags = some_rows(x, _TESTED_ROWS), found.spread > 0, found.flag_step > 0
    ordered = _sorted_sample(x)
    (tested,) = torch.where(varied & (_has_few_values(ordered) | _is_mostly(ordered, median(ordered))))
    unrelated = torch.zeros_like(varied)
    if not len(tested):
        return unrelated
    z = ((x - found.mean.to(x)) / found.spread.where(varied, torch.inf).to(x)).clamp_(-2, 2)
    z = torch.nn.functional.normalize(z - z.mean(0), dim=0)
    variable = _variables(x > found.mean, flags)
    others = (variable[tested, None] != variable) & varied
    # Fisher's z of each correlation, with Bonferroni's correction for all the pairs that a variable is in.
    pairs = others.sum(1) * variable.bincount()[variable[tested]]
    strongest = (z[:, tested].T @ z).abs_().mul_(others).amax(1).clamp(max=0.999)
    related = strongest.atanh() * max(len(x) - 3, 0) ** 0.5 > -torch.special.ndtri(_CHANCE / 2 / pairs)
    unrelated[tested] = ~torch.isin(variable[tested], variable[tested[related]])
    if (varied & ~unrelated).any():
        return unrelated
    return flags if (varied & ~flags).any() else torch.zeros_like(flags)


def discrete_steps(x: Tensor) -> Tensor:
    """For each column of few values, the usual step between them; else 0."""
    ordered = _sorted_sample(x)
    return median(_gaps(ordered)).nan_to_num() * _has_few_values(ordered)


def step_noise(x: Tensor, radius: Tensor, standardized: bool, random: Random) -> Tensor:
    """Noise `(N, D)` that fills the steps of the rows `x`, whose neighbours lie within `radius` `(D,)`.

    A column of few values gets normal noise of half a step, which merges two neighbouring values into one
    peak of density. A rounded column gets its rounding error back, and a column's common value is spread
    toward the others.
    """
    noise, used = torch.zeros_like(x), radius.isfinite()
    if used.sum() > _NOISY_COLUMNS and not standardized:
        return noise
    ordered = _sorted_sample(x)
    gaps, common = _gaps(ordered), median(ordered)
    step = median(gaps).nan_to_num()
    few = used & _has_few_values(ordered)
    rounded = (
        used & ~few & (_is_evenly_spaced(gaps) | (step == 1)) & (2 * step > radius) & ((gaps > 0).sum(0) > 1)
    )
    mostly = used & ~few & ~rounded & _is_mostly(ordered, common)
    (columns,) = torch.where(few | rounded | mostly)
    if ((gaps > 0).sum(0)[used] <= 1).all():  # A table of flags alone has nothing but its steps.
        return noise
    away = median((ordered - common).abs().where(ordered != common, torch.nan)).nan_to_num()
    sigma = (step / 2).minimum(ordered.std(0)) * few + away.minimum(radius) * (mostly & (x == common))
    noise[:, columns] = sigma[:, columns] * random.normal(len(x), len(columns), dtype=x.dtype)
    noise[:, rounded] = step[rounded] * (random.uniform(len(x), int(rounded.sum())) - 0.5).to(x)
    return noise


def _sorted_sample(x: Tensor) -> Tensor:
    return some_rows(x, _SORTED_ROWS).sort(0).values


def _gaps(ordered: Tensor) -> Tensor:
    """The differences between sorted values, with NaN between equal ones."""
    gaps = ordered.diff(dim=0, prepend=ordered[:1])
    return gaps.where(gaps > 0, torch.nan)


def _is_evenly_spaced(gaps: Tensor) -> Tensor:
    step = median(gaps)
    return ((gaps - step).abs() < 0.01 * step).sum(0) > (gaps > 0).sum(0) / 2


def _has_few_values(ordered: Tensor) -> Tensor:
    values = 1 + (ordered[1:] > ordered[:-1]).sum(0)
    few = values <= min(_UNEVEN_VALUES, max(2, len(ordered) // 6))
    if len(borderline := (few & (values > _FEW_VALUES)).nonzero()[:, 0]):
        few[borderline] = ~_is_evenly_spaced(_gaps(ordered[:, borderline]))
    return few


def _is_mostly(ordered: Tensor, value: Tensor) -> Tensor:
    return (ordered == value).float().mean(0) >= _COMMON


def _variables(high: Tensor, flags: Tensor) -> Tensor:
    """A number for each column. Adjacent flags that are never `high` together share one, as a category."""
    variable, taken = list(range(len(flags))), high[:, 0]
    is_flag = flags.tolist()
    for column in flags.nonzero()[:, 0].tolist():
        if column and is_flag[column - 1] and not (taken & high[:, column]).any():
            variable[column], taken = variable[column - 1], taken | high[:, column]
        else:
            taken = high[:, column]
    return torch.tensor(variable, device=flags.device)
