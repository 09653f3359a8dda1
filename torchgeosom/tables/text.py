"""CSV and TSV tables. Each line is written back byte for byte, with its label after it."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .base import NDArray, Table, distinct
from .numerals import decimal_mark, is_empty, is_number, parse

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_SNIFF_LINES = 1000


class _Record(NamedTuple):
    line: int
    text: str
    cells: list[str]


class TextTable(Table):
    """A delimited text file. The separator is the first candidate that yields numeric columns.

    Leading records with at most half of their cells filled are titles. The next record is the header if it
    has text in the numeric columns.

    Args:
        path: The file.
        decimal: The decimal mark. By default it is detected for each column.
        header: The header's line, or 0 if there is none.
    """

    def __init__(self, path: Path, decimal: str | None, header: int | None) -> None:
        # surrogateescape preserves bytes that are not UTF-8, so any 8-bit encoding round-trips.
        with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
            lines = file.readlines()
        if any("\0" in line for line in lines[:2]):
            raise ValueError("it is UTF-16, or not text; save it as UTF-8")
        self._separator, self._decimal = _separator(lines[:_SNIFF_LINES], decimal), decimal
        self._records = list(_records(lines, self._separator, strict=True))
        filled = [record for record in self._records if any(record.cells)]
        width, self.numeric = _layout([record.cells for record in filled[:: 1 + len(filled) // _SNIFF_LINES]])
        if not self.numeric:
            raise ValueError("it has no numeric column")
        self._header, self._rows = self._split_header(filled, width, header)
        self._check(width)
        self.names = distinct(
            self._header.cells if self._header else [f"column {n + 1}" for n in range(width)]
        )
        self.suffixes = (path.suffix.lower(), ".txt")
        self.notes = [f"header on line {self._header.line}" if self._header else "no header"]
        if width > 1:
            self.notes.append(f"cells separated by {_SEPARATORS[self._separator]}")
        self._columns: dict[int, NDArray] = {}

    def row_name(self, row: int) -> str:
        return f"line {self._rows[row].line}"

    def column(self, index: int) -> NDArray:
        if index not in self._columns:
            self._columns[index] = self._parsed(index)
        return self._columns[index]

    def write(self, path: Path, name: str, labels: NDArray) -> None:
        added = {record.line: str(label) for record, label in zip(self._rows, labels.tolist(), strict=True)}
        if self._header:
            added[self._header.line] = name
        with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            for line, text, _ in self._records:
                body = text.rstrip("\r\n")
                file.write(
                    f"{body}{self._separator}{added[line]}{text[len(body) :]}" if line in added else text
                )

    def _cells(self, index: int) -> list[str]:
        return ["".join(row.cells[index : index + 1]).strip() for row in self._rows]

    def _is_identifier(self, index: int) -> bool:
        """Postcodes and telephone numbers start with a zero or a plus."""
        cells = (record.cells[index] for record in self._rows[:_SNIFF_LINES])
        return any(re.fullmatch(r"0\d{2,}|\+\d{8,}", cell) for cell in cells)

    def _split_header(
        self, records: list[_Record], width: int, line: int | None
    ) -> tuple[_Record | None, list[_Record]]:
        """Split the records into the header and the data rows."""
        if line:
            if not (later := [record for record in records if record.line >= line]) or later[0].line != line:
                raise ValueError(f"no header starts on line {line}")
            return later[0], later[1:]

        def is_title(cells: list[str]) -> bool:
            filled = [cell for cell in cells if cell]
            return not all(map(is_number, filled)) and (2 * len(filled) <= width or len(cells) > width)

        first = next((index for index, record in enumerate(records) if not is_title(record.cells)), 0)
        top, *rest = records[first:]
        two_integers = width == 2 and self._separator == "," and all(map(str.isdigit, top.cells))
        if line is None and first and two_integers:
            raise ValueError(f"line {top.line} could be one number or two: pass --decimal , or --header 0")
        return (top, rest) if line is None and self._is_header(top, rest) else (None, [top, *rest])

    def _is_header(self, top: _Record, rest: list[_Record]) -> bool:
        def integer_series(record: _Record) -> list[int]:
            """The record's numbers if they are evenly spaced integers, such as years or column indices."""
            cells = [cell for cell in record.cells if is_number(cell)]
            values = list(map(int, cells)) if all(map(str.isdecimal, cells)) else []
            steps = {b - a for a, b in pairwise(values)}
            return values if steps == {1} or (len(steps) == 1 and min(steps) > 0 and len(values) > 2) else []

        cells = [top.cells[index] for index in self.numeric if index < len(top.cells)]
        text = any(not (is_number(cell) or is_empty(cell)) for cell in cells)
        if text and all(cell.isdecimal() for cell in cells if is_number(cell)):
            return True
        series = [] if any(map(integer_series, rest[:1])) else integer_series(top)
        if series[:1] == [0] and (len(series) > 2 or not top.cells[0]):  # as pandas numbers its columns
            return True
        if text or series:
            raise ValueError(
                f"line {top.line} could be a header or a row: pass --header {top.line} or --header 0"
            )
        return False

    def _check(self, width: int) -> None:
        if not self._rows:
            raise ValueError("it has no rows")
        for line, text, cells in [*filter(None, [self._header]), *self._rows]:
            if len(cells) != width:
                raise ValueError(f"line {line} has {len(cells)} cells, where most have {width}")
            inner = (part for cell in cells for part in cell.splitlines()) if "\n" in text.rstrip() else ()
            for parts in (part.split(self._separator) for part in inner):
                if len(parts) >= width > 1 and is_number(parts[self.numeric[0]].strip()):
                    raise ValueError(f"a quotation mark on line {line} is closed only in a later row")

    def _parsed(self, index: int) -> NDArray:
        cells, name = [record.cells[index] for record in self._rows], self.names[index]
        mark = self._decimal or decimal_mark(cells, trust_points=self._separator != ";")
        if mark is None and not (self._separator == "," and "," not in "".join(cells)):
            example = next(cell for cell in cells if "," in cell or "." in cell)
            raise ValueError(f"{example!r} in column {name!r} could be a whole number or not: pass --decimal")
        if mark != "," and "_" not in "".join(cells):
            with suppress(ValueError):
                return np.array(cells, dtype=np.float64)
        values = [parse(cell, mark or ".") for cell in cells]
        if None in values:
            row = values.index(None)
            raise ValueError(
                f"{self.row_name(row)}, column {name!r}: {cells[row]!r} is not a number with a decimal "
                f"{mark or '.'!r}; correct it, or pass --ignore with the column"
            )
        return np.array(values)


