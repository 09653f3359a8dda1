"""Rows that are made dense only when they are read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

NDArray = np.ndarray[Any, Any]


@dataclass
class LazyRows:
    """As much of a 2-D array's interface as `Samples` uses."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    read: Callable[[slice | NDArray], NDArray]

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | NDArray) -> NDArray:
        return self.read(rows)

    def reshape(self, *shape: int) -> "LazyRows":
        assert shape == self.shape
        return self


def is_sparse(x: Any) -> bool:
    return x.layout != torch.strided if isinstance(x, Tensor) else hasattr(x, "tocsr")


def sparse_rows(x: Any) -> LazyRows:
    """A SciPy or torch sparse matrix."""
    if len(x.shape) != 2:
        raise ValueError(f"a sparse matrix must have shape (N, D), got {tuple(x.shape)}")
    if isinstance(x, Tensor):
        x = x.detach().to_sparse_coo().coalesce().cpu()
        (rows, columns), values = x.indices().numpy(), x.values().numpy()
        starts = np.searchsorted(rows, np.arange(x.shape[0] + 1))
    else:
        x = x.tocsr()
        starts, columns, values = x.indptr, x.indices, x.data

    def read(rows: slice | NDArray) -> NDArray:
        first, lengths = starts[:-1][rows], starts[1:][rows] - starts[:-1][rows]
        entries = np.arange(lengths.sum()) + np.repeat(first - lengths.cumsum() + lengths, lengths)
        dense = np.zeros((len(first), x.shape[1]), values.dtype)
        np.add.at(dense, (np.repeat(np.arange(len(first)), lengths), columns[entries]), values[entries])
        return dense

    return LazyRows((x.shape[0], x.shape[1]), values.dtype, read)
