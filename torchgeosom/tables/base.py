"""The interface of all table formats, and the selection of feature columns."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

NDArray = np.ndarray[Any, Any]

_ID_NAME = re.compile(
    r"(?i:(.*[\W_]|user|customer|client|order|product|item|patient|sample)?"
    r"(id|uuid|key)|id[\W_].*|.*[\W_](no|nr)\.?"
    r"|index|idx|row|#|unnamed: \d+|zip(.?code)?|postcode|phone|date|)|.*[a-z](Id|ID)|No\.?|Nr\.?"
)
_CLASS_NAME = re.compile(r"(?i)label|class|target|cluster(_\d+)?")


class Table(ABC):
    """Named columns, of which some hold numbers.

    Attributes:
        names: The names of all columns.
        numeric: The indices of the numeric columns.
        notes: Remarks for the user on how the file was read.
    """

    suffixes: tuple[str, ...]  # the formats that `write` supports
    names: list[str]
    numeric: list[int]
    notes: list[str]

    @abstractmethod
    def column(self, index: int) -> NDArray:
        """A numeric column, with NaN for an empty cell."""

    @abstractmethod
    def write(self, path: Path, name: str, labels: NDArray) -> None:
        """Write the original rows, with the labels as a last column."""

    def classes(self, name: str) -> list[str]:
        """The named column's cells as text."""
        return [str(cell) for cell in self._cells(self._indices(name)[0])]

    def _cells(self, index: int) -> Sequence[object]:
        return self.column(index).tolist()

    def row_name(self, row: int) -> str:
        return f"row {row + 1}"

    def free_name(self, name: str) -> str:
        candidates = (f"{name}_{n}" if n > 1 else name for n in count(1))
        return next(candidate for candidate in candidates if candidate not in self.names)

    def choose(self, columns: Sequence[str] | None, ignored: Sequence[str]) -> list[int]:
        """The indices of `columns`. By default, all numeric columns that are not IDs or class labels."""
        skipped = {index for name in ignored for index in self._indices(name)}
        if columns is None:
            chosen = [index for index in self.numeric if index not in skipped and self._is_feature(index)]
        else:
            chosen = [index for name in columns for index in self._indices(name) if index not in skipped]
        if non_numeric := set(chosen) - set(self.numeric):
            raise ValueError(f"the column {self.names[min(non_numeric)]!r} is not numeric")
        if not chosen:
            raise ValueError(f"there is no numeric feature column among {listed(self.names)}")
        return chosen

    def numbers(self, indices: Sequence[int], missing: bool) -> NDArray:
        """These columns, `(N, D)`. An infinite cell is refused, and so is an empty one unless `missing`."""
        x = np.stack([self.column(index) for index in indices], 1)
        if len(invalid := np.argwhere(np.isinf(x) if missing else ~np.isfinite(x))):
            row, column = invalid[0]
            problem = "is infinite" if np.isinf(x[row, column]) else "is empty; pass --missing to impute it"
            raise ValueError(f"{self.row_name(row)}, column {self.names[indices[column]]!r}, {problem}")
        if len(empty := np.flatnonzero(np.isnan(x).all(1))):
            raise ValueError(f"{self.row_name(empty[0])} is empty in every selected column")
        return x

    def _indices(self, name: str) -> list[int]:
        """The index of the named column, in any letter case, or the indices of a list column's elements."""
        parts = [index for index, other in enumerate(self.names) if other.startswith(f"{name}[")]
        for normalize in str, str.casefold:
            found = [index for index, other in enumerate(self.names) if normalize(other) == normalize(name)]
            if found:
                return parts if parts and found[0] not in self.numeric else found[:1]
        raise ValueError(f"there is no column {name!r}; there are {listed(self.names)}")

    def _is_identifier(self, index: int) -> bool:
        """Whether the file's formatting or metadata marks a numeric column as an identifier."""
        return False

    def _is_feature(self, index: int) -> bool:
        name = self.names[index]
        if _ID_NAME.fullmatch(name) or _CLASS_NAME.fullmatch(name) or self._is_identifier(index):
            return False
        values = self.column(index)
        counter = len(values) >= 10 and values[0] % 1 == 0 and (np.diff(np.sort(values)) == 1).all()
        return not (counter or np.isnan(values).all())


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with a number after each repeat."""
    seen: Counter[str] = Counter()
    result = []
    for name in names:
        seen[name] += 1
        result.append(f"{name}.{seen[name]}" if name and seen[name] > 1 else name)
    return result


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(name or "(unnamed)" for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
