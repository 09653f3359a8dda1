"""Images with their colour histogram: choosing their palette, and painting them with it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...data.randomness import resolve_seed
from ...maps import Callback
from ...maps.codebook import Codebook
from ...ops.runtime import working_dtype
from ..color import on_white_and_black, to_float, to_uint8
from ..histogram import Histogram
from ..results import ImageCallback, PaletteImage, paint
from .choosing import Chooser
from .remapping import remap
from .spaces import Space


@dataclass
class Canvas:
    """Images `(B, C, H, W)` with one palette or one each, and the histogram of their colours."""

    images: Tensor
    alpha: bool
    space: Space
    shared: bool = True
    weight: Tensor | None = None

    def __post_init__(self) -> None:
        pixels = as_colour(self.images, self.alpha).transpose(0, 1).flatten(1)
        self.histogram = Histogram(pixels, self.weight, sets=1 if self.shared else len(self.images))

    def nearest(self, palettes: Sequence[Tensor]) -> Tensor:
        """Each pixel's entry, `(B, H, W)`, in a narrow dtype."""
        found = remap(self.histogram, palettes, self.space)
        return self.histogram.pixel_labels(found, max(map(len, palettes))).view_as(self.images[:, 0])

    def choose(
        self,
        chooser: Chooser,
        most: int,
        psnr: float | None,
        callbacks: Sequence[Callback],
        shown: bool = True,
    ) -> Tensor:
        """The shared palette. The callbacks observe its training, and with `shown`, get the first image."""
        count = most
        if psnr is not None:
            chooser = replace(
                chooser, seed=resolve_seed(chooser.seed)
            )  # the observed run must repeat the search's
            count, found = self._fewest(chooser, most, psnr)
            if not callbacks:
                return found

        def observers(palette_of: Callable[[Codebook], Tensor]) -> Sequence[Callback]:
            def paint_first(som: Codebook) -> PaletteImage:
                palette = palette_of(som)
                result = painted(self.nearest([palette])[:1], palette[None], self.images[:1])
                return PaletteImage(*(field[0] for field in result))

            return [ImageCallback(self.images[0], paint_first, callbacks), *callbacks] if shown else callbacks

        return chooser.choose([self.histogram], count, observers)[0]

    def _fewest(self, chooser: Chooser, most: int, psnr: float) -> tuple[int, Tensor]:
        """A count that reaches `psnr` where one fewer does not, or else `most`; and its palette."""
        weight, original = self.histogram.weight, on_white_and_black(to_float(self.histogram.colors.T))
        tried: dict[int, Tensor] = {}

        def reaches(count: int) -> bool:
            palette = tried[count] = chooser.choose([self.histogram], count)[0]
            errors = original - on_white_and_black(
                to_float(palette[remap(self.histogram, [palette], self.space)].T)
            )
            return float(errors.square().mean(0).double() @ weight / weight.sum()) <= 10 ** (-psnr / 10)

        too_few, enough = max(0, len(chooser.pinned) + 2 * self.alpha - 1), most
        if not reaches(most):
            return most, tried[most]
        while enough - too_few > 1:
            count = min(max(too_few + 1, round(math.sqrt(max(1, too_few) * enough))), enough - 1)
            too_few, enough = (too_few, count) if reaches(count) else (count, enough)
        return enough, tried[enough]


def as_colour(images: Tensor, alpha: bool) -> Tensor:
    """`(B, C, H, W)` as uint8 RGB, or RGBA."""
    channels = images.shape[1]
    rgb = to_uint8(images[:, : 1 if channels < 3 else 3]).expand(-1, 3, -1, -1)
    if not alpha:
        return rgb
    return torch.cat([rgb, torch.full_like(rgb[:, :1], 255) if channels % 2 else to_uint8(images[:, -1:])], 1)


def painted(indices: Tensor, entries: Tensor, like: Tensor) -> PaletteImage:
    """The result for uint8 palettes `(B, K, 3 or 4)`, with the channels and the dtype of `like`."""
    kept = [slice(1, 2), slice(1, 4, 2), slice(3), slice(4)][like.shape[1] - 1]
    palette = pad(entries, (0, 4 - entries.shape[2]), value=255)[..., kept].contiguous()
    indices = indices.long()
    if like.dtype != torch.uint8:
        palette = (palette.to(working_dtype(like.dtype)) / 255).to(like.dtype)
    return PaletteImage(indices, palette, paint(indices, palette))
