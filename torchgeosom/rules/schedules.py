"""How a setting changes over a run."""

from .. import checks
from ..lattice import Lattice

Schedule = float | tuple[float, float]  # a setting's first and last values, or one for both


def widths(sigma: Schedule | None, lattice: Lattice) -> tuple[float, float]:
    """A flat map's first and last sigma. A small map must end narrow, or all its units stay near the mean."""
    side = max(lattice.rows, lattice.columns)
    return checks.endpoints("sigma", (side / 4, min(1, side / 8)) if sigma is None else sigma)


def linear(span: tuple[float, float], step: float, steps: int) -> float:
    """Go from the first value at step 0 to the last at step `steps - 1`, by equal differences."""
    first, last = span
    return first + (last - first) * _share(step, steps)


def exponential(span: tuple[float, float], step: float, steps: int) -> float:
    """As `linear`, by equal ratios. No ratio reaches zero, so a schedule with a zero end is linear."""
    first, last = span
    return first * (last / first) ** _share(step, steps) if first and last else linear(span, step, steps)


def _share(step: float, steps: int) -> float:
    return step / max(1, steps - 1)
