"""One palette for many images, as a module."""

from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from ... import checks
from ...choices import Method, SpaceName
from ...maps import Callback
from ...saving import Model, fitting
from ..color import check_image
from ..histogram import Histogram
from ..io.palettes import Colors
from ..results import PaletteImage
from .canvas import Canvas
from .choosing import Chooser
from .quantize import quantize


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
    structural = ("space",)

    def __init__(
        self,
        colors: int = 256,
        method: Method = "batch",
        space: SpaceName = "lab",
        dither: float = 0.0,
        seed: int | None = 0,
        *,
        pinned: Colors = (),
        psnr: float | None = None,
    ) -> None:
        super().__init__(palette=torch.empty(0, 3, dtype=torch.uint8))
        self.pinned = Chooser.checked(colors, method, space, pinned, seed).pinned.tolist()
        self.colors, self.method, self.space, self.seed = int(colors), method, space, checks.seed(seed)
        self.dither = checks.number("dither", dither, high=1)
        self.psnr = None if psnr is None else checks.number("psnr", psnr)

    @property
    def fitted(self) -> bool:
        return len(self.palette) > 0

    @fitting
    def fit(self, images: Tensor | Iterable[Any], callbacks: Iterable[Callback] | None = None) -> Self:
        """Choose the palette for an image, a batch, or an iterable of either, such as a DataLoader.

        Sizes may differ, and an item may be a tuple that starts with its images. Memory scales with the
        number of distinct colours.
        """
        chooser = Chooser.checked(self.colors, self.method, self.space, self.pinned, self.seed)
        seen: list[tuple[Tensor, Tensor]] = []
        for item in [images] if isinstance(images, Tensor) else images:
            check_image(batch := item[0] if isinstance(item, tuple | list) else item)
            batch = batch.detach().to(self.device).reshape(-1, *batch.shape[-3:])
            histogram = Canvas(batch, batch.shape[1] % 2 == 0, chooser.space).histogram
            planes = histogram.colors.T
            seen.append((pad(planes, (0, 0, 0, 4 - len(planes)), value=255), histogram.weight))
            if sum(len(weight) for _, weight in seen[1:]) > max(2**20, len(seen[0][1])):
                seen = [_merged(seen)]
        if not seen:
            raise ValueError("images must hold at least one image, got none")
        planes, weight = _merged(seen)
        alpha = bool((planes[3] < 255).any() or (chooser.pinned[:, 3] < 255).any())
        canvas = Canvas(planes[None, :, None], alpha, chooser.space, weight=weight)
        self.palette = canvas.choose(
            chooser, self.colors, self.psnr, list(callbacks or ()), shown=False
        ).clone()
        return self

    def forward(self, image: Tensor) -> PaletteImage:
        self._require_fit(self.palette)
        check_image(image)
        return quantize(image.to(self.device), space=self.space, dither=self.dither, palette=self.palette)


def _merged(parts: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    planes, weights = zip(*parts, strict=True)
    histogram = Histogram(torch.cat(planes, 1), torch.cat(weights))
    return histogram.colors.T, histogram.weight
