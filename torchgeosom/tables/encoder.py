"""The step from a table to the numbers that a model reads, and back."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from .. import checks
from ..data.arrays import Array, ArrayLike, as_numbers, to_tensor
from ..data.lazy import LazyRows, NDArray
from ..data.validation import check_shape, sample_weights
from ..ops.scaling import ColumnStatistics, compress_tails, expand_tails
from ..ops.statistics import median
from ..ops.sync import CPU
from . import frames
from .frames import MISSING_CATEGORY

FeatureWeight = Sequence[float] | Mapping[str, float]

_SCALING_ROWS = 20_000
# This replaces a feature weight of 0. It is too small to affect a distance, but the units still hold that
# feature's means.
_LEAST_WEIGHT = 2.0**-30
_NEW, _GAP = -1, -2  # These indices stand for an unknown category, and for a missing value.


@dataclass
class Encoded:
    """Marks rows that are a model's features already, such as a callback's."""

    rows: Tensor


@dataclass
class TableEncoder:
    """Matches columns by name, gives each category a feature, and scales the features if asked.

    Attributes:
        names: The columns that are used, in order. It is empty for an array.
        categories: The categories of each column that has them.
        decimal_marks: The decimal mark of each column that holds numbers as text.
        unused: The columns that hold neither numbers nor categories, which are left out.
        centre, scale: What is subtracted from each feature, and what it is then divided by; or empty.
        weights: What each feature is multiplied by after that; or empty.
        standardized: Whether every feature is scaled. If so, far values are also compressed.
        category_gaps: Whether a gap among categories is a missing value, and not a category of its own.
    """

    names: list[str] = field(default_factory=list)
    categories: dict[str, list[str]] = field(default_factory=dict)
    decimal_marks: dict[str, str] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    centre: list[float] = field(default_factory=list)
    scale: list[float] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    standardized: bool = False
    category_gaps: bool = False

    @staticmethod
    def of(x: ArrayLike, category_gaps: bool = False) -> "TableEncoder | None":
        """An encoder for a frame's columns that scales nothing, or None if `x` is not a frame."""
        if not frames.is_frame(x):
            return None
        from .columns import Cells

        encoder = TableEncoder(category_gaps=category_gaps)
        for name, column in frames.frame_columns(x).items():
            if (kind := (cells := Cells(column)).kind) == "categories":
                values = {*frames.categories(column)[0], *frames.declared_categories(column)}
                encoder.categories[name] = sorted(values - {MISSING_CATEGORY} if category_gaps else values)
            elif kind == "numbers" and cells.plain is None:
                encoder.decimal_marks[name] = mark = cells.decimal_mark or "."
                kind = kind if cells.parse(mark)[1] < 0 else "other"
            (encoder.unused if kind == "other" else encoder.names).append(name)
        if not encoder.names:
            raise ValueError(f"x has no column of numbers or categories among {encoder.unused}")
        if encoder.unused:
            warnings.warn(
                f"left out, as dates, codes or free text: {', '.join(encoder.unused)}", stacklevel=2
            )
        return encoder

    @property
    def features(self) -> list[str]:
        """The features' names: a column's own, or `column = category`."""
        return [
            feature
            for name in self.names
            for feature in ([f"{name} = {value}" for value in self.categories.get(name, ())] or [name])
        ]

    def fit_scales(self, x: ArrayLike, standardize: bool, weight: ArrayLike | None = None) -> None:
        """Scale every column, or only the categories. Rows count by their `weight`.

        The step between two categories is about the spread of the other columns within a cluster.
        """
        if not (standardize or self.categories):
            return
        if isinstance(x, DataLoader):
            raise ValueError(
                "standardize needs an array or a frame: scale a DataLoader's rows in its dataset"
            )
        rows = as_numbers("x", self(x, missing=True))
        check_shape("x", tuple(rows.shape), None)
        leading, rows = tuple(rows.shape[:-1]), _flat(rows)
        weights = np.ones(len(rows)) if weight is None else sample_weights(weight, leading).numpy()
        index = np.flatnonzero(weights)
        if len(index) > _SCALING_ROWS:
            index = np.sort(np.random.default_rng(0).choice(index, _SCALING_ROWS, replace=False))
        sample = to_tensor(rows[index], torch.float64, CPU)
        if (valued := sample.isfinite().any(1)).any():  # A masked cube's empty rows must not set the scale.
            sample, index = sample[valued], index[valued.numpy()]
        sample = sample.where(sample.isfinite(), median(sample).nan_to_num(0, 0, 0))
        found = ColumnStatistics.of(sample, sample.new_tensor(weights[index] / weights[index].sum()))
        numeric = set(self.names) - set(self.categories)
        is_number = torch.tensor([feature in numeric for feature in self.features] or True, device=CPU)
        if standardize:
            # A constant column is not scaled, so that a later change in it counts. A huge constant is scaled
            # down, so that its rounding errors do not count.
            centre, scale, typical = found.mean, found.scales(), 1.0
            scale = scale.where(scale.isfinite(), (1e-4 * centre.abs()).clamp(min=1))
        else:
            centre, scale = torch.zeros_like(found.mean), torch.ones_like(found.mean)
            typical = float(found.spread[is_number & (found.spread > 0)].median().nan_to_num(1))
        scale = scale.where(is_number, 1 / (typical * found.cluster_spread()))
        self.centre, self.scale, self.standardized = centre.tolist(), scale.tolist(), standardize

    def set_weights(self, weights: FeatureWeight, x: ArrayLike) -> None:
        """Weigh the columns, in their order or by name. A column that is not named has a weight of 1."""
        if isinstance(weights, Mapping):
            if unknown := [name for name in weights if name not in self.names]:
                raise ValueError(f"feature_weight names {unknown[0]!r}, which is none of {self.names[:20]}")
            weights = [weights.get(name, 1) for name in self.names]
        if isinstance(x, DataLoader):
            raise ValueError("feature_weight needs an array or a frame: scale a DataLoader's rows yourself")
        widths = self._widths or [1] * as_numbers("x", x).shape[-1]
        if len(weights) != len(widths) or not any(weights):
            raise ValueError(f"feature_weight must have {len(widths)} weights, not all 0, got {weights}")
        weight = np.repeat(weights, widths)
        if not weight.all():  # Each column of weight 0 must be tiny beside the others, whatever its unit.
            rows = _flat(as_numbers("x", self(x, missing=True)))
            sample = (
                to_tensor(rows[np.arange(0, len(rows), 1 + len(rows) // 1000)], torch.float64, CPU)
                .nan_to_num()
                .numpy()
            )
            least = _LEAST_WEIGHT * ((sample.std(0) * weight).max() or 1)
            weight = np.where(weight > 0, weight, least / (np.abs(sample).max(0) + least).clip(min=1))
        self.weights = weight.tolist()
        if not self.scale:
            self.centre, self.scale = [0.0] * len(self.weights), [1.0] * len(self.weights)

    def encode_errors(self, errors: ArrayLike, x: ArrayLike) -> ArrayLike:
        """Standard deviations on the features' scale. A frame is read by name if it has the rows' names.

        They are not multiplied by the weights, which would cancel those out of the chi-square.
        """
        if self.categories:
            raise ValueError("errors have no meaning for categories: fit the map on columns of numbers")
        if frames.is_named_row(errors):
            given = list(map(str, errors.index))
        else:
            given = list(frames.frame_columns(errors)) if frames.is_frame(errors) else []
        by_name = bool(given) and set(self.names) <= set(given)
        order = (
            [name for name in frames.frame_columns(x) if name in self.names] if frames.is_frame(x) else None
        )
        if not given and not np.ndim(errors):
            errors = np.full(len(self.scale) or len(self.names), float(errors))
        elif not by_name and order not in (None, self.names):
            raise ValueError("x has its columns in another order than in fit: give errors the same names")
        scaling = TableEncoder(self.names if by_name else [], centre=[0] * len(self.scale), scale=self.scale)
        return scaling(errors, missing=True)

    def __call__(self, x: ArrayLike, missing: bool) -> ArrayLike:
        """The features of a frame, or of rows that are laid out as they are. A tensor keeps its gradient."""
        if self.names and frames.is_named_row(x):
            return self(x.to_frame().T.infer_objects(), missing)[:][0]
        rows = self._of_frame(x, missing) if self.names and frames.is_frame(x) else x
        if not self.scale:
            return rows
        if isinstance(x, DataLoader):
            raise ValueError("this model scales its rows, and so needs an array or a frame, not a DataLoader")
        source = as_numbers("x", rows)
        check_shape("x", tuple(source.shape), len(self.scale))
        if isinstance(source, Tensor):
            return self._scaled(rows if isinstance(rows, Tensor) else source)
        flat = _flat(source)

        def read(index: slice | NDArray) -> NDArray:
            return self._scaled(to_tensor(flat[index], torch.float64, CPU)).numpy()

        return LazyRows(tuple(source.shape), np.dtype(np.float64), read)

    def restore(self, x: Tensor) -> Tensor:
        """Features `(*, D)` in the columns' own units. A category's feature is then its share."""
        if not self.scale:
            return x
        x = x / x.new_tensor(self.weights) if self.weights else x
        x = expand_tails(x) if self.standardized else x
        return x * x.new_tensor(self.scale) + x.new_tensor(self.centre)

    def fill(self, x: ArrayLike, features: Tensor) -> Any:
        """A copy of the frame `x`, with its gaps filled from the same rows of `features` `(N, D)`.

        A number comes back in its column's unit.
        """
        columns = frames.frame_columns(x)
        if not self.names:  # The model was fitted on an array, so the columns are taken in their order.
            return replace(self, names=list(columns)).fill(x, features)
        changes = {}
        for name, values in self.columns(features).items():
            if name in self.categories:
                found, indices = frames.categories(columns[name])
                gaps = (np.array(found) == MISSING_CATEGORY)[indices]
            else:
                numbers = self._numbers(name, columns[name], missing=True)
                values = np.where(gaps := np.isnan(numbers), values, numbers)
            if gaps.any():
                changes[name] = gaps, values
        return frames.with_values(x, changes)

    def columns(self, features: Tensor) -> dict[str, NDArray]:
        """The columns that `features` `(N, D)` stand for. A category is that of the strongest feature."""
        restored = self.restore(features.detach().cpu().double())
        names = self.names or [str(index) for index in range(features.shape[1])]
        columns = {}
        for name, part in zip(names, restored.split(self._widths or 1, 1), strict=True):
            columns[name] = part[:, 0].numpy()
            if name in self.categories:
                known = np.array(self.categories[name])
                columns[name] = known[np.where(known == MISSING_CATEGORY, -np.inf, part.numpy()).argmax(1)]
        return columns

    @property
    def _widths(self) -> list[int]:
        """Each column's number of features."""
        return [len(self.categories[name]) if name in self.categories else 1 for name in self.names]

    def _scaled(self, x: Tensor) -> Tensor:
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        x = (x - x.new_tensor(self.centre)) / x.new_tensor(self.scale)
        x = compress_tails(x) if self.standardized else x
        return x * x.new_tensor(self.weights) if self.weights else x

    def _of_frame(self, x: ArrayLike, missing: bool) -> LazyRows:
        columns, widths = frames.frame_columns(x), self._widths
        if absent := [name for name in self.names if name not in columns]:
            raise ValueError(f"x lacks columns that the model was fitted on: {', '.join(absent[:12])}")
        parts = [
            self._indices(name, columns[name])
            if name in self.categories
            else self._numbers(name, columns[name], missing)
            for name in self.names
        ]
        dtype = np.result_type(np.float32, *(part.dtype for part in parts if part.dtype.kind == "f"))

        def features(values: NDArray, width: int) -> NDArray:
            if values.dtype.kind == "f":
                return values[None]
            return np.where(values == _GAP, np.float32("nan"), np.arange(width)[:, None] == values)

        def read(index: slice | NDArray) -> NDArray:
            planes = [features(part[index], width) for part, width in zip(parts, widths, strict=True)]
            return np.concatenate(planes, dtype=dtype).T

        return LazyRows((len(parts[0]), sum(widths)), dtype, read)

    def _indices(self, name: str, column: frames.Column) -> NDArray:
        """Each row's index among the column's categories."""
        values, indices = frames.categories(frames.text(column))
        found = np.array(frames.positions(values, self.categories[name]), np.int16)
        is_gap = np.array(values, object) == MISSING_CATEGORY
        if len(new := np.flatnonzero((found == _NEW) & ~is_gap)):
            message = f"the column {name!r} has categories that the model lacks, such as {values[new[0]]!r}"
            warnings.warn(f"{message}: they count as none of its categories", stacklevel=2)
        return np.where(is_gap & self.category_gaps, _GAP, found)[indices]

    def _numbers(self, name: str, column: frames.Column, missing: bool) -> NDArray:
        from .columns import Cells

        cells = Cells(column)
        parsed, row = cells.parse(cells.decimal_mark or self.decimal_marks.get(name, "."))
        if row >= 0:
            raise TypeError(
                f"the column {name!r} must hold numbers, as in fit, got {column[row]} in row {row}"
            )
        numbers = frames.numbers(parsed)
        if len(invalid := np.flatnonzero(np.isinf(numbers) if missing else ~np.isfinite(numbers))):
            hint = (
                ""
                if np.isinf(numbers[invalid[0]])
                else "; SOM(missing=True) takes gaps, and its `impute` fills them"
            )
            raise ValueError(
                f"the column {name!r} must be finite, got {numbers[invalid[0]]} in row {invalid[0]}{hint}"
            )
        return numbers


def checked_weights(weights: FeatureWeight) -> FeatureWeight:
    """`weights` as a list or a dict of non-negative floats."""
    if hasattr(weights, "items"):  # a mapping or a pandas Series
        return {str(name): checks.number("feature_weight", value) for name, value in weights.items()}
    values = to_tensor(as_numbers("feature_weight", weights), torch.float64, CPU).view(-1).tolist()
    return [checks.number("feature_weight", value) for value in values]


def _flat(x: Array) -> Array:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
