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
from .greys import GREY_SHARE, grey_shares, tint
from .remapping import remap
from .spaces import Space
from .tally import Tally


class Canvas:
    """Images and the histogram of their colours.

    Args:
        pixels: `(B, C, H, W)` uint8, RGB or RGBA.
        space: The name of the space in which colours are compared.
        shared: Whether all the images get one palette, or each its own.
        given_colors: Whether the palette has colours that were not chosen from the images.
    """

    def __init__(self, pixels: Tensor, space: str, shared: bool, given_colors: bool) -> None:
        self.pixels = pixels
        # This caches the last palettes and their result, since a logger often asks for them first.
        self._last: tuple[Tensor, Tensor] | None = None
        self.histogram = Histogram(pixels.transpose(0, 1).flatten(1), 1 if shared else len(pixels))
        has_greys = (shared or len(pixels) == 1) and bool(grey_shares(pixels).mean() > GREY_SHARE)
        self.space = Space(space, has_greys and (given_colors or bool(tint(self.histogram.colors).any())))

    @staticmethod
    def each(pixels: Tensor, space: str, given_colors: bool) -> list["Canvas"]:
        """Canvases that give each image its own palette. An image that must keep its greys is on its own."""
        alone = grey_shares(pixels) > GREY_SHARE
        if not given_colors and alone.any():  # a palette that is chosen from greys alone has no tint
            alone &= tint(pixels.movedim(1, 3)).amax((1, 2)) > 0
        cuts = (alone[1:] | alone[:-1]).nonzero()[:, 0].add(1).tolist()
        return [Canvas(part, space, False, given_colors) for part in pixels.tensor_split(cuts)]

    @cached_property
    def tally(self) -> Tally:
        """The tally of all the pixels, or of a sample if the image is large."""
        return Tally.of(self.pixels, self.histogram, sample=True)

    def whole_tally(self) -> Tally:
        return Tally.of(self.pixels, self.histogram, sample=False)

    def nearest(self, palettes: Sequence[Tensor]) -> Tensor:
        """Each pixel's entry, `(B, H, W)`, in a narrow dtype."""
        entries = torch.cat(list(palettes))
        if self._last is None or not torch.equal(self._last[0], entries):
            found = remap(self.histogram.colors, self.histogram.sizes, palettes, self.space)
            self._last = entries, self.spread(found, max(map(len, palettes)))
        return self._last[1]

    def spread(self, labels: Tensor, count: int) -> Tensor:
        """Give each pixel its colour's label, which is below `count`: `(B, H, W)`."""
        return self.histogram.pixel_labels(labels, count).view_as(self.pixels[:, 0])


def as_pixels(images: Tensor, alpha: bool) -> Tensor:
    """Images `(B, C, H, W)` of any kind as uint8 RGB, or with `alpha` as RGBA."""
    channels = images.shape[1]
    rgb = to_uint8(images[:, : 1 if channels < 3 else 3]).expand(-1, 3, -1, -1)
    if not alpha:
        return rgb
    return torch.cat([rgb, torch.full_like(rgb[:, :1], 255) if channels % 2 else to_uint8(images[:, -1:])], 1)


def painted(indices: Tensor, entries: Tensor, like: Tensor) -> PaletteImage:
    """The result for uint8 palettes `(*, K, 3 or 4)`, with the channels and the dtype of the image `like`."""
    kept = [slice(1, 2), slice(1, 4, 2), slice(3), slice(4)][like.shape[-3] - 1]
    palette = pad(entries, (0, 4 - entries.shape[-1]), value=255)[..., kept].contiguous()
    if like.dtype != torch.uint8:  # divide on the CPU: CUDA multiplies by 1 / 255, and rounds differently
        levels = torch.arange(256, dtype=working_dtype(like.dtype), device=CPU) / 255
        palette = to_device(levels.to(like.dtype), palette.device)[palette.long()]
    return paint(indices, palette)
