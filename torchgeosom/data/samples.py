"""The data boundary: rows of any array type, checked and streamed to a device in chunks."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from ..ops.runtime import budget, chunks
from ..ops.spectra import middle
from ..ops.waiting import HOST, send
from .arrays import Array, ArrayLike, as_numbers, to_tensor
from .randomness import Random
from .team import ALONE


class Samples:
    """`(N, D)` rows that stay where the caller keeps them, and are read in the dtype and device of `like`.

    Args:
        x: The rows. They are never changed.
        like: A buffer of the model that reads them.
        weight: One non-negative weight a row, or None for equal weights.
        features: The D that a fitted model expects. With it, `x` may have any leading shape.
        name: What error messages call the rows.
        missing: Let NaN stand for a missing value.

    Attributes:
        weight: The weights in float64, divided by the largest, which is `weight_unit`.
        odds: The same on the host, which chooses rows without waiting for a GPU.
    """

    random_access = True
    team, offset = ALONE, 0  # who holds the other rows, and how many of those come before these
    weight: Tensor | None = None
    odds: Tensor | None = None
    weight_unit = 1.0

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
        shape = tuple(array.shape)
        if features is None and (len(shape) != 2 or 0 in shape):
            raise ValueError(
                f"{name} must have shape (N, D) with at least one row and one column, got {shape}"
            )
        if features is not None and shape[-1:] != (features,):
            raise ValueError(f"{name} must have shape (*, {features}), as in fit, got {shape}")
        self._rows = array.reshape(math.prod(shape[:-1]), shape[-1])
        self._name, self._missing, self._checked = name, missing, False
        self.leading_shape, self.features = shape[:-1], shape[-1]
        self.dtype, self.device = like.dtype, like.device
        if weight is not None:
            self._weigh(weight)

    @staticmethod
    def of(x: ArrayLike, like: Tensor, weight: ArrayLike | None = None, **options: Any) -> "Samples":
        """As the constructor, and `x` may be a DataLoader."""
        return (Batches if isinstance(x, DataLoader) else Samples)(x, like, weight, **options)

    @staticmethod
    def for_fit(x: ArrayLike, like: Tensor, weight: ArrayLike | None, **options: Any) -> "Samples":
        """Check every row now, so that bad data is refused before a model changes.

        The dtype becomes float64 for data that float32 would flatten, such as timestamps, or whose squares
        it could not hold.
        """
        samples = Samples.of(x, like, weight, **options)
        precise = samples._rows.itemsize > 4
        samples.dtype = torch.float64 if precise else like.dtype
        size, spread, first = 0.0, 0.0, None
        if precise and options.get("features"):  # training goes on, so the units are data seen before
            first = like[0].double()
            spread = float((like - first).abs().amax())
        for _, chunk in samples:
            low, high = (chunk.nan_to_num() if samples._missing else chunk).aminmax()
            size = max(size, -float(low), float(high))
            if precise:
                first = middle(chunk[:64]) if first is None else first
                probe = chunk[:: 1 + len(chunk) // 1024] - first
                spread = max(spread, float(probe.nan_to_num_().abs_().amax()))
            if samples.random_access and len(chunk) == len(samples):  # so little is sent to a GPU just once
                samples._rows = chunk
        if not len(samples):
            raise ValueError(f"{samples._name} must have at least one row, got none")
        flattened = 0 < spread < 1e-4 * size
        samples.dtype = torch.float64 if flattened or size > 1e12 or 0 < size < 1e-12 else like.dtype
        samples._checked = samples.random_access
        return samples

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield the rows in chunks, each with its place, and refuse any that is not finite."""
        start = 0
        for piece in self._pieces():
            checked = piece if self._checked else self._finite(piece, start)
            yield slice(start, start + len(piece)), to_tensor(checked, self.dtype, self.device)
            start += len(piece)

    @property
    def total_weight(self) -> float:
        return len(self) if self.odds is None else float(self.odds.sum()) * self.weight_unit

    @property
    def rows_that_count(self) -> int:
        return len(self) if self.odds is None else int(self.odds.count_nonzero())

    def weighted(self) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Yield the rows in chunks, each with its weights."""
        return ((chunk, None if self.weight is None else self.weight[rows]) for rows, chunk in self)

    def map(self, function: Callable[[Tensor], Tensor], dtype: torch.dtype, *width: int) -> Tensor:
        """Apply `function`, which gives `width` values a row, chunk by chunk."""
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
        rows = self._rows
        if isinstance(rows, Tensor):
            return to_tensor(rows.index_select(0, send(index, rows.device)), self.dtype, self.device)
        return to_tensor(rows[index.cpu().numpy()], self.dtype, self.device)

    def pick(self, count: int, random: Random) -> Tensor:
        """On the host, the indices of `count` rows at random, in proportion to their weights and rising."""
        if self.odds is None:
            return (random.on_host().strata(count) * len(self)).long().clamp_(max=len(self) - 1)
        return random.on_host().choice(self.odds, count)

    def draw(self, count: int, random: Random) -> Tensor:
        """The rows that `pick` picks."""
        return self.take(self.pick(count, random))

    def subset(self, count: int, random: Random) -> tuple[Tensor, Tensor]:
        """At most `count` rows, with positive weights of sum 1, that stand for the whole."""
        if self.rows_that_count > count:
            x = self.draw(count, random)
        elif self.odds is None:
            x = self.whole()
        else:
            index = self.odds.nonzero()[:, 0]
            return self.take(index), to_tensor(self.odds[index] / self.odds.sum(), self.dtype, self.device)
        return x, x.new_full((len(x),), 1 / len(x))

    def means(self) -> Tensor:
        """Each column's mean over the values that it has, in float64."""
        total, mass = both = torch.zeros(2, self.features, dtype=torch.float64, device=self.device)
        for chunk, weight in self.weighted():
            weight = total.new_ones(len(chunk)) if weight is None else weight
            total += weight @ chunk.double().nan_to_num()
            mass += weight @ (~chunk.isnan()).double()
        self.team.sum(both)
        for column in (mass == 0).nonzero()[:1, 0].tolist():
            raise ValueError(f"{self._name} must have a value in every column, got none in column {column}")
        return total / mass

    def _pieces(self) -> Iterator[Array]:
        return (self._rows[rows] for rows in chunks(len(self), max(4, self.features), self.device))

    def _finite(self, piece: Array, start: int) -> Tensor:
        """The piece in the working dtype. It is checked where it lies, so the host waits for no GPU."""
        chunk = to_tensor(piece, self.dtype, piece.device if isinstance(piece, Tensor) else HOST)
        if chunk.sum().isfinite():  # a cheap sign, which an overflow can spoil
            return chunk
        for row, column in (chunk.isinf() if self._missing else ~chunk.isfinite()).nonzero()[:1].tolist():
            value = piece[row, column].item()
            where = f"row {start + row}, column {column}"
            hint = "; SOM(missing=True) takes NaN for a missing value" if math.isnan(value) else ""
            raise ValueError(f"{self._name} must be finite in {self.dtype}, got {value} in {where}{hint}")
        for row in chunk.isnan().all(1).nonzero()[:1, 0].tolist():
            raise ValueError(f"{self._name} must have a value in every row, got none in row {start + row}")
        return chunk

    def _weigh(self, weight: ArrayLike) -> None:
        weight = to_tensor(as_numbers("sample_weight", weight), torch.float64, HOST)
        if weight.shape != self.leading_shape:
            raise ValueError(f"sample_weight must have shape {self.leading_shape}, got {tuple(weight.shape)}")
        low, high = map(float, weight.aminmax())
        if not (low >= 0 and 0 < high < torch.inf):
            raise ValueError(
                f"sample_weight must be finite, non-negative and not all zero, got {low} to {high}"
            )
        self.odds, self.weight_unit = weight.flatten() / high, high
        self.weight = send(self.odds, self.device)


