"""Images with their colour histogram, and painting them with a palette."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...ops.runtime import working_dtype
from ...ops.sync import CPU, to_device
from ..color import to_uint8
from ..histogram import Histogram
from ..results import PaletteImage, paint
from .remapping import remap
from .spaces import Space
from .tally import Tally


class Canvas:
    """Images `(B, C, H, W)` with one palette or one each, and the histogram of their colours.

    Attributes:
        pixels: The images as uint8 RGB, or with `alpha` as RGBA.
    """

    def __init__(self, images: Tensor, alpha: bool, space: Space, shared: bool = True) -> None:
        self.images, self.space, self.pixels = images, space, _as_color(images, alpha)
        self.histogram = Histogram(self.pixels.transpose(0, 1).flatten(1), 1 if shared else len(images))

    @cached_property
    def tally(self) -> Tally:
        """That of all pixels, or of a sample of a large image's."""
        return Tally.of(self.pixels, self.histogram, sample=True)

    def whole_tally(self) -> Tally:
        return Tally.of(self.pixels, self.histogram, sample=False)

    def nearest(self, palettes: Sequence[Tensor]) -> Tensor:
        """Each pixel's entry, `(B, H, W)`, in a narrow dtype."""
        found = remap(self.histogram.colors, self.histogram.sizes, palettes, self.space)
        return self.spread(found, max(map(len, palettes)))

    def spread(self, labels: Tensor, count: int) -> Tensor:
        """Give each pixel its colour's label, of `count`: `(B, H, W)`."""
        return self.histogram.pixel_labels(labels, count).view_as(self.images[:, 0])

    def first_painted(self, palette: Tensor) -> PaletteImage:
        result = painted(self.nearest([palette])[:1], palette[None], self.images[:1])
        return PaletteImage(*(field[0] for field in result))


def _as_color(images: Tensor, alpha: bool) -> Tensor:
    channels = images.shape[1]
    rgb = to_uint8(images[:, : 1 if channels < 3 else 3]).expand(-1, 3, -1, -1)
    if not alpha:
        return rgb
    return torch.cat([rgb, torch.full_like(rgb[:, :1], 255) if channels % 2 else to_uint8(images[:, -1:])], 1)


def painted(indices: Tensor, entries: Tensor, like: Tensor) -> PaletteImage:
    """The result for uint8 palettes `(B, K, 3 or 4)`, with the channels and the dtype of `like`."""
    kept = [slice(1, 2), slice(1, 4, 2), slice(3), slice(4)][like.shape[1] - 1]
    palette = pad(entries, (0, 4 - entries.shape[2]), value=255)[..., kept].contiguous()
    if like.dtype != torch.uint8:  # on the host, since CUDA multiplies by 1 / 255, which rounds otherwise
        levels = torch.arange(256, dtype=working_dtype(like.dtype), device=CPU) / 255
        palette = to_device(levels.to(like.dtype), palette.device)[palette.long()]
    return paint(indices, palette)
