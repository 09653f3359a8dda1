"""The spaces in which colours are compared, and the objective that goes with each."""

from dataclasses import dataclass
from typing import get_args

import torch
from torch import Tensor

from ... import checks
from ...choices import SpaceName
from ..color import convert, to_float, to_uint8
from ..oklab import oklab_to_rgb, rgb_to_oklab

# In Lab and LUV, a palette gets too few steps of lightness, which shows as bands. Training stretches it.
_CIE_LIGHTNESS_WEIGHT = 1.3


@dataclass
class Space:
    """Colours as points centred on mid-grey, with black and white about 100 apart.

    With alpha, a point is premultiplied and gains a fourth coordinate. A squared distance then approximates
    the mean of the two colours' squared distances over black and over white.

    Attributes:
        keeps_greys: Whether greys are kept apart from tinted colours, as `greys.py` describes.
        robust: Whether a palette minimizes the mean distance, instead of the mean squared distance.
        favours_smooth: Whether pixels in smooth areas count for more.
        lightness_weight: The stretch of the first coordinate in training.
    """

    name: str
    keeps_greys: bool = False

    def __post_init__(self) -> None:
        name = checks.choice("space", self.name, *get_args(SpaceName))
        self.robust, self.favours_smooth = name in ("lab", "luv"), name == "oklab"
        self.lightness_weight = _CIE_LIGHTNESS_WEIGHT if self.robust else 1.0
        self._half_range = 55.0 if name == "rgb" else 50.0  # from mid-grey to white

    def points(self, colors: Tensor) -> Tensor:
        """`(N, 3)` or `(N, 4)`, uint8 or on [0, 1], as float32 points."""
        if self.name == "rgb":  # 8-bit values convert exactly, so ties stay ties
            levels = colors[:, :3].float() if colors.dtype == torch.uint8 else colors[:, :3] * 255
            points = (levels - 127.5) / 4
        else:
            rgb = colors[:, :3]
            points = rgb_to_oklab(rgb) if self.name == "oklab" else convert(rgb, f"rgb_to_{self.name}")
            points[:, 0] -= 50
        if colors.shape[1] == 3:
            return points
        alpha = to_float(colors[:, 3:])
        return torch.cat([points * alpha, self._half_range * (alpha - 1)], 1)

    def colors(self, points: Tensor) -> Tensor:
        """The inverse of `points`, rounded to uint8."""
        alpha = (1 + points[:, 3:] / self._half_range).clamp_(max=1)
        points = points[:, :3] / (alpha.clamp(min=1e-3) if alpha.numel() else 1)
        if self.name == "rgb":
            rgb = (4 * points + 127.5) / 255
        else:
            points[:, 0] = (points[:, 0] + 50).clamp(min=1e-3)
            rgb = oklab_to_rgb(points) if self.name == "oklab" else convert(points, f"{self.name}_to_rgb")
        return to_uint8(torch.cat([rgb.nan_to_num(), alpha], 1))
