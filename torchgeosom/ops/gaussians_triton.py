"""A mixture's log-density in few features as a Triton kernel, which writes no table of exponents."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .gaussians import Gaussians

TILE = {"ROWS": 64, "COMPONENTS": 16}
_LEAST = tl.constexpr(-3e38)


def log_mixture(gaussians: Gaussians, x: Tensor) -> Tensor:
    """`Gaussians.log_mixture`. It works from differences, so no digits cancel."""
    (count, features), (means, whitening, bias) = x.shape, gaussians.whitened
    out = x.new_empty(count)
    with torch.cuda.device_of(x):
        log_mixture_kernel[(triton.cdiv(count, TILE["ROWS"]),)](
            x.contiguous(), means, whitening, bias, out, count, len(bias), FEATURES=features, **TILE
        )
    return out


@triton.jit(do_not_specialize=["count", "size"])
def log_mixture_kernel(
    x: tl.tensor, means: tl.tensor, whitening: tl.tensor, bias: tl.tensor, out: tl.tensor, count: tl.tensor,
    size: tl.tensor, FEATURES: tl.constexpr, ROWS: tl.constexpr, COMPONENTS: tl.constexpr,
) -> None:  # fmt: skip
    """Each lane keeps its own highest exponent, and its sum relative to that, at one `exp2` a term."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    own = x + tl.minimum(row, count - 1) * FEATURES
    top, total = tl.full([ROWS, COMPONENTS], _LEAST, tl.float32), tl.zeros([ROWS, COMPONENTS], tl.float32)
    for first in range(0, size, COMPONENTS):
        component = first + tl.arange(0, COMPONENTS)
        at = tl.minimum(component, size - 1).to(tl.int64)
        squares = tl.zeros([ROWS, COMPONENTS], tl.float32)
        for axis in tl.static_range(FEATURES):
            along = tl.zeros([ROWS, COMPONENTS], tl.float32)
            for feature in tl.static_range(FEATURES):
                gap = tl.load(own + feature)[:, None] - tl.load(means + at * FEATURES + feature)[None, :]
                along += gap * tl.load(whitening + (at * FEATURES + axis) * FEATURES + feature)[None, :]
            squares += along * along
        exponent = tl.load(bias + at)[None, :] - squares
        exponent = tl.where((exponent > _LEAST) & (component < size)[None, :], exponent, _LEAST)  # NaN too
        ratio = tl.exp2(-tl.abs(exponent - top))
        total = tl.where(exponent > top, total * ratio + 1, total + ratio)
        top = tl.maximum(top, exponent)
    highest = tl.max(top, 1)
    result = (highest + tl.log2(tl.sum(total * tl.exp2(top - highest[:, None]), 1))) * 0.6931471805599453
    tl.store(out + row, tl.where(highest > _LEAST, result, -float("inf")), row < count)
