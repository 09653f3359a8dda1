"""Checks of rows and sample weights, with messages that name the offending value."""

import math

import torch
from torch import Tensor

from ..ops.runtime import widen
from ..ops.sync import CPU
from .arrays import Array, ArrayLike, as_numbers, to_tensor


def check_shape(name: str, shape: tuple[int, ...], features: int | None) -> None:
    """Require a non-empty `(N, *, D)`, or `(*, features)` if the number of features is known."""
    if features is None and (len(shape) < 2 or 0 in shape):
        raise ValueError(f"{name} must have shape (N, D) or (*, D), with a row and a column, got {shape}")
    if features is not None and shape[-1:] != (features,):
        raise ValueError(f"{name} must have shape (*, {features}), as in fit, got {shape}")


def finite_rows(name: str, rows: Array, dtype: torch.dtype, first_row: int, missing: bool) -> Tensor:
    """`rows` as a tensor of finite values, or NaN too if `missing`.

    They are checked on the device that they are on, so that CPU data causes no GPU synchronization.
    """
    x = to_tensor(rows, dtype, rows.device if isinstance(rows, Tensor) else CPU)
    if x.sum().isfinite():  # a quick test; a sum that overflows falls through to the exact one
        return x
    invalid = (x.isinf() if missing else ~x.isfinite()).nonzero()
    if len(invalid):
        row, column = invalid[0].tolist()
        value = rows[row : row + 1][0, column].item()
        hint = "; SOM(missing=True) takes NaN for a missing value" if math.isnan(value) else ""
        raise ValueError(
            f"{name} must be finite in {dtype}, got {value} in row {first_row + row}, column {column}{hint}"
        )
    return x


def sample_weights(weight: ArrayLike, shape: tuple[int, ...]) -> Tensor:
    """`weight` as flat float64 on the CPU, if it has this shape and is non-negative and not all zero."""
    weight = to_tensor(as_numbers("sample_weight", weight), torch.float64, CPU)
    if weight.shape != shape:
        raise ValueError(f"sample_weight must have shape {shape}, got {tuple(weight.shape)}")
    low, high = map(float, weight.aminmax())
    if not (low >= 0 and 0 < high < torch.inf):
        raise ValueError(f"sample_weight must be finite, non-negative and not all zero, got {low} to {high}")
    return weight.flatten()


def precisions(errors: Tensor, x: Tensor) -> Tensor:
    """`1 / errors^2` in float64, where `x` has a value, and otherwise 0. An infinite error gives 0 too."""
    return widen(errors).square_().reciprocal_().masked_fill_(x.isnan(), 0)
