"""Regression by local linear maps (Ritter 1991): each unit has a linear model of the rows around it."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..data.arrays import ArrayLike, as_numbers, to_tensor
from ..data.randomness import Random
from ..data.samples import Samples
from ..geometry.neighbors import Memberships, NeighborGraph
from ..ops.runtime import chunks, widen
from ..ops.scaling import ColumnStatistics
from ..ops.statistics import principal_axes
from ..ops.sums.cells import add_to_cells, cell_sums, segment_argmin
from ..saving import Fitted, empty

VOTERS = 4  # the nearest units, whose models are averaged for a row
_MAX_INPUTS = 24  # Wider rows are reduced to this many principal axes, and one linear fit of each target.
_FOLDS = 4
# Cross-validation chooses among these. A width is in steps on the graph of the units. A prior is a number of
# average rows that are added to each unit's own, to pull its model toward the global one.
_WIDTHS = 0.05, 0.2, 0.6, 2, 5, 15
_PRIORS = 1e-3, 0.1, 10.0
_RIDGE = 0.1  # as a share of the prior, for inputs of variance 1
_STRAY = 30.0  # An input is clamped at this many standard deviations, so that no stray row tilts a model.
_ROBUST_ROUNDS = 2
_OUTLIER = 1.5  # An error of this many times the unit's typical one halves the row's weight.


class LocalLinearMaps(Fitted):
    """Each unit's ridge regression of the targets on the rows of its neighbourhood.

    Unit k minimises `sum_n h(k, n) r_n (y_n - a_k . x_n - b_k)^2 + ridge |a_k|^2`. The neighbourhood h
    follows the graph of units that share rows. Cross-validation chooses its width and the ridge for each
    target. The Cauchy weights r limit the pull of outliers. Predictions stay within the targets' range.

    Attributes:
        centre, axes: `(D,)` and `(D, R)`, which turn a row into the models' inputs.
        coefficients: `(K, R + 1, T)`.
        deviations: `(K, T)`: the root mean square of the cross-validated errors around each unit.
        bounds: `(2, ...)`: the lowest and the highest targets, each in the shape of one row's targets.
    """

    centre: Tensor
    axes: Tensor
    coefficients: Tensor
    deviations: Tensor
    bounds: Tensor

    def __init__(self) -> None:
        names = "centre", "axes", "coefficients", "deviations", "bounds"
        super().__init__(**{name: empty() for name in names})

    def fit(self, x: Tensor, y: Tensor, weight: Tensor, rows: Memberships, units: int) -> "LocalLinearMaps":
        """Fit complete rows `(N, D)` to their targets `(N, ...)`. An unknown target is NaN."""
        shape, x, y = y.shape[1:], widen(x), widen(y).view(len(y), -1)
        kept, weight = _distinct(torch.cat([x, y.nan_to_num()], 1), widen(weight))
        x, y, weight = x[kept], y[kept], weight / weight.mean()
        rows = Memberships(*(field[kept] for field in rows))
        self.centre = ColumnStatistics.of(x, weight).mean
        self.axes = _axes(x - self.centre, y, weight)
        inputs, graph = self._inputs(x), NeighborGraph(rows, weight, units)
        fits, bounds = [], []
        for target in y.T:
            (known,) = torch.where(~target.isnan())
            if not len(known):
                raise ValueError("a target is known for too few of the rows that count: fit it on its own")
            voters = Memberships(*(field[known] for field in rows))
            fits.append(_fit_target(inputs[known], target[known], weight[known], voters, graph))
            bounds.append(torch.stack(target[known].aminmax()))
        self.coefficients, self.deviations = (torch.stack(field, -1) for field in zip(*fits, strict=True))
        self.bounds = torch.stack(bounds, 1).view(2, *shape)
        return self

    def forward(self, x: Tensor, rows: Memberships) -> Tensor:
        """The predictions and their standard deviations, `(N, 2, ...)`."""
        inputs, (low, high) = self._inputs(widen(x)), self.bounds.view(2, -1)
        found = torch.stack([_vote(inputs, rows, one) for one in self.coefficients.unbind(2)], 1)
        deviations = rows.interpolate(self.deviations.square()).sqrt()
        return torch.stack([found.clamp(low, high), deviations], 1).view(-1, *self.bounds.shape)

    def _inputs(self, x: Tensor) -> Tensor:
        return pad(((x - self.centre) @ self.axes.to(x)).clamp_(-_STRAY, _STRAY), (0, 1), value=1)


def _distinct(rows: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """One index for each set of equal rows, and the set's weight. Copies would leak across folds."""
    mixture = Random(0, rows.device).normal(rows.shape[1], dtype=rows.dtype)
    low, high = rows.aminmax(dim=0)
    keys, which = (
        ((rows - low) * (mixture / (high - low)).nan_to_num(0, 0, 0)).sum(1).unique(return_inverse=True)
    )
    return segment_argmin(which, which, len(keys)), cell_sums(weight, which, len(keys))