def _separator(lines: Sequence[str], decimal: str | None) -> str:
    for separator in _SEPARATORS:
        width, numeric = _layout([cells for _, _, cells in _records(lines, separator) if any(cells)])
        if width > 1 and numeric and not (separator == decimal and '"' not in "".join(lines)):
            return separator
    return ";" if "," in "".join(lines) and decimal == "," else ","  # a single column


def _records(lines: Sequence[str], separator: str, strict: bool = False) -> Iterator[_Record]:
    """A record is one line, or more if a quoted cell holds a line break."""
    unmarked = (line.removeprefix("\N{BYTE ORDER MARK}") for line in lines)
    reader, done = csv.reader(unmarked, delimiter=separator, skipinitialspace=True, strict=strict), 0
    try:
        for cells in reader:
            yield _Record(done + 1, "".join(lines[done : reader.line_num]), [cell.strip() for cell in cells])
            done = reader.line_num
    except csv.Error as error:
        if strict:
            raise ValueError(f"the quotation marks from line {done + 1} do not pair up: {error}") from None


def _layout(rows: list[list[str]]) -> tuple[int, list[int]]:
    """The most common number of cells, and the indices of the mostly numeric columns."""
    widths = Counter(len(cells) for cells in reversed(rows))
    width = max(widths, key=widths.__getitem__, default=0)
    columns = zip(*(cells for cells in rows if len(cells) == width), strict=True)
    filled = [[cell for cell in column if not is_empty(cell)] for column in columns]
    return width, [
        index for index, cells in enumerate(filled) if 2 * sum(map(is_number, cells)) >= len(cells) > 0
    ]
