"""What every kind of table offers, and which of its columns are measurements."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

NDArray = np.ndarray[Any, Any]

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|key)|id[\W_].*|index|idx|row|no\.?|nr\.?|#|unnamed: \d+|__index_level_\d+__|)"
    r"|.*[a-z](Id|ID)"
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
    notes: Sequence[str] = ()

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
        folded = [name.casefold() for name in self.names]
        for name in [*(columns or ()), *ignored]:
            if name.casefold() not in folded:
                raise ValueError(f"there is no column {name!r}; there are {listed(self.names)}")

        def place(name: str) -> int:
            return self.names.index(name) if name in self.names else folded.index(name.casefold())

        places = (
            [one for one in self.numeric if self._measures(one)] if columns is None else map(place, columns)
        )
        chosen = [one for one in places if one not in map(place, ignored)]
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

    def _measures(self, place: int) -> bool:
        if _ID_NAME.fullmatch(self.names[place]) or _CLASS_NAME.fullmatch(self.names[place]):
            return False
        values = self.column(place)
        counter = len(values) >= 10 and (np.diff(values) == 1).all() and values[0] % 1 == 0
        return not (counter or np.isnan(values).all())


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(name or "(unnamed)" for name in names[:most])
    return shown + f" and {len(names) - most:,} more" * (len(names) > most)
