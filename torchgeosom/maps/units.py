"""A fitted map's units, and how rows match them: best-matching units (BMUs), distances and quality."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .. import checks
from ..data.arrays import ArrayLike
from ..data.inputs import as_samples, attach_errors
from ..data.samples import ERRORS, Samples
from ..geometry import Geometry
from ..lattice import Graph, Lattice
from ..ops.paths.adjacency import mean_lengths, neighbor_lists
from ..ops.runtime import chunks, no_autocast_no_compile, wide_dtype, widen
from ..saving import empty
from ..tables.model import TableModel
from .tracing import exportable, is_traceable, traced_bmus

_ADJACENT = 8  # `positions` uses at most this many of a BMU's adjacent units.


class Quantized(NamedTuple):
    """What calling a map returns."""

    quantized: Tensor  # (*, D): each input's BMU, with the input's gradient
    index: Tensor  # type: ignore[assignment]  # (*,): that unit's index


_quantized = exportable(Quantized)


class TakeQuantized(nn.Module):
    """Passes on a map's `quantized` alone, so that layers can follow the map in `nn.Sequential`.

    Example:
        >>> from torchgeosom import SOMLayer
        >>> nn.Sequential(SOMLayer(8, dim=3), TakeQuantized(), nn.Linear(3, 1))(torch.randn(5, 3)).shape
        torch.Size([5, 1])
    """

    def forward(self, output: tuple[Tensor, ...]) -> Tensor:
        return output[0]


class Units(TableModel):
    """Units on a lattice, in a geometry. Rows `x` are `(*, D)` of any array type, or a DataLoader.

    Where a method takes `errors`, they are a standard deviation for each value, as in `fit`. With
    `missing=True`, a row that has no value gets -1 for an index, and NaN for a number.

    Attributes:
        weight: The units, `(K, D)`. On a grid they are numbered `row * columns + column`.
        geometry: What measures rows against them.
    """

    weight: Tensor

    def __init__(self, lattice: Lattice, geometry: Geometry) -> None:
        super().__init__(weight=empty(len(lattice), 0))
        self._lattice, self.geometry = lattice, geometry
        self._learnt: tuple[Tensor, Graph] | None = None  # a cache, and the `edges` that it was built from

    @property
    def fitted(self) -> bool:
        return self.weight.numel() > 0

    @property
    def lattice(self) -> Lattice:
        """The lattice that was given, or the graph of `edges` if the rule has learnt one."""
        edges = self._buffers.get("edges")
        if edges is None or not self.fitted:
            return self._lattice
        if self._learnt is None or self._learnt[0] is not edges:
            self._learnt = edges, self._graph_lattice(edges)
        return self._learnt[1]

    def forward(self, x: ArrayLike) -> Quantized:
        """Replace each row by its BMU. The gradient passes straight through."""
        index = self.predict(x)
        quantized = self._restored(self._of_units(self.weight, index))
        if isinstance(x, Tensor) and x.is_floating_point():
            x = x.to(self.device)
            quantized = quantized.to(x.dtype) + (x - x.detach()).nan_to_num()
        return _quantized(quantized, index)

    def predict(self, x: ArrayLike, *, errors: ArrayLike | None = None) -> Tensor:
        """Each row's BMU, `(*,)` int64."""
        if errors is None and isinstance(x, Tensor) and is_traceable(self.geometry) and self.fitted:
            return traced_bmus(self.geometry, self._encoded(x, True), self.weight)
        return self.best_units(x, 1, errors=errors)[..., 0]

    @no_autocast_no_compile
    def best_units(self, x: ArrayLike, k: int = 2, *, errors: ArrayLike | None = None) -> Tensor:
        """Each row's `k` nearest units, `(*, k)` int64, the BMU first."""
        data = self._samples(x, errors=errors)
        return self._best_units(data, checks.count("k", k, maximum=len(self.weight)))

    def coordinates(self, x: ArrayLike) -> Tensor:
        """The `(row, column)` of each row's BMU, `(*, 2)` int64. `positions` also varies within a unit."""
        units, columns = torch.arange(len(self.weight), device=self.device), self.lattice.shape[1]
        return self._of_units(torch.stack([units // columns, units % columns], 1), self.predict(x))

    @no_autocast_no_compile
    @torch.no_grad()
    def positions(self, x: ArrayLike) -> Tensor:
        """Each row's place between the units, `(*, 2)`, in the `(y, x)` of `lattice.positions`.

        A row is projected onto the links from its BMU to the adjacent units. It takes the place that best
        fits those projections, which lies within half a step of the BMU.
        """
        data, search, units = self._samples(x), self._matcher(1), self.weight.detach()
        places, links = self.lattice.positions(units), self.lattice.links(self.device)
        spans = (places[links[:, 0]] - places[links[:, 1]]).norm(dim=1)
        links = links[spans < 1.9]  # A link that wraps around has no direction.
        source, target = torch.cat([links, links.flip(1)]).unique(dim=0).T
        adjacent = neighbor_lists(source, target, torch.arange(len(units), device=self.device))[:, :_ADJACENT]
        distance = self.geometry.error
        solutions = torch.linalg.pinv(places[adjacent] - places[:, None], rtol=0.1)  # (K, 2, adjacent)
        lengths = torch.stack([distance(units, units[others]) for others in adjacent.T], 1)

        def place(rows: Tensor) -> Tensor:
            bmus = search(rows)[:, 0]
            near = distance(rows, units[bmus])[:, None] / lengths[bmus]
            far = (
                torch.stack([distance(rows, units[others]) for others in adjacent[bmus].T], 1) / lengths[bmus]
            )
            along = ((1 + near.square() - far.square()) / 2).nan_to_num_(0, 0, 0)  # by the law of cosines
            own = self._of_units(places, bmus)
            fitted = own + (solutions[bmus] @ along.clamp_(max=0.5)[..., None])[..., 0]
            inside = fitted.clamp(*places.aminmax(dim=0))
            beyond = fitted - inside  # Rows past the lattice's edge are squeezed into half a step.
            return inside.clamp(own - 0.5, own + 0.5) + beyond / (1 + 2 * beyond.abs())

        return data.map(place, data.dtype, 2)

    def distances(self, x: ArrayLike) -> Tensor:
        """Each row's distance from every unit, `(*, K)`. It is differentiable unless geodesic."""
        if isinstance(x, Tensor) and is_traceable(self.geometry) and self.fitted:
            return self._all_distances(self._encoded(x, True).to(self.weight), x.shape[:-1])
        return self._checked_distances(x)

    def _all_distances(self, x: Tensor, leading_shape: tuple[int, ...]) -> Tensor:
        table = self.geometry.distances(x.reshape(-1, x.shape[-1]), self.weight)
        return table.reshape(*leading_shape, len(self.weight))

    @no_autocast_no_compile
    def _checked_distances(self, x: ArrayLike) -> Tensor:
        data, units = self._samples(x), self.weight
        x_needs_gradient = isinstance(x, Tensor) and x.requires_grad
        if torch.is_grad_enabled() and (x_needs_gradient or units.requires_grad):
            rows = data.map(lambda chunk: chunk, units.dtype, data.features)  # This validates them.
            rows = self._encoded(x, True).to(units) if x_needs_gradient else rows
            return self._all_distances(rows, rows.shape[:-1])

        def in_chunks(chunk: Tensor) -> Tensor:
            blocks = chunks(len(chunk), len(units), self.device)
            return torch.cat([self.geometry.distances(chunk[rows], units) for rows in blocks])

        return data.map(in_chunks, units.dtype, len(units))

    def soft_assign(self, x: ArrayLike, temperature: float = 1.0) -> Tensor:
        """`softmax(-distances / temperature)`, `(*, K)`. A low temperature picks the BMU."""
        if not temperature > 0:
            raise ValueError(f"temperature must be positive, got {temperature!r}")
        distances = self.distances(x)
        distances = distances.nan_to_num().masked_fill(distances.isnan().all(-1, keepdim=True), torch.nan)
        return ((distances - distances.detach().amin(-1, keepdim=True)) / -temperature).softmax(-1)

    def quantization_error(self, x: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The mean distance from a row to its BMU. For a geodesic map that distance is Euclidean."""
        return self._mean(
            x, sample_weight, 1, lambda rows, best: self.geometry.error(rows, self.weight[best[0]])
        )

    def topographic_error(
        self, x: ArrayLike, sample_weight: ArrayLike | None = None, *, diagonal: bool = False
    ) -> float:
        """The share of rows whose two nearest units are not adjacent on the lattice.

        A square has four adjacent units, or eight with `diagonal`, and a hexagon six. One unit has no error.
        """

        def apart(rows: Tensor, best: Tensor) -> Tensor:
            return (best[0] != best[-1]) & ~self.lattice.adjacent(best[0], best[-1], diagonal)

        return self._mean(x, sample_weight, min(2, len(self.weight)), apart)

    @no_autocast_no_compile
    def u_matrix(self) -> Tensor:
        """Each unit's mean distance from its adjacent units in the geometry, in the lattice's `shape`."""
        return mean_lengths(*self.links(), len(self.weight)).view(self.lattice.shape)

    @no_autocast_no_compile
    @torch.no_grad()
    def links(self) -> tuple[Tensor, Tensor]:
        """Every pair of adjacent units, `(E, 2)`, and its length in the map's geometry, `(E,)`."""
        self._require_fit(self.weight)
        links = self.lattice.links(self.device)
        lengths = self.weight.new_empty(len(links))
        for rows in chunks(len(links), self.weight.shape[1], self.device):
            lengths[rows] = self.geometry.paired(*self.weight[links[rows]].unbind(1))
        return links, lengths

    def _graph_lattice(self, edges: Tensor) -> Graph:
        return Graph(edges, len(self.weight))

    def _before_loading(self, state: dict[str, Any], prefix: str) -> None:
        if not isinstance(weight := state.get(prefix + "weight"), Tensor):
            return
        if weight.ndim == 2 and prefix + "edges" in state:
            Graph(state[prefix + "edges"], len(weight))  # This raises if the saved edges are invalid.
        elif weight.ndim != 2 or len(weight) != len(self._lattice):
            raise RuntimeError(
                f"this model has {len(self._lattice)} units, but the saved one has {tuple(weight.shape)}"
            )

    def _samples(
        self, x: ArrayLike, weight: ArrayLike | None = None, errors: ArrayLike | None = None
    ) -> Samples:
        self._require_fit(self.weight)
        missing = self.geometry.missing
        data = as_samples(
            self._encoded(x, missing), self.weight, weight, features=self.weight.shape[1], missing=missing
        )
        if errors is not None:
            attach_errors(data, self.encoder.encode_errors(errors, x) if self.encoder else errors)
        return data

    def _matcher(self, k: int, errors: bool = False) -> Callable[..., Tensor]:
        """The geometry's search, which gives -1 for a row that has no value in any of the units' columns."""
        units = self.weight.detach()
        search = (self.geometry.search_with_errors if errors else self.geometry.search)(units, k)
        if not self.geometry.missing:
            return search
        return lambda x, *rest: search(x, *rest).masked_fill_((x - units[0]).isnan().all(1, keepdim=True), -1)

    def _matches(self, data: Samples, k: int) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yield the rows in chunks: each one's slice, its rows, and their `k` nearest units."""
        search = self._matcher(k, errors := ERRORS in data.side)
        for rows, x in data:
            yield rows, x, search(x, data.precision_of(rows, x)) if errors else search(x)

    def _best_units(self, data: Samples, k: int) -> Tensor:
        if ERRORS not in data.side:
            return data.map(self._matcher(k), torch.int64, k)
        best = torch.empty(len(data), k, dtype=torch.int64, device=self.device)
        for rows, _, found in self._matches(data, k):
            best[rows] = found
        return best.view(*data.leading_shape, k)

    def _of_units(self, values: Tensor, index: Tensor) -> Tensor:
        """`values[index]`, with NaN or -1 where the index is -1."""
        if not self.geometry.missing:
            return values[index]
        blank = torch.full_like(values[:1], torch.nan if values.is_floating_point() else -1)
        return torch.cat([values, blank])[index]

    @no_autocast_no_compile
    @torch.no_grad()
    def _mean(
        self, x: ArrayLike, weight: ArrayLike | None, k: int, measure: Callable[[Tensor, Tensor], Tensor]
    ) -> float:
        """The weighted mean of `measure(rows, best)`, where `best` is their nearest units, `(k, N)`."""
        data, search = self._samples(x, weight), self._matcher(k)
        sums = torch.zeros(2, dtype=wide_dtype(self.device), device=self.device)
        for rows, weights in data.weighted():
            best = search(rows).T
            weights = widen(best[0] >= 0) * (1 if weights is None else weights)
            values = widen(measure(rows, best.clamp(min=0))).where(weights > 0, 0)
            sums += torch.stack([values @ weights, weights.sum()])
        if not len(data):
            raise ValueError("x must have at least one row, got none")
        return float(sums[0] / sums[1])
