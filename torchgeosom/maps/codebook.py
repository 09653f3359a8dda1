"""The use of a fitted map: best-matching units (BMUs), distances, quality measures and labels."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from .. import checks
from ..data.arrays import ArrayLike, as_labels, known_labels
from ..data.inputs import as_samples
from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..geometry import Geometry
from ..geometry.neighbors import Memberships, NeighborGraph
from ..lattice import Graph, Lattice
from ..ops import cell_sums
from ..ops.paths.adjacency import mean_lengths
from ..ops.runtime import chunks, no_autocast_no_compile, wide_dtype, widen
from ..ops.sums.cells import add_to_cells, segment_argmin
from ..saving import empty
from ..tables.encoder import TableEncoder
from ..tables.frames import is_frame
from ..tables.model import TableModel
from .tracing import exportable, is_traceable, traced_bmus

_GRAPH_ROWS = 20_000  # that link the units, when labels spread between them


class Quantized(NamedTuple):
    """What calling a map returns."""

    quantized: Tensor  # (*, D): each input's BMU, with the input's gradient
    index: Tensor  # type: ignore[assignment]  # (*,): that unit's index


_quantized = exportable(Quantized)


class TakeQuantized(nn.Module):
    """Passes on a map's `quantized` alone, so that layers can follow the map in `nn.Sequential`."""

    def forward(self, output: tuple[Tensor, ...]) -> Tensor:
        return output[0]


