"""Converting any kind of array to a tensor."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ops.runtime import wide_dtype
from ..ops.sync import CPU, to_device
from .lazy import LazyRows, is_sparse, is_stored, sparse_rows, stored_rows, unmasked

# A tensor, a list, a data frame, an AnnData object, or an array: masked, sparse, on disk or from xarray.
ArrayLike = Any
Array = Tensor | np.ndarray[Any, Any] | LazyRows


def as_numbers(name: str, x: ArrayLike) -> Array:
    """`x` as a tensor or an array of real numbers, copied only if it is neither."""
    if isinstance(x, LazyRows):
        return x
    if is_sparse(x := unwrapped(name, x)):
        return sparse_rows(x)
    if is_stored(x):
        return stored_rows(x)
    array = x.detach() if isinstance(x, Tensor) else unmasked(x)
    if isinstance(array, np.ndarray) and array.dtype == object:  # a data frame of mixed column types
        try:
            return x.astype("float64").to_numpy() if hasattr(x, "to_numpy") else array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must hold real numbers: {error}") from None
    if array.is_complex() if isinstance(array, Tensor) else array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got {array.dtype}")
    return array


def unwrapped(name: str, x: Any) -> ArrayLike:
    """An AnnData object's matrix, or `x` itself if it is an array of some kind.

    Other objects are refused, since NumPy would index them item by item, which can take minutes.
    """
    if hasattr(type(x), "X") and hasattr(x, "obs"):
        return x.X.to_memory() if hasattr(x.X, "to_memory") else x.X  # A sparse matrix may be on disk.
    item = x
    while isinstance(item, Sequence) and not isinstance(item, str) and len(item):
        item = item[0]
    is_array = any(hasattr(item, method) for method in ("__array__", "__array_interface__", "tocsr"))
    if not (is_array or item is None or isinstance(item, Sequence | Number)):
        kind = type(item).__name__
        raise TypeError(f"{name} must hold real numbers in an array, a list or a frame, got {kind}")
    return x


def known_labels(y: ArrayLike, unknown: int | None = None) -> tuple[list[str] | None, Array, Tensor]:
    """Return the class names (None unless they are text), the known labels, and a mask of their rows.

    None, NaN and empty text stand for no label, and so does the number `unknown`.
    """
    if isinstance(y, Tensor) or np.asarray(y).dtype.kind not in "OSUT":
        labels: Any = as_numbers("y", y).reshape(-1)
        known = (labels == labels) if unknown is None else (labels == labels) & (labels != unknown)
    else:
        labels = np.array(y, object).ravel()
        labels[:] = [label.decode() if isinstance(label, bytes) else label for label in labels]
        gaps = {"", "" if unknown is None else str(unknown)}
        known = np.array([not (is_gap(label) or str(label) in gaps) for label in labels], bool)
    if not len(labels := labels[known]):
        raise ValueError("y must have a label for at least one row, got none")
    names = None
    if labels.dtype == object and any(isinstance(label, str) for label in labels):
        texts, labels = np.unique(labels.astype(str), return_inverse=True)
        names = texts.tolist()
    return names, labels, to_tensor(known, torch.bool, CPU)


def is_gap(value: Any) -> bool:
    """Whether a value is None, NaN, or pandas' NA, which cannot be compared."""
    return value is None or type(value).__name__ == "NAType" or value != value


def as_labels(name: str, labels: ArrayLike, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Check that `labels` are whole numbers of this shape, and return them as int64."""
    labels = as_numbers(name, labels)
    if tuple(labels.shape) != shape or 0 in shape:
        raise ValueError(
            f"{name} must have one label a row, {shape}, and some rows, got {tuple(labels.shape)}"
        )
    exact, whole = (to_tensor(labels, dtype, device) for dtype in (torch.float64, torch.int64))
    if (wrong := exact != whole).any():
        raise ValueError(f"{name} must hold whole numbers, got {exact[wrong][0].item()}")
    return whole


def to_tensor(array: Array, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Convert to a tensor. A NumPy array is copied if it is read-only, reversed or not contiguous."""
    array = array[:].reshape(array.shape) if isinstance(array, LazyRows) else array
    if isinstance(array, np.ndarray):
        fit = np.require(array, array.dtype.newbyteorder("="), ["C", "A", "W", "E"])
        array = torch.from_numpy(fit.copy() if min(fit.strides, default=0) < 0 else fit)
    dtype = wide_dtype(device) if dtype == torch.float64 else dtype
    return to_device(array, device).to(dtype).contiguous()
