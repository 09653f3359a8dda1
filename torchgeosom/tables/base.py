"""The interface of all table formats, and the selection of feature columns."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow

from ..data import frames
from ..data.encoder import is_categorical
from ..data.lazy import NDArray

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
    named = True  # whether the names are the file's own

    @abstractmethod
    def column(self, index: int) -> Any:
        """A column as an Arrow array."""

    @abstractmethod
    def write(self, path: Path, name: str, labels: NDArray) -> None:
        """Write the original rows, with the labels as a last column."""

    def classes(self, name: str) -> NDArray:
        """Each row's index among the distinct values of the named column."""
        return frames.categories(self.column(self._indices(name)[0]))[1]

    def row_name(self, row: int) -> str:
        return f"row {row + 1}"

    def free_name(self, name: str) -> str:
        candidates = (f"{name}_{n}" if n > 1 else name for n in count(1))
        return next(candidate for candidate in candidates if candidate not in self.names)

    def choose(self, columns: Sequence[str] | None, ignored: Sequence[str]) -> list[int]:
        """The indices of `columns`. By default, all numbers and categories but IDs and class labels."""
        skipped = {index for name in ignored for index in self._indices(name)}
        if columns is None:
            chosen = [
                index for index in range(len(self.names)) if index not in skipped and self._is_feature(index)
            ]
        else:
            chosen = [index for name in columns for index in self._indices(name) if index not in skipped]
        if not chosen:
            raise ValueError(f"there is no feature column among {listed(self.names)}")
        return list(dict.fromkeys(chosen))

    def frame(self, indices: Sequence[int], missing: bool) -> Any:
        """These columns as an Arrow table. An infinite cell is refused, and an empty one unless `missing`."""
        columns = {index: self.column(index) for index in indices}
        empty = np.full(len(columns[indices[0]]), set(indices) <= set(self.numeric))
        for index in sorted(set(indices) & set(self.numeric)):
            values = frames.numbers(columns[index])
            if len(invalid := np.flatnonzero(np.isinf(values) if missing else ~np.isfinite(values))):
                problem = (
                    "is infinite" if np.isinf(values[invalid[0]]) else "is empty; pass --missing to impute it"
                )
                raise ValueError(f"{self.row_name(invalid[0])}, column {self.names[index]!r}, {problem}")
            empty &= np.isnan(values)
        if empty.any():
            raise ValueError(f"{self.row_name(int(empty.argmax()))} is empty in every selected column")
        return pyarrow.table({_legible(self.names[index]): column for index, column in columns.items()})

    def _indices(self, name: str) -> list[int]:
        """The index of the named column, in any letter case, or the indices of a list column's elements."""
        if name in self.names:
            return [self.names.index(name)]
        wanted, names = _legible(name).casefold(), [_legible(other).casefold() for other in self.names]
        if wanted in names:
            return [names.index(wanted)]
        if parts := [index for index, other in enumerate(names) if other.startswith(f"{wanted}[")]:
            return parts
        raise ValueError(f"there is no column {name!r}; there are {listed(self.names)}")

    def _is_identifier(self, index: int) -> bool:
        """Whether the file's formatting or metadata marks a numeric column as an identifier."""
        return False

    def _is_feature(self, index: int) -> bool:
        name = self.names[index]
        if _ID_NAME.fullmatch(name) or _CLASS_NAME.fullmatch(name) or self._is_identifier(index):
            return False
        if index not in self.numeric:
            return is_categorical(self.column(index))
        values = frames.numbers(self.column(index))
        whole = len(values) >= 10 and all(map(float.is_integer, values[:10].tolist()))
        counter = whole and np.ptp(values) == len(values) - 1 and (np.diff(np.sort(values)) == 1).all()
        return not (counter or np.isnan(values).all())


def _legible(name: str) -> str:
    """A name from a file in an 8-bit encoding, as valid Unicode."""
    return name.encode(errors="surrogateescape").decode(errors="replace")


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
