"""A Triton kernel for a low-dimensional mixture's log-density, fused with its log-sum-exp."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..jit_triton import jit

TILE = {"ROWS": 64, "COMPONENTS": 16}
_MIN_EXPONENT = tl.constexpr(-3e38)


def log_mixture(x: Tensor, means: Tensor, whitening: Tensor, bias: Tensor) -> Tensor:
    """`Gaussians.log_mixture`, from `Gaussians.whitened`. It takes differences, so nothing cancels."""
    count, features = x.shape
    out = x.new_empty(count)
    with torch.cuda.device_of(x):
        log_mixture_kernel[(triton.cdiv(count, TILE["ROWS"]),)](
            x.contiguous(), means, whitening, bias, out, count, len(bias), FEATURES=features, **TILE
        )
    return out


@jit()
def log_mixture_kernel(
    x: tl.tensor, means: tl.tensor, whitening: tl.tensor, bias: tl.tensor, out: tl.tensor, count: tl.tensor,
    size: tl.tensor, FEATURES: tl.constexpr, ROWS: tl.constexpr, COMPONENTS: tl.constexpr,
) -> None:  # fmt: skip
    """An online log-sum-exp: each lane keeps a running maximum and sum, at one `exp2` per term."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    row_ptr = x + tl.minimum(row, count - 1) * FEATURES
    lane_max = tl.full([ROWS, COMPONENTS], _MIN_EXPONENT, tl.float32)
    total = tl.zeros([ROWS, COMPONENTS], tl.float32)
    for first in range(0, size, COMPONENTS):
        component = first + tl.arange(0, COMPONENTS)
        at = tl.minimum(component, size - 1).to(tl.int64)
        squares = tl.zeros([ROWS, COMPONENTS], tl.float32)
        for axis in tl.static_range(FEATURES):
            projected = tl.zeros([ROWS, COMPONENTS], tl.float32)
            for feature in tl.static_range(FEATURES):
                diff = tl.load(row_ptr + feature)[:, None] - tl.load(means + at * FEATURES + feature)[None, :]
                projected += diff * tl.load(whitening + (at * FEATURES + axis) * FEATURES + feature)[None, :]
            squares += projected * projected
        exponent = tl.load(bias + at)[None, :] - squares
        valid = (exponent > _MIN_EXPONENT) & (component < size)[None, :]  # False for NaN too
        exponent = tl.where(valid, exponent, _MIN_EXPONENT)
        ratio = tl.exp2(-tl.abs(exponent - lane_max))
        total = tl.where(exponent > lane_max, total * ratio + 1, total + ratio)
        lane_max = tl.maximum(lane_max, exponent)
    row_max = tl.max(lane_max, 1)
    result = (row_max + tl.log2(tl.sum(total * tl.exp2(lane_max - row_max[:, None]), 1))) * 0.6931471805599453
    tl.store(out + row, tl.where(row_max > _MIN_EXPONENT, result, -float("inf")), row < count)
