"""Where a map's units live: their positions, distances, adjacency and smoothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from . import checks

Shape = int | Sequence[int]

_CUT = 6.0  # the Gaussian is zero beyond this many deviations, where it is under float32's resolution


@dataclass(frozen=True, init=False)
class Lattice:
    """A chain or a sheet of units, numbered `row * columns + column`, with neighbours at distance 1.

    Args:
        shape: The length of a chain, or `(rows, columns)`.
        topology: `"rect"`, or `"hex"`, whose odd rows are shifted right by half a step.
        periodic: Close a chain into a ring, or a sheet into a torus.

    Example:
        >>> Lattice((3, 3), "hex").adjacent(torch.tensor([4])).sum().item()
        6
    """

    rows: int
    columns: int
    topology: str
    periodic: bool

    def __init__(self, shape: Shape, topology: str = "rect", periodic: bool = False) -> None:
        sides = [checks.count("shape", side) for side in (shape if isinstance(shape, Sequence) else [shape])]
        if len(sides) not in (1, 2):
            raise ValueError(f"shape must be a length or (rows, columns), got {shape!r}")
        rows, columns = [1, *sides][-2:]
        checks.choice("topology", topology, "rect", "hex")
        if topology == "hex" and periodic and rows > 1 and rows % 2:
            raise ValueError(f"a hexagonal torus closes only with an even number of rows, got {rows}")
        self.__dict__.update(rows=rows, columns=columns, topology=topology, periodic=periodic)

    def __len__(self) -> int:
        return self.rows * self.columns

    @property
    def is_chain(self) -> bool:
        return min(self.rows, self.columns) == 1

    @property
    def _row_height(self) -> float:
        return math.sqrt(3) / 2 if self.topology == "hex" else 1.0

    def positions(self, like: Tensor) -> Tensor:
        """The units' `(y, x)` coordinates, `(K, 2)`, with the dtype and device of `like`."""
        unit = torch.arange(len(self), device=like.device)
        y, x = (unit // self.columns).to(like.dtype), (unit % self.columns).to(like.dtype)
        if self.topology == "hex":
            x += y % 2 / 2
        return torch.stack([y * self._row_height, x], 1)

    def distances(self, units: Tensor) -> Tensor:
        """The distance from each of `units` `(*,)` to every unit, `(*, K)` float32."""
        y, x = self.positions(units.new_empty(0, dtype=torch.float32)).unbind(1)
        down = self._gap(y[units][..., None], y, self.rows * self._row_height)
        return torch.hypot(down, self._gap(x[units][..., None], x, self.columns))

    def adjacent(self, units: Tensor) -> Tensor:
        """Which units touch each of `units` `(*,)`, as a `(*, K)` mask."""
        return (self.distances(units) - 1).abs() < 0.01

    def neighborhood(self, units: Tensor, sigma: float) -> Tensor:
        """`h = exp(-d^2 / 2 sigma^2)` from each of `units` `(*,)` to every unit, `(*, K)`."""
        return _gaussian(self.distances(units), sigma)

    def smooth(self, values: Tensor, sigma: float) -> Tensor:
        """`h @ values` for `(K, F)` values, by one small product for each axis and no K x K table."""
        if sigma == 0:
            return values
        # A hexagonal sheet is a rectangular one with twice the columns, every other site left empty.
        fine = 2 if self.topology == "hex" else 1
        unit = torch.arange(len(self), device=values.device)
        sites = unit * fine + unit // self.columns % fine
        grid = values.new_zeros(len(self) * fine, values.shape[1]).index_copy_(0, sites, values)
        down = self._axis_kernel(self.rows, self._row_height, sigma, values)
        across = self._axis_kernel(self.columns * fine, 1 / fine, sigma, values)
        grid = across @ (down @ grid.view(self.rows, -1)).view(self.rows, len(across), -1)
        return grid.flatten(0, 1)[sites]

    def _axis_kernel(self, count: int, step: float, sigma: float, like: Tensor) -> Tensor:
        at = torch.arange(count, dtype=like.dtype, device=like.device) * step
        return _gaussian(self._gap(at[:, None], at, count * step), sigma)

    def _gap(self, a: Tensor, b: Tensor, period: float) -> Tensor:
        gap = (a - b).abs()
        return torch.minimum(gap, period - gap) if self.periodic else gap


def _gaussian(distance: Tensor, sigma: float) -> Tensor:
    if sigma == 0:
        return (distance == 0).to(distance.dtype)
    z = distance / sigma
    return (-0.5 * z.clamp(max=_CUT).square()).exp().where(z < _CUT, 0)
