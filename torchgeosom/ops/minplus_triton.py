"""The (min, +) products as one Triton kernel, which keeps the sums in registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = {"ROWS": 64, "COLUMNS": 64}


def min_plus_(out: Tensor, a: Tensor, b: Tensor, columns: Tensor | None = None) -> Tensor:
    """`minplus.min_plus_` for `out` `(I, J)` and `a` `(I, S)`. `columns` optionally indexes `b`'s rows."""
    tiles = triton.cdiv(out.shape[0], TILE["ROWS"]) * triton.cdiv(out.shape[1], TILE["COLUMNS"])
    b_rows = a if columns is None else columns.contiguous()
    with torch.cuda.device_of(out):
        min_plus_kernel[(tiles,)](
            out, a, b, b_rows, *out.shape, a.shape[1], *out.stride(), *a.stride(), *b.stride(),
            SPARSE=columns is not None, **TILE,
        )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["height", "width", "depth"])
def min_plus_kernel(
    out: tl.tensor, a: tl.tensor, b: tl.tensor, b_rows: tl.tensor, height: tl.tensor, width: tl.tensor,
    depth: tl.tensor, out_stride0: tl.tensor, out_stride1: tl.tensor, a_stride0: tl.tensor,
    a_stride1: tl.tensor, b_stride0: tl.tensor, b_stride1: tl.tensor, SPARSE: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    tile, tiles_across = tl.program_id(0).to(tl.int64), tl.cdiv(width, COLUMNS)
    row = tile // tiles_across * ROWS + tl.arange(0, ROWS)
    column = tile % tiles_across * COLUMNS + tl.arange(0, COLUMNS)
    mask = (row < height)[:, None] & (column < width)[None, :]
    row, column = tl.minimum(row, height - 1), tl.minimum(column, width - 1)
    out_ptr = out + row[:, None] * out_stride0 + column[None, :] * out_stride1
    best, a_ptr, b_ptr = tl.load(out_ptr), a + row * a_stride0, b + column * b_stride1
    for step in range(depth):
        if SPARSE:
            b_values = tl.load(b_ptr[None, :] + tl.load(b_rows + row * depth + step)[:, None] * b_stride0)
        else:
            b_values = tl.load(b_ptr)[None, :]
            b_ptr += b_stride0
        best = tl.minimum(best, tl.load(a_ptr)[:, None] + b_values)
        a_ptr += a_stride1
    tl.store(out_ptr, best, mask)
