"""The (min, +) products as one Triton kernel, which keeps the sums in registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = {"ROWS": 64, "COLUMNS": 64}


def min_plus_(out: Tensor, a: Tensor, b: Tensor, columns: Tensor | None = None) -> Tensor:
    """Lower `out` `(I, J)` in place to the product of `a` `(I, S)` and `b`, whose rows `columns` may name."""
    tiles = triton.cdiv(out.shape[0], TILE["ROWS"]) * triton.cdiv(out.shape[1], TILE["COLUMNS"])
    places = a if columns is None else columns.contiguous()
    with torch.cuda.device_of(out):
        min_plus_kernel[(tiles,)](
            out, a, b, places, *out.shape, a.shape[1], *out.stride(), *a.stride(), *b.stride(),
            SPARSE=columns is not None, **TILE,
        )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["height", "width", "depth"])
def min_plus_kernel(
    out: tl.tensor, a: tl.tensor, b: tl.tensor, places: tl.tensor, height: tl.tensor, width: tl.tensor,
    depth: tl.tensor, out_down: tl.tensor, out_across: tl.tensor, a_down: tl.tensor, a_across: tl.tensor,
    b_down: tl.tensor, b_across: tl.tensor, SPARSE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    tile, tiles_across = tl.program_id(0).to(tl.int64), tl.cdiv(width, COLUMNS)
    row = tile // tiles_across * ROWS + tl.arange(0, ROWS)
    column = tile % tiles_across * COLUMNS + tl.arange(0, COLUMNS)
    inside = (row < height)[:, None] & (column < width)[None, :]
    row, column = tl.minimum(row, height - 1), tl.minimum(column, width - 1)
    cells = out + row[:, None] * out_down + column[None, :] * out_across
    least, left, right = tl.load(cells), a + row * a_down, b + column * b_across
    for step in range(depth):
        if SPARSE:
            onward = tl.load(right[None, :] + tl.load(places + row * depth + step)[:, None] * b_down)
        else:
            onward = tl.load(right)[None, :]
            right += b_down
        least = tl.minimum(least, tl.load(left)[:, None] + onward)
        left += a_across
    tl.store(cells, least, inside)
