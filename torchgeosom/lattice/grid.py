"""Chains and sheets of units, with square or hexagonal cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor

from .. import checks
from ..ops.paths.adjacency import distinct_edges
from ..ops.runtime import chunks, widen
from ..ops.sync import CPU, to_device
from ..parts import is_built_in
from .base import Lattice, Neighborhood, Weights

Shape = int | Sequence[int]
Topology = Literal["rect", "hex"]
Periodic = bool | Sequence[bool]

MAX_UNITS = 2048**2
_TABLE_SIDE = 128  # up to this, the smoothing matrices are small enough to keep


@dataclass(frozen=True, init=False)
class Grid(Lattice):
    """A chain or a sheet of units, numbered `row * columns + column`.

    Args:
        shape: The length of a chain, or `(rows, columns)`.
        topology: `"rect"`, or `"hex"`, whose odd rows are shifted right by half a step.
        periodic: True closes a chain into a ring, or a sheet into a torus. A pair closes each axis or
            not: `(False, True)` is a cylinder whose last column meets its first.
        neighborhood: See `Lattice`.

    Example:
        >>> Grid((3, 3), "hex").adjacent(torch.tensor(4), torch.arange(9)).sum().item()
        6
    """

    rows: int
    columns: int
    topology: str
    wraps: tuple[bool, bool]
    neighborhood: str

    def __init__(
        self,
        shape: Shape,
        topology: Topology = "rect",
        periodic: Periodic = False,
        neighborhood: Neighborhood = "gaussian",
    ) -> None:
        sides = [checks.count("shape", side) for side in (shape if isinstance(shape, Sequence) else [shape])]
        if len(sides) not in (1, 2):
            raise ValueError(f"shape must be a length or (rows, columns), got {shape!r}")
        rows, columns = [1, *sides][-2:]
        if rows * columns > MAX_UNITS:
            raise ValueError(f"a grid can have {MAX_UNITS:,} units at most, got {rows * columns:,}")
        checks.choice("topology", topology, *get_args(Topology))
        checks.choice("neighborhood", neighborhood, *get_args(Neighborhood))
        pair = periodic if isinstance(periodic, tuple | list) else (periodic, periodic)
        if len(pair) != 2:
            raise ValueError(f"periodic must be a bool, or one for rows and one for columns, got {pair!r}")
        wraps = tuple(checks.flag("periodic", flag) for flag in pair)
        if topology == "hex" and wraps[0] and rows > 1 and rows % 2:
            raise ValueError(f"a hexagonal torus closes only with an even number of rows, got {rows}")
        vars(self).update(
            rows=rows, columns=columns, topology=topology, wraps=wraps, neighborhood=neighborhood
        )

    def __len__(self) -> int:
        return self.rows * self.columns

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def dimension(self) -> int:
        return min(self.rows, self.columns, 2)

    @property
    def is_open_chain(self) -> bool:
        return self.dimension == 1 and not any(self.wraps)

    @property
    def side(self) -> float:
        return max(self.shape)

    def settings(self) -> dict[str, Any]:
        return {
            "shape": self.columns if self.rows == 1 else self.shape,
            "topology": self.topology,
            "periodic": self.wraps[0] if self.wraps[0] == self.wraps[1] else self.wraps,
            "neighborhood": self.neighborhood,
        }

    def layout(self) -> Tensor:
        sites = _sites(self, CPU)
        return torch.stack([sites.site.double() * sites.width, sites.row.double() * sites.height], 1)

    def points(self) -> Tensor:
        """A periodic axis becomes a circle. The axes are sorted by width, a circle's cosine first."""
        x, y = self.layout().unbind(1)
        axes: list[tuple[float, Tensor]] = []
        for along, side, step, wraps in zip(
            (y, x), self.shape, (_sites(self, CPU).height, 1), self.wraps, strict=True
        ):
            if wraps and side > 2:
                angle = along / step * (2 * math.pi / side)
                axes += [(side / math.pi, angle.cos()), (0.7 * side / math.pi, angle.sin())]
            elif side > 1:
                axes.append((side, along))
        return torch.stack([along for _, along in sorted(axes, key=lambda axis: -axis[0])] or [x], 1)

    def between(self, a: Tensor, b: Tensor) -> Tensor:
        sites = _sites(self, a.device)
        return sites.lengths.take(sites.code[a] - sites.code[b]).float()

    def links(self, device: torch.device) -> Tensor:
        if not is_built_in(self, "between", "adjacent"):
            return super().links(device)
        unit, step = torch.arange(len(self), device=device)[:, None, None], torch.arange(-1, 2, device=device)
        row, column = (unit // self.columns + step[:, None]) % self.rows, (unit + step) % self.columns
        a, b = torch.broadcast_tensors(unit, row * self.columns + column)
        return distinct_edges(a, b.where(self.adjacent(a, b), a), len(self))

    def weights(self, sigma: float | Tensor, like: Tensor, scale: float | Tensor = 1) -> Weights:
        """`h` depends on the offset between two units alone, so it is looked up in a table of offsets."""
        if not is_built_in(self, "between"):
            return super().weights(sigma, like, scale)
        sites = _sites(self, like.device)
        table, codes = self._kernel(sites.lengths, sigma, like.dtype).mul_(scale), sites.code[:, None]
        return lambda a, b=None: table.take((codes if b is None else codes.take(b)) - codes.take(a))

    def area(self, sigma: float) -> float:
        width = math.sqrt(2 * math.pi) * sigma
        return math.prod(min(max(width, 1), side) for side in self.shape)

    def smooth(self, values: Tensor, sigma: float | Tensor) -> Tensor:
        """Convolve along each axis, which needs no K x K table."""
        if not is_built_in(self, "between", "weights"):
            return super().smooth(values, sigma)
        if not isinstance(sigma, Tensor) and sigma == 0:
            return values
        filled = None
        if self.topology == "hex":
            sites = _sites(self, values.device)
            filled = sites.row * 2 * self.columns + sites.site
            values = values.new_zeros(2 * len(self), values.shape[1]).index_copy_(0, filled, values)
        sheet = values.contiguous().view(self.rows, -1, values.shape[1])
        if self.neighborhood != "gaussian":
            smoothed = self._smooth_by_row_offset(sheet, _sites(self, values.device), sigma)
        elif isinstance(sigma, Tensor) or self.side > _TABLE_SIDE:  # a Gaussian is separable
            down, across = _axis_kernels(self, sigma, values.dtype, values.device)
            smoothed = _convolve(across, _convolve(down, sheet.view(1, self.rows, -1)).view_as(sheet))
        else:
            tables = to_device(_axis_tables(self, sigma, values.dtype), values.device)
            down = tables[: self.rows**2].view(self.rows, -1)
            across = tables[self.rows**2 :].view(sheet.shape[1], -1)
            smoothed = torch.bmm(across.expand(self.rows, -1, -1), (down @ sheet.flatten(1)).view_as(sheet))
        return smoothed.flatten(0, 1) if filled is None else smoothed.flatten(0, 1)[filled]

    def _smooth_by_row_offset(self, sheet: Tensor, sites: "_Sites", sigma: float | Tensor) -> Tensor:
        """For each offset between rows, convolve along the rows, and add them above and below."""
        offsets = self.rows // 2 + 1 if self.wraps[0] else self.rows
        if not isinstance(sigma, Tensor):
            offsets = min(offsets, int(sigma * self._radius() / sites.height) + 1)
        total = torch.zeros_like(sheet)
        for offset in range(offsets):
            distances = sites.across.hypot(sites.across.new_full((), offset * sites.height))
            rows = _convolve(self._kernel(distances, sigma, sheet.dtype), sheet)
            if self.wraps[0] or not offset:
                for shift in {offset, -offset % self.rows}:
                    total += rows.roll(shift, 0)
            else:
                total[offset:] += rows[:-offset]
                total[:-offset] += rows[offset:]
        return total


def _axis_kernels(
    grid: Grid, sigma: float | Tensor, dtype: torch.dtype, device: torch.device
) -> list[Tensor]:
    """The Gaussian at each offset between rows, and at each between columns."""
    sites = _sites(grid, device)
    return [
        *grid._kernel(torch.cat([sites.down, sites.across]), sigma, dtype).tensor_split([2 * grid.rows - 1])
    ]


@lru_cache(32)  # a layer or a stream repeats its last sigma for ever
def _axis_tables(grid: Grid, sigma: float, dtype: torch.dtype) -> Tensor:
    """The `_axis_kernels` as matrices, flattened and joined, so that they reach a GPU in one copy."""
    kernels = _axis_kernels(grid, sigma, dtype, CPU)
    return torch.cat([kernel.unfold(0, len(kernel) // 2 + 1, 1).flip(0).flatten() for kernel in kernels])


def _convolve(kernel: Tensor, values: Tensor) -> Tensor:
    """Convolve `(B, L, F)` along L with an even kernel, given at the offsets `1 - L` to `L - 1`."""
    length = values.shape[1]
    table = kernel.unfold(0, length, 1)  # row i belongs to position L - 1 - i
    if length <= 2048:
        return torch.bmm(table.flip(0).expand(values.shape[0], -1, -1), values)
    result = torch.empty_like(values)  # a long chain, whose table would be K x K
    for rows in chunks(length, length, values.device):
        result[:, rows] = table[length - rows.stop : length - rows.start].flip(0) @ values
    return result


class _Sites(NamedTuple):
    """A grid as rows of evenly spaced sites. A hexagonal one has twice the sites, and fills every other."""

    height: float  # between rows
    width: float  # between sites
    row: Tensor  # (K,)
    site: Tensor  # (K,)
    code: Tensor  # (K,): the difference of two units' codes indexes `lengths`
    down: Tensor  # the length of each offset between rows, from the most negative
    across: Tensor  # the same between sites
    lengths: Tensor  # of each offset in the plane


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _sites(grid: Grid, device: torch.device) -> _Sites:
    height, per_unit = (math.sqrt(3) / 2, 2) if grid.topology == "hex" else (1.0, 1)

    def offsets(count: int, wraps: bool) -> Tensor:
        steps = torch.arange(1 - count, count, device=device).abs()
        return widen(steps.minimum(count - steps) if wraps else steps)

    unit = torch.arange(len(grid), device=device)
    row = unit // grid.columns
    site = unit % grid.columns * per_unit + row % per_unit
    down = offsets(grid.rows, grid.wraps[0]) * height
    across = offsets(grid.columns * per_unit, grid.wraps[1]) / per_unit
    lengths = down[:, None].hypot(across).flatten()
    lengths = lengths.roll(-(len(lengths) // 2))  # the zero offset comes first, and negative codes wrap
    return _Sites(height, 1 / per_unit, row, site, row * len(across) + site, down, across, lengths)
