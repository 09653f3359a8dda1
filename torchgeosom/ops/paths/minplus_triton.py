"""The (min, +) products as Triton kernels, which keep the sums in registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..jit_triton import jit

DENSE_TILE = {"ROWS": 32, "COLUMNS": 256}
SPARSE_TILE = {"ROWS": 16, "COLUMNS": 128}


def min_plus_(out: Tensor, a: Tensor, b: Tensor, columns: Tensor | None = None) -> Tensor:
    """`minplus.min_plus_` for `out` `(I, J)` and `a` `(I, S)`. `columns` optionally indexes `b`'s rows."""
    tile = DENSE_TILE if columns is None else SPARSE_TILE
    grid = (triton.cdiv(out.shape[0], tile["ROWS"]) * triton.cdiv(out.shape[1], tile["COLUMNS"]),)
    a, b = (one if one.stride(1) == 1 else one.contiguous() for one in (a, b))
    sizes = *out.shape, a.shape[1], *out.stride(), a.stride(0), b.stride(0)
    with torch.cuda.device_of(out):
        if columns is None:
            dense_kernel[grid](out, a, b, *sizes, **tile)
        else:
            sparse_kernel[grid](out, a, b, columns.contiguous(), *sizes, **tile)
    return out


@jit()
def dense_kernel(
    out: tl.tensor, a: tl.tensor, b: tl.tensor, height: tl.tensor, width: tl.tensor, depth: tl.tensor,
    out_stride0: tl.tensor, out_stride1: tl.tensor, a_stride: tl.tensor, b_stride: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Triton spreads a 32 x 32 block's columns over lanes, and its rows over warps.

    With eight blocks side by side, a thread holds 8 x 8 outputs, and loads 16 values for their 64 updates.
    """
    tile, tiles_across = tl.program_id(0).to(tl.int64), tl.cdiv(width, COLUMNS)
    row = tile // tiles_across * ROWS + tl.arange(0, ROWS)[:, None]
    column = tile % tiles_across * COLUMNS + tl.arange(0, 32)[None, :]
    a_ptr, b_ptr = a + tl.minimum(row, height - 1) * a_stride, b + column
    tl.static_assert(COLUMNS == 8 * 32)
    best = [tl.full([ROWS, 32], float("inf"), tl.float32) for _ in (0, 1, 2, 3, 4, 5, 6, 7)]
    for _ in tl.range(depth, loop_unroll_factor=4):
        left = tl.load(a_ptr)
        best = [
            tl.minimum(best[n], left + tl.load(b_ptr + 32 * n, column + 32 * n < width))
            for n in (0, 1, 2, 3, 4, 5, 6, 7)
        ]
        a_ptr += 1
        b_ptr += b_stride
    for n in tl.static_range(8):
        out_ptr = out + row * out_stride0 + (column + 32 * n) * out_stride1
        mask = (row < height) & (column + 32 * n < width)
        tl.store(out_ptr, tl.minimum(best[n], tl.load(out_ptr, mask)), mask)


@jit()
def sparse_kernel(
    out: tl.tensor, a: tl.tensor, b: tl.tensor, b_rows: tl.tensor, height: tl.tensor, width: tl.tensor,
    depth: tl.tensor, out_stride0: tl.tensor, out_stride1: tl.tensor, a_stride: tl.tensor,
    b_stride: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    tile, tiles_across = tl.program_id(0).to(tl.int64), tl.cdiv(width, COLUMNS)
    row = tile // tiles_across * ROWS + tl.arange(0, ROWS)
    column = tile % tiles_across * COLUMNS + tl.arange(0, COLUMNS)
    mask = (row < height)[:, None] & (column < width)[None, :]
    row, column = tl.minimum(row, height - 1), tl.minimum(column, width - 1)
    out_ptr = out + row[:, None] * out_stride0 + column[None, :] * out_stride1
    best = tl.load(out_ptr)
    for step in range(depth):
        b_values = tl.load(b + tl.load(b_rows + row * depth + step)[:, None] * b_stride + column[None, :])
        best = tl.minimum(best, tl.load(a + row * a_stride + step)[:, None] + b_values)
    tl.store(out_ptr, best, mask)
