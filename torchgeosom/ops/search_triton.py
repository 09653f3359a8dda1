"""The nearest-unit search as a Triton kernel, which writes no table of scores."""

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
            centre.contiguous(), 1 / scale, found, count, len(codebook), k, GAPS=search.gaps, **shape,
        )  # fmt: skip
    return found


def tile_shape(features: int) -> dict[str, int]:
    if features <= REGISTER_FEATURES:
        return {"FEATURES": features, "ROWS": 256, "UNITS": 4, "DEPTH": 0}
    return {"FEATURES": features, "ROWS": 64, "UNITS": 64, "DEPTH": 32}


@triton.jit(do_not_specialize=["count", "size", "k"])  # or each size could cost a build
def search_kernel(
    x: tl.tensor, units: tl.tensor, centred: tl.tensor, norms: tl.tensor, centre: tl.tensor,
    inverse: tl.tensor, found: tl.tensor, count: tl.tensor, size: tl.tensor, k: tl.tensor,
    FEATURES: tl.constexpr, ROWS: tl.constexpr, UNITS: tl.constexpr, DEPTH: tl.constexpr, GAPS: tl.constexpr,
) -> None:  # fmt: skip
    """Each pass over the units finds the nearest that comes after the last pass's.

    With `DEPTH`, distances are tensor-core products of that many features at a time. If a row lies too near a
    unit for their digits, its tile starts again by differences, as few features always go.
    """
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    own, shrink = x + tl.minimum(row, count - 1) * FEATURES, tl.load(inverse)
    unresolved = tl.full([ROWS], DEPTH == 0, tl.int32)
    if DEPTH > 0:
        last, winner = tl.full([ROWS], -float("inf"), tl.float32), tl.full([ROWS], -1, tl.int32)
        for rank in range(k):
            best, place = _no_best(ROWS, UNITS)
            length = tl.zeros([ROWS], tl.float32)
            for first in range(0, size, UNITS):
                unit = first + tl.arange(0, UNITS)
                at = tl.minimum(unit, size - 1).to(tl.int64)
                products, length = tl.zeros([ROWS, UNITS], tl.float32), tl.zeros([ROWS], tl.float32)
                for start in range(0, FEATURES, DEPTH):
                    column = start + tl.arange(0, DEPTH)
                    inside = column < FEATURES
                    left = tl.load(own[:, None] + column[None, :], inside[None, :], 0.0)
                    left = (left - tl.load(centre + column, inside, 0.0)[None, :]) * shrink
                    right = tl.load(centred + at[None, :] * FEATURES + column[:, None], inside[:, None], 0.0)
                    if GAPS:  # a unit's squares count where the row has a value
                        present = left == left
                        halves = tl.where(present, -0.5, 0.0)
                        products = tl.dot(halves, right * right, products, input_precision="tf32x3")
                        left = tl.where(present, left, 0.0)
                    products = tl.dot(left, right, products, input_precision="tf32x3")
                    length += tl.sum(left * left, 1)
                scores = -2 * products
                if not GAPS:
                    scores += tl.load(norms + at)[None, :]
                best, place = _keep_best(best, place, scores, unit, size, last, winner)
            last, winner = _winner(best, place)
            tl.store(found + row * k + rank, winner, row < count)
            unresolved |= (last + length < length * _RESOLVED).to(tl.int32)
    if tl.max(unresolved) > 0:
        last, winner = tl.full([ROWS], -float("inf"), tl.float32), tl.full([ROWS], -1, tl.int32)
        for rank in range(k):
            best, place = _no_best(ROWS, UNITS)
            for first in range(0, size, UNITS):
                unit = first + tl.arange(0, UNITS)
                theirs = units + tl.minimum(unit, size - 1).to(tl.int64) * FEATURES
                scores = tl.zeros([ROWS, UNITS], tl.float32)
                for feature in tl.range(0, FEATURES, loop_unroll_factor=1 if DEPTH else FEATURES):
                    gap = (tl.load(own + feature) * shrink)[:, None] - tl.load(theirs + feature)[None, :]
                    if GAPS:
                        gap = tl.where(gap == gap, gap, 0.0)
                    scores += gap * gap
                best, place = _keep_best(best, place, scores, unit, size, last, winner)
            last, winner = _winner(best, place)
            tl.store(found + row * k + rank, winner, (row < count) & (unresolved > 0))


@triton.jit
def _no_best(ROWS: tl.constexpr, UNITS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    return tl.full([ROWS, UNITS], float("inf"), tl.float32), tl.full([ROWS, UNITS], _NONE, tl.int32)


@triton.jit
def _keep_best(
    best: tl.tensor,
    place: tl.tensor,
    scores: tl.tensor,
    unit: tl.tensor,
    size: tl.tensor,
    last: tl.tensor,
    winner: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Each lane keeps its own best, so that lanes are compared once, at the end."""
    scores = tl.where(scores < float("inf"), scores, float("inf"))  # NaN too, from an overflow
    later = (scores > last[:, None]) | ((scores == last[:, None]) & (unit[None, :] > winner[:, None]))
    better = later & (unit < size)[None, :] & ((scores < best) | (place == _NONE))
    return tl.where(better, scores, best), tl.where(better, unit[None, :], place)


@triton.jit
def _winner(best: tl.tensor, place: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    least = tl.min(best, 1)
    return least, tl.min(tl.where(best == least[:, None], place, _NONE), 1)
