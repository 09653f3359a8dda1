"""Rows that are sharded over several processes."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ..ops.sync import to_device
from .arrays import ArrayLike, as_numbers, to_tensor
from .distributed import Collectives
from .inputs import training_samples
from .samples import Samples


class _Shard(NamedTuple):
    rows: int
    features: int
    weighted: bool
    dtype: torch.dtype


class ShardedSamples(Samples):
    """All ranks' rows as one table, in rank order.

    Iteration gives this rank's chunks, with their slices of the whole table. `take`, `map` and their callers
    are collectives: every rank must call them with the same arguments, and gets the result that a single
    process with all the rows would get.

    Args:
        x: This rank's `(N, *, D)` rows. N may be 0.
        like, weight, options: As for `training_samples`.
        group: The ranks.
    """

    def __init__(
        self, x: ArrayLike, like: Tensor, weight: ArrayLike | None, group: Collectives, **options: Any
    ) -> None:
        with group.propagate_errors():
            if isinstance(x, DataLoader):
                raise ValueError(
                    "with a group, x must be this rank's rows, such as a memory map, not a loader"
                )
            self._local = local = training_samples(x, like, None, **options) if len(x) else None
            shape = self.local_shape
            if weight is not None:
                weight = to_tensor(as_numbers("sample_weight", weight), torch.float64, like.device)
                if weight.shape != shape:
                    raise ValueError(f"sample_weight must have shape {shape}, got {tuple(weight.shape)}")
                weight = weight.flatten()
        shard = _Shard(len(local), local.features, weight is not None, local.dtype) if local else None
        by_rank = group.all_gather_object(shard)
        shards = [shard for shard in by_rank if shard]
        if len({(shard.features, shard.weighted) for shard in shards}) != 1:
            raise ValueError(f"the ranks must have rows of one width, all weighted or none, got {by_rank}")

        self.group, self.device, self.missing = group, like.device, options["missing"]
        self.offset = sum(shard.rows for shard in by_rank[: group.rank] if shard)
        self.leading_shape, self.features = (sum(shard.rows for shard in shards),), shards[0].features
        self.dtype = torch.float64 if any(shard.dtype == torch.float64 for shard in shards) else like.dtype
        if local:
            local.dtype = self.dtype
        if shards[0].weighted:
            weight = like.new_empty(0, dtype=torch.float64) if weight is None else weight
            self._set_weight(group.all_gather(weight))

    def __len__(self) -> int:
        return self.leading_shape[0]

    @property
    def local_shape(self) -> tuple[int, ...]:
        return self._local.leading_shape if self._local else (0,)

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        for rows, chunk in self._local or ():
            yield slice(rows.start + self.offset, rows.stop + self.offset), chunk

    def map(self, function: Callable[[Tensor], Tensor], dtype: torch.dtype, *width: int) -> Tensor:
        if self._local:
            return self.group.all_gather(self._local.map(function, dtype, *width).view(-1, *width))
        return self.group.all_gather(torch.empty(0, *width, dtype=dtype, device=self.device))

    def take(self, index: Tensor) -> Tensor:
        rows = torch.zeros(len(index), self.features, dtype=self.dtype, device=self.device)
        if self._local:
            here = ((self.offset <= index) & (index < self.offset + len(self._local))).nonzero()[:, 0]
            rows[to_device(here, self.device)] = self._local.take(index[here] - self.offset)
        return self.group.all_reduce(rows)

    def attach(self, name: str, values: ArrayLike) -> None:
        """Give this rank's rows side data. Every rank must call it."""
        with self.group.propagate_errors():
            if self._local:
                self._local.attach(name, values)
        side = copy.copy(self)
        side._local = self._local.side[name] if self._local else None
        side.side, side.weight, side.cpu_weight = {}, None, None
        side.features = max(self.group.all_gather_object(side._local.features if side._local else 0))
        self.side = {**self.side, name: side}

    def _read(self, rows: slice) -> Tensor:
        assert self._local
        return self._local._read(slice(rows.start - self.offset, rows.stop - self.offset))
