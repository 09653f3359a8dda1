"""What every kind of table offers, and which of its columns are measurements."""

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
        names: Of all the columns.
        numeric: The places of those that hold numbers.
        notes: What a user should know about how the file was read.
    """

    suffixes: tuple[str, ...]  # of the files that it can be written as
    names: list[str]
    numeric: list[int]
    notes: list[str]

    @abstractmethod
    def column(self, place: int) -> NDArray:
        """A numeric column, with NaN for an empty cell."""

    @abstractmethod
    def write(self, path: Path, name: str, labels: NDArray) -> None:
        """Write the rows as they came, with a last column of labels."""

    def row_name(self, row: int) -> str:
        return f"row {row + 1}"

    def free_name(self, name: str) -> str:
        return next(one for n in count(1) if (one := f"{name}_{n}" if n > 1 else name) not in self.names)

    def choose(self, columns: Sequence[str] | None, ignored: Sequence[str]) -> list[int]:
        """The places of these columns; by default, of the numeric ones that do not name or class the rows."""
        skipped = {place for name in ignored for place in self._places(name)}
        if columns is None:
            chosen = [place for place in self.numeric if place not in skipped and self._measures(place)]
        else:
            chosen = [place for name in columns for place in self._places(name) if place not in skipped]
        for one in set(chosen) - set(self.numeric):
            raise ValueError(f"the column {self.names[one]!r} does not hold numbers")
        if not chosen:
            raise ValueError(f"there is no column of measurements among {listed(self.names)}")
        return chosen

    def numbers(self, places: Sequence[int], missing: bool) -> NDArray:
        """These columns, `(N, D)`. An infinite cell is refused, and so is an empty one unless `missing`."""
        x = np.stack([self.column(place) for place in places], 1)
        for row, column in np.argwhere(np.isinf(x) if missing else ~np.isfinite(x))[:1]:
            fault = (
                "is empty; pass --missing to fill such cells in"
                if np.isnan(x[row, column])
                else "is infinite"
            )
            raise ValueError(f"{self.row_name(row)}, column {self.names[places[column]]!r}, {fault}")
        for row in np.flatnonzero(np.isnan(x).all(1))[:1]:
            raise ValueError(f"{self.row_name(row)} has no number at all")
        return x

    def _places(self, name: str) -> list[int]:
        """The column of this name, in any letter case, or the parts of a column of lists."""
        parts = [place for place, one in enumerate(self.names) if one.startswith(f"{name}[")]
        for same in str, str.casefold:
            if found := [place for place, one in enumerate(self.names) if same(one) == same(name)]:
                return parts if parts and found[0] not in self.numeric else found[:1]
        raise ValueError(f"there is no column {name!r}; there are {listed(self.names)}")

    def _is_code(self, place: int) -> bool:
        """Whether the file's own form shows that a column's numbers are names."""
        return False

    def _measures(self, place: int) -> bool:
        if (
            _ID_NAME.fullmatch(name := self.names[place])
            or _CLASS_NAME.fullmatch(name)
            or self._is_code(place)
        ):
            return False
        values = self.column(place)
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
    return shown + f" and {len(names) - most:,} more" * (len(names) > most)
