"""CSV and TSV tables. Each line is written back byte for byte, with its label after it."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .base import NDArray, Table

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
_EMPTY = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"}
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'"
_NUMBER = {  # by decimal mark; the other mark, or a space, may part the thousands
    mark: re.compile(
        r"[-+\N{MINUS SIGN}]?(inf|"
        rf"((\d+|[1-9]\d?\d?([{other}{_SPACES}]\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)(e[-+]?\d+)?)",
        re.IGNORECASE,
    )
    for mark, other in (".,", ",.")
}
_PROBE = 1000


class _Record(NamedTuple):
    line: int
    text: str
    cells: list[str]


class TextTable(Table):
    """The separator is the one that gives the most columns of numbers.

    The rows start at the first record that has numbers, and no text, in those columns. The record before
    it is the header, and any above that are titles.
    """

    suffixes = (".csv", ".tsv", ".txt")

    def __init__(self, path: Path, decimal: str | None) -> None:
        # Bytes that are not UTF-8 are carried through unread, so any 8-bit encoding comes back as it came.
        with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
            lines = file.readlines()
        if any("\0" in line for line in lines[:2]):
            raise ValueError("it is UTF-16, or not text; save it as UTF-8")
        layouts = {separator: _layout(lines, separator) for separator in _SEPARATORS}
        self._separator = max(layouts, key=lambda separator: len(layouts[separator][1]))
        width, self.numeric = layouts[self._separator]
        if not self.numeric:
            raise ValueError("it has no column of numbers, parted by commas, semicolons, tabs or bars")
        self._records = list(_records(lines, self._separator))
        self._header, self._rows = self._parts(
            [record for record in self._records if any(record.cells)], width
        )
        self.names = self._header.cells if self._header else [f"column {place + 1}" for place in range(width)]
        self._mark = decimal or self._decimal_mark()
        self._columns: dict[int, NDArray] = {}
        self.notes = [
            f"cells parted by {_SEPARATORS[self._separator]}",
            f"header on line {self._header.line}" if self._header else "no header",
            *["decimal commas"] * (self._mark == ","),
        ]

    def row_name(self, row: int) -> str:
        return f"line {self._rows[row].line}"

    def column(self, place: int) -> NDArray:
        if place not in self._columns:
            cells = [record.cells[place] for record in self._rows]
            plain = self._mark == "." and not re.search(r"[^-+.eE\d\n]|\n\n", "\n".join(["", *cells, ""]))
            try:
                values = np.array(cells if plain else [self._plain(cell) for cell in cells], dtype=np.float64)
            except ValueError:
                row = next(row for row, cell in enumerate(cells) if self._plain(cell) == "?")
                raise ValueError(
                    f"{self.row_name(row)}, column {self.names[place]!r}: {cells[row]!r} is not a number "
                    f"with a decimal {self._mark!r}; mend it, or pass --ignore with the column"
                ) from None
            self._columns[place] = values
        return self._columns[place]

    def write(self, path: Path, name: str, labels: NDArray) -> None:
        added = {record.line: str(label) for record, label in zip(self._rows, labels.tolist(), strict=True)}
        added |= {self._header.line: name} if self._header else {}
        with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            for line, text, _ in self._records:
                body = text.rstrip("\r\n")
                file.write(
                    f"{body}{self._separator}{added[line]}{text[len(body) :]}" if line in added else text
                )

    def _parts(self, records: list[_Record], width: int) -> tuple[_Record | None, list[_Record]]:
        """The header and the rows."""
        first = next((place for place, record in enumerate(records) if self._is_row(record, width)), 0)
        numbers = [cell for cell in records[first].cells if cell]
        if not first and len(numbers) > 1 and numbers == list(map(str, range(len(numbers)))):
            first = 1  # pandas numbers the columns that have no names
        else:
            for record in records[:first]:
                if 2 * sum(map(_is_number, record.cells)) > len(self.numeric) > 1:
                    raise ValueError(f"line {record.line} mixes text and numbers: is it a header or a row?")
        header = records[first - 1] if first and len(records[first - 1].cells) > width // 2 else None
        for record in records[first - bool(header) :]:
            if len(record.cells) != width:
                raise ValueError(f"line {record.line} has {len(record.cells)} cells, where most have {width}")
        if first == len(records):
            raise ValueError("it has no rows")
        return header, records[first:]

    def _is_row(self, record: _Record, width: int) -> bool:
        cells = [record.cells[place] for place in self.numeric] if len(record.cells) == width else []
        return any(map(_is_number, cells)) and all(
            _is_number(cell) or cell.lower() in _EMPTY for cell in cells
        )

    def _decimal_mark(self) -> str:
        """The mark of the first number that can be read one way alone, as 1.5 can and 1,500 cannot."""
        doubtful = None
        for record in self._rows:
            for cell in (record.cells[place] for place in self.numeric):
                marks = [
                    mark for mark, pattern in _NUMBER.items() if mark in cell and pattern.fullmatch(cell)
                ]
                if marks and not all(pattern.fullmatch(cell) for pattern in _NUMBER.values()):
                    return marks[0]
                if marks and (marks == [","] or self._separator == ";"):
                    doubtful = doubtful or f"{cell!r} on line {record.line} could be a whole number or not"
        if doubtful:
            raise ValueError(f"{doubtful}; give the decimal mark with --decimal")
        return "."

    def _plain(self, cell: str) -> str:
        """The cell as Python would write it, or "?"."""
        if not _NUMBER[self._mark].fullmatch(cell):
            return "nan" if cell.lower() in _EMPTY else "?"
        return cell.translate(_PLAIN[self._mark])


_PLAIN = {
    mark: str.maketrans({"\N{MINUS SIGN}": "-", mark: "."} | dict.fromkeys(other + _SPACES))
    for mark, other in (".,", ",.")
}


def _records(lines: Sequence[str], separator: str) -> Iterator[_Record]:
    """A record is one line, or more if a quoted cell holds a line break."""
    unmarked = (line.removeprefix("\N{BYTE ORDER MARK}") for line in lines)
    reader, done = csv.reader(unmarked, delimiter=separator, skipinitialspace=True), 0
    try:
        for cells in reader:
            yield _Record(done + 1, "".join(lines[done : reader.line_num]), [cell.strip() for cell in cells])
            done = reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {done + 1} is not CSV: {error}") from None


def _layout(lines: Sequence[str], separator: str) -> tuple[int, list[int]]:
    """With this separator, the usual number of cells, and the columns in which most are numbers."""
    rows = list(islice((record.cells for record in _records(lines, separator) if any(record.cells)), _PROBE))
    widths = Counter(len(cells) for cells in reversed(rows))
    width = max(widths, key=widths.__getitem__, default=0)
    columns = zip(*(cells for cells in rows if len(cells) == width), strict=True)
    filled = [[cell for cell in column if cell.lower() not in _EMPTY] for column in columns]
    return width, [
        place for place, cells in enumerate(filled) if cells and 2 * sum(map(_is_number, cells)) >= len(cells)
    ]


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())
