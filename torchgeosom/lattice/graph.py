"""Units on any undirected graph."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import checks
from ..data.arrays import ArrayLike, as_numbers, to_tensor
from ..ops import floyd_warshall
from ..ops.mds import PIVOTS, pivot_mds, reduce_stress
from ..ops.paths.adjacency import distinct_edges
from ..ops.sync import CPU
from .base import Lattice

MAX_UNITS = 20_000  # the table of distances is then 1.5 GiB


class Graph(Lattice):
    """A lattice given by its edges. The distance between two units is the number of edges between them.

    Args:
        edges: `(E, 2)` unit indices, in any order and direction. Repeats and self-loops are dropped.
        units: The number of units, up to 20,000. By default it is the highest index plus one.

    Example:
        >>> star = Graph([[0, 1], [0, 2], [3, 0]])
        >>> star.distances(torch.tensor(1)).tolist()
        [1.0, 0.0, 2.0, 2.0]
    """

    def __init__(self, edges: ArrayLike, units: int | None = None) -> None:
        pairs = to_tensor(as_numbers("edges", edges), torch.float64, CPU)
        if not pairs.numel():
            pairs = pairs.view(0, 2)
        if pairs.ndim != 2 or pairs.shape[1] != 2:
            raise ValueError(f"edges must have shape (E, 2), got {tuple(pairs.shape)}")
        if (invalid := (pairs < 0) | (pairs.frac() != 0)).any():
            raise ValueError(f"edges must hold unit indices, got {pairs[invalid][0]:g}")
        needed = int(pairs.max()) + 1 if len(pairs) else 1
        self.units = checks.count("units", needed if units is None else units, needed, MAX_UNITS)
        self.edges = distinct_edges(pairs[:, 0].long(), pairs[:, 1].long(), self.units)

    def __repr__(self) -> str:
        return f"Graph({self.units} units, {len(self.edges)} edges)"

    def __len__(self) -> int:
        return self.units

    @property
    def dimension(self) -> int:
        return 2

    def points(self) -> Tensor:
        pivots = self._finite_hops(slice(None, None, 1 + self.units // PIVOTS))
        return pivot_mds(pivots.double().square()).T

    def layout(self) -> Tensor:
        """A drawing in which distances on the page follow those in the graph."""
        hops, points = self._finite_hops(slice(None)), self.embedding(CPU).float()
        points = pad(points, (0, 2 - points.shape[1])) * (hops.max() / 2 / points.abs().max()).nan_to_num()
        angle = torch.arange(self.units) * 2.4  # a nudge by the golden angle separates units that coincide
        return reduce_stress(points + 0.2 * torch.stack([angle.cos(), angle.sin()], 1), hops).double()

    def between(self, a: Tensor, b: Tensor) -> Tensor:
        return self._cached("hops", a.device, self._hops).take(a * self.units + b)

    def adjacent(self, a: Tensor, b: Tensor, diagonal: bool = False) -> Tensor:
        low, high = self.links(a.device).T
        return torch.isin(a.minimum(b) * self.units + a.maximum(b), low * self.units + high)

    def links(self, device: torch.device) -> Tensor:
        return self._cached("edges", device, lambda: self.edges).clone()

    def _hops(self) -> Tensor:
        lengths = torch.full((self.units, self.units), torch.inf, dtype=torch.float32)
        lengths[*self.edges.T] = lengths[*self.edges.flip(1).T] = 1
        return floyd_warshall(lengths)

    def _finite_hops(self, rows: slice) -> Tensor:
        """Rows of the distance table, with disconnected components a little farther apart than the widest."""
        hops = self._cached("hops", CPU, self._hops)[rows]
        return hops.nan_to_num(posinf=float(hops.nan_to_num(posinf=0).max()) + 2)


class PlacedGraph(Graph):
    """A graph whose units are drawn at given `places`, `(K, 2)` as `(x, y)`."""

    def __init__(self, edges: ArrayLike, places: ArrayLike) -> None:
        super().__init__(edges, len(places))
        self.places = to_tensor(as_numbers("places", places), torch.float64, CPU)

    def layout(self) -> Tensor:
        return self.places
