"""Argument validation for the public API."""

import math
from numbers import Integral, Real


def count(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> int:
    """Return `value` as an int, if it is an integer within `[minimum, maximum]`."""
    if isinstance(value, bool) or not (isinstance(value, Integral) and minimum <= int(value) <= maximum):
        raise ValueError(f"{name} must be an integer {_range_text(minimum, maximum)}, got {value!r}")
    return int(value)


def number(name: str, value: object, low: float = 0.0, high: float = math.inf) -> float:
    """Return `value` as a float, if it is finite and within `[low, high]`."""
    if not (isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high):
        raise ValueError(f"{name} must be a finite number {_range_text(low, high)}, got {value!r}")
    return float(value)


def seed(value: object) -> int | None:
    """Return `value`, if it is None or a non-negative integer."""
    return None if value is None else count("seed", value, minimum=0)


def flag(name: str, value: object) -> bool:
    """Return `value`, if it is True or False."""
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def endpoints(name: str, value: object, high: float = math.inf) -> tuple[float, float]:
    """Return a schedule's first and last values. A single number is used for both."""
    pair = value if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"{name} must be a number or a pair (first, last), got {value!r}")
    return number(name, pair[0], high=high), number(name, pair[1], high=high)


def choice(name: str, value: str, *options: str) -> str:
    """Return `value`, if it is one of `options`."""
    if value not in options:
        raise ValueError(f"{name} must be {' or '.join(map(repr, options))}, got {value!r}")
    return value


def _range_text(low: float, high: float) -> str:
    return f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
