"""What a column's cells hold: numbers as people write them, categories, or neither."""

import re
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import Literal

import pyarrow
import pyarrow.compute as compute

from . import frames
from .frames import MAX_CATEGORIES, Column

EMPTY = ["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"]  # the ways to write a gap, in lower case

_FEW = 10  # Up to this many distinct values can be the labels of a scale, such as 2, 4 and "more".
_SPACE, _SIGN = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}", "[-+\N{MINUS SIGN}(]?"
_UNIT = f"[{_SPACE}]*(?:[$€£¥₹₩₽\x80%]|(?:[acr]|us)\\$|usd|eur|gbp|chf)?[{_SPACE}]*"  # \x80 is Windows' euro
_MONTH = r"(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])\pL*\.?"
_DATE = (  # such as 1.3.24, 9:30, 2024-03, Q1 2024, 1 March and Mar-24
    r"\d[-/.年] ?\d\d?[-/.月] ?\d|\d:\d\d|^\d{4}[-/ ]?[-/qw]\d\d?$|^(q\d|\d\d?)[-/ ]\d{4}$|^\d\d?/\d\d?$"
    rf"|\d\w{{0,2}}[-/. ]*{_MONTH}([-/, ]*\d|$)|\b{_MONTH}[-/, ]+\d"
)
_QUANTITY = r"^(\pS|\pL{1,3} )?[-+<>~ ]*\d[\d., ]*[\pL\pS/%²³.]*$"  # such as 12 kg, $1.2M or SEK 40
_CODE = r"^(0\d{2,}|\+\d{8,})$"  # Postcodes and telephone numbers start with a zero or a plus.


def _number(mark: str, thousands: str) -> str:
    """The pattern for one decimal mark. `(5)` and `5-` are negative, as in accounts, and `3+` is 3."""
    group = f"[{thousands}{_SPACE}'\N{RIGHT SINGLE QUOTATION MARK}]"
    whole = rf"\d+|[1-9]\d?\d?(?:{group}\d\d\d?)*{group}\d\d\d"
    digits = rf"inf|(?:(?:{whole})(?:\{mark}\d*)?|\{mark}\d+)(?:e[-+]?\d+)?"
    return rf"(?i)^{_SIGN}{_UNIT}{_SIGN}(?P<digits>{digits}){_UNIT}[-+)]?$"


_NUMBER, _matches = {".": _number(".", ","), ",": _number(",", ".")}, compute.match_substring_regex


def is_number(cell: str) -> bool:
    return any(re.match(pattern, cell, re.ASCII) for pattern in _NUMBER.values())


class Cells:
    """An Arrow column, judged by all of its cells."""

    def __init__(self, column: Column) -> None:
        self.column = column

    @cached_property
    def plain(self) -> Column | None:
        """The column as numbers or times, if it has such a type or Arrow can cast its text to one."""
        if frames.is_numeric(self.column) or frames.is_time(self.column):
            return self.column
        attempts = product((frames.text, filled), ("float64", "timestamp[us]"))
        for cells, to in attempts if len(filled(self.column[:100]).drop_null()) else ():
            with suppress(pyarrow.ArrowInvalid):
                cells(self.column[:100]).cast(to)  # A cast fails slowly, so a few cells go first.
                return cells(self.column).cast(to)
        return None

    @cached_property
    def kind(self) -> Literal["numbers", "categories", "other"]:
        """Dates, codes, names and free text are "other". Numbers can include a few stray words."""
        if frames.declared_categories(self.column):
            return "categories"
        if self.plain is self.column:
            return "numbers"
        if self.plain is not None and not frames.is_time(self.plain):
            cells = frames.text(self.column)  # Only whole numbers that sort before "1" can be codes.
            whole = not (frames.numbers(self.plain[:100]) % 1 > 0).any()
            return "other" if whole and _count(cells.filter(compute.less(cells, "1")), _CODE) else "numbers"
        for part in self.column[:1000], self.column:  # The first cells usually reveal a column of names.
            values, rows = frames.text(part).value_counts().flatten()
            rows, values = rows.filter((values := filled(values)).is_valid()), values.drop_null()
            is_word = compute.invert(compute.or_(*(_matches(values, number) for number in _NUMBER.values())))
            if len(words := values.filter(is_word)) > MAX_CATEGORIES:
                return "other"
        has_stray_word = 1 in rows.filter(is_word).to_pylist()
        numbers = len(values) - len(words)
        if len(words) < min(numbers, _FEW) and (numbers > _FEW or has_stray_word or not len(words)):
            return "other" if _count(values, _CODE) else "numbers"
        if not 0 < len(values) <= min(MAX_CATEGORIES, max(2, len(self.column) // 2)):
            return "other"
        are_dates = 2 * _count(words, _DATE) > len(values)
        are_quantities = numbers + _count(words, _QUANTITY) > max(_FEW, len(values) / 2)
        return "other" if are_dates or are_quantities else "categories"

    @cached_property
    def marked(self) -> Column:
        """The cells of text that have a point or a comma."""
        cells = frames.text(self.column)
        return filled(cells.filter(compute.or_(*(compute.match_substring(cells, mark) for mark in _NUMBER))))

    @cached_property
    def decimal_mark(self) -> str | None:
        """The decimal mark of the first unambiguous number. 1.5 is unambiguous, and 1,500 is not."""
        for part in (Cells(self.column[:100]), self) if self.plain is not self.column else ():
            point, comma = (_matches(part.marked, pattern) for pattern in _NUMBER.values())
            if (row := compute.index(compute.xor(point, comma), True).as_py()) >= 0:
                return "." if point[row].as_py() else ","
        return None

    def parse(self, mark: str) -> tuple[Column, int]:
        """The column as numbers, with null for a gap; and the first row that holds other text, or -1."""
        is_typed = self.plain is self.column
        if self.plain is not None and (mark == "." or is_typed or frames.is_time(self.plain)):
            return self.plain, -1
        parts = compute.extract_regex(cells := filled(self.column), _NUMBER[mark])
        digits = compute.replace_substring_regex(compute.struct_field(parts, "digits"), rf"[^-\w{mark}]", "")
        values = compute.replace_substring(digits, mark, ".").cast("float64")
        negative = _matches(cells, "^\\D*[-\N{MINUS SIGN}(]|-$")
        other = compute.index(compute.and_(cells.is_valid(), values.is_null()), True).as_py()
        return compute.if_else(negative, compute.negate(values), values), other


def filled(column: Column) -> Column:
    """The cells as text without surrounding spaces, and with null for each gap."""
    cells = compute.utf8_trim_whitespace(frames.text(column))
    return compute.if_else(compute.is_in(compute.ascii_lower(cells), pyarrow.array(EMPTY)), None, cells)


def _count(cells: Column, pattern: str) -> int:
    return compute.sum(_matches(cells, pattern, ignore_case=True)).as_py() or 0
