"""Rows of any array type, which are streamed to a device in chunks."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import torch
from torch import Tensor

from ..ops.runtime import chunks, row_chunks, wide_dtype, widen
from ..ops.sync import CPU, to_device
from .arrays import Array, ArrayLike, as_numbers, to_tensor
from .distributed import SINGLE_PROCESS
from .lazy import LazyRows
from .validation import check_shape, finite_rows, precisions, sample_weights

ERRORS = "errors"  # the name of the side data that holds a standard deviation for each value

WeightedRows = tuple[Tensor, Tensor | None]  # (N, D) rows, and their (N,) weights unless all are equal


class Samples:
    """`(*, D)` rows that stay where the caller keeps them, and are read in the dtype and device of `like`.

    Args:
        x: The rows. They are never changed.
        like: A buffer of the model that reads them.
        weight: One non-negative weight per row, or None for equal weights.
        features: The D that a fitted model expects. If it is given, `x` may be a single row, or have no rows.
        name: What error messages call the rows.
        missing: Let NaN stand for a missing value.

    Attributes:
        weight: The weights in float64, divided by the largest, which is `weight_scale`.
        cpu_weight: The same on the CPU, where rows are sampled without a GPU synchronization.
        side: Further values for each row, such as classes, by name. Each is `(N, F)`, and may hold NaN.
    """

    random_access = True
    group, offset = SINGLE_PROCESS, 0  # for sharded rows: the ranks, and the rows that earlier ranks hold
    weight: Tensor | None = None
    cpu_weight: Tensor | None = None
    weight_scale = 1.0
    side: Mapping[str, "Samples"] = {}

    def __init__(
        self,
        x: ArrayLike,
        like: Tensor,
        weight: ArrayLike | None = None,
        features: int | None = None,
        name: str = "x",
        missing: bool = False,
    ) -> None:
        array = as_numbers(name, x)
        check_shape(name, shape := tuple(array.shape), features)
        self.source = array.reshape(math.prod(shape[:-1]), shape[-1])
        self.name, self.missing, self.validated = name, missing, False
        self.leading_shape, self.features = shape[:-1], shape[-1]
        self.dtype, self.device = like.dtype, like.device
        if weight is not None:
            self._set_weight(weight)

    def __len__(self) -> int:
        return len(self.source)

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield the rows in chunks, each with its slice, and raise at a value that is not finite."""
        start = 0
        for rows in self._source_chunks():
            if not self.validated:
                rows = finite_rows(self.name, rows, self.dtype, start, self.missing)
            yield slice(start, start + len(rows)), to_tensor(rows, self.dtype, self.device)
            start += len(rows)

    @property
    def local_shape(self) -> tuple[int, ...]:
        """The leading shape of the rows that this rank holds."""
        return self.leading_shape

    @property
    def total_weight(self) -> float:
        return len(self) if self.cpu_weight is None else float(self.cpu_weight.sum()) * self.weight_scale

    @property
    def weighted_rows(self) -> int:
        """The number of rows whose weight is not zero."""
        return len(self) if self.cpu_weight is None else int(self.cpu_weight.count_nonzero())

    def weighted(self) -> Iterator[WeightedRows]:
        """Yield the rows in chunks, each with its weights."""
        return ((chunk, None if self.weight is None else self.weight[rows]) for rows, chunk in self)

    def map(self, function: Callable[[Tensor], Tensor], dtype: torch.dtype, *width: int) -> Tensor:
        """Apply `function`, which gives `width` values per row, chunk by chunk."""
        out = torch.empty(len(self), *width, dtype=dtype, device=self.device)
        with torch.inference_mode():
            for rows, chunk in self:
                out[rows] = function(chunk)
        return out.view(self.leading_shape + width)

    def whole(self) -> Tensor:
        """A copy of all the rows."""
        return self.map(lambda chunk: chunk, self.dtype, self.features).view(-1, self.features)

    def take(self, index: Tensor) -> Tensor:
        """The rows at `index`, which may be on any device."""
        rows = self.source
        if isinstance(rows, Tensor):
            return to_tensor(rows.index_select(0, to_device(index, rows.device)), self.dtype, self.device)
        return to_tensor(rows[index.cpu().numpy()], self.dtype, self.device)

    def attach(self, name: str, values: ArrayLike) -> None:
        """Give each row side data, which has the rows' leading shape. It is read in the rows' dtype."""
        if not self.random_access:
            raise ValueError(f"{name} cannot be matched to a DataLoader's rows: pass an array")
        like = torch.empty(0, dtype=self.dtype, device=self.device)
        self.side = {**self.side, name: side_samples(name, values, self.leading_shape, like)}

    def side_of(self, rows: slice) -> dict[str, Tensor]:
        """The side data of one of the slices that iteration yields."""
        return {name: values._read(rows) for name, values in self.side.items()}

    def precision_of(self, rows: slice, x: Tensor) -> Tensor:
        """One over the variance of each value of the chunk `x`, from the side data `ERRORS`."""
        return precisions(self.side[ERRORS]._read(rows), x)

    def _read(self, rows: slice) -> Tensor:
        return to_tensor(self.source[rows], self.dtype, self.device)

    def _source_chunks(self) -> Iterator[Array]:
        return (self.source[rows] for rows in row_chunks(len(self), self.features, self.device))

    def exclude(self, rows: Tensor) -> None:
        """Give the rows with these indices a weight of 0."""
        weight = torch.ones(len(self), device=CPU) if self.cpu_weight is None else self.cpu_weight
        self._set_weight((weight * self.weight_scale).index_fill(0, rows.cpu(), 0).view(self.leading_shape))

    def _set_weight(self, weight: ArrayLike) -> None:
        weight = sample_weights(weight, self.leading_shape)
        self.weight_scale = float(weight.max())
        self.cpu_weight = weight / self.weight_scale
        self.weight = to_device(self.cpu_weight, self.device)


