"""Numbers as people write them: with decimal commas, thousands marks, currencies and percent signs."""

import re
from contextlib import suppress
from typing import Any

import pyarrow
import pyarrow.compute as compute

EMPTY = ["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"]  # the ways to write a gap

_SPACE, _MINUS = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}", "\N{MINUS SIGN}"
_UNIT = f"[{_SPACE}]*(?:[$€£¥₹₩₽\x80%]|[acr]\\$|us\\$|usd|eur|gbp|chf)?[{_SPACE}]*"  # \x80 is Windows' euro


def _pattern(mark: str, thousands: str) -> str:
    """The decimal mark is `mark`. An accountant's `(5)` is negative, and a survey's `3+` counts as 3."""
    group = f"[{thousands}{_SPACE}'\N{RIGHT SINGLE QUOTATION MARK}]"
    whole = rf"\d+|[1-9]\d?\d?(?:{group}\d\d\d?)*{group}\d\d\d"
    digits = rf"inf|(?:(?:{whole})(?:\{mark}\d*)?|\{mark}\d+)(?:e[-+]?\d+)?"
    return rf"(?i)^(?P<sign>[-+{_MINUS}(]?{_UNIT}[-+{_MINUS}(]?)(?P<digits>{digits}){_UNIT}[+)]?$"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
NUMBER = re.sub(r"\(\?i\)|\?P<\w+>", "", "|".join(_PATTERNS.values()))  # with either mark, in lower case


def is_number(cell: str) -> bool:
    return bool(re.match(NUMBER, cell.lower(), re.ASCII))


def filled(cells: Any) -> Any:
    """An Arrow column of text without surrounding spaces, and with null for each gap."""
    cells = compute.utf8_trim_whitespace(cells)
    return compute.if_else(compute.is_in(compute.ascii_lower(cells), pyarrow.array(EMPTY)), None, cells)


def plain_numbers(cells: Any) -> Any:
    """The cells as float64 if all are numbers as programs write them, and otherwise None."""
    with suppress(pyarrow.ArrowInvalid):
        cells[:100].cast("float64")  # A cast that fails is slow, so most text should fail on a few cells.
        return cells.cast("float64")


def decimal_mark(cells: Any) -> str | None:
    """The mark of the first number that can be read in one way alone, as 1.5 can and 1,500 cannot."""
    for part in cells[:100], cells:  # The first cells usually settle it.
        part = filled(part.filter(has_mark(part)))
        point, comma = (compute.match_substring_regex(part, pattern) for pattern in _PATTERNS.values())
        if (row := compute.index(compute.xor(point, comma), True).as_py()) >= 0:
            return "." if point[row].as_py() else ","
    return None


def has_mark(cells: Any) -> Any:
    return compute.or_(compute.match_substring(cells, "."), compute.match_substring(cells, ","))


def parse(cells: Any, mark: str) -> tuple[Any, int]:
    """The cells as float64, with null for a gap; and the first row that holds other text, or -1."""
    if mark == "." and (values := plain_numbers(cells) or plain_numbers(filled(cells))):
        return values, -1
    cells = filled(cells)
    parts = compute.extract_regex(cells, _PATTERNS[mark])
    digits = compute.replace_substring_regex(compute.struct_field(parts, "digits"), rf"[^-\w{mark}]", "")
    values = compute.replace_substring(digits, mark, ".").cast("float64")
    negative = compute.match_substring_regex(compute.struct_field(parts, "sign"), f"[-{_MINUS}(]")
    other = compute.index(compute.and_(cells.is_valid(), values.is_null()), True).as_py()
    return compute.if_else(negative, compute.negate(values), values), other
