"""How closely one image reproduces another."""

import torch
from torch import Tensor

from ..ops.runtime import chunks, wide_dtype, widen


def psnr(a: Tensor, b: Tensor) -> Tensor:
    """The peak signal-to-noise ratio in dB, `-10 log10(mean (a - b)^2)` with values on [0, 1].

    Args:
        a: An image or a batch, uint8 or float in [0, 1].
        b: Another of the same shape, and either dtype.

    Returns:
        A float32 scalar over all values; `inf` where they are equal.

    Example:
        >>> round(psnr(torch.zeros(3, 2, 2), torch.full((3, 2, 2), 0.1)).item(), 3)
        20.0
    """
    if a.shape != b.shape or not a.numel():
        raise ValueError(f"expected non-empty images of one shape, got {tuple(a.shape)}, {tuple(b.shape)}")
    a, b = a.flatten(), b.flatten()
    total = torch.zeros((), dtype=wide_dtype(a.device), device=a.device)
    for rows in chunks(len(a), 2, a.device):
        total += (_unit_range(a[rows]) - _unit_range(b[rows].to(a.device))).square().sum()
    return (-10 * (total / len(a)).log10()).float()


def _unit_range(values: Tensor) -> Tensor:
    if values.dtype != torch.uint8 and not values.is_floating_point():
        raise TypeError(f"images must be uint8 or float, got {values.dtype}")
    return widen(values) / 255 if values.dtype == torch.uint8 else widen(values)
