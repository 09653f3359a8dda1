"""Oklab (Ottosson 2020), which kornia lacks: `Lab = M2 cbrt(M1 rgb)`, for linear RGB.

It is changed in two ways. A small offset, the toe, is added before the cube root, so that near-blacks do not
take most of a palette. And a and b are stretched by 1.2, which gives truer hues for a little more banding.
"""

import numpy as np
import torch
from torch import Tensor

from ..ops.runtime import chunks, empty_large
from ..ops.sync import CPU, constant

Matrix = tuple[tuple[float, ...], ...]


def _with_inverse(rows: list[list[float]], scales: list[float]) -> list[Matrix]:
    matrix = np.array(rows) * np.array(scales)[:, None]
    return [tuple(map(tuple, one.tolist())) for one in (matrix, np.linalg.inv(matrix))]


_TOE = 0.01
_BLACK = _TOE ** (1 / 3)
_LIGHTNESS_SCALE = 100 / ((1 + _TOE) ** (1 / 3) - _BLACK)
_TO_CONES, _FROM_CONES = _with_inverse(
    [
        [0.4122214708, 0.5363325363, 0.0514459929],
        [0.2119034982, 0.6806995451, 0.1073969566],
        [0.0883024619, 0.2817188376, 0.6299787005],
    ],
    [1, 1, 1],
)
_TO_OPPONENTS, _FROM_OPPONENTS = _with_inverse(
    [
        [0.2104542553, 0.7936177850, -0.0040720468],
        [1.9779984951, -2.4285922050, 0.4505937099],
        [0.0259040371, 0.7827717662, -0.8086757660],
    ],
    [_LIGHTNESS_SCALE, 1.2 * _LIGHTNESS_SCALE, 1.2 * _LIGHTNESS_SCALE],
)


def rgb_to_oklab(colors: Tensor) -> Tensor:
    """sRGB `(N, 3)` to Oklab with a toe, whose lightness runs from 0 to 100. The result is column-major."""
    planes = empty_large((3, len(colors)), torch.float32, colors.device)
    for rows in chunks(len(colors), 16, colors.device):
        cones = _product(_TO_CONES, _to_linear(colors[rows].T), _TOE)
        planes[:, rows] = _product(_TO_OPPONENTS, cones.log_().div_(3).exp_().sub_(_BLACK))
    return planes.T


def oklab_to_rgb(colors: Tensor) -> Tensor:
    """The inverse of `rgb_to_oklab`, clipped to [0, 1]."""
    cones = _product(_FROM_OPPONENTS, colors.T, _BLACK).pow_(3).sub_(_TOE)
    linear = _product(_FROM_CONES, cones).clamp_(0, 1)
    return torch.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear).T


def _product(matrix: Matrix, planes: Tensor, offset: float = 0) -> Tensor:
    """`matrix @ planes + offset`, elementwise, so that autocast and TF32 cannot lower its precision."""
    first, second, third = constant(matrix, planes.device).T[:, :, None]
    return (first * planes[0]).addcmul_(second, planes[1]).addcmul_(third, planes[2]).add_(offset)


def _to_linear(values: Tensor) -> Tensor:
    if values.dtype == torch.uint8:
        return constant(_LINEAR_LEVELS, values.device).expand(3, -1).gather(1, values.long())
    values = values.float()
    return torch.where(values > 0.04045, ((values + 0.055) / 1.055) ** 2.4, values / 12.92)


_LINEAR_LEVELS = tuple(_to_linear(torch.arange(256, device=CPU) / 255).tolist())
