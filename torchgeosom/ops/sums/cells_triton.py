"""Deterministic sums by cell as Triton kernels: the fixed-point method of `cells`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..jit_triton import jit

BLOCK = 1024
_INFINITY = tl.constexpr(0x7FF << 52)  # the bits of a float64 infinity, under those of any NaN


def add_to_cells(sums: Tensor, values: Tensor, cells: Tensor) -> Tensor:
    """Add `values` `(B, N, F)` to `sums` `(B, K, F)` in place, each by its entry of `cells` `(B, N, F)`.

    A cell that is out of range writes nothing. It fails an assertion on the device, as in torch's scatter.
    """
    (_, rows, width), count = values.shape, sums.shape[1]
    scratch = torch.zeros(2 * sums.numel() + 1, dtype=torch.int64, device=sums.device)
    largest, totals, out_of_range = scratch.split(sums.numel())
    headroom = rows.bit_length() - 61
    with torch.cuda.device_of(sums):
        for summing in False, True:
            scatter_kernel[(triton.cdiv(values.numel(), BLOCK),)](
                values, cells, largest, totals, out_of_range, values.numel(), rows, width, count, headroom,
                *values.stride(), *cells.stride(), SUMMING=summing, BLOCK=BLOCK,
            )  # fmt: skip
        torch._assert_async(out_of_range == 0, "a cell index is out of range")
        finish_kernel[(triton.cdiv(sums.numel(), BLOCK),)](
            sums, largest, totals, sums.numel(), width, count, headroom, *sums.stride(), BLOCK=BLOCK
        )
    return sums


@jit()
def scatter_kernel(
    values: tl.tensor, cells: tl.tensor, largest: tl.tensor, totals: tl.tensor, out_of_range: tl.tensor,
    size: tl.tensor, rows: tl.tensor, width: tl.tensor, count: tl.tensor, headroom: tl.tensor,
    value_stride0: tl.tensor, value_stride1: tl.tensor, value_stride2: tl.tensor, cell_stride0: tl.tensor,
    cell_stride1: tl.tensor, cell_stride2: tl.tensor, SUMMING: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Finds each sum's largest term, which sets its scale; or, `SUMMING`, adds the terms as integers."""
    plane, row, column, mask = _places(size, rows, width, BLOCK)
    value = tl.load(values + plane * value_stride0 + row * value_stride1 + column * value_stride2, mask, 0)
    cell = tl.load(cells + plane * cell_stride0 + row * cell_stride1 + column * cell_stride2, mask, 0)
    in_range = (cell >= 0) & (cell < count)
    tl.store(out_of_range + 0 * row, 1, mask & ~in_range)
    mask &= in_range
    value, at = value.to(tl.float64), (plane * count + cell) * width + column
    known = tl.load(largest + at, mask, 0)
    if SUMMING:
        scaled = tl.where(known < _INFINITY, value, 0.0) / _scale(known, headroom)
        steps = tl.floor(scaled + 0.5).to(tl.int64)
        infinities = (~(value < float("inf"))).to(tl.int64) + ((~(value > -float("inf"))).to(tl.int64) << 32)
        steps = tl.where(known < _INFINITY, steps, infinities)
        tl.atomic_add(totals + at, steps, mask & (steps != 0), sem="relaxed")
    else:
        bits = tl.abs(value).to(tl.int64, bitcast=True) >> 52 << 52
        tl.atomic_max(largest + at, bits, mask & (bits > known), sem="relaxed")


@jit()
def finish_kernel(
    sums: tl.tensor, largest: tl.tensor, totals: tl.tensor, size: tl.tensor, width: tl.tensor,
    count: tl.tensor, headroom: tl.tensor, stride0: tl.tensor, stride1: tl.tensor, stride2: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    plane, cell, column, mask = _places(size, count, width, BLOCK)
    at = (plane * count + cell) * width + column
    known, total = tl.load(largest + at, mask, 0), tl.load(totals + at, mask, 0)
    infinite = tl.where(total << 32 != 0, float("inf"), 0.0) - tl.where(total >> 32 != 0, float("inf"), 0.0)
    added = tl.where(
        known < _INFINITY, total.to(tl.float64) * _scale(known, headroom), infinite.to(tl.float64)
    )
    pointer = sums + plane * stride0 + cell * stride1 + column * stride2
    tl.store(pointer, tl.load(pointer, mask, 0).to(tl.float64) + added, mask)


@triton.jit
def _places(
    size: tl.tensor, rows: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    return index // width // rows, index // width % rows, index % width, index < size


@triton.jit
def _scale(largest: tl.tensor, headroom: tl.tensor) -> tl.tensor:
    return (tl.maximum((largest >> 52) + headroom, 1) << 52).to(tl.float64, bitcast=True)