def _axes(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """The directions `(D, R)` that give inputs of variance 1."""
    if x.shape[1] <= _MAX_INPUTS:
        axes = torch.eye(x.shape[1], dtype=x.dtype, device=x.device)
    else:
        variances, axes = principal_axes(x)
        slopes = axes.T @ (x.T @ (y - y.nanmean(0)).nan_to_num())
        ridge = variances.mean() * x.shape[1] / len(x)  # It is strong where the features outnumber the rows.
        linear = axes @ (slopes / (variances + ridge + 1e-300)[:, None])
        leading = axes * (variances > 1e-12 * variances[0])  # The others hold only rounding errors.
        axes = torch.cat([leading[:, :_MAX_INPUTS], linear[:, :_MAX_INPUTS]], 1)
    spread = ColumnStatistics.of(x @ axes, weight).spread
    return axes / spread.where(spread > 0, torch.inf)


def _fit_target(
    inputs: Tensor, y: Tensor, weight: Tensor, rows: Memberships, graph: NeighborGraph
) -> tuple[Tensor, Tensor]:
    """Each unit's coefficients `(K, R + 1)` and deviation `(K,)`."""
    units, bmus = len(graph.degrees), rows.vertices[:, 0]
    fold = torch.arange(len(y), device=y.device) % _FOLDS
    by_fold = Memberships(rows.vertices * _FOLDS + fold[:, None], rows.shares)
    mean = weight @ y / weight.sum()
    y = y - mean

    def held_out_errors(moments: Tensor, prior: float) -> Tensor:
        """Each row's error under the models that were fitted without its fold."""
        models = _solve(moments.sum(1, keepdim=True) - moments, prior).flatten(0, 1)
        return (_vote(inputs, by_fold, models).clamp(*y.aminmax()) - y).abs()

    def typical(values: Tensor) -> Tensor:
        sums = cell_sums(torch.stack([values * weight, weight], 1), bmus, units)
        near = _widened(sums, graph, 1)
        total, mass = (near + sums.sum(0) / len(y)).T
        return (total / mass).where(near[:, 1] > 0, torch.nan)

    cells = bmus * _FOLDS + fold
    moments, trials = _moments(inputs, y, weight, cells, units), []
    for width in _WIDTHS:
        widened = _widened(moments, graph, width)
        trials += [(float(weight @ held_out_errors(widened, prior)), width, prior) for prior in _PRIORS]
    _, width, prior = min(trials)
    moments = _widened(moments, graph, width)
    errors = held_out_errors(moments, prior)
    for _ in range(_ROBUST_ROUNDS):
        relative = (errors / (_OUTLIER * typical(errors))[bmus]).nan_to_num(0)
        moments = _widened(_moments(inputs, y, weight / (1 + relative.square()), cells, units), graph, width)
        errors = held_out_errors(moments, prior)
    coefficients = _solve(moments.sum(1), prior)
    coefficients[:, -1] += mean
    # Where no target is known nearby, a prediction may be as far off as any two targets are from each other.
    return coefficients, typical(errors.square()).nan_to_num_(2 * float(weight @ y**2 / weight.sum())).sqrt()


def _moments(inputs: Tensor, y: Tensor, weight: Tensor, cells: Tensor, units: int) -> Tensor:
    """`X.T @ diag(weight) @ [X, y]` over the rows of each unit and fold, `(K, folds, R + 1, R + 2)`."""
    both, size = torch.cat([inputs, y[:, None]], 1), inputs.shape[1]
    sums = inputs.new_zeros(units * _FOLDS, size * (size + 1))
    for rows in chunks(len(y), sums.shape[1], y.device):
        products = (inputs[rows] * weight[rows, None])[:, :, None] * both[rows, None]
        add_to_cells(sums, products.flatten(1), cells[rows])
    return sums.view(units, _FOLDS, size, size + 1)


def _widened(sums: Tensor, graph: NeighborGraph, width: float) -> Tensor:
    """Each unit's sums over a neighbourhood of this `width`. The last step may be a partial one."""
    for step in range(math.ceil(width)):
        sums = sums.lerp(graph.average(sums.flatten(1)).view_as(sums), min(1, width - step))
    return sums


def _solve(moments: Tensor, prior: float) -> Tensor:
    """The ridge solutions. The `prior` also gives a unit without rows the global fit."""
    overall = moments.sum(0)
    moments = moments + overall * (prior / overall[..., -1:, -2:-1].clamp(min=1e-30))
    ridge = pad(moments.new_full((moments.shape[-2] - 1,), prior * _RIDGE), (0, 1), value=1e-12).diag()
    return torch.linalg.solve_ex(moments[..., :-1] + ridge, moments[..., -1]).result


def _vote(inputs: Tensor, rows: Memberships, models: Tensor) -> Tensor:
    """Each row's prediction by the mean of its units' `models` `(K, R + 1)`."""
    return torch.linalg.vecdot(rows.interpolate(models.to(inputs)), inputs)


def checked_targets(targets: ArrayLike, data: Samples) -> Tensor:
    """`targets` as `(N,)` or `(N, T)` in float64, if each is known for some row and is never infinite."""
    if not data.random_access or data.group.distributed:
        raise ValueError("targets cannot be matched to a DataLoader's rows or to shards: pass an array")
    y, leading = to_tensor(as_numbers("targets", targets), torch.float64, data.device), data.leading_shape
    if y.shape[: len(leading)] != leading or y.ndim > len(leading) + 1:
        raise ValueError(f"targets must have a number or a row for each of {leading}, got {tuple(y.shape)}")
    y = y.view(len(data), *y.shape[len(leading) :])
    if y.isinf().any() or y.isnan().all(0).any():
        raise ValueError("targets must be finite, or NaN where they are unknown, and known for some rows")
    return y
