"""How a setting changes over a run."""

from .. import checks
from ..lattice import Lattice

Schedule = float | tuple[float, float]  # a setting's first and last values, or one for both


def sigma_schedule(sigma: Schedule | None, lattice: Lattice) -> tuple[float, float]:
    """`sigma`, or its default. A small map must end narrow, or all its units stay near the mean."""
    if sigma is None:
        sigma = lattice.side / 4, min(1, lattice.side / 8)
    return checks.endpoints("sigma", sigma)


def linear(schedule: Schedule | None, step: float, steps: float) -> float:
    """Go from the first value at step 0 to the last at step `steps - 1` by equal differences, and stay."""
    first, last = _ends(schedule)
    return first + (last - first) * _progress(step, steps)


def exponential(schedule: Schedule | None, step: float, steps: float) -> float:
    """As `linear`, by equal ratios. No ratio reaches zero, so a schedule with a zero end is linear."""
    first, last = _ends(schedule)
    return (
        first * (last / first) ** _progress(step, steps) if first and last else linear(schedule, step, steps)
    )


def _ends(schedule: Schedule | None) -> tuple[float, float]:
    assert isinstance(schedule, tuple), "Rule.configure turns a schedule into its two ends"
    return schedule


def _progress(step: float, steps: float) -> float:
    return min(step, max(0, steps - 1)) / max(1, steps - 1)
