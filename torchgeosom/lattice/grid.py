"""Chains and sheets of units: their positions, distances, adjacency and smoothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor

from .. import checks
from ..ops.runtime import chunks

Shape = int | Sequence[int]
Topology = Literal["rect", "hex"]
Periodic = bool | Sequence[bool]
Neighborhood = Literal["gaussian", "cut_gaussian", "bubble", "triangular"]


@dataclass(frozen=True, init=False)
class Lattice:
    """A chain or a sheet of units, numbered `row * columns + column`, with neighbours at distance 1.

    Args:
        shape: The length of a chain, or `(rows, columns)`.
        topology: `"rect"`, or `"hex"`, whose odd rows are shifted right by half a step.
        periodic: True closes a chain into a ring, or a sheet into a torus. A pair closes each axis or
            not: `(False, True)` is a cylinder whose last column meets its first.
        neighborhood: How `h` falls with distance. The bubble and the triangle reach as far as gives them
            the standard deviation sigma: 2 and 2.6 sigma on a sheet. The cut Gaussian ends at 2 sigma.

    Example:
        >>> Lattice((3, 3), "hex").adjacent(torch.tensor([4])).sum().item()
        6
    """

    rows: int
    columns: int
    topology: str
    wraps: tuple[bool, bool]
    kernel: str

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
        checks.choice("topology", topology, *get_args(Topology))
        checks.choice("neighborhood", neighborhood, *get_args(Neighborhood))
        pair = periodic if isinstance(periodic, tuple | list) else (periodic, periodic)
        if len(pair) != 2:
            raise ValueError(f"periodic must be a bool, or one for rows and one for columns, got {pair!r}")
        wraps = tuple(checks.flag("periodic", one) for one in pair)
        if topology == "hex" and wraps[0] and rows > 1 and rows % 2:
            raise ValueError(f"a hexagonal torus closes only with an even number of rows, got {rows}")
        self.__dict__.update(rows=rows, columns=columns, topology=topology, wraps=wraps, kernel=neighborhood)

    def __len__(self) -> int:
        return self.rows * self.columns

    @property
    def is_chain(self) -> bool:
        return min(self.rows, self.columns) == 1

    @property
    def periodic(self) -> bool | tuple[bool, bool]:
        return self.wraps[0] if self.wraps[0] == self.wraps[1] else self.wraps

    def positions(self, like: Tensor) -> Tensor:
        """The units' `(y, x)` coordinates, `(K, 2)`, with the dtype and device of `like`."""
        grid = _grid(self, like.device)
        return torch.stack([grid.row * grid.height, grid.site * grid.width], 1).to(like.dtype)

    def between(self, a: Tensor, b: Tensor) -> Tensor:
        """The distances between units `a` and `b`, which broadcast, in float32."""
        left, right = self.codes(a.device)
        return self._lengths(a.device).take(left[a] - right[b]).float()

    def distances(self, units: Tensor) -> Tensor:
        """The distance from each of `units` `(*,)` to every unit, `(*, K)`."""
        return self.between(units[..., None], torch.arange(len(self), device=units.device))

    def touching(self, a: Tensor, b: Tensor, diagonal: bool = False) -> Tensor:
        """Whether units `a` and `b` are neighbours. With `diagonal`, so are squares that share a corner."""
        distance = self.between(a, b)
        return (distance > 0) & (distance < (1.5 if diagonal else 1.01))

    def adjacent(self, units: Tensor) -> Tensor:
        """Which units touch each of `units` `(*,)`, as a `(*, K)` mask."""
        return self.touching(units[..., None], torch.arange(len(self), device=units.device))

    def links(self, device: torch.device) -> Tensor:
        """Every pair of neighbours once, `(E, 2)`, sorted, with the lower unit first."""
        unit, step = torch.arange(len(self), device=device), torch.arange(-1, 2, device=device)
        row = (unit[:, None, None] // self.columns + step[:, None]) % self.rows
        a, b = torch.broadcast_tensors(
            unit[:, None, None], row * self.columns + (unit[:, None, None] + step) % self.columns
        )
        pairs = (a * len(self) + b)[(a < b) & self.touching(a, b)].unique()
        return torch.stack([pairs // len(self), pairs % len(self)], 1)

    def codes(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Two numbers for each unit, such that `h(a, b)` is `profile(sigma).take(left[a] - right[b])`."""
        return (_grid(self, device).code,) * 2

    def profile(self, sigma: float | Tensor, like: Tensor) -> Tensor:
        """`h` for every offset between two units, with the dtype and device of `like`."""
        return self._fall(self._lengths(like.device), sigma, like.dtype)

    def most_pulled(self, sigma: float, like: Tensor) -> int:
        """A bound on the units whose `h` from any one is not zero."""
        return min(len(self), int(self.profile(sigma, like).count_nonzero()))

    def neighborhood(self, units: Tensor, sigma: float) -> Tensor:
        """`h` from each of `units` `(*,)` to every unit, `(*, K)`."""
        return self._fall(self.distances(units), sigma, torch.float32)

    def area(self, sigma: float) -> float:
        """About how many units share a sample: the sum of `h` around a unit far from the edges."""
        width = math.sqrt(2 * math.pi) * sigma
        return math.prod(min(max(width, 1), side) for side in (self.rows, self.columns))

    def smooth(self, values: Tensor, sigma: float) -> Tensor:
        """`h @ values` for `(K, F)` values, by small products along the axes and no K x K table."""
        if sigma == 0:
            return values
        grid, sites = _grid(self, values.device), None
        if self.topology == "hex":
            sites = (grid.row * 2 * self.columns + grid.site).long()
            values = values.new_zeros(2 * len(self), values.shape[1]).index_copy_(0, sites, values)
        sheet = values.contiguous().view(self.rows, -1, values.shape[1])
        if self.kernel == "gaussian":  # it is the product of one for each axis
            both = self._fall(torch.cat([grid.down, grid.across]), sigma, values.dtype)
            down, across = both.tensor_split([2 * self.rows - 1])
            smoothed = _convolve(across, _convolve(down, sheet.view(1, self.rows, -1)).view_as(sheet))
        else:
            smoothed = torch.zeros_like(sheet)
            for shift in range(min(self.rows, int(self._reach(sigma) / grid.height) + 1)):
                if self.wraps[0] and 2 * shift > self.rows:
                    break
                gaps = grid.across.hypot(grid.across.new_full((), shift * grid.height))
                self._add_shifted(smoothed, _convolve(self._fall(gaps, sigma, values.dtype), sheet), shift)
        return smoothed.flatten(0, 1) if sites is None else smoothed.flatten(0, 1)[sites]

    def _lengths(self, device: torch.device) -> Tensor:
        return _grid(self, device).lengths

    def _add_shifted(self, total: Tensor, rows: Tensor, shift: int) -> None:
        """Add each of `rows` to those of `total` that are `shift` above and below it."""
        if self.wraps[0] or not shift:
            for way in {shift, -shift % self.rows}:
                total += rows.roll(way, 0)
        else:
            total[shift:] += rows[:-shift]
            total[:-shift] += rows[shift:]

    def _reach(self, sigma: float) -> float:
        """Where a neighbourhood other than the Gaussian ends."""
        axes = 1 if self.is_chain else 2
        squares = {"cut_gaussian": 4, "bubble": axes + 2, "triangular": (axes + 2) * (axes + 3) / (axes + 1)}
        return sigma * math.sqrt(squares[self.kernel]) * (1 + 1e-6)  # a unit right at the edge is inside

    def _fall(self, distance: Tensor, sigma: float | Tensor, dtype: torch.dtype) -> Tensor:
        widths = distance / (sigma + 1e-15)  # so that a sigma of 0 needs no branch
        if self.kernel == "bubble":
            return (widths <= self._reach(1)).to(dtype)
        if self.kernel == "triangular":
            return (1 - widths / self._reach(1)).clamp_(min=0).to(dtype)
        # The tail is flushed to zero before a product of two tails turns denormal, which is slow.
        end = (25 if dtype == torch.float64 else 6) if self.kernel == "gaussian" else self._reach(1)
        power = widths.square_().mul_(-0.5)
        return torch.threshold_(power, -0.5 * end**2, -math.inf).exp_().to(dtype)


def _convolve(profile: Tensor, values: Tensor) -> Tensor:
    """Weigh `(B, L, F)` along L by an even function of the offset, given at `1 - L` to `L - 1`."""
    length = values.shape[1]
    table = profile.unfold(0, length, 1)  # row i is that of place L - 1 - i
    if length <= 2048:
        return torch.bmm(table.flip(0).expand(values.shape[0], -1, -1), values)
    result = torch.empty_like(values)  # a long chain, whose table would be K x K
    for rows in chunks(length, length, values.device):
        result[:, rows] = table[length - rows.stop : length - rows.start].flip(0) @ values
    return result


class _Grid(NamedTuple):
    """A lattice as sites in rows. A hexagonal one has twice the sites in a row, and fills every other."""

    height: float  # between rows
    width: float  # between sites
    row: Tensor  # (K,)
    site: Tensor  # (K,)
    code: Tensor  # (K,)
    down: Tensor  # the length of each offset between rows, from the most negative
    across: Tensor  # and between sites
    lengths: Tensor  # of each offset, at the difference of two codes


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _grid(lattice: Lattice, device: torch.device) -> _Grid:
    height, width = (math.sqrt(3) / 2, 0.5) if lattice.topology == "hex" else (1.0, 1.0)
    fine, rows = round(1 / width), lattice.rows
    sites = lattice.columns * fine

    def gaps(offset: Tensor, count: int, wraps: bool) -> Tensor:
        return (offset.abs().minimum(count - offset.abs()) if wraps else offset.abs()).double()

    unit = torch.arange(len(lattice), device=device)
    row = unit // lattice.columns
    site = unit % lattice.columns * fine + row % fine
    down = gaps(torch.arange(1 - rows, rows, device=device), rows, lattice.wraps[0]) * height
    across = gaps(torch.arange(1 - sites, sites, device=device), sites, lattice.wraps[1]) * width
    lengths = down[:, None].hypot(across).flatten()
    return _Grid(
        height,
        width,
        row.double(),
        site.double(),
        row * len(across) + site,
        down,
        across,
        lengths.roll(-(len(lengths) // 2)),
    )
