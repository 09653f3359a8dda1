"""The rows of a DataLoader."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from ..ops.runtime import chunk_budget
from ..ops.sync import CPU, to_device
from .arrays import Array, ArrayLike, to_tensor
from .samples import Samples


class LoaderSamples(Samples):
    """The rows of a DataLoader. A batch is `(B, D)`, or a tuple or list that starts with that.

    Every use is a pass over the loader. The length is known once a pass has ended.
    """

    random_access = False

    def __init__(self, x: DataLoader[Any], like: Tensor, weight: None = None, **options: Any) -> None:
        if weight is not None:
            raise ValueError("sample_weight cannot be matched to a DataLoader's rows: use a weighted sampler")
        first = next(iter(x), None)
        if first is None:
            raise ValueError("the DataLoader gave no batch")
        super().__init__(_inputs(first), like, **options)
        self._loader, self._length = x, 0

    def __len__(self) -> int:
        return self._length

    def map(self, function: Callable[[Tensor], Tensor], dtype: torch.dtype, *width: int) -> Tensor:
        if not _in_order(self._loader):
            raise ValueError(
                "results cannot be matched to the rows: use a DataLoader that does not shuffle or skip"
            )
        results = torch.cat([function(chunk).to(dtype) for _, chunk in self])
        return results.view(-1, *self.leading_shape[1:], *width)

    def whole(self) -> Tensor:
        return torch.cat([chunk for _, chunk in self])

    def take(self, index: Tensor) -> Tensor:
        out = torch.empty(len(index), self.features, dtype=self.dtype, device=self.device)
        expected, index = len(self), index.cpu()
        for rows, chunk in self:
            (here,) = ((rows.start <= index) & (index < rows.stop)).nonzero(as_tuple=True)
            out[to_device(here, self.device)] = chunk[to_device(index[here] - rows.start, self.device)]
        if len(self) < expected:
            raise ValueError(
                f"the DataLoader gave {expected} rows, then {len(self)}; for a stream, use partial_fit"
            )
        return out

    def _source_chunks(self) -> Iterator[Array]:
        """The batches, concatenated until they fill a chunk."""
        like = torch.empty(0, dtype=self.dtype, device=CPU)
        pending: list[Tensor] = []
        length = filled = 0
        for batch in self._loader:
            rows = Samples(_inputs(batch), like, features=self.features, name="each batch").source
            pending.append(rows if isinstance(rows, Tensor) else to_tensor(rows, self.dtype, CPU))
            length += len(rows)
            filled += len(rows) * max(4, self.features)
            if filled >= chunk_budget(self.device):
                yield torch.cat(pending)
                pending, filled = [], 0
        if filled:
            yield torch.cat(pending)
        if not length:
            raise ValueError("the DataLoader was exhausted after one pass; for a stream, use partial_fit")
        self._length = length


def _in_order(loader: DataLoader[Any]) -> bool:
    """Whether the loader gives rows 0, 1, 2, ... An iterable data set always counts as ordered."""
    if isinstance(loader.dataset, IterableDataset):
        return True
    batches = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    indices = chain.from_iterable(np.ravel(batch).tolist() for batch in batches)
    return getattr(loader, "in_order", True) and all(index == place for place, index in enumerate(indices))


def _inputs(batch: Any) -> ArrayLike:
    if isinstance(batch, dict):
        raise TypeError(
            f"a batch must be rows, or a tuple that starts with them, got a dict of {list(batch)}"
        )
    return batch[0] if isinstance(batch, tuple | list) else batch
