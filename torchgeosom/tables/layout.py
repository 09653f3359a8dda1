"""Where the table lies among a file's first records: its separator, its header and its first row."""

import csv
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from .numerals import is_empty, is_number

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}


class Record(NamedTuple):
    line: int  # where it starts, from 1
    last_line: int
    cells: list[str]


class Layout(NamedTuple):
    width: int
    numeric: list[int]
    header: Record | None
    first_line: int  # of the rows


def records_of(lines: Sequence[str], separator: str) -> list[Record]:
    """The records that are not blank, with their cells cut short. A quoted cell can span lines."""
    reader = csv.reader((line[-130_000:] for line in lines), delimiter=separator, skipinitialspace=True)
    records, done = [], 0
    try:
        for cells in reader:
            records.append(Record(done + 1, done := reader.line_num, [cell.strip() for cell in cells]))
    except csv.Error:  # a quotation mark is left open, which reading the rows reports
        pass
    return [record for record in records if any(record.cells)]


def find_separator(lines: Sequence[str], decimal: str | None) -> str:
    """The first that gives several columns, with numbers in some."""
    for separator in SEPARATORS:
        width, numeric = _columns(records_of(lines, separator))
        if width > 1 and numeric and not (separator == decimal and '"' not in "".join(lines)):
            return separator
    return ";" if "," in "".join(lines) and decimal == "," else ","  # a single column


def find_layout(records: list[Record], header_line: int | None, commas: bool) -> Layout:
    """Leading records that fill at most half the used columns are titles. Text over numbers is a header."""
    width, numeric = _columns(records)
    if not numeric:
        raise ValueError("it has no numeric column")
    if header_line:
        header = next((record for record in records if record.line == header_line), None)
        if header is None:
            raise ValueError(f"no header starts on line {header_line}")
        return Layout(width, numeric, header, header.last_line + 1)
    used = {
        index for record in records[len(records) // 2 :] for index, cell in enumerate(record.cells) if cell
    }

    def is_title(cells: list[str], below: list[str]) -> bool:
        filled = [cell for cell in cells if cell]
        sparse = 2 * len(filled) <= len(used) and not (
            len(cells) == width and not cells[0] and _is_row(below)
        )
        return not all(map(is_number, filled)) and (sparse or len(cells) > width)

    titles = (is_title(record.cells, following.cells) for record, following in pairwise(records))
    first = next((index for index, title in enumerate(titles) if not title), len(records) - 1)
    top, *rest = records[first:]
    if header_line is None and first and commas and width == 2 and all(map(str.isdigit, top.cells)):
        raise ValueError(f"line {top.line} could be one number or two: pass --decimal , or --header 0")
    if header_line is None and _is_header(top, rest, numeric):
        return Layout(width, numeric, top, top.last_line + 1)
    return Layout(width, numeric, None, top.line)


def _is_row(cells: list[str]) -> bool:
    return any(map(is_number, cells))


def _columns(records: list[Record]) -> tuple[int, list[int]]:
    """The most common number of cells, and the indices of the mostly numeric columns."""
    widths = Counter(len(record.cells) for record in reversed(records))
    width = max(widths, key=widths.__getitem__, default=0)
    columns = zip(*(record.cells for record in records if len(record.cells) == width), strict=True)
    filled = [[cell for cell in column if not is_empty(cell)] for column in columns]
    return width, [
        index for index, cells in enumerate(filled) if 2 * sum(map(is_number, cells)) >= len(cells) > 0
    ]


def _is_header(top: Record, rest: list[Record], numeric: list[int]) -> bool:
    cells = [top.cells[index] for index in numeric if index < len(top.cells)]
    text = any(not (is_number(cell) or is_empty(cell)) for cell in cells)
    if text and all(cell.isdecimal() for cell in cells if is_number(cell)):
        return True
    series = [] if any(map(_integer_series, rest[:1])) else _integer_series(top)
    if series[:1] == [0] and (len(series) > 2 or not top.cells[0]):  # as pandas numbers its columns
        return True
    if text or series:
        raise ValueError(
            f"line {top.line} could be a header or a row: pass --header {top.line} or --header 0"
        )
    return False


def _integer_series(record: Record) -> list[int]:
    """The record's numbers if they are evenly spaced integers, such as years or column indices."""
    cells = [cell for cell in record.cells if is_number(cell)]
    values = list(map(int, cells)) if all(map(str.isdecimal, cells)) else []
    steps = {b - a for a, b in pairwise(values)}
    return values if steps == {1} or (len(steps) == 1 and min(steps) > 0 and len(values) > 2) else []
