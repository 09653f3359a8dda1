"""The step from a table to the numbers that a model reads."""

import re
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ..ops.scaling import ColumnStatistics, compress_tails, expand_tails
from ..ops.statistics import median
from ..ops.sync import CPU
from . import frames
from .arrays import ArrayLike, as_numbers, to_tensor
from .lazy import LazyRows, NDArray
from .validation import check_shape

MAX_CATEGORIES = 100  # a column with more, or with under two rows for each, holds names or free text

_SCALING_ROWS = 20_000
_SERIES_LENGTH = 16  # so many columns with one name but for a number share a unit, as pixels do
_COORDINATES = (
    {"x", "y", "z"},
    {"lat", "latitude", "lon", "lng", "long", "longitude"},
    {"easting", "northing"},
)


@dataclass
class Encoded:
    """Marks rows that are a model's features already, such as a callback's."""

    rows: Tensor


@dataclass
class TableEncoder:
    """Matches columns by name, gives each category a feature, and scales the features if asked.

    Attributes:
        names: The columns that are used, in order. It is empty for an array.
        categories: Those of each column that holds text.
        unused: The columns of names or free text, which are left out.
        centre, scale: What is subtracted from each feature, and what it is then divided by; or empty.
        standardized: Whether every feature is scaled. If so, far values are also compressed.
    """

    names: list[str] = field(default_factory=list)
    categories: dict[str, list[str]] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    centre: list[float] = field(default_factory=list)
    scale: list[float] = field(default_factory=list)
    standardized: bool = False

    @staticmethod
    def of(x: ArrayLike) -> "TableEncoder | None":
        """For a frame, an encoder that scales nothing. Columns that are only numbered count as an array's."""
        if not frames.is_frame(x):
            return None
        encoder, columns = TableEncoder(), frames.frame_columns(x)
        for name, column in columns.items():
            if not (frames.is_numeric(column) or frames.is_time(column)):
                if not is_categorical(column):
                    encoder.unused.append(name)
                    continue
                encoder.categories[name] = sorted(set(frames.categories(column)[0]))
            encoder.names.append(name)
        if not encoder.names:
            raise ValueError(f"x has no column of numbers or categories among {encoder.unused}")
        if encoder.unused:
            warnings.warn(f"left out, as names or free text: {', '.join(encoder.unused)}", stacklevel=2)
        numbered = list(columns) == [str(index) for index in range(len(columns))]
        return None if numbered and not (encoder.categories or encoder.unused) else encoder

    @property
    def features(self) -> list[str]:
        """The features' names: a column's own, or `column = category`."""
        return [
            feature
            for name in self.names
            for feature in ([f"{name} = {value}" for value in self.categories.get(name, ())] or [name])
        ]

    def unit_groups(self) -> Tensor:
        """For each feature, a number that it shares with those in the same unit: a series, or coordinates."""
        features, members = self.features, dict[Any, list[int]]()
        for index, name in enumerate(features):
            axes = next((frozenset(axes) for axes in _COORDINATES if name.lower() in axes), None)
            members.setdefault(axes or re.sub(r"\d+", "", name), []).append(index)
        groups = torch.arange(len(features), device=CPU)
        for key, indices in members.items():
            if isinstance(key, frozenset) or (len(indices) >= _SERIES_LENGTH and " = " not in key):
                groups[indices] = indices[0]
        return groups

    def fit_scales(self, x: ArrayLike, standardize: bool) -> None:
        """Scale all features; or else the categories alone, to the spread within a cluster of the others."""
        if not (standardize or self.categories):
            return
        if isinstance(x, DataLoader):
            raise ValueError(
                "standardize needs an array or a frame: scale a DataLoader's rows in its dataset"
            )
        rows = self(x, missing=True) if self.names else as_numbers("x", x)
        check_shape("x", tuple(rows.shape), None)
        sample = to_tensor(rows[:: 1 + len(rows) // _SCALING_ROWS], torch.float64, CPU)
        sample = sample.where(sample.isfinite(), median(sample).nan_to_num(0, 0, 0))
        found = ColumnStatistics.of(sample, sample.new_full((len(sample),), 1 / len(sample)))
        if standardize:
            centre, scale = found.mean, found.scales().nan_to_num(posinf=1)
        else:
            is_number = torch.tensor([feature in self.names for feature in self.features], device=CPU)
            typical = found.spread[is_number & (found.spread > 0)].median().nan_to_num(1)
            centre, scale = 0 * found.mean, (1 / (typical * found.cluster_spread())).where(~is_number, 1)
        self.centre, self.scale, self.standardized = centre.tolist(), scale.tolist(), standardize

    def __call__(self, x: ArrayLike, missing: bool) -> ArrayLike:
        """The features of a frame, or of rows that are laid out as they are. A tensor keeps its gradient."""
        rows = self._of_frame(x, missing) if self.names and frames.is_frame(x) else x
        if not self.scale:
            return rows
        if isinstance(x, DataLoader):
            raise ValueError("this model scales its rows, and so needs an array or a frame, not a DataLoader")
        source = as_numbers("x", rows)
        check_shape("x", tuple(source.shape), len(self.scale))
        if isinstance(source, Tensor):
            return self._scaled(rows if isinstance(rows, Tensor) else source)
        if len(source.shape) != 2:
            return self._scaled(to_tensor(source, torch.float64, CPU))

        def read(index: slice | NDArray) -> NDArray:
            return self._scaled(to_tensor(source[index], torch.float64, CPU)).numpy()

        return LazyRows((len(source), len(self.scale)), np.dtype(np.float64), read)

    def restore(self, x: Tensor) -> Tensor:
        """Features `(*, D)` in the columns' own units. A category's is then its share."""
        if not self.scale:
            return x
        return (expand_tails(x) if self.standardized else x) * x.new_tensor(self.scale) + x.new_tensor(
            self.centre
        )

    def _scaled(self, x: Tensor) -> Tensor:
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        x = (x - x.new_tensor(self.centre)) / x.new_tensor(self.scale)
        return compress_tails(x) if self.standardized else x

    def _of_frame(self, x: ArrayLike, missing: bool) -> LazyRows:
        columns = frames.frame_columns(x)
        if absent := [name for name in self.names if name not in columns]:
            raise ValueError(f"x lacks columns that the model was fitted on: {', '.join(absent[:12])}")
        parts = [self._column(name, columns[name], missing) for name in self.names]
        widths = [len(self.categories.get(name, "1")) for name in self.names]
        dtype = np.result_type(np.float32, *(part.dtype for part in parts if part.dtype.kind == "f"))

        def read(index: slice | NDArray) -> NDArray:
            planes = [
                part[index][None] if part.dtype.kind == "f" else np.arange(width)[:, None] == part[index]
                for part, width in zip(parts, widths, strict=True)
            ]
            return np.concatenate(planes, dtype=dtype).T

        return LazyRows((len(parts[0]), sum(widths)), dtype, read)

    def _column(self, name: str, column: frames.Column, missing: bool) -> NDArray:
        """A column's numbers; or its categories' indices, with -1 for a new one."""
        if name in self.categories:
            values, indices = frames.categories(column)
            known = {value: index for index, value in enumerate(self.categories[name])}
            return np.array([known.get(value, -1) for value in values] or [-1], np.int8)[indices]
        if not (frames.is_numeric(column) or frames.is_time(column)):
            raise TypeError(f"the column {name!r} must hold numbers, as in fit, got {column.type}")
        numbers = frames.numbers(column)
        if len(invalid := np.flatnonzero(np.isinf(numbers) if missing else ~np.isfinite(numbers))):
            hint = "" if np.isinf(numbers[invalid[0]]) else "; missing=True, where a map has it, takes gaps"
            raise ValueError(
                f"the column {name!r} must be finite, got {numbers[invalid[0]]} in row {invalid[0]}{hint}"
            )
        return numbers


def is_categorical(column: frames.Column) -> bool:
    """Whether a column of text has few enough values. Its first rows show most columns of names."""
    most = min(MAX_CATEGORIES, max(2, len(column) // 2))
    return not frames.is_time(column) and all(
        0 < len(frames.categories(part)[0]) <= most for part in (column[: 2 * MAX_CATEGORIES], column)
    )
