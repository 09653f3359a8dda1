"""Images in few colours."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, get_args

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import checks
from ..maps import Callback, Map
from ..ops.runtime import as_written, working_dtype
from ..saving import Model
from ..state import fitting
from .choosing import Chooser, Method, remap
from .color import check_image, over_both, to_float, to_uint8
from .dither import diffuse
from .histogram import Histogram
from .palettes import Colors, as_rgba
from .results import Announcer, PaletteImage, paint
from .spaces import Space, SpaceName

MAX_COLORS = 4096


@as_written
def quantize(
    image: Tensor,
    colors: int = 256,
    method: Method = "batch",
    space: SpaceName = "lab",
    dither: float = 0.0,
    seed: int | None = 0,
    *,
    shared: bool = False,
    pinned: Colors = (),
    palette: Colors | None = None,
    psnr: float | None = None,
    callbacks: Iterable[Callback] | None = None,
) -> PaletteImage:
    """Choose a palette for an image, and give each pixel its nearest entry.

    An image whose colours all fit comes back unchanged, with the palette's spare rows repeating its last.
    Clear pixels stay clear, and opaque ones opaque.

    Args:
        image: `(C, H, W)` or `(B, C, H, W)`, uint8 or float in [0, 1], which is rounded to 8 bits. C is 1 or
            3, or one more for alpha.
        colors: The palette's length, up to 4,096.
        method: The map that chooses it: `"batch"`, `"geodesic"`, `"median"` or `"growing"`.
        space: Where colours are compared: `"lab"`, `"luv"`, or `"rgb"`, which gives the highest PSNR.
        dither: The strength of error diffusion, from 0 to 1.
        seed: For the other methods. The batch map draws nothing.
        shared: Give a batch one palette, where by default each image gets its own.
        pinned: Colours that the palette starts with: `"#rrggbb"` or names, rows of integers up to 255, or
            rows of floats up to 1.
        palette: The whole palette, in any of those forms, so that none is chosen. A clear entry is added
            if the image needs one.
        psnr: Use the fewest colours, up to `colors`, that reach this many dB without dithering.
        callbacks: What watches the training, such as a `TensorBoardLogger`.

    Example:
        >>> ramp = torch.arange(0, 250, 50, dtype=torch.uint8).view(1, 1, 5)
        >>> quantize(ramp, palette=["black", "#808080", "white"]).image.tolist()
        [[[0, 0, 128, 128, 255]]]
    """
    check_image(image)
    dither, chooser = checks.number("dither", dither, high=1), _chooser(colors, method, space, pinned, seed)
    given = None if palette is None else as_rgba("palette", palette, most=MAX_COLORS).to(image.device)
    if given is not None and (len(chooser.pinned) or psnr is not None):
        raise ValueError("a given palette leaves no room for pinned or psnr")
    checks.count("the palette's length", 1 if given is None else len(given))
    batch = image.detach().as_subclass(Tensor).reshape(-1, *image.shape[-3:])
    fixed = chooser.pinned if given is None else given
    _check_channels(fixed, batch.shape[1], whole=given is not None or len(fixed) == colors)
    faintest = int(to_uint8(batch[:, -1].amin())) if batch.shape[1] % 2 == 0 else 255
    if given is not None and faintest == 0 and given[:, 3].all():
        fixed = pad(given, (0, 0, 0, 1))
    alpha = faintest < 255 or bool((fixed[:, 3] < 255).any())
    canvases = [_Canvas(part, alpha, chooser.space) for part in ([batch] if shared else batch.split(1))]

    if given is not None:
        palettes = [fixed[:, : 3 + alpha]] * len(canvases)
    elif psnr is not None:
        palettes = [one.fewest(chooser, colors, checks.number("psnr", psnr)) for one in canvases]
    elif callbacks := list(callbacks or ()):
        palettes = [
            chooser.choose([one.histogram], colors, partial(one.watchers, callbacks))[0] for one in canvases
        ]
    else:
        palettes = chooser.choose([one.histogram for one in canvases], colors)

    length = colors if given is None and psnr is None else max(map(len, palettes))
    entries = torch.stack([torch.cat([one, one[-1:].expand(length - len(one), -1)]) for one in palettes])
    entries = entries.expand(len(batch), -1, -1)
    found = [canvas.nearest(one) for canvas, one in zip(canvases, palettes, strict=True)]
    indices = found[0] if len(found) == 1 else torch.cat(found)
    if dither:
        indices = diffuse(_rgba(batch, alpha), indices.long(), entries, dither)
    result = _painted(indices, entries, batch)
    return result if image.ndim == 4 else PaletteImage(*(field[0] for field in result))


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
        _chooser(colors, method, space, pinned, seed)
        super().__init__(palette=torch.empty(0, 3, dtype=torch.uint8))
        self.space = space
        self.colors, self.method, self.seed, self.pinned = (
            colors,
            method,
            seed,
            as_rgba("pinned", pinned).tolist(),
        )
        self.dither = checks.number("dither", dither, high=1)
        self.psnr = None if psnr is None else checks.number("psnr", psnr)

    @property
    def fitted(self) -> bool:
        return len(self.palette) > 0

    def settings(self) -> dict[str, Any]:
        names = "colors", "method", "space", "dither", "seed", "pinned", "psnr"
        return {name: getattr(self, name) for name in names}

    @fitting
    def fit(self, images: Tensor | Iterable[Any], callbacks: Iterable[Callback] | None = None) -> Self:
        """Choose the palette for an image, a batch, or an iterable of either, such as a DataLoader.

        Sizes may differ, and an item may be a tuple that starts with its images. Memory follows the number
        of distinct colours.
        """
        seen: list[tuple[Tensor, Tensor]] = []
        for item in [images] if isinstance(images, Tensor) else images:
            check_image(batch := item[0] if isinstance(item, tuple | list) else item)
            batch = batch.detach().to(self.device).reshape(-1, *batch.shape[-3:])
            histogram = _Canvas(batch, batch.shape[1] % 2 == 0, Space(self.space)).histogram
            seen.append(
                (
                    pad(histogram.colors.T, (0, 0, 0, 4 - histogram.colors.shape[1]), value=255),
                    histogram.weight,
                )
            )
            if sum(len(weight) for _, weight in seen[1:]) > max(2**20, len(seen[0][1])):
                seen = [_merged(seen)]
        if not seen:
            raise ValueError("images must hold at least one image, got none")
        planes, weight = _merged(seen)
        chooser = _chooser(self.colors, self.method, self.space, self.pinned, self.seed)
        alpha = bool((planes[3] < 255).any() or (chooser.pinned[:, 3] < 255).any())
        canvas = _Canvas(planes[None, :, None], alpha, chooser.space, weight)
        if self.psnr is not None:
            self.palette = canvas.fewest(chooser, self.colors, self.psnr).clone()
        else:
            callbacks = list(callbacks or ())
            self.palette = chooser.choose(
                [canvas.histogram], self.colors, (lambda _: callbacks) if callbacks else None
            )[0].clone()
        return self

    def forward(self, image: Tensor) -> PaletteImage:
        self._require_fit(self.palette)
        check_image(image)
        return quantize(image.to(self.device), space=self.space, dither=self.dither, palette=self.palette)


@dataclass
class _Canvas:
    """Images `(B, C, H, W)` that share a palette, and the histogram of their colours."""

    images: Tensor
    alpha: bool
    space: Space
    weight: Tensor | None = None

    def __post_init__(self) -> None:
        self.histogram = Histogram(_rgba(self.images, self.alpha).transpose(0, 1).flatten(1), self.weight)

    def nearest(self, palette: Tensor) -> Tensor:
        """`(B, H, W)`, in a narrow dtype."""
        found = remap(self.histogram.colors, palette, self.space)
        return self.histogram.spread(found.byte() if len(palette) <= 256 else found.short()).view_as(
            self.images[:, 0]
        )

    def fewest(self, chooser: Chooser, most: int, psnr: float) -> Tensor:
        """A palette that reaches `psnr` where one a colour shorter does not, or else the longest."""
        colors, weight = self.histogram.colors, self.histogram.weight

        def error(palette: Tensor) -> float:
            gaps = over_both(to_float(colors.T)) - over_both(
                to_float(palette[remap(colors, palette, self.space)].T)
            )
            return float(gaps.square().mean(0).double() @ weight / weight.sum())

        short, enough = max(0, len(chooser.pinned) + 2 * self.alpha - 1), most
        best = chooser.choose([self.histogram], most)[0]
        while enough - short > 1 and (enough < most or error(best) <= 10 ** (-psnr / 10)):
            middle = min(max(short + 1, round(math.sqrt(max(1, short) * enough))), enough - 1)
            palette = chooser.choose([self.histogram], middle)[0]
            if error(palette) <= 10 ** (-psnr / 10):
                best, enough = palette, middle
            else:
                short = middle
        return best

    def watchers(self, callbacks: list[Callback], palette_of: Callable[[Map], Tensor]) -> Sequence[Callback]:
        def repaint(som: Map) -> tuple[Tensor, Tensor]:
            palette = palette_of(som)
            result = _painted(self.nearest(palette)[:1], palette[None], self.images[:1])
            return result.image[0], result.palette[0, -len(som.weight) :]

        return [Announcer(self.images[0], repaint, callbacks), *callbacks]


def _chooser(colors: int, method: str, space: str, pinned: Colors, seed: int | None) -> Chooser:
    pins = as_rgba("pinned", pinned, most=checks.count("colors", colors, maximum=MAX_COLORS))
    return Chooser(checks.choice("method", method, *get_args(Method)), Space(space), pins, seed)


def _check_channels(colors: Tensor, channels: int, whole: bool) -> None:
    """Refuse colours `(K, 4)` that an image of so many channels could not show."""
    if channels < 3 and (colors[:, :3] != colors[:, :1]).any():
        raise ValueError("a grey image cannot show a palette's colours: expand it to three channels")
    if channels % 2 and whole and (colors[:, 3] < 255).all():
        raise ValueError("an image without alpha needs an opaque colour in its palette")


def _rgba(images: Tensor, alpha: bool) -> Tensor:
    """`(B, C, H, W)` as uint8 RGB, or RGBA."""
    channels = images.shape[1]
    rgb = to_uint8(images[:, : 1 if channels < 3 else 3]).expand(-1, 3, -1, -1)
    if not alpha:
        return rgb
    return torch.cat([rgb, torch.full_like(rgb[:, :1], 255) if channels % 2 else to_uint8(images[:, -1:])], 1)


def _merged(parts: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    histogram = Histogram(
        torch.cat([planes for planes, _ in parts], 1), torch.cat([weight for _, weight in parts])
    )
    return histogram.colors.T, histogram.weight


def _painted(indices: Tensor, entries: Tensor, like: Tensor) -> PaletteImage:
    """The result, with the channels and the dtype of `like`."""
    channels = like.shape[1]
    entries = pad(entries, (0, 4 - entries.shape[2]), value=255)[
        ..., [[1], [1, 3], [0, 1, 2], [0, 1, 2, 3]][channels - 1]
    ]
    palette, indices = (
        entries
        if like.dtype == torch.uint8
        else (entries.to(working_dtype(like.dtype)) / 255).to(like.dtype),
        indices.long(),
    )
    return PaletteImage(indices, palette, paint(indices, palette))
