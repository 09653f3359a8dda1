"""Images on their way to a palette and back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...data.randomness import resolve_seed
from ...maps import Callback, Map
from ...ops.runtime import working_dtype
from ..color import over_both, to_float, to_uint8
from ..histogram import Histogram
from ..results import Announcer, PaletteImage, paint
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
        narrow = found.byte() if max(map(len, palettes)) <= 256 else found.short()
        return self.histogram.spread(narrow).view_as(self.images[:, 0])

    def choose(
        self,
        chooser: Chooser,
        most: int,
        psnr: float | None,
        callbacks: Sequence[Callback],
        shown: bool = True,
    ) -> Tensor:
        """The one palette. The callbacks watch its training, and with `shown`, the first image too."""
        count = most
        if psnr is not None:
            chooser = replace(chooser, seed=resolve_seed(chooser.seed))  # a watched run must repeat a trial
            count, found = self._fewest(chooser, most, psnr)
            if not callbacks:
                return found

        def watchers(palette_of: Callable[[Map], Tensor]) -> Sequence[Callback]:
            def repaint(som: Map) -> tuple[Tensor, Tensor]:
                palette = palette_of(som)
                result = painted(self.nearest([palette])[:1], palette[None], self.images[:1])
                return result.image[0], result.palette[0, -len(som.weight) :]

            return [*[Announcer(self.images[0], repaint, callbacks)] * shown, *callbacks]

        return chooser.choose([self.histogram], count, watchers if callbacks else None)[0]

    def _fewest(self, chooser: Chooser, most: int, psnr: float) -> tuple[int, Tensor]:
        """A count that reaches `psnr` where one fewer does not, or else `most`; and its palette."""
        weight, original = self.histogram.weight, over_both(to_float(self.histogram.colors.T))
        tried: dict[int, Tensor] = {}

        def reaches(count: int) -> bool:
            palette = tried[count] = chooser.choose([self.histogram], count)[0]
            gaps = original - over_both(to_float(palette[remap(self.histogram, [palette], self.space)].T))
            return float(gaps.square().mean(0).double() @ weight / weight.sum()) <= 10 ** (-psnr / 10)

        short, enough = max(0, len(chooser.pinned) + 2 * self.alpha - 1), most
        if not reaches(most):
            return most, tried[most]
        while enough - short > 1:
            middle = min(max(short + 1, round(math.sqrt(max(1, short) * enough))), enough - 1)
            short, enough = (short, middle) if reaches(middle) else (middle, enough)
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
