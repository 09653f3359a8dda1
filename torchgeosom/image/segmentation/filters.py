"""The few image filters that regions are measured with, on `(B, C, H, W)` floats of any size."""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad


def blur(planes: Tensor, sigma: float = 0.8) -> Tensor:
    """A Gaussian blur. With so few taps, summing shifted planes is faster than a convolution, and exact."""
    radius = round(2.5 * sigma)
    taps = [math.exp(-(offset**2) / (2 * sigma**2)) for offset in range(-radius, radius + 1)]
    planes = pad(planes, [radius] * 4, mode="replicate")
    for axis in 2, 3:
        first, *others = planes.unfold(axis, len(taps), 1).unbind(-1)
        planes = first * (taps[0] / sum(taps))
        for shifted, tap in zip(others, taps[1:], strict=True):
            planes.add_(shifted, alpha=tap / sum(taps))
    return planes


def halve(planes: Tensor) -> Tensor:
    return avg_pool2d(planes, 2, ceil_mode=True)


def gradients(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Central differences across and down, not halved."""
    planes = pad(planes, [1] * 4, mode="replicate")
    return planes[..., 1:-1, 2:] - planes[..., 1:-1, :-2], planes[..., 2:, 1:-1] - planes[..., :-2, 1:-1]


def resize(planes: Tensor, size: torch.Size) -> Tensor:
    return interpolate(planes, size, mode="bilinear")


def filled(planes: Tensor, valid: Tensor) -> Tensor:
    """Fill the pixels that are not `valid` `(B, 1, H, W)` smoothly from ever coarser copies of the others."""
    if valid.all():
        return planes
    share = halve(valid.float())
    coarse = filled(halve(planes.where(valid, 0)) / share.clamp(min=1e-6), share > 0)
    return planes.where(valid, resize(coarse, planes.shape[2:]))


def centre_pixels(count: int, length: int, device: torch.device) -> Tensor:
    """The index among `length` pixels at the centre of each of `count` equal parts."""
    return (2 * torch.arange(count, device=device) + 1) * length // (2 * count)
