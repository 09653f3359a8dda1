"""The BMU search as Triton kernels, which never materialize the table of scores.

Wide rows are searched by tensor-core products. That kernel lists the rows that lie too close to a unit for
its precision, and a second one searches those by differences. Narrow rows and Manhattan distances use only
the second kernel. Both make `k` passes over the units, and each pass finds the next nearest unit.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..jit_triton import jit
from .euclidean import RESOLVED

REGISTER_FEATURES = 16
DIFFERENCE_TILE = {"ROWS": 128, "UNITS": 8}
_NONE = tl.constexpr(2**31 - 1)
_RESOLVED = tl.constexpr(RESOLVED)


def search(x: Tensor, codebook: Tensor, k: int, missing: bool, order: int = 2) -> Tensor:
    """The `k` nearest units to each row, `(N, k)`, in the norm of `order` 1 or 2. Ties go to the lowest."""
    (count, features), x, codebook = x.shape, _aligned(x), _aligned(codebook)
    found = torch.empty(count, k, dtype=torch.int64, device=x.device)
    listed = order == 2 and features > REGISTER_FEATURES
    pending = found.new_zeros(1 + count) if listed else found  # the number of listed rows, then those rows
    arguments = x, codebook, found, pending, count, len(codebook), k
    options = {"FEATURES": features, "MISSING": missing, "RANKED": k > 1}
    with torch.cuda.device_of(x):
        if listed:
            # Ranks and missing values take more registers, and a smaller tile keeps them from spilling.
            tile = {"ROWS": 64, "UNITS": 64 if k == 1 and not missing else 32, "DEPTH": 16}
            precision = "ieee" if torch.version.hip else "tf32x3"  # ROCm has no three-pass TF32 product.
            product_kernel[(triton.cdiv(count, tile["ROWS"]),)](
                *arguments, **options, PRECISION=precision, **tile
            )
        difference_kernel[(triton.cdiv(count, DIFFERENCE_TILE["ROWS"]),)](
            *arguments, **options, ORDER=order, LISTED=listed, **DIFFERENCE_TILE
        )
    return found


def _aligned(rows: Tensor) -> Tensor:
    """`rows`, contiguous and starting on a multiple of 16 bytes, which a slice may not."""
    rows = rows.contiguous()
    return rows.clone() if rows.data_ptr() % 16 else rows


@jit(aligned=("x", "units"))
def product_kernel(
    x: tl.tensor, units: tl.tensor, found: tl.tensor, pending: tl.tensor, count: tl.tensor, size: tl.tensor,
    k: tl.tensor, FEATURES: tl.constexpr, MISSING: tl.constexpr, RANKED: tl.constexpr,
    PRECISION: tl.constexpr, ROWS: tl.constexpr, UNITS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    row_ptr = x + tl.minimum(row, count - 1) * FEATURES
    centre, factor = _frame(units, size, FEATURES)
    norm = tl.zeros([ROWS], tl.float32)
    for start in range(0, FEATURES, DEPTH):
        left = _centred(row_ptr, centre, factor, start, FEATURES, DEPTH)
        norm += tl.sum(tl.where(left == left, left * left, 0.0), 1)

    tested = tl.zeros([ROWS], tl.float32)
    last_score, bmu = tl.full([ROWS], -float("inf"), tl.float32), tl.full([ROWS], -1, tl.int32)
    for rank in range(k):
        best, best_unit = tl.full([ROWS], float("inf"), tl.float32), tl.full([ROWS], _NONE, tl.int32)
        for first in range(0, size, UNITS):
            unit = first + tl.arange(0, UNITS)
            unit_ptr = units + tl.minimum(unit, size - 1).to(tl.int64) * FEATURES
            products, squares = tl.zeros([ROWS, UNITS], tl.float32), tl.zeros([UNITS], tl.float32)
            for start in range(0, FEATURES, DEPTH):
                left = _centred(row_ptr, centre, factor, start, FEATURES, DEPTH)
                right = _centred(unit_ptr, centre, factor, start, FEATURES, DEPTH)
                if MISSING:  # a unit's squares count where the row has a value
                    halves = tl.where(left == left, -0.5, 0.0)
                    products = tl.dot(halves, tl.trans(right * right), products, input_precision=PRECISION)
                    left = tl.where(left == left, left, 0.0)
                else:
                    squares += tl.sum(right * right, 1)
                products = tl.dot(left, tl.trans(right), products, input_precision=PRECISION)
            scores = tl.where(unit < size, squares, float("inf"))[None, :] - 2 * products
            best, best_unit = _keep_best(best, best_unit, scores, unit, size, last_score, bmu, RANKED, 1)
        last_score, bmu = best, best_unit
        tl.store(found + row * k + rank, bmu, row < count)
        # With k > 1, test the second nearest unit, since a row may equal the first.
        tested = tl.where(rank <= 1, best, tested)

    unresolved = ~(tested + norm >= norm * _RESOLVED) | (last_score == float("inf"))
    unresolved &= row < count
    slot = tl.atomic_add(pending + tl.zeros([ROWS], tl.int64), 1, unresolved, sem="relaxed")
    tl.store(pending + 1 + slot, row, unresolved)


@jit()
def difference_kernel(
    x: tl.tensor, units: tl.tensor, found: tl.tensor, pending: tl.tensor, count: tl.tensor, size: tl.tensor,
    k: tl.tensor, FEATURES: tl.constexpr, MISSING: tl.constexpr, RANKED: tl.constexpr, ORDER: tl.constexpr,
    LISTED: tl.constexpr, ROWS: tl.constexpr, UNITS: tl.constexpr,
) -> None:  # fmt: skip
    """A thread has one row, and scores `UNITS` units at a time."""
    first_row, rows = tl.program_id(0).to(tl.int64) * ROWS, count.to(tl.int64)
    if LISTED:
        rows = tl.load(pending)
    if first_row < rows:
        row = first_row + tl.arange(0, ROWS)
        valid, row = row < rows, tl.minimum(row, rows - 1)
        if LISTED:
            row = tl.load(pending + 1 + row)
        row_ptr = x + row * FEATURES
        _, factor = _frame(units, size, FEATURES)
        last_score, bmu = tl.full([ROWS], -float("inf"), tl.float32), tl.full([ROWS], -1, tl.int32)
        for rank in range(k):
            best, best_unit = tl.full([ROWS], float("inf"), tl.float32), tl.full([ROWS], _NONE, tl.int32)
            for first in range(0, size, UNITS):
                unit = first + tl.arange(0, UNITS)
                unit_ptr = units + tl.minimum(unit, size - 1).to(tl.int64) * FEATURES
                scores = tl.zeros([UNITS, ROWS], tl.float32)
                for feature in tl.range(0, FEATURES, loop_unroll_factor=FEATURES if FEATURES <= 16 else 8):
                    value = tl.load(row_ptr + feature) * factor
                    diff = value[None, :] - tl.load(unit_ptr + feature)[:, None] * factor
                    if MISSING:
                        diff = tl.where(diff == diff, diff, 0.0)
                    scores += diff * diff if ORDER == 2 else tl.abs(diff)
                scores = tl.minimum(scores, 3e38)  # an overflow still ranks before the padding
                best, best_unit = _keep_best(best, best_unit, scores, unit, size, last_score, bmu, RANKED, 0)
            last_score, bmu = best, best_unit
            tl.store(found + row * k + rank, tl.minimum(bmu, size - 1), valid)


@triton.jit
def _frame(units: tl.tensor, size: tl.tensor, FEATURES: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The middle unit, and one over a power of two near the units' extent, so that integers stay exact."""
    centre, some = units + (size // 2).to(tl.int64) * FEATURES, tl.arange(0, 16).to(tl.int64) * size // 16
    extents = tl.zeros([16, 16], tl.float32)
    for start in range(0, FEATURES, 16):
        extents = tl.maximum(
            extents, tl.abs(_centred(units + some * FEATURES, centre, 1.0, start, FEATURES, 16))
        )
    exponent = tl.max(extents).to(tl.int32, bitcast=True) >> 23
    exponent = tl.where(exponent == 0, 127, tl.minimum(exponent, 253))
    return centre, ((254 - exponent) << 23).to(tl.float32, bitcast=True)


@triton.jit
def _centred(
    row_ptr: tl.tensor, centre: tl.tensor, factor: tl.tensor, start: tl.tensor, FEATURES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """`DEPTH` features of some rows, in the frame."""
    column = start + tl.arange(0, DEPTH)
    mask = column < FEATURES
    values = tl.load(row_ptr[:, None] + column[None, :], mask[None, :], 0.0)
    return (values - tl.load(centre + column, mask, 0.0)[None, :]) * factor


@triton.jit
def _keep_best(
    best: tl.tensor, best_unit: tl.tensor, scores: tl.tensor, unit: tl.tensor, size: tl.tensor,
    last_score: tl.tensor, bmu: tl.tensor, RANKED: tl.constexpr, AXIS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Update each row's running best with `scores`, whose units run along `AXIS`."""
    unit = tl.expand_dims(unit, 1 - AXIS)
    if RANKED:
        last_score, bmu = tl.expand_dims(last_score, AXIS), tl.expand_dims(bmu, AXIS)
        later = (scores > last_score) | ((scores == last_score) & (unit > bmu))
        scores = tl.where(later & (unit < size), scores, float("inf"))
    least = tl.min(scores, AXIS)
    nearest = tl.min(tl.where(scores == tl.expand_dims(least, AXIS), unit, _NONE), AXIS)
    return tl.minimum(best, least), tl.where(least < best, nearest, best_unit)
