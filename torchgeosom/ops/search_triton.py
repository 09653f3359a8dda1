"""The BMU search as a Triton kernel, which never materializes the table of scores."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .search import RESOLVED, Search

REGISTER_FEATURES = 16
_NONE = tl.constexpr(2**31 - 1)
_RESOLVED = tl.constexpr(RESOLVED)


def search(search: Search, x: Tensor) -> Tensor:
    """`Search.__call__`: the `k` nearest units to each row, `(N, k)`, with ties going to the lowest."""
    (count, features), codebook, k = x.shape, search.codebook, search.k
    centre, scale = (part.float() for part in search.frame)
    centred = (codebook - centre) / scale
    found = torch.empty(count, k, dtype=torch.int64, device=x.device)
    shape = tile_shape(features)
    with torch.cuda.device_of(x):
        search_kernel[(triton.cdiv(count, shape["ROWS"]),)](
            x.contiguous(), (codebook / scale).contiguous(), centred.contiguous(), centred.square().sum(1),
            centre.contiguous(), 1 / scale, found, count, len(codebook), k, MISSING=search.missing, **shape,
        )  # fmt: skip
    return found


def tile_shape(features: int) -> dict[str, int]:
    if features <= REGISTER_FEATURES:
        return {"FEATURES": features, "ROWS": 256, "UNITS": 4, "DEPTH": 0}
    return {"FEATURES": features, "ROWS": 64, "UNITS": 64, "DEPTH": 32}


@triton.jit(do_not_specialize=["count", "size", "k"])  # avoid recompiling for each size
def search_kernel(
    x: tl.tensor, units: tl.tensor, centred: tl.tensor, norms: tl.tensor, centre: tl.tensor,
    inverse_scale: tl.tensor, found: tl.tensor, count: tl.tensor, size: tl.tensor, k: tl.tensor,
    FEATURES: tl.constexpr, ROWS: tl.constexpr, UNITS: tl.constexpr, DEPTH: tl.constexpr,
    MISSING: tl.constexpr,
) -> None:  # fmt: skip
    """Makes `k` passes over the units. Each finds the nearest unit that ranks after the previous pass's.

    If `DEPTH` > 0, distances come from tensor-core products of `DEPTH` features at a time, and a tile with a
    row too close to a unit for that precision is redone from differences. With 0, only differences are used.
    """
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    row_ptr, factor = x + tl.minimum(row, count - 1) * FEATURES, tl.load(inverse_scale)
    unresolved = tl.full([ROWS], DEPTH == 0, tl.int32)
    if DEPTH > 0:
        last_score, bmu = tl.full([ROWS], -float("inf"), tl.float32), tl.full([ROWS], -1, tl.int32)
        for rank in range(k):
            best, best_unit = _initial_best(ROWS, UNITS)
            norm = tl.zeros([ROWS], tl.float32)
            for first in range(0, size, UNITS):
                unit = first + tl.arange(0, UNITS)
                at = tl.minimum(unit, size - 1).to(tl.int64)
                products, norm = tl.zeros([ROWS, UNITS], tl.float32), tl.zeros([ROWS], tl.float32)
                for start in range(0, FEATURES, DEPTH):
                    column = start + tl.arange(0, DEPTH)
                    mask = column < FEATURES
                    left = tl.load(row_ptr[:, None] + column[None, :], mask[None, :], 0.0)
                    left = (left - tl.load(centre + column, mask, 0.0)[None, :]) * factor
                    right = tl.load(centred + at[None, :] * FEATURES + column[:, None], mask[:, None], 0.0)
                    if MISSING:  # a unit's squares count where the row has a value
                        present = left == left
                        halves = tl.where(present, -0.5, 0.0)
                        products = tl.dot(halves, right * right, products, input_precision="tf32x3")
                        left = tl.where(present, left, 0.0)
                    products = tl.dot(left, right, products, input_precision="tf32x3")
                    norm += tl.sum(left * left, 1)
                scores = -2 * products
                if not MISSING:
                    scores += tl.load(norms + at)[None, :]
                best, best_unit = _keep_best(best, best_unit, scores, unit, size, last_score, bmu)
            last_score, bmu = _reduce_lanes(best, best_unit)
            tl.store(found + row * k + rank, bmu, row < count)
            unresolved |= (last_score + norm < norm * _RESOLVED).to(tl.int32)
    if tl.max(unresolved) > 0:
        last_score, bmu = tl.full([ROWS], -float("inf"), tl.float32), tl.full([ROWS], -1, tl.int32)
        for rank in range(k):
            best, best_unit = _initial_best(ROWS, UNITS)
            for first in range(0, size, UNITS):
                unit = first + tl.arange(0, UNITS)
                unit_ptr = units + tl.minimum(unit, size - 1).to(tl.int64) * FEATURES
                scores = tl.zeros([ROWS, UNITS], tl.float32)
                for feature in tl.range(0, FEATURES, loop_unroll_factor=1 if DEPTH else FEATURES):
                    value = tl.load(row_ptr + feature) * factor
                    diff = value[:, None] - tl.load(unit_ptr + feature)[None, :]
                    if MISSING:
                        diff = tl.where(diff == diff, diff, 0.0)
                    scores += diff * diff
                best, best_unit = _keep_best(best, best_unit, scores, unit, size, last_score, bmu)
            last_score, bmu = _reduce_lanes(best, best_unit)
            tl.store(found + row * k + rank, bmu, (row < count) & (unresolved > 0))


@triton.jit
def _initial_best(ROWS: tl.constexpr, UNITS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    return tl.full([ROWS, UNITS], float("inf"), tl.float32), tl.full([ROWS, UNITS], _NONE, tl.int32)


@triton.jit
def _keep_best(
    best: tl.tensor,
    best_unit: tl.tensor,
    scores: tl.tensor,
    unit: tl.tensor,
    size: tl.tensor,
    last_score: tl.tensor,
    bmu: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Update each lane's running best. Lanes are reduced only once, at the end."""
    scores = tl.where(scores < float("inf"), scores, float("inf"))  # NaN too, from an overflow
    tied = (scores == last_score[:, None]) & (unit[None, :] > bmu[:, None])
    later = (scores > last_score[:, None]) | tied
    better = later & (unit < size)[None, :] & ((scores < best) | (best_unit == _NONE))
    return tl.where(better, scores, best), tl.where(better, unit[None, :], best_unit)


@triton.jit
def _reduce_lanes(best: tl.tensor, best_unit: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    minimum = tl.min(best, 1)
    return minimum, tl.min(tl.where(best == minimum[:, None], best_unit, _NONE), 1)
