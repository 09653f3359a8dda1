"""The interface of all table formats, and the selection of feature columns."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow

from ...data.lazy import NDArray
from .. import frames
from ..columns import Cells, filled, is_number

_LISTED_NAMES = 12  # A message lists at most this many names.
_NOT_A_FEATURE = re.compile(  # the names of identifiers and of class labels
    r"(?i:(.*[\W_]|user|customer|client|order|product|item|patient|sample)?(id|uuid|key)|id[\W_].*"
    r"|.*[\W_](no|nr)\.?|index|idx|row|#|unnamed: \d+|zip(.?code)?|postcode|phone|date"
    r"|label|class|target|cluster(_\d+)?|)|.*[a-z](Id|ID)|No\.?|Nr\.?"
)


class Table(ABC):
    """The named columns of a file, with `notes` for the user on how it was read."""

    suffixes: tuple[str, ...]  # the formats that `write` supports
    separator = ""  # between the cells of a text file

    def __init__(self, columns: Collection[tuple[str, frames.Column]], decimal: str | None) -> None:
        self.names, self.cells = [name for name, _ in columns], [Cells(column) for _, column in columns]
        self.notes, self._decimal = list[str](), decimal
        if not columns or not len(self.cells[0].column):
            raise ValueError("it has no rows")

    @abstractmethod
    def write(self, path: Path, name: str, labels: NDArray) -> None:
        """Write the original rows, with the labels as a last column."""

    def classes(self, name: str) -> NDArray:
        """Each row's index among the distinct values of the named column."""
        return frames.categories(self.cells[self._indices(name)[0]].column)[1]

    def row_name(self, row: int) -> str:
        return f"row {row + 1}"

    def free_name(self, name: str) -> str:
        candidates = (f"{name}_{n}" if n > 1 else name for n in count(1))
        return next(candidate for candidate in candidates if candidate not in self.names)

    def choose(self, columns: Sequence[str] | None, ignored: Sequence[str]) -> list[int]:
        """The indices of `columns`. By default, all numbers and categories but IDs and class labels."""
        skipped = {index for name in ignored for index in self._indices(name)}
        named = (index for name in columns or () for index in self._indices(name))
        chosen = [index for index in (named if columns else range(len(self.names))) if index not in skipped]
        if not (chosen := chosen if columns else list(filter(self._is_feature, chosen))):
            raise ValueError(
                f"there is no feature column among {'; '.join([listed(self.names), *self.notes])}"
            )
        return list(dict.fromkeys(chosen))

    def frame(self, indices: Sequence[int], missing: bool, categorical: Sequence[bool] = ()) -> Any:
        """These columns as an Arrow table. An infinite cell is refused, and an empty one unless `missing`.

        `categorical` tells which columns a saved model took as categories. Without it, each column's cells
        decide.
        """
        categorical = categorical or [self.cells[index].kind == "categories" for index in indices]
        columns, empty = {}, np.full(len(self.cells[0].column), not any(categorical))
        for index, is_category in zip(indices, categorical, strict=True):
            name, cells = self.names[index], self.cells[index]
            columns[name] = cells.column if is_category else self._numbers(name, cells, missing)
            if empty.any():
                empty &= np.isnan(frames.numbers(columns[name]))
        if empty.any():
            raise ValueError(f"{self.row_name(int(empty.argmax()))} is empty in every selected column")
        return pyarrow.table(columns)

    def _indices(self, name: str) -> list[int]:
        """The index of the named column, in any letter case, or the indices of a list column's elements."""
        if name in self.names:
            return [self.names.index(name)]
        if (index := frames.positions([name], self.names)[0]) >= 0:
            return [index]
        if parts := [n for n, other in enumerate(self.names) if other.lower().startswith(f"{name.lower()}[")]:
            return parts
        raise ValueError(f"there is no column {name!r}; there are {listed(self.names)}")

    def _is_feature(self, index: int) -> bool:
        cells = self.cells[index]
        if _NOT_A_FEATURE.fullmatch(self.names[index]) or frames.is_time(cells.column):
            return False
        if cells.kind != "numbers" or cells.plain is None:
            return cells.kind != "other"
        if cells.decimal_mark == "." and self._decimal != ",":
            cells.column = cells.plain  # The text is not needed any more, and is most of the memory.
        values = frames.numbers(cells.plain)
        whole = len(values) >= 10 and all(map(float.is_integer, values[:10].tolist()))
        counter = whole and np.ptp(values) == len(values) - 1 and (np.diff(np.sort(values)) == 1).all()
        return not (counter or np.isnan(values).all())

    def _numbers(self, name: str, cells: Cells, missing: bool) -> frames.Column:
        column, row = cells.parse(
            mark := self._decimal or cells.decimal_mark or self._borrowed_mark(name, cells)
        )
        if row >= 0:
            raise ValueError(
                f"{self.row_name(row)}, column {name!r}: {cells.column[row].as_py()!r:.60}"
                f" is not a number with a decimal {mark!r}; correct it, or pass --ignore with the column"
            )
        values = frames.numbers(column)
        if (invalid := np.isinf(values) if missing else ~np.isfinite(values)).any():
            problem = "infinite" if np.isinf(values[invalid][0]) else "empty; pass --missing to impute it"
            raise ValueError(f"{self.row_name(int(invalid.argmax()))}, column {name!r}, is {problem}")
        return column

    def _borrowed_mark(self, name: str, cells: Cells) -> str:
        """The decimal mark for a column whose numbers can all be read in both ways: that of the others."""
        if (
            cells.plain is cells.column
            or not len(cells.marked)
            or not is_number(cell := str(cells.marked[0]))
        ):
            return "."
        marks = {other.decimal_mark for other in self.cells if other.kind == "numbers"} - {None}
        if len(marks) == 1:
            return marks.pop() or "."
        # A point is taken as decimal after $ or £. Otherwise it is ambiguous if the file looks European, or
        # if the column mixes numbers such as 900 and 1.313.
        mixed = self.separator != "," and len(cells.marked) < len(filled(cells.column).drop_null())
        if (marks or mixed or self.separator == ";" or "," in cell) and not re.match(r"\W*[$£]", cell):
            raise ValueError(f"{cell!r} in column {name!r} could be whole or not: pass --decimal")
        return "."


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(name or "(unnamed)" for name in names[:_LISTED_NAMES])
    return f"{shown} and {len(names) - _LISTED_NAMES:,} more" if len(names) > _LISTED_NAMES else shown
