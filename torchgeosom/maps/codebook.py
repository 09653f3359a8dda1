"""A map's use once it is fitted: winners, distances, measures of its quality, and labels."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from .. import checks
from ..data.arrays import ArrayLike, as_labels
from ..data.inputs import as_samples
from ..data.samples import Samples
from ..geometry.flat import Euclidean, Geometry, make_metric
from ..lattice import Lattice
from ..ops import cell_sums
from ..ops.adjacency import mean_lengths
from ..ops.cells import add_to_cells, segment_argmin
from ..ops.runtime import chunks, no_autocast, no_autocast_no_compile
from ..saving import Model
from ..state import empty


class Quantized(NamedTuple):
    """What calling a map returns."""

    quantized: Tensor  # (*, D): each input's winning unit, with the input's gradient
    index: Tensor  # type: ignore[assignment]  # (*,): that unit's number


class TakeQuantized(nn.Module):
    """Passes on a map's `quantized` alone, so that layers can follow the map in `nn.Sequential`."""

    def forward(self, output: Quantized) -> Tensor:
        return output.quantized


class Codebook(Model):
    """Units on a lattice, in a geometry. Rows `x` are `(*, D)` of any array type, or a DataLoader.

    Attributes:
        weight: The units, `(K, D)`, numbered `row * columns + column`.
        labels: Their classes, `(K,)`, after `label_units`.
        lattice: Where they live.
        metric: The flat metric that errors are measured in.
    """

    weight: Tensor
    labels: Tensor

    def __init__(self, lattice: Lattice, metric: Euclidean) -> None:
        super().__init__(weight=empty(len(lattice), 0), labels=torch.empty(0, dtype=torch.int64))
        self.lattice, self.metric = lattice, metric

    @property
    def fitted(self) -> bool:
        return self.weight.numel() > 0

    @property
    def geometry(self) -> Geometry:
        """What decides the winners."""
        return self.metric

    def forward(self, x: ArrayLike) -> Quantized:
        """Replace each row by its winner. The gradient passes straight through."""
        index = self.predict(x)
        quantized = self.weight[index]
        if isinstance(x, Tensor) and x.is_floating_point():
            x = x.to(self.device)
            quantized = quantized.to(x.dtype) + (x - x.detach()).nan_to_num()
        return Quantized(quantized, index)

    def predict(self, x: ArrayLike) -> Tensor:
        """Each row's winning unit, `(*,)` int64."""
        if self._traceable(x):
            return _winners(x.detach(), self.weight, self.metric.name, self.metric.missing)
        return self.best_units(x, 1)[..., 0]

    @no_autocast_no_compile
    def best_units(self, x: ArrayLike, k: int = 2) -> Tensor:
        """Each row's `k` nearest units, `(*, k)` int64, the winner first."""
        k = checks.count("k", k, maximum=len(self.lattice))
        return self._samples(x).map(self.geometry.search(self.weight, k), torch.int64, k)

    def coordinates(self, x: ArrayLike) -> Tensor:
        """The `(row, column)` of each row's winner, `(*, 2)` int64. See also `lattice.positions`."""
        index = self.predict(x)
        return torch.stack([index // self.lattice.columns, index % self.lattice.columns], -1)

    def distances(self, x: ArrayLike) -> Tensor:
        """Each row's distance from every unit, `(*, K)`. In a flat metric it has a gradient."""
        if self._traceable(x) and not self.metric.missing:
            return self._whole_table(x)
        return self._distances(x)

    def _whole_table(self, x: Tensor) -> Tensor:
        rows = x.to(self.weight).reshape(-1, x.shape[-1])
        return self.geometry.table(self.weight)(rows).reshape(*x.shape[:-1], len(self.weight))

    @no_autocast_no_compile
    def _distances(self, x: ArrayLike) -> Tensor:
        data, table, count = self._samples(x), self.geometry.table(self.weight), len(self.weight)
        if isinstance(x, Tensor) and x.requires_grad and torch.is_grad_enabled():
            for _ in data:  # which checks the rows
                pass
            return self._whole_table(x)

        def in_chunks(chunk: Tensor) -> Tensor:
            return torch.cat([table(chunk[rows]) for rows in chunks(len(chunk), count, self.device)])

        return data.map(in_chunks, self.weight.dtype, count)

    def soft_assign(self, x: ArrayLike, temperature: float = 1.0) -> Tensor:
        """`softmax(-distances / temperature)`, `(*, K)`, which picks the winner when cold."""
        distances = self.distances(x).nan_to_num()
        excess = distances - distances.detach().amin(-1, keepdim=True)
        if not temperature > 0:
            raise ValueError(f"temperature must be positive, got {temperature!r}")
        return (excess / -temperature).softmax(-1)

    @no_autocast_no_compile
    def impute(self, x: ArrayLike) -> Tensor:
        """A copy of the rows in the map's dtype, with each NaN replaced by the winner's value."""
        data, search = self._samples(x), self.geometry.search(self.weight, 1)
        return data.map(
            lambda rows: rows.where(~rows.isnan(), self.weight[search(rows)[:, 0]]), data.dtype, data.features
        )

    @no_autocast_no_compile
    def hits(self, x: ArrayLike, sample_weight: ArrayLike | None = None) -> Tensor:
        """The rows that each unit wins, `(K,)`: their number, or the float64 sum of their weights."""
        data, search = self._samples(x, sample_weight), self.geometry.search(self.weight, 1)
        total = torch.zeros(len(self.weight), dtype=torch.float64, device=self.device)
        for rows, weight in data.weighted():
            add_to_cells(total, total.new_ones(len(rows)) if weight is None else weight, search(rows)[:, 0])
        return total.long() if data.weight is None else total * data.weight_scale

    def quantization_error(self, x: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The mean distance from a row to its winner in the flat metric: Euclidean for a geodesic map."""
        return self._mean(
            x, sample_weight, 1, lambda rows, best: self.metric.between(rows, self.weight[best[0]])
        )

    def topographic_error(
        self, x: ArrayLike, sample_weight: ArrayLike | None = None, *, diagonal: bool = False
    ) -> float:
        """The share of rows whose two best units are not neighbours.

        Neighbours are one step apart: four of them on squares, six on hexagons. With `diagonal`, squares
        that share a corner are neighbours too. A map of one unit has no error.
        """
        k = min(2, len(self.lattice))
        return self._mean(
            x, sample_weight, k, lambda _, best: ~self.lattice.touching(best[0], best[-1], diagonal) * (k - 1)
        )

    @no_autocast_no_compile
    def u_matrix(self) -> Tensor:
        """Each unit's mean distance from its neighbours in the map's geometry, `(rows, columns)`."""
        return mean_lengths(*self.links(), len(self.weight)).view(self.lattice.rows, self.lattice.columns)

    @no_autocast_no_compile
    def links(self) -> tuple[Tensor, Tensor]:
        """Every pair of neighbouring units, `(E, 2)`, and its length in the map's geometry, `(E,)`."""
        self._require_fit(self.weight)
        links = self.lattice.links(self.device)
        lengths = self.weight.new_empty(len(links))
        for rows in chunks(len(links), self.weight.shape[1], self.device):
            lengths[rows] = self.geometry.between(*self.weight[links[rows]].unbind(1))
        return links, lengths

    @no_autocast_no_compile
    def label_units(self, x: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Give each unit the class with the most weight among the rows that it wins, for `classify`.

        `y` holds an integer for each row. A tie goes to the lowest class, and a unit that wins no row takes
        the class of the nearest that does. Further training drops the labels.
        """
        data = self._samples(x, sample_weight)
        if not data.random_access:
            raise ValueError("y cannot follow a DataLoader's rows: pass the labelled rows as an array")
        classes, y = as_labels("y", y, data.leading_shape, self.device).flatten().unique(return_inverse=True)
        pairs, pair = (self.predict(x).flatten() * len(classes) + y).unique(return_inverse=True)
        votes = cell_sums(torch.ones_like(y) if data.weight is None else data.weight, pair, len(pairs))
        unit, count = pairs // len(classes), len(self.weight)
        chosen = pairs[segment_argmin(-votes, unit, count)] % len(classes)
        won = cell_sums(votes, unit, count) > 0
        nearest = self.geometry.search(self.weight[won], 1)(self.weight)[:, 0]
        self.labels = classes[chosen.where(won, chosen[won][nearest])]
        return self

    def classify(self, x: ArrayLike) -> Tensor:
        """The class of each row's winner, `(*,)`."""
        if not self.labels.numel():
            raise RuntimeError("the units have no labels: call label_units after training")
        return self.labels[self.predict(x)]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if isinstance(weight := state_dict.get(prefix + "weight"), Tensor):
            self._check_units(weight)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _check_units(self, weight: Tensor) -> None:
        """Refuse saved units that cannot be this map's."""
        if weight.ndim != 2 or len(weight) != len(self.lattice):
            raise RuntimeError(
                f"this model has {len(self.lattice)} units, but the saved one has {tuple(weight.shape)}"
            )

    def _traceable(self, x: ArrayLike) -> bool:
        """Whether `torch.compile` is at work, and can keep its graph whole."""
        flat = type(self).geometry is Codebook.geometry
        return torch.compiler.is_compiling() and flat and self.fitted and isinstance(x, Tensor)

    def _samples(self, x: ArrayLike, weight: ArrayLike | None = None) -> Samples:
        self._require_fit(self.weight)
        return as_samples(x, self.weight, weight, features=self.weight.shape[1], missing=self.metric.missing)

    @no_autocast_no_compile
    def _mean(
        self, x: ArrayLike, weight: ArrayLike | None, k: int, measure: Callable[[Tensor, Tensor], Tensor]
    ) -> float:
        """The weighted mean of `measure(rows, best)`, where `best` is their nearest units, `(k, N)`."""
        data, search = self._samples(x, weight), self.geometry.search(self.weight, k)
        total = torch.zeros((), dtype=torch.float64, device=self.device)
        for rows, shares in data.weighted():
            values = measure(rows, search(rows).T).double()
            total += values.sum() if shares is None else values @ shares
        if not len(data):
            raise ValueError("x must have at least one row, got none")
        return float(total / (len(data) if data.weight is None else data.weight.sum()))


@torch.library.custom_op("torchgeosom::winners", mutates_args=())
def _winners(x: Tensor, units: Tensor, metric: str, missing: bool) -> Tensor:
    """The flat search as one opaque operator, so that `torch.compile` keeps a whole graph around it."""
    data = Samples(x, units, features=units.shape[1], missing=missing)
    with no_autocast():
        search = make_metric(metric, missing).search(units, 1)
        return data.map(lambda rows: search(rows)[:, 0], torch.int64)


@_winners.register_fake
def _(x: Tensor, units: Tensor, metric: str, missing: bool) -> Tensor:
    return units.new_empty(x.shape[:-1], dtype=torch.int64)
