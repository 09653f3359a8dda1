"""Numbers as people write them, with decimal commas and thousands marks."""

import re
from collections.abc import Iterable
from typing import Any

import pyarrow
import pyarrow.compute as compute

_EMPTY = ["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"]
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'"
_THOUSANDS = {".": "," + _SPACES, ",": "." + _SPACES}  # for each decimal mark
_PATTERNS = {
    mark: "(?i)^[-+\N{MINUS SIGN}]?(inf|"
    rf"((\d+|[1-9]\d?\d?([{thousands}]\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)(e[-+]?\d+)?)$"
    for mark, thousands in _THOUSANDS.items()
}
_NUMBER = {mark: re.compile(pattern, re.ASCII) for mark, pattern in _PATTERNS.items()}


def is_empty(cell: str) -> bool:
    return cell.lower() in _EMPTY


def is_number(cell: str) -> bool:
    return any(pattern.match(cell) for pattern in _NUMBER.values())


def decimal_mark(cells: Iterable[str]) -> str | None:
    """That of the first number which can be read in one way alone, as 1.5 can and 1,500 cannot."""
    for cell in cells:
        if len(marks := [mark for mark, pattern in _NUMBER.items() if pattern.match(cell)]) == 1:
            return marks[0]
    return None


def parse(cells: Any, mark: str) -> tuple[Any, int]:
    """An Arrow column of text as float64, with null for an empty cell; and its first other row, or -1."""
    if mark == ".":
        try:
            return cells.cast("float64"), -1
        except pyarrow.ArrowInvalid:
            pass
    cells = compute.ascii_trim_whitespace(cells)
    number = compute.match_substring_regex(cells, _PATTERNS[mark])
    empty = compute.is_in(compute.ascii_lower(cells), pyarrow.array(_EMPTY))
    cells = compute.if_else(number, cells, None)
    for old, new in [*((other, "") for other in _THOUSANDS[mark]), (mark, "."), ("\N{MINUS SIGN}", "-")]:
        cells = compute.replace_substring(cells, old, new)
    return cells.cast("float64"), compute.index(compute.or_(number, empty), False).as_py()
