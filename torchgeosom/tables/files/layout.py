"""Where the table lies among a file's first records: its separator, its header and its first row."""

import csv
import io
from collections import Counter
from itertools import pairwise
from statistics import mode
from typing import NamedTuple

from ..columns import EMPTY, is_number

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}

csv.field_size_limit(2**31 - 1)


class Record(NamedTuple):
    line: int  # where it starts, from 1
    last_line: int
    cells: list[str]


class Head:
    """The first records of a text that are not blank, split by one separator.

    Attributes:
        width, votes: The most common number of cells, and how many records have it.
        numeric: The indices of the columns that hold mostly numbers.
    """

    def __init__(self, text: str, separator: str) -> None:
        lines = (line.strip() if separator == " " else line for line in io.StringIO(text, newline=""))
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        self.separator, self.records, done = separator, list[Record](), 0
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                self.records.append(Record(done + 1, reader.line_num, cells))
            done = reader.line_num
        if not self.records:
            raise ValueError("it has no rows")
        self.width = mode(len(record.cells) for record in reversed(self.records))
        self.votes = sum(
            len(cells) >= self.width and not any(cells[self.width :]) for *_, cells in self.records
        )
        columns = zip(*(cells for *_, cells in self.records if len(cells) == self.width), strict=True)
        filled = ([cell for cell in column if cell.lower() not in EMPTY] for column in columns)
        self.numeric = [
            n for n, cells in enumerate(filled) if 2 * sum(map(is_number, cells)) >= len(cells) > 0
        ]

    @staticmethod
    def of(text: str, separator: str, decimal: str | None) -> "Head":
        """Split by `separator`, or if it is empty, by the one that gives most records the same width.

        A separator that yields a column of numbers is preferred, unless it is the space, which also occurs in
        text.
        """
        marks = [
            mark for mark in separator or SEPARATORS if mark in text and (mark != decimal or '"' in text)
        ]
        heads = [head for mark in marks if (head := Head(text, mark)).width > 1]
        best = max(
            heads, key=lambda head: (bool(head.numeric) and head.separator != " ", head.votes), default=None
        )
        single = separator or (";" if decimal == "," and "," in text else ",")  # for a single column
        return best or Head(text, single)

    def find_header(self, line: int | None) -> tuple[Record | None, int]:
        """The header, and the line of the first row. `line` is the header's if the user gave it, or 0."""
        if line:
            if not (header := next((record for record in self.records if record.line == line), None)):
                raise ValueError(f"no header starts on line {line}")
            return header, header.last_line + 1
        top, *rest = self.records[(titles := self._count_titles()) :]
        two_integers = self.separator == "," and self.width == 2 and all(map(str.isdigit, top.cells))
        if line is None and titles and two_integers:
            raise ValueError(f"line {top.line} could be one number or two: pass --decimal , or --header 0")
        return (top, top.last_line + 1) if line is None and self._is_header(top, rest) else (None, top.line)

    def names(self, header: Record | None) -> tuple[list[str], int]:
        """The columns' names, with a number after each repeat; and the separators that the header lacks."""
        cells = header.cells if header else [f"column {index + 1}" for index in range(self.width)]
        lacking = self.width - len(cells)
        if (
            header
            and lacking > 0
            and any(any(row.cells[-lacking:]) for row in self.records if len(row.cells) == self.width)
        ):
            if lacking > 1:
                raise ValueError(f"line {header.line} has {len(cells)} cells, where most have {self.width}")
            cells, lacking = ["", *cells], 0  # R writes no name above the rows' names.
        names, seen = [], Counter[str]()
        for name in (cells + [""] * lacking)[: self.width]:
            seen[name] += 1
            names.append(f"{name}.{seen[name]}" if name and seen[name] > 1 else name)
        return names, lacking

    def _count_titles(self) -> int:
        """A title has text, and fills at most half of the columns or has more text below it."""
        later = self.records[len(self.records) // 2 :]
        used = len({index for record in later for index, cell in enumerate(record.cells) if cell})
        for index, ((*_, cells), (*_, below)) in enumerate(pairwise(self.records)):
            filled, above_row = list(filter(None, cells)), any(map(is_number, below))
            # A saved pandas Series has a header with an empty cell above its index.
            above_index = above_row and len(cells) == self.width and not cells[0]
            sparse = 2 * len(filled) <= used and not above_index
            above_header = self.numeric and not above_row and len(filled) != used and all(below[1:used])
            if all(map(is_number, filled)) or not (sparse or above_header):
                return index
        return len(self.records) - 1

    def _is_header(self, top: Record, rest: list[Record]) -> bool:
        """Text above numbers is a header. So is text above text, if most of it does not recur below."""
        if not self.numeric or len(top.cells) < self.width:
            below = {place for record in rest for place in enumerate(record.cells)}
            recurring = sum(place in below for place in enumerate(top.cells))
            return 2 * recurring <= len(top.cells) and not all(map(is_number, top.cells))
        cells = [top.cells[index] for index in self.numeric]
        text = any(not (is_number(cell) or cell.lower() in EMPTY) for cell in cells)
        if text and all(cell.isdecimal() for cell in cells if is_number(cell)):
            return True
        series = [] if any(map(_integer_series, rest[:1])) else _integer_series(top)
        if series[:1] == [0] and (len(series) > 2 or not top.cells[0]):  # as pandas numbers its columns
            return True
        if text or series:
            raise ValueError(f"line {top.line} could be a header or a row: pass --header {top.line} or 0")
        return False


def _integer_series(record: Record) -> list[int]:
    """The record's numbers if they are evenly spaced integers, such as years or column indices."""
    cells = [cell for cell in record.cells if is_number(cell)]
    values = list(map(int, cells)) if all(map(str.isdecimal, cells)) else []
    steps = {b - a for a, b in pairwise(values)}
    return values if steps == {1} or (len(steps) == 1 and min(steps) > 0 and len(values) > 2) else []
