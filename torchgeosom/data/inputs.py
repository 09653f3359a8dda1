"""Turning a user's input into the `Samples` that a model reads."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ..ops.runtime import has_float64
from ..ops.statistics import median
from ..ops.sync import CPU
from .arrays import ArrayLike, as_numbers, to_tensor
from .loaders import LoaderSamples
from .samples import ERRORS, Samples

_FLOAT32_SPREAD = 1e-4  # data whose spread is below this share of its magnitude keeps too few digits
_FLOAT32_RANGE = 1e12  # beyond this magnitude, or its inverse, sums of squares overflow or underflow


class NoValuesError(ValueError):
    """Every value of the rows is missing."""


def as_samples(x: ArrayLike, like: Tensor, weight: ArrayLike | None = None, **options: Any) -> Samples:
    """The arguments are those of `Samples`, and `x` may be a DataLoader."""
    return (LoaderSamples if isinstance(x, DataLoader) else Samples)(x, like, weight, **options)


def training_samples(x: ArrayLike, like: Tensor, weight: ArrayLike | None, **options: Any) -> Samples:
    """`as_samples` with every row validated now, so that bad data is refused before a model changes.

    The dtype becomes float64 for data that float32 cannot resolve, such as timestamps. If `features` is
    given, training continues from the units in `like`, so they count toward the data's spread.
    """
    data = as_samples(x, like, weight, **options)
    double = data.source.itemsize > 4
    data.dtype = torch.float64 if double else like.dtype
    if double and not has_float64(like.device):  # the rows are checked on the host
        data.device = CPU
    magnitude, spread, centre = 0.0, 0.0, None
    if double and options.get("features"):
        units = like.to(data.device)
        centre = units[0].double()
        spread = float((units - centre).nan_to_num().abs().amax())
    empty = [torch.empty(0, dtype=torch.int64, device=data.device)]  # the rows that have no value
    for rows, chunk in data:
        if data.missing:
            empty.append(rows.start + chunk.isnan().all(1).nonzero()[:, 0])
        low, high = (chunk.nan_to_num() if data.missing else chunk).aminmax()
        magnitude = max(magnitude, -float(low), float(high))
        if double:
            centre = median(chunk[:64]) if centre is None else centre
            offsets = chunk[:: 1 + len(chunk) // 1024] - centre
            spread = max(spread, float(offsets.nan_to_num_().abs_().amax()))
        if data.random_access and len(chunk) == len(data):  # a single chunk stays on the device
            data.source = chunk
    if not len(data):
        raise ValueError(f"{data.name} must have at least one row, got none")
    if len(blank := torch.cat(empty)) == len(data):
        raise NoValuesError(f"{data.name} must have at least one value, but all are NaN")
    unresolved = 0 < spread < _FLOAT32_SPREAD * magnitude
    out_of_range = magnitude > _FLOAT32_RANGE or 0 < magnitude < 1 / _FLOAT32_RANGE
    if (unresolved or out_of_range) and not has_float64(like.device):
        raise ValueError(
            f"{data.name} needs float64, which {like.device} lacks: centre and scale it, or use the CPU"
        )
    data.dtype, data.device = torch.float64 if unresolved or out_of_range else like.dtype, like.device
    data.validated = data.random_access
    if len(blank) and data.random_access:
        data.exclude(blank)
    return data


def attach_errors(data: Samples, errors: ArrayLike) -> None:
    """Give each value of the rows a standard deviation. `errors` has their shape, or is `(D,)`."""
    errors = as_numbers("errors", errors)
    if tuple(errors.shape) in ((), (data.features,)):
        errors = to_tensor(errors, data.dtype, CPU).expand(*data.local_shape, data.features)
    data.attach(ERRORS, errors)
    if data.side[ERRORS].features != data.features:
        raise ValueError(f"errors must have {data.features} columns, as x does, got {tuple(errors.shape)}")
    with data.group.propagate_errors():
        for rows, x in data:
            values = data.side_of(rows)[ERRORS]
            if not values.amin() > 0 and len(invalid := (~(values > 0) & ~x.isnan()).nonzero()):
                row, column = invalid[0].tolist()
                place = f"in row {rows.start + row}, column {column}"
                raise ValueError(f"errors must be positive, got {values[row, column].item()} {place}")
