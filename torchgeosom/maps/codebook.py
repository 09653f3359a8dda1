"""What a fitted map answers from its units: counts, statistics, classes, regressions and anomalies."""

from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor

from .. import checks
from ..data.arrays import ArrayLike, as_numbers
from ..data.randomness import Random
from ..data.samples import ERRORS, Samples, side_samples
from ..data.sampling import subsample, weighted_sample
from ..geometry import Geometry
from ..geometry.neighbors import Memberships, NeighborGraph
from ..lattice import Lattice
from ..ops import cell_sums
from ..ops.runtime import no_autocast_no_compile, wide_dtype, widen
from ..ops.sums.cells import add_to_cells, segment_argmin
from ..saving import fitting
from ..tables.encoder import Encoded, TableEncoder
from ..tables.frames import is_frame
from .aggregation import Statistic, aggregate
from .anomalies import power_distance
from .labels import named_classes, numbered_classes, numbered_groups
from .regression import VOTERS, LocalLinearMaps, checked_targets
from .units import Units

_GRAPH_ROWS = 20_000  # When labels spread between units, this many rows build the graph of the units.
_REGRESSION_ROWS = 100_000, 200  # the least size of the sample that is fitted, and its rows for each unit


class Codebook(Units):
    """The answers that every fitted map gives.

    Attributes:
        labels: The units' classes, `(K,)`, after `label_units`.
        regression: Their linear models, after `fit_targets`.
    """

    labels: Tensor
    regression: LocalLinearMaps | None

    def __init__(self, lattice: Lattice, geometry: Geometry) -> None:
        super().__init__(lattice, geometry)
        self.register_buffer("labels", torch.empty(0, dtype=torch.int64))
        self.register_module("regression", None)

    @property
    def prototypes(self) -> Tensor:
        """The units on the data's own scale, `(K, D)`. This is `weight`, unless the map scales its rows."""
        return self._restored(self.weight.detach())

    def units_frame(self, backend: str = "pandas") -> Any:
        """The units as a `"pandas"`, `"polars"` or `"pyarrow"` frame, in the training rows' columns."""
        import narwhals

        self._require_fit(self.weight)
        columns = (self.encoder or TableEncoder()).columns(self.weight)
        return narwhals.from_dict(columns, backend=backend).to_native()  # type: ignore[arg-type]

    @no_autocast_no_compile
    @torch.no_grad()
    def hits(
        self,
        x: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        by: ArrayLike | None = None,
        errors: ArrayLike | None = None,
    ) -> Tensor:
        """Count each unit's rows, `(K,)`. With `sample_weight`, it is the float64 sum of their weights.

        `by` gives each row's group, such as its sample, as an integer or a name. The result is then `(G, K)`,
        with the groups in ascending order.
        """
        data, count = self._samples(x, sample_weight, errors), len(self.weight)
        groups, group = (1, None) if by is None else numbered_groups(by, data)
        total = torch.zeros(groups * count, dtype=wide_dtype(self.device), device=self.device)
        for rows, _, best in self._matches(data, 1):
            bmus, first = best[:, 0], 0 if group is None else group[rows] * count
            weight = widen((bmus >= 0) & (first >= 0)) * (1 if data.weight is None else data.weight[rows])
            add_to_cells(total, weight, (first + bmus).clamp(min=0))
        total = total.long() if data.weight is None else total * data.weight_scale
        return total if by is None else total.view(-1, count)

    @no_autocast_no_compile
    @torch.no_grad()
    def aggregate(
        self,
        x: ArrayLike,
        values: ArrayLike,
        statistic: Statistic = "mean",
        *,
        bins: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        errors: ArrayLike | None = None,
    ) -> Tensor:
        """A statistic of the `values` of each unit's rows, `(K, ...)`. It is NaN for a unit that has none.

        Args:
            x: The rows, `(*, D)`.
            values: `(*, ...)`: a number or an array for each row, such as a field. NaN is left out.
            statistic: `"mean"`, `"median"`, `"std"`, `"min"`, `"max"`, `"sum"`, `"count"` or `"histogram"`;
                a quantile from 0 to 1; or several quantiles. Several quantiles, or bins, add a last axis. A
                count or a histogram of no rows is 0.
            bins: The edges of a histogram's bins.
            sample_weight, errors: As for `fit`.

        Example:
            >>> from torchgeosom import SOM
            >>> x = [[0.0], [1.0], [2.0], [10.0], [11.0]]
            >>> SOM(2, sigma=0).fit(x).aggregate(x, [1, 2, 9, 4, 6], "median").tolist()
            [2.0, 5.0]
        """
        data, values = self._samples(x, errors=errors), as_numbers("values", values)
        bmus = self._best_units(data, 1)[..., 0]
        like = self.weight.new_empty(0, dtype=wide_dtype(self.device))
        side = side_samples("values", values, tuple(bmus.shape), like, sample_weight)
        found = aggregate(side, bmus.flatten(), len(self.weight), statistic, bins)
        dtype = torch.float64 if values.itemsize > 4 else data.dtype
        return found.reshape(len(found), *values.shape[bmus.ndim :], *found.shape[2:]).to(dtype)

    @no_autocast_no_compile
    def impute(self, x: ArrayLike) -> Any:
        """A copy of the rows, with each gap filled from the BMU.

        A data frame gives a frame of the same kind. Other rows give a tensor in the map's dtype.
        """
        if is_frame(x):
            return (self.encoder or TableEncoder()).fill(x, self._of_units(self.weight, self.predict(x)))
        data, search = self._samples(x), self._matcher(1)
        return data.map(
            lambda rows: self._restored(self._filled(rows, search(rows))), data.dtype, data.features
        )

    @no_autocast_no_compile
    def anomaly_score(self, x: ArrayLike, *, share: float | None = None) -> Tensor:
        """Each row's anomaly score, `(*,)`: `min_k sqrt(d(x, w_k)^2 + r_k^2)` (Buchet et al. 2016).

        Here `r_k` is the mean distance of unit k from the bulk of the data. A clump of anomalies among the
        training rows gets a unit of its own, but that unit's `r_k` is large.

        Args:
            x: The rows.
            share: A unit's bulk is this share of the data, taken nearest first: by default a tenth. With
                0, the score is the distance from the BMU alone, as in the quantization error.
        """
        data, default = self._samples(x), float(self._buffers.get("anomaly_share") or 0)
        share = default if share is None else checks.number("share", share, high=1)
        units, search = self.weight.detach(), self._matcher(1)
        if not share:
            return data.map(lambda rows: self.geometry.error(rows, units[search(rows)[:, 0]]), data.dtype)
        mass = self._buffers.get("cell_mass")
        if mass is None or len(mass) != len(units):  # Without counts, all units weigh the same.
            mass = torch.ones_like(units[:, 0])
        return data.map(power_distance(self.geometry, units, mass, share), data.dtype)

    @no_autocast_no_compile
    @torch.no_grad()
    def label_units(
        self,
        x: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        errors: ArrayLike | None = None,
    ) -> Self:
        """Give each unit the majority class of its rows, by weight. `classify` then uses these labels.

        `y` holds an integer or a name for each row, or None or NaN for a row without a label. A tie goes to
        the lowest class. A unit with no labelled row takes the class that spreads to it through the
        unlabelled rows, or else that of the nearest unit with a class. Further training drops the labels.
        """
        data = self._samples(x, sample_weight, errors)
        names, classes, y = numbered_classes(y, data)
        bmus, count = self._best_units(data, 1).flatten(), len(self.weight)
        pairs, pair = (bmus.clamp(min=0) * len(classes) + y.clamp(min=0)).unique(return_inverse=True)
        votes = ((y >= 0) & (bmus >= 0)) * (1 if data.weight is None else data.weight)
        votes, unit = cell_sums(votes, pair, len(pairs)), pairs // len(classes)
        chosen = pairs[segment_argmin(-votes, unit, count)] % len(classes)
        hit = cell_sums(votes, unit, count) > 0
        if (y < 0).any():
            rows, weight = weighted_sample(data, max(_GRAPH_ROWS, 8 * count), Random(0, self.device))
            graph = NeighborGraph(self._memberships(rows, self._matcher(min(4, count))(rows)), weight, count)
            shares, _ = graph.spread(cell_sums(votes.float(), pairs, count * len(classes)).view(count, -1))
            chosen, hit = chosen.where(hit, shares.argmax(1)), hit | (shares.sum(1) > 0)
        nearest = self.geometry.search(self.weight[hit], 1)(self.weight)[:, 0]
        self.labels, self.class_names = classes[chosen.where(hit, chosen[hit][nearest])], names
        return self

    def classify(self, x: ArrayLike, *, errors: ArrayLike | None = None) -> Any:
        """The class of each row's BMU, `(*,)`: a tensor, or a NumPy array if the classes are names."""
        if not self.labels.numel():
            raise RuntimeError("the units have no labels: call label_units after training")
        return named_classes(self._of_units(self.labels, self.predict(x, errors=errors)), self.class_names)

    @fitting
    def fit_targets(
        self,
        x: ArrayLike,
        targets: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        errors: ArrayLike | None = None,
    ) -> Self:
        """Give each unit a linear model of the `targets` of the rows around it, for `regress`.

        `targets` are `(*,)` or `(*, T)`, with NaN where one is unknown. Further training drops the models.
        """
        data = self._samples(x, sample_weight, errors)
        y = checked_targets(targets, data)
        known = ~y.view(len(y), -1).isnan().all(1)
        data.exclude((~known).nonzero()[:, 0])
        least, per_unit = _REGRESSION_ROWS
        sample = subsample(data, max(least, per_unit * len(self.weight)), Random(0, self.device))
        rows, best = (torch.cat(field) for field in zip(*self._voting_rows(sample), strict=True))
        (valued,) = torch.where(best[:, 0] >= 0)
        rows, y = rows[valued], y[sample.index.to(self.device)[valued]]
        inputs, voters = self.geometry.project(rows), self._memberships(rows, best[valued])
        regression = LocalLinearMaps().to(self.device)
        self.regression = regression.fit(inputs, y, sample.shares()[valued], voters, len(self.weight))
        return self

    @no_autocast_no_compile
    @torch.no_grad()
    def regress(self, x: ArrayLike, *, return_std: bool = False, errors: ArrayLike | None = None) -> Any:
        """Each row's targets, `(*,)` or `(*, T)`, by the linear models of its four nearest units.

        With `return_std`, it returns them and their uncertainty, which is the root mean square of the
        cross-validated errors of the training rows around those units.

        Example:
            >>> from torchgeosom import SOM
            >>> x = torch.linspace(0, 3, 300)[:, None]
            >>> SOM(10).fit(x, targets=x[:, 0] ** 2).regress([[1.0], [2.0]]).round().tolist()
            [1.0, 4.0]
        """
        if self.regression is None:
            raise RuntimeError(
                "the units have no models for regression: pass targets to fit, or call fit_targets"
            )
        data, found = self._samples(x, errors=errors), [self.regression.bounds[None][:0]]
        for rows, best in self._voting_rows(data):
            found.append(self.regression(self.geometry.project(rows), self._memberships(rows, best)))
        values, deviations = (
            field.reshape(data.leading_shape + field.shape[1:]) for field in torch.cat(found).unbind(1)
        )
        return (values, deviations) if return_std else values

    def _filled(self, rows: Tensor, best: Tensor) -> Tensor:
        return rows.where(~rows.isnan(), self._of_units(self.weight, best[:, 0]))

    def _complete_rows(self, x: ArrayLike) -> tuple[Tensor, Tensor]:
        """The rows that have a value, projected, with no NaN left in them; and every row's BMU."""
        rows = self._samples(x).whole()
        best = self.best_units(Encoded(rows), 1)
        return self.geometry.project(self._filled(rows, best)[best[:, 0] >= 0].nan_to_num()), best[:, 0]

    def _voting_rows(self, data: Samples) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield chunks of rows as the linear models take them, each with its nearest units.

        A gap takes the BMU's value, and a value with a large error moves toward it. A blank row stays NaN.
        """
        for rows, x, best in self._matches(data, min(VOTERS + 1, len(self.weight))):
            if self.geometry.missing:
                x = self._filled(x, best).nan_to_num().masked_fill(best[:, :1] < 0, torch.nan)
            if ERRORS in data.side:
                units = self.weight.detach().nan_to_num()
                odds = (data.precision_of(rows, x) * units.var(0, correction=0)).to(x.dtype)
                x = x.lerp(units[best[:, 0]], (1 / (1 + odds)).nan_to_num_(0))
            yield x, best

    def _memberships(self, rows: Tensor, best: Tensor) -> Memberships:
        """Each row's shares in its `best` units. The last of those only sets the scale."""
        best = best.clamp(min=0)
        distances = torch.stack([self.geometry.error(rows, self.weight[unit]) for unit in best.T], 1)
        return Memberships.from_distances(best, distances)

    def _drop_answers(self) -> None:
        """Forget the labels and the linear models, since the units have moved."""
        if self.labels.numel() or self.regression is not None:
            self.labels, self.regression = self.labels.new_empty(0), None

    def _before_loading(self, state: dict[str, Any], prefix: str) -> None:
        super()._before_loading(state, prefix)
        has_models = prefix + "regression.bounds" in state
        self.regression = LocalLinearMaps().to(self.device) if has_models else None
