"""One palette for many images, as a module."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from ... import checks
from ...choices import Method, SpaceName
from ...maps import Callback
from ...saving import Model, fitting
from ..histogram import Histogram
from ..inputs import AnyImage, as_image
from ..io.palettes import Colors
from ..results import PaletteImage
from .canvas import as_pixels
from .choosing import Chooser
from .goal import fewest_colors
from .greys import GREY_SHARE, grey_shares
from .quantize import quantize
from .spaces import Space
from .tally import Tally


class ColorQuantizer(Model):
    """One palette for many images. `fit` chooses it, and a call applies it. The arguments are `quantize`'s.

    Attributes:
        palette: `(K, 3)` uint8, or `(K, 4)` if it has alpha.

    Example:
        >>> quantizer = ColorQuantizer(4).fit([torch.rand(3, 8, 8), torch.rand(3, 5, 9)])
        >>> quantizer(torch.rand(2, 3, 6, 6)).indices.shape
        torch.Size([2, 6, 6])
    """

    palette: Tensor

    def __init__(
        self,
        colors: int = 256,
        method: Method = "batch",
        space: SpaceName = "oklab",
        dither: float = 0.0,
        seed: int | None = 0,
        *,
        ordered: bool = False,
        pinned: Colors = (),
        psnr: float | None = None,
    ) -> None:
        super().__init__(palette=torch.empty(0, 3, dtype=torch.uint8))
        self.pinned = Chooser.checked(colors, method, space, pinned, seed).pinned.tolist()
        self.colors, self.method, self.space, self.seed = int(colors), method, space, checks.seed(seed)
        self.dither = checks.number("dither", dither, high=1)
        self.ordered = checks.flag("ordered", ordered)
        self.psnr = None if psnr is None else checks.number("psnr", psnr)

    @property
    def fitted(self) -> bool:
        return len(self.palette) > 0

    @fitting
    def fit(self, images: AnyImage | Iterable[Any], callbacks: Iterable[Callback] | None = None) -> Self:
        """Choose the palette for an image, a batch, or an iterable of either, such as a DataLoader.

        Sizes may differ, and an item may be a tuple that starts with its images. Memory scales with the
        number of distinct colours.
        """
        chooser = Chooser.checked(self.colors, self.method, self.space, self.pinned, self.seed)
        seen: list[Tally] = []  # merged whenever the later ones outgrow the first
        grey_pixels = 0.0
        for item in images if isinstance(images, Iterable) and not isinstance(images, Tensor) else [images]:
            batch = as_image(item[0] if isinstance(item, tuple | list) else item).to(self.device)
            batch = batch.reshape(-1, *batch.shape[-3:])
            pixels = as_pixels(batch, alpha=batch.shape[1] % 2 == 0)
            tally = Tally.of(pixels, Histogram(pixels.transpose(0, 1).flatten(1)), sample=False)
            seen.append(tally._replace(colors=pad(tally.colors, (0, 4 - pixels.shape[1]), value=255)))
            grey_pixels += float(grey_shares(pixels).sum()) * pixels[0, 0].numel()
            if sum(len(tally.counts) for tally in seen[1:]) > max(2**20, len(seen[0].counts)):
                seen = [Tally.merged(seen)]
        if not seen:
            raise ValueError("images must hold at least one image, got none")
        if all((colors[:, 3] == 255).all() for colors in [chooser.pinned, *(tally.colors for tally in seen)]):
            seen = [tally._replace(colors=tally.colors[:, :3]) for tally in seen]
        tally, watching = Tally.merged(seen), list(callbacks or ())
        keeps_greys = grey_pixels > GREY_SHARE * float(tally.counts.sum())
        chooser = replace(chooser, space=Space(self.space, keeps_greys))
        observers = (lambda palette_of: watching) if watching else None
        if self.psnr is None:
            self.palette = chooser.choose(tally, self.colors, observers)[0].clone()
        else:
            self.palette = fewest_colors(chooser, tally, self.colors, self.psnr, observers).clone()
        return self

    def forward(self, image: AnyImage) -> PaletteImage:
        self._require_fit(self.palette)
        image = as_image(image).to(self.device)
        return quantize(
            image, space=self.space, dither=self.dither, ordered=self.ordered, palette=self.palette
        )

    def _before_loading(self, state: dict[str, Any], prefix: str) -> None:
        if self._saved_settings is not None:  # a palette is applied in the space that it was chosen in
            self.space = self._saved_settings["space"]
