"""Rows that are loaded, or made dense, only when they are read."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

NDArray = np.ndarray[Any, Any]

_BLOCK_VALUES = 1 << 22  # the most that one read from a stored array holds, when rows are picked from it


@dataclass
class LazyRows:
    """The part of a `(*, D)` array's interface that `Samples` uses. It is indexed as if it were `(N, D)`."""

    shape: tuple[int, ...]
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
        assert shape[-1] == self.shape[-1]
        return replace(self, shape=shape)

    def regrouped(self, width: int) -> "LazyRows | NDArray":
        """The same values in rows of another width, such as a whole field for each time."""
        count, parts = math.prod(self.shape) // width, width // self.shape[-1]
        if not parts:
            return self[:]

        def read(rows: slice | NDArray) -> NDArray:
            return self[(np.arange(count)[rows, None] * parts + np.arange(parts)).ravel()].reshape(-1, width)

        return LazyRows((count, width), self.dtype, read)


def is_stored(x: Any) -> bool:
    """Whether `x` is a large array that loads its slices on demand, as in Zarr, HDF5, Dask and xarray."""
    if isinstance(x, np.ndarray) or not isinstance(getattr(x, "dtype", None), np.dtype):
        return False
    return len(x.shape) > 1 and x.dtype.kind in "biuf" and math.prod(x.shape) > _BLOCK_VALUES


def stored_rows(x: Any) -> LazyRows:
    """A stored array. It is read by slices alone, which every such library does quickly."""
    count, features = math.prod(x.shape[:-1]), x.shape[-1]

    def read(rows: slice | NDArray) -> NDArray:
        if isinstance(rows, slice):
            return _read_range(x, (), *rows.indices(count)[:2])
        blocks, parts = rows // max(1, _BLOCK_VALUES // features), [np.empty((0, features), x.dtype)]
        for block in np.unique(blocks):
            wanted = rows[blocks == block]
            parts.append(_read_range(x, (), wanted.min(), wanted.max() + 1)[wanted - wanted.min()])
        return np.concatenate(parts)[blocks.argsort(kind="stable").argsort()]

    return LazyRows(tuple(x.shape), x.dtype, read)


def _read_range(x: Any, outer: tuple[int, ...], start: int, stop: int) -> NDArray:
    """The rows from `start` to `stop` of `x[outer]`, counted through all of its leading axes."""
    inner = math.prod(x.shape[len(outer) + 1 : -1])
    first, end = int(start // inner), int(-(-stop // inner))
    if inner > max(1, stop - start):  # One index of this axis holds more rows than are wanted.
        ranges = ((i, max(start - i * inner, 0), min(stop - i * inner, inner)) for i in range(first, end))
        return np.concatenate([_read_range(x, (*outer, i), low, high) for i, low, high in ranges])
    block = unmasked(x[(*outer, slice(first, end))]).reshape(-1, x.shape[-1])
    return block[start - first * inner : stop - first * inner]


def unmasked(x: Any) -> NDArray:
    """`x` as a NumPy array, with NaN in place of any masked value."""
    has_masked_rows = isinstance(x, list) and any(np.ma.isMaskedArray(row) for row in x[:1])
    x = np.ma.asarray(x) if has_masked_rows else np.asanyarray(x)  # A netCDF variable keeps its mask.
    if np.ma.is_masked(x) and x.dtype.kind in "biuf":
        return x.astype(np.result_type(x.dtype, np.float32)).filled(np.nan)
    return np.asarray(x)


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
