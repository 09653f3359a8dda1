"""Colour spaces, for rows of colours. kornia is imported on use, since it is slow to load."""

import torch
from torch import Tensor

from ..ops.runtime import chunks, no_autocast_no_compile, product_dtype


@no_autocast_no_compile
def convert(colors: Tensor, function: str) -> Tensor:
    """Apply the kornia function of this name to `(N, 3)` rows. The result is float32 and column-major."""
    import kornia.color

    planes = torch.empty(3, len(colors), dtype=torch.float32, device=colors.device)
    converter, dtype = getattr(kornia.color, function), product_dtype(torch.float32, colors.device)
    for rows in chunks(len(colors), 8, colors.device):
        planes[:, rows] = converter(to_float(colors[rows].T.contiguous())[:, None].to(dtype))[:, 0]
    return planes.T


def rgb_to_luv(colors: Tensor) -> Tensor:
    """sRGB `(N, 3)`, uint8 or float in [0, 1], to CIELUV `(N, 3)` float32.

    Example:
        >>> rgb_to_luv(torch.tensor([[1.0, 0, 0]])).round().tolist()
        [[53.0, 175.0, 38.0]]
    """
    return convert(colors, "rgb_to_luv").contiguous()


def luv_to_rgb(colors: Tensor) -> Tensor:
    """CIELUV `(N, 3)` to sRGB `(N, 3)` float32, clipped to [0, 1].

    Example:
        >>> luv_to_rgb(torch.tensor([[53.24, 175.01, 37.76]])).round(decimals=2).tolist()
        [[1.0, 0.0, 0.0]]
    """
    return convert(colors, "luv_to_rgb").clamp(0, 1)


def to_float(values: Tensor) -> Tensor:
    """uint8, or float in [0, 1], as float32 in [0, 1]."""
    return values.float() / 255 if values.dtype == torch.uint8 else values.float()


def to_uint8(values: Tensor) -> Tensor:
    """uint8, or float in [0, 1], as the nearest uint8."""
    return values if values.dtype == torch.uint8 else (values.float() * 255).round_().clamp_(0, 255).byte()


def visible(image: Tensor) -> Tensor:
    """The image's colour channels, composited on white if it has alpha."""
    if len(image) % 2:
        return image
    image = to_float(image)
    return image[:-1] * image[-1] + (1 - image[-1])


def on_white_and_black(image: Tensor) -> Tensor:
    """For measuring errors: the colour channels, over white and then over black if the image has alpha."""
    if len(image) % 2:
        return image
    return torch.cat([visible(image), to_float(image[:-1]) * to_float(image[-1])])
