"""What every lattice offers: distances between units, their adjacency, and the neighbourhood function."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, Self, get_args

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import checks
from ..ops.runtime import chunks
from ..ops.sync import CPU, to_device
from ..parts import Configurable, find_class, origin

Neighborhood = Literal["gaussian", "cut_gaussian", "bubble", "triangular"]
Weights = Callable[..., Tensor]  # see `Lattice.weights`


class Lattice(Configurable, ABC):
    """An arrangement of K units, with adjacent ones at distance 1.

    A subclass defines `points`, and everything else follows from them. `Lattice(shape, ...)` builds a `Grid`.

    Attributes:
        neighborhood: How the neighbourhood weight `h` falls with distance. The radius of `"bubble"` and
            `"triangular"` is set so that their standard deviation is sigma: in two dimensions it is 2 and 2.6
            sigma. `"cut_gaussian"` ends at 2 sigma.

    Example:
        >>> class Square(Lattice):
        ...     def points(self):
        ...         return torch.tensor([[0.0, 0], [1, 0], [0, 1], [1, 1]])
        >>> Square().links(torch.device("cpu")).tolist()
        [[0, 1], [0, 2], [1, 3], [2, 3]]
    """

    neighborhood: str = "gaussian"

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return super().__new__(find_class("Grid", origin(Lattice)) if cls is Lattice else cls)

    @abstractmethod
    def points(self) -> Tensor:
        """The units' coordinates in a space of any dimension, `(K, d)`, with the widest axis first."""

    def __len__(self) -> int:
        return len(self.embedding(CPU))

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of a value per unit, such as the U-matrix. Only a grid has several rows."""
        return 1, len(self)

    @property
    def dimension(self) -> int:
        return self.embedding(CPU).shape[1]

    @property
    def is_open_chain(self) -> bool:
        return False

    @property
    def side(self) -> float:
        """About the number of units along the longest way across, which sets the default sigma."""
        farthest = self.distances(torch.tensor(0, device=CPU)).nan_to_num(posinf=0).argmax()
        return float(self.distances(farthest).nan_to_num(posinf=0).max()) + 1

    def with_neighborhood(self, neighborhood: Neighborhood) -> Self:
        """A copy with another neighbourhood function."""
        lattice = copy.copy(self)
        vars(lattice)["neighborhood"] = checks.choice("neighborhood", neighborhood, *get_args(Neighborhood))
        return lattice

    def embedding(self, device: torch.device) -> Tensor:
        """`points` in float64 on a device."""
        return self._cached("points", device, lambda: self.points().double())

    def positions(self, like: Tensor) -> Tensor:
        """The units' `(y, x)` in a plot, `(K, 2)`, with the dtype and device of `like`."""
        return self._cached("layout", like.device, self.layout).flip(1).to(like.dtype)

    def layout(self) -> Tensor:
        """The units' `(x, y)` in a plot, `(K, 2)`. Beyond two axes, the slices are drawn side by side."""
        points = pad(self.embedding(CPU), (0, 2))
        plane, slices = points[:, :2].clone(), points[:, 2:].unique(dim=0, return_inverse=True)[1]
        plane[:, 0] += slices * (plane[:, 0].max() - plane[:, 0].min() + 2)
        return plane

    def between(self, a: Tensor, b: Tensor) -> Tensor:
        """The distances between the units with indices `a` and `b`, which broadcast, in float32."""
        points = self.embedding(a.device)
        return torch.linalg.vector_norm(points[a] - points[b], dim=-1).float()

    def distances(self, units: Tensor) -> Tensor:
        """The distance from each of `units` `(*,)` to every unit, `(*, K)`."""
        return self.between(units[..., None], torch.arange(len(self), device=units.device))

    def adjacent(self, a: Tensor, b: Tensor, diagonal: bool = False) -> Tensor:
        """Whether units `a` and `b` are one step apart. With `diagonal`, squares may share a corner."""
        distance = self.between(a, b)
        return (distance > 0) & (distance < (1.5 if diagonal else 1.01))

    def links(self, device: torch.device) -> Tensor:
        """Every pair of adjacent units once, `(E, 2)`, sorted, with the lower index first."""
        units, links = torch.arange(len(self), device=device), []
        for rows in chunks(len(self), 4 * len(self), device):
            a, b = self.adjacent(units[rows, None], units).triu(rows.start).nonzero().unbind(1)
            links.append(torch.stack([a + rows.start, b], 1))
        return torch.cat(links)

    def drawn_links(self) -> Tensor:
        """The links that a plot shows as lines, on the CPU."""
        return self.links(CPU)

    def weights(self, sigma: float | Tensor, like: Tensor, scale: float | Tensor = 1) -> Weights:
        """A function `h(a, b)` of unit indices that broadcast, times `scale`, in the dtype of `like`.

        Without `b`, it gives the `(K, 1)` weights between the single unit `a` and all units.
        """
        units = torch.arange(len(self), device=like.device)[:, None]

        def h(a: Tensor, b: Tensor = units) -> Tensor:
            return self._kernel(self.between(a[None], b[None])[0], sigma, like.dtype).mul_(scale)

        return h

    def smooth(self, values: Tensor, sigma: float | Tensor) -> Tensor:
        """`h @ values` for `(K, F)` values: each unit's sum over its neighbourhood."""
        h, units = self.weights(sigma, values), torch.arange(len(self), device=values.device)
        blocks = chunks(len(self), 4 * len(self), values.device)
        return torch.cat([h(units[rows, None], units) @ values for rows in blocks])

    def area(self, sigma: float) -> float:
        """About how many units share a sample: the sum of a Gaussian `h` around a typical unit."""
        distances = self.distances(torch.arange(0, len(self), 1 + len(self) // 32, device=CPU))
        return float((distances / (sigma + 1e-15)).square_().mul_(-0.5).exp_().sum(1).mean())

    def _radius(self) -> float:
        """Where a neighbourhood other than the Gaussian ends, in sigmas."""
        axes = self.dimension
        squares = {"cut_gaussian": 4, "bubble": axes + 2, "triangular": (axes + 2) * (axes + 3) / (axes + 1)}
        return math.sqrt(squares[self.neighborhood]) * (1 + 1e-6)  # a unit right at the edge is inside

    def _kernel(self, distance: Tensor, sigma: float | Tensor, dtype: torch.dtype) -> Tensor:
        """`h` at these distances."""
        sigmas = distance / (sigma + 1e-15)  # so that a sigma of 0 needs no branch
        if self.neighborhood == "bubble":
            return (sigmas <= self._radius()).to(dtype)
        if self.neighborhood == "triangular":
            return (1 - sigmas / self._radius()).clamp_(min=0).to(dtype)
        # The tail is set to zero, since a product of two tiny weights would be denormal, which is slow.
        tail = 25 if dtype == torch.float64 else 6
        end = self._radius() if self.neighborhood == "cut_gaussian" else tail
        return torch.threshold_(sigmas.square_().mul_(-0.5), -0.5 * end**2, -math.inf).exp_().to(dtype)

    def _cached(self, name: str, device: torch.device, compute: Callable[[], Tensor]) -> Tensor:
        """A table that is computed once on the CPU, and copied once to each device."""
        tables = vars(self).setdefault("_tables", {})
        if (name, device) not in tables:
            with torch.inference_mode(False), torch.device(CPU):
                table = compute() if device == CPU else to_device(self._cached(name, CPU, compute), device)
            tables[name, device] = table
        return tables[name, device]