class Subset(Samples):
    """The rows of `data` at `index`, with new weights, and with their side data. They are read on demand.

    Every rank reads the whole of a subset, even if `data` is sharded.
    """

    def __init__(self, data: Samples, index: Tensor, weight: Tensor | None = None) -> None:
        self._data, self.index, self.weight = data, index, weight
        self.missing, self.dtype, self.device = data.missing, data.dtype, data.device
        self.leading_shape, self.features = (len(index),), data.features
        self.side = {name: Subset(values, index) for name, values in data.side.items()}

    def __len__(self) -> int:
        return len(self.index)

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        return ((rows, self._read(rows)) for rows in chunks(len(self), self.features, self.device))

    @cached_property
    def cpu_weight(self) -> Tensor | None:  # type: ignore[override]
        return None if self.weight is None else self.weight.cpu()

    def shares(self) -> Tensor:
        """The weights, scaled to sum to 1, in the rows' dtype."""
        if self.weight is None:
            return torch.full((len(self),), 1 / len(self), dtype=self.dtype, device=self.device)
        return (self.weight / self.weight.sum()).to(self.dtype)

    def loaded(self) -> Samples:
        """A copy in memory, with its weights and its side data."""
        x = self.whole()
        copy = Samples(x, x, self.weight, missing=self.missing)
        copy.validated = True
        for name, values in self.side.items():
            copy.attach(name, values.whole())
        return copy

    def whole(self) -> Tensor:
        return self._data.take(self.index)

    def take(self, index: Tensor) -> Tensor:
        return self._data.take(self.index[to_device(index, self.index.device)])

    def _read(self, rows: slice) -> Tensor:
        return self._data.take(self.index[rows])


def side_samples(
    name: str, values: ArrayLike, shape: tuple[int, ...], like: Tensor, weight: ArrayLike | None = None
) -> Samples:
    """Flatten `values` `(*shape, ...)` to one row for each index of `shape`. They may be NaN or infinite."""
    array = as_numbers(name, values)
    if tuple(array.shape[: len(shape)]) != shape:
        raise ValueError(f"{name} must start with the rows' shape, {shape}, got {tuple(array.shape)}")
    width = math.prod(array.shape[len(shape) :])
    if isinstance(array, LazyRows) and width != array.shape[-1]:
        array = array.regrouped(width)
    side = Samples(array.reshape(*shape, width), like, weight, features=width, name=name)
    side.validated = True
    return side


def column_means(data: Samples) -> Tensor:
    """Each column's weighted mean over the values that are not missing, in float64. NaN if it has none."""
    total, mass = sums = torch.zeros(2, data.features, dtype=wide_dtype(data.device), device=data.device)
    for chunk, weight in data.weighted():
        weight = total.new_ones(len(chunk)) if weight is None else weight
        total += weight @ widen(chunk).nan_to_num()
        mass += weight @ widen(~chunk.isnan())
    data.group.all_reduce(sums)
    return total / mass
