"""Colour quantization of an image or a batch."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from ... import checks
from ...choices import Method, SpaceName
from ...maps import Callback
from ...maps.codebook import Codebook
from ...ops.runtime import no_autocast_no_compile
from ..bands import Scene, thin
from ..color import to_uint8
from ..inputs import AnyImage, as_image, split_batch
from ..io.palettes import Colors, as_rgba
from ..results import ImageCallback, PaletteImage
from .canvas import Canvas, as_pixels, painted
from .choosing import MAX_COLORS, Chooser, PaletteReader
from .dithering import dithered, held_still
from .goal import fewest_colors
from .remapping import remap


@no_autocast_no_compile
def quantize(
    image: AnyImage,
    colors: int = 256,
    method: Method = "batch",
    space: SpaceName = "oklab",
    dither: float = 0.0,
    seed: int | None = 0,
    *,
    ordered: bool = False,
    shared: bool = False,
    spare_entry: bool = False,
    pinned: Colors = (),
    palette: Colors | None = None,
    psnr: float | None = None,
    callbacks: Iterable[Callback] | None = None,
) -> PaletteImage:
    """Choose a palette for an image, and give each pixel its nearest entry.

    An image with at most `colors` colours is unchanged, and the palette is padded with its last entry.
    Fully transparent and fully opaque pixels keep their alpha, and grey areas take neutral entries.

    Args:
        image: `(C, H, W)` or `(B, C, H, W)`, uint8 or float in [0, 1], which is rounded to 8 bits. C is 1 or
            3, or one more for alpha. A PIL image is taken as uint8.
        colors: The palette's length, up to 4,096.
        method: The map that chooses it: `"batch"`, `"geodesic"`, `"median"` or `"growing"`.
        space: Where colours are compared: `"oklab"`, in which smooth areas count for more, `"lab"`, `"luv"`,
            or `"rgb"`, which gives the highest PSNR.
        dither: The strength of dithering, from 0 to 1.
        seed: Ignored by `"batch"`, which is deterministic.
        ordered: Dither with a blue-noise pattern, instead of by error diffusion.
        shared: Treat a batch as the frames of an animation: they get one palette, and dithering leaves a
            pixel alone while it does not change.
        spare_entry: Use one colour fewer, unless the image has exactly `colors`. An animated file is smaller
            if it has an entry with which to mark unchanged pixels.
        pinned: Colours that the palette starts with: `"#rrggbb"` or names, rows of integers up to 255, or
            rows of floats up to 1.
        palette: A fixed palette, in any of those forms. A transparent entry is added if the image needs one.
        psnr: Use the fewest colours, up to `colors`, that reach this many dB without dithering. An empty
            background does not count.
        callbacks: Training callbacks, such as a `TensorBoardLogger`.

    Example:
        >>> ramp = torch.arange(0, 250, 50, dtype=torch.uint8).view(1, 1, 5)
        >>> quantize(ramp, palette=["black", "#808080", "white"]).image.tolist()
        [[[0, 0, 128, 128, 255]]]
    """
    image = as_image(image)
    dither, ordered = checks.number("dither", dither, high=1), checks.flag("ordered", ordered)
    spare_entry = checks.flag("spare_entry", spare_entry)
    chooser = Chooser.checked(colors, method, space, pinned, seed)
    given = None if palette is None else as_rgba("palette", palette, most=MAX_COLORS).to(image.device)
    if given is not None and (len(chooser.pinned) or psnr is not None):
        raise ValueError("palette cannot be combined with pinned or psnr")
    checks.count("the palette's length", 1 if given is None else len(given))
    batch = image.reshape(-1, *image.shape[-3:])
    fixed = chooser.pinned if given is None else given  # the entries that are not trained
    _check_channels(fixed, batch.shape[1], complete=given is not None or len(fixed) == colors)
    min_alpha = int(to_uint8(batch[:, -1].amin())) if batch.shape[1] % 2 == 0 else 255
    if given is not None and min_alpha == 0 and given[:, 3].all():
        fixed = pad(given, (0, 0, 0, 1))
    alpha = min_alpha < 255 or bool((fixed[:, 3] < 255).any())

    psnr, callbacks = None if psnr is None else checks.number("psnr", psnr), list(callbacks or ())
    pixels = as_pixels(batch, alpha)
    if shared or given is not None:
        canvases = [Canvas(pixels, space, shared=True, given_colors=len(fixed) > 0)]
    else:
        parts = pixels.split(1) if psnr is not None or callbacks else split_batch(pixels)
        canvases = [canvas for part in parts for canvas in Canvas.each(part, space, len(fixed) > 0)]

    palettes: list[Tensor] = []  # one for each set of each canvas
    indices = []
    for canvas in canvases:
        if given is None:
            spare = spare_entry and len(fixed) + 2 < colors and canvas.histogram.sizes != [colors]
            own = _choose(canvas, batch[len(palettes)], chooser, colors - spare, psnr, callbacks)
            own = list(_stacked(own, colors)) if psnr is None else own
        else:
            own = [fixed if alpha else fixed[:, :3]]
        indices.append(
            dithered(canvas, own, dither, ordered, given is not None) if dither else canvas.nearest(own)
        )
        palettes += own
    found = indices[0] if len(indices) == 1 else torch.cat(indices)
    if dither and shared and not ordered:
        found = held_still(found, pixels)
    result = painted(found, _stacked(palettes, max(map(len, palettes))).expand(len(batch), -1, -1), batch)
    return result if image.ndim == 4 else PaletteImage(*(field[0] for field in result))


def _choose(
    canvas: Canvas, first: Tensor, chooser: Chooser, most: int, psnr: float | None, callbacks: list[Callback]
) -> list[Tensor]:
    """The canvas's palettes. The callbacks observe the training, and are shown the canvas's `first` image."""

    def observers(palette_of: PaletteReader) -> list[Callback]:
        def paint(som: Codebook) -> PaletteImage:
            palette = palette_of(som, True)
            return painted(canvas.nearest([palette])[0], palette, first)

        def preview(som: Codebook, step: int) -> PaletteImage:
            palette, pixels = palette_of(som, False), thin(canvas.pixels[0], step)
            colors = pixels.flatten(1).T
            indices = remap(colors, [len(colors)], [palette], canvas.space)
            return painted(indices.view_as(pixels[0]), palette, first)

        return [ImageCallback(Scene(first), paint, preview, callbacks), *callbacks]

    chooser = replace(chooser, space=canvas.space)
    if psnr is None:
        return chooser.choose(canvas.tally, most, observers if callbacks else None)
    return [fewest_colors(chooser, canvas.whole_tally(), most, psnr, observers if callbacks else None)]


def _stacked(palettes: list[Tensor], length: int) -> Tensor:
    """`(B, length, C)`. A shorter palette is padded with its last entry."""
    return torch.stack([torch.cat([one, one[-1:].expand(length - len(one), -1)]) for one in palettes])


def _check_channels(colors: Tensor, channels: int, complete: bool) -> None:
    """Raise if an image with this many channels cannot represent the colours `(K, 4)`."""
    if channels < 3 and (colors[:, :3] != colors[:, :1]).any():
        raise ValueError("a grey image cannot show a palette's colours: expand it to three channels")
    if channels % 2 and complete and (colors[:, 3] < 255).all():
        raise ValueError("an image without alpha needs an opaque colour in its palette")