class Batches(Samples):
    """The rows of a DataLoader. A batch is `(B, D)`, or a tuple or list that starts with that.

    Every use is a pass over the loader. The length is known once a pass has ended.
    """

    random_access = False

    def __init__(self, x: DataLoader[Any], like: Tensor, weight: None = None, **options: Any) -> None:
        if weight is not None:
            raise ValueError("sample_weight cannot follow a DataLoader's rows: give it a weighted sampler")
        self._loader, self._length = x, 0
        for batch in x:
            super().__init__(_inputs(batch), like, **options)
            return
        raise ValueError("the DataLoader gave no batch")

    def __len__(self) -> int:
        return self._length

    def map(self, function: Callable[[Tensor], Tensor], dtype: torch.dtype, *width: int) -> Tensor:
        if isinstance(self._loader.sampler, RandomSampler | SubsetRandomSampler | WeightedRandomSampler):
            raise ValueError(
                "a result for each row needs the rows' order: use a DataLoader that does not shuffle"
            )
        results = torch.cat([function(chunk).to(dtype) for _, chunk in self])
        return results.view(-1, *self.leading_shape[1:], *width)

    def whole(self) -> Tensor:
        return torch.cat([chunk for _, chunk in self])

    def take(self, index: Tensor) -> Tensor:
        out = torch.empty(len(index), self.features, dtype=self.dtype, device=self.device)
        known, index = len(self), index.cpu()
        for rows, chunk in self:
            (here,) = ((rows.start <= index) & (index < rows.stop)).nonzero(as_tuple=True)
            out[send(here, self.device)] = chunk[send(index[here] - rows.start, self.device)]
        if len(self) < known:
            raise ValueError(
                f"the DataLoader gave {known} rows, then {len(self)}; for a stream, use partial_fit"
            )
        return out

    def _pieces(self) -> Iterator[Array]:
        """The batches, joined until they fill a chunk."""
        like = torch.empty(0, dtype=self.dtype, device="cpu")
        waiting: list[Tensor] = []
        length = filled = 0
        for batch in self._loader:
            rows = Samples(_inputs(batch), like, features=self.features, name="each batch")._rows
            waiting.append(rows if isinstance(rows, Tensor) else to_tensor(rows, like.dtype, like.device))
            length, filled = length + len(rows), filled + len(rows) * max(4, self.features)
            if filled >= budget(self.device):
                yield torch.cat(waiting)
                waiting, filled = [], 0
        if filled:
            yield torch.cat(waiting)
        if not length:
            raise ValueError("the DataLoader ran dry after one pass; for a stream, use partial_fit")
        self._length = length


def _inputs(batch: Any) -> ArrayLike:
    if isinstance(batch, dict):
        raise TypeError(
            f"a batch must be rows, or a tuple that starts with them, got a dict of {list(batch)}"
        )
    return batch[0] if isinstance(batch, tuple | list) else batch
