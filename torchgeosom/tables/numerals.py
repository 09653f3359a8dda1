"""Parsing numbers with locale-specific decimal marks and thousands separators."""

import re
from collections.abc import Iterable

_EMPTY = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"}
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'"
_MARKS = ".,", ",."  # each pair is a decimal mark and its thousands separator
_NUMBER = {
    mark: re.compile(
        r"[-+\N{MINUS SIGN}]?(inf|"
        rf"((\d+|[1-9]\d?\d?([{other}{_SPACES}]\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)(e[-+]?\d+)?)",
        re.IGNORECASE,
    )
    for mark, other in map(tuple, _MARKS)
}
_PLAIN = {
    mark: str.maketrans({"\N{MINUS SIGN}": "-", mark: "."} | dict.fromkeys(other + _SPACES))
    for mark, other in map(tuple, _MARKS)
}


def is_empty(cell: str) -> bool:
    return cell.lower() in _EMPTY


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def parse(cell: str, mark: str) -> float | None:
    """NaN for an empty cell, and None for a cell that is not a number with this decimal mark."""
    if _NUMBER[mark].fullmatch(cell):
        return float(cell.translate(_PLAIN[mark]))
    return float("nan") if is_empty(cell) else None


def decimal_mark(cells: Iterable[str], trust_points: bool) -> str | None:
    """A column's decimal mark, from its first unambiguous number (1.5 is unambiguous, 1,500 is not).

    Returns None if all are ambiguous, unless `trust_points` is set and they all use a point.
    """
    seen = set()
    for cell in cells:
        readings = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
        if len(readings) == 1:
            return readings[0]
        if readings:
            seen.add("," if "," in cell else "." if "." in cell else "")
    return "." if seen <= {""} or (trust_points and seen == {"."}) else None