class Codebook(TableModel):
    """Units on a lattice, in a geometry. Rows `x` are `(*, D)` of any array type, or a DataLoader.

    Attributes:
        weight: The units, `(K, D)`. On a grid they are numbered `row * columns + column`.
        labels: Their classes, `(K,)`, after `label_units`.
        geometry: What measures rows against them.
    """

    weight: Tensor
    labels: Tensor

    def __init__(self, lattice: Lattice, geometry: Geometry) -> None:
        super().__init__(weight=empty(len(lattice), 0), labels=torch.empty(0, dtype=torch.int64))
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
            self._learnt = edges, Graph(edges, len(self.weight))
        return self._learnt[1]

    def forward(self, x: ArrayLike) -> Quantized:
        """Replace each row by its BMU. The gradient passes straight through."""
        index = self.predict(x)
        quantized = self._restored(self.weight[index])
        if isinstance(x, Tensor) and x.is_floating_point():
            x = x.to(self.device)
            quantized = quantized.to(x.dtype) + (x - x.detach()).nan_to_num()
        return _quantized(quantized, index)

    def predict(self, x: ArrayLike) -> Tensor:
        """Each row's BMU, `(*,)` int64."""
        if isinstance(x, Tensor) and is_traceable(self.geometry) and self.fitted:
            return traced_bmus(self.geometry, self._encoded(x, True), self.weight)
        return self.best_units(x, 1)[..., 0]

    @no_autocast_no_compile
    def best_units(self, x: ArrayLike, k: int = 2) -> Tensor:
        """Each row's `k` nearest units, `(*, k)` int64, the BMU first."""
        data, k = self._samples(x), checks.count("k", k, maximum=len(self.weight))
        return data.map(self.geometry.search(self.weight.detach(), k), torch.int64, k)

    def coordinates(self, x: ArrayLike) -> Tensor:
        """The `(row, column)` of each row's BMU, `(*, 2)` int64. See also `lattice.positions`."""
        index, columns = self.predict(x), self.lattice.shape[1]
        return torch.stack([index // columns, index % columns], -1)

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
            rows = data.map(lambda chunk: chunk, units.dtype, data.features)  # which validates them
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
        distances = self.distances(x).nan_to_num()
        return ((distances - distances.detach().amin(-1, keepdim=True)) / -temperature).softmax(-1)

    @no_autocast_no_compile
    def impute(self, x: ArrayLike) -> Any:
        """A copy of the rows, with each gap filled from the BMU.

        A data frame gives a frame of the same kind. Other rows give a tensor in the map's dtype.
        """
        if is_frame(x):
            return (self.encoder or TableEncoder()).fill(x, self.weight[self.predict(x)])
        data, search = self._samples(x), self.geometry.search(self.weight, 1)

        def filled(rows: Tensor) -> Tensor:
            return self._restored(rows.where(~rows.isnan(), self.weight[search(rows)[:, 0]]))

        return data.map(filled, data.dtype, data.features)

    @no_autocast_no_compile
    def anomaly_score(self, x: ArrayLike) -> Tensor:
        """How strange each row is, `(*,)`: its distance from its BMU, as in the quantization error."""
        data, search = self._samples(x), self.geometry.search(self.weight, 1)
        return data.map(lambda rows: self.geometry.error(rows, self.weight[search(rows)[:, 0]]), data.dtype)

    @no_autocast_no_compile
    @torch.no_grad()
    def hits(self, x: ArrayLike, sample_weight: ArrayLike | None = None) -> Tensor:
        """The rows whose BMU each unit is, `(K,)`: their number, or the float64 sum of their weights."""
        data, search = self._samples(x, sample_weight), self.geometry.search(self.weight, 1)
        total = torch.zeros(len(self.weight), dtype=wide_dtype(self.device), device=self.device)
        for rows, weight in data.weighted():
            add_to_cells(total, total.new_ones(len(rows)) if weight is None else weight, search(rows)[:, 0])
        return total.long() if data.weight is None else total * data.weight_scale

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

    @no_autocast_no_compile
    @torch.no_grad()
    def label_units(self, x: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Give each unit the class with the most weight among the rows whose BMU it is, for `classify`.

        `y` holds an integer or a name for each row, or None or NaN for a row without a label. A tie goes to
        the lowest class. A unit with no labelled row takes the class that spreads to it through the
        unlabelled rows, or else that of the nearest unit with a class. Further training drops the labels.
        """
        data = self._samples(x, sample_weight)
        names, classes, y = numbered_classes(y, data)
        pairs, pair = (self.predict(x).flatten() * len(classes) + y.clamp(min=0)).unique(return_inverse=True)
        votes = cell_sums((y >= 0) * (1 if data.weight is None else data.weight), pair, len(pairs))
        unit, count = pairs // len(classes), len(self.weight)
        chosen = pairs[segment_argmin(-votes, unit, count)] % len(classes)
        hit = cell_sums(votes, unit, count) > 0
        if (y < 0).any():
            counts = cell_sums(votes.float(), pairs, count * len(classes)).view(count, -1)
            shares, _ = self._neighbor_graph(data).spread(counts)
            chosen, hit = chosen.where(hit, shares.argmax(1)), hit | (shares.sum(1) > 0)
        nearest = self.geometry.search(self.weight[hit], 1)(self.weight)[:, 0]
        self.labels, self.class_names = classes[chosen.where(hit, chosen[hit][nearest])], names
        return self

    def classify(self, x: ArrayLike) -> Any:
        """The class of each row's BMU, `(*,)`: a tensor, or a NumPy array if the classes are names."""
        if not self.labels.numel():
            raise RuntimeError("the units have no labels: call label_units after training")
        labels = self.labels[self.predict(x)]
        return named_classes(labels, self.class_names)

    def _neighbor_graph(self, data: Samples) -> NeighborGraph:
        """The units, linked by the rows that they share."""
        x, weight = weighted_sample(data, max(_GRAPH_ROWS, 8 * len(self.weight)), Random(0, self.device))
        return NeighborGraph(
            Memberships.in_geometry(self.geometry, x, self.weight, 3), weight, len(self.weight)
        )

    def _before_loading(self, state: dict[str, Any], prefix: str) -> None:
        if not isinstance(weight := state.get(prefix + "weight"), Tensor):
            return
        if weight.ndim == 2 and prefix + "edges" in state:
            Graph(state[prefix + "edges"], len(weight))  # which checks them
        elif weight.ndim != 2 or len(weight) != len(self._lattice):
            raise RuntimeError(
                f"this model has {len(self._lattice)} units, but the saved one has {tuple(weight.shape)}"
            )

    def _samples(self, x: ArrayLike, weight: ArrayLike | None = None) -> Samples:
        self._require_fit(self.weight)
        missing = self.geometry.missing
        return as_samples(
            self._encoded(x, missing), self.weight, weight, features=self.weight.shape[1], missing=missing
        )

    @no_autocast_no_compile
    @torch.no_grad()
    def _mean(
        self, x: ArrayLike, weight: ArrayLike | None, k: int, measure: Callable[[Tensor, Tensor], Tensor]
    ) -> float:
        """The weighted mean of `measure(rows, best)`, where `best` is their nearest units, `(k, N)`."""
        data, search = self._samples(x, weight), self.geometry.search(self.weight, k)
        total = torch.zeros((), dtype=wide_dtype(self.device), device=self.device)
        for rows, weights in data.weighted():
            values = widen(measure(rows, search(rows).T))
            total += values.sum() if weights is None else values @ weights
        if not len(data):
            raise ValueError("x must have at least one row, got none")
        return float(total / (len(data) if data.weight is None else data.weight.sum()))


def named_classes(labels: Tensor, names: list[str] | None) -> Any:
    """`labels`, or a NumPy array of their names if the classes have any."""
    return labels if names is None else np.array(names)[labels.cpu().numpy()]


def numbered_classes(
    y: ArrayLike, data: Samples, unknown: int | None = None
) -> tuple[list[str] | None, Tensor, Tensor]:
    """The classes' names if they are text, the distinct classes, and each row's index among those or -1."""
    if not data.random_access or data.group.distributed:
        raise ValueError("labels cannot be matched to a DataLoader's rows or to shards: pass an array")
    if (shape := tuple(np.shape(y))) != data.leading_shape:
        raise ValueError(f"y must have one label a row, {data.leading_shape}, and some rows, got {shape}")
    names, labels, known = known_labels(y, unknown)
    classes, index = as_labels("y", labels, (len(labels),), data.device).unique(return_inverse=True)
    known = known.to(data.device)
    return names, classes, index.new_full(known.shape, -1).masked_scatter(known, index)
