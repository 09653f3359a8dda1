"""The pictures of a run on an image. Pillow draws them, since matplotlib is slower than the run itself."""

import math
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import metrics
from ..geometry import Geodesic
from ..image.bands import false_color, thin
from ..image.color import luv_to_rgb, to_uint8, visible
from ..image.results import ImageCallback
from ..maps.codebook import Codebook
from .probe import Probe

if TYPE_CHECKING:
    from PIL.Image import Image

_SMALL_IMAGE = 1 << 16  # An image of up to this many pixels is measured and drawn whole.
_PICTURE_PIXELS, _CURVE_PIXELS = 100_000, 2500
_WIDTH, _HEIGHT, _CAPTION = 320, 220, 16


class _Comparison(NamedTuple):
    """A thinned image and its result in plain colours, without alpha. Bands are in false colour."""

    original: Tensor
    painted: Tensor
    palette: Tensor  # (C, K)
    valid: Tensor | None


def is_small(subject: ImageCallback) -> bool:
    return subject.scene.fewest_pixels <= _SMALL_IMAGE


def _compare(subject: ImageCallback, som: Codebook, pixels: int, exact: bool) -> _Comparison:
    """Thin the image to about `pixels`. Unless it is small or `exact` is set, only those are painted."""
    scene, count = subject.scene, subject.scene.fewest_pixels
    step = 1 if is_small(subject) else math.ceil(math.sqrt(count / pixels))
    if not scene.thinned(step).fewest_pixels:  # The mask hides the very rows or columns that are kept.
        step = 1
    (original, valid, bands), whole = scene.thinned(step), exact or step == 1
    _, palette, painted = subject.paint(som) if whole else subject.preview(som, step)
    images = [
        original,
        thin(painted, step) if whole else painted,
        palette[-len(som.weight) :].T[:, None],
    ]
    if bands:
        seen = original.flatten(1)[:, None] if valid is None else original[:, valid][:, None]
        images = [false_color(one, like=seen) for one in images]
    original, painted, palette = map(visible, images)
    return _Comparison(original, painted, palette[:, 0], valid)


def psnr(subject: ImageCallback, som: Codebook, exact: bool) -> Tensor:
    """The PSNR of the painted image, over a sample of its valid pixels."""
    original, painted, _, valid = _compare(subject, som, _PICTURE_PIXELS if exact else _CURVE_PIXELS, exact)
    return metrics.psnr(*(one if valid is None else one[:, valid] for one in (original, painted)))


def of_image(som: Codebook, probe: Probe, subject: ImageCallback, exact: bool) -> dict[str, "Image"]:
    """The image beside its result, the palette, and for a map of colours, its graph."""
    *pair, palette, valid = _compare(subject, som, _PICTURE_PIXELS, exact)
    left, right = (to_uint8(one) if valid is None else to_uint8(one).where(valid, 255) for one in pair)
    shape = som.lattice.shape if palette.shape[1] == len(som.weight) else (1, palette.shape[1])
    drawn = {
        "image/original_and_result": as_picture(torch.cat([pad(left, (0, 4), value=255), right], 2)),
        "image/palette": _swatches(to_uint8(palette), shape),
    }
    if subject.luv and isinstance(som.geometry, Geodesic):
        rows = torch.cat([probe.x.rows, som.weight])
        colors = to_uint8(luv_to_rgb(rows)).tolist()
        for tag, up, name in ("map/graph", 2, "v*"), ("map/graph_lightness", 0, "L*"):
            drawn[tag] = _graph(som, som.geometry, rows, colors, [1, up], f"u* across, {name} up")
    return drawn


def heat_map(values: Tensor, shape: tuple[int, int], title: str) -> "Image":
    """The units' `values` on their grid, from white at 0 to dark blue at the highest."""
    highest = float(values.max())
    shade = (values.flatten().float().cpu() / highest).nan_to_num_()
    colors = 1 - shade * torch.tensor([[0.97], [0.81], [0.58]], device="cpu")
    return _swatches(to_uint8(colors), shape, f"{title}: 0 (white) to {highest:.3g} (dark)")


def as_picture(image: Tensor) -> "Image":
    from PIL import Image

    return Image.fromarray(image.expand(3, -1, -1).permute(1, 2, 0).contiguous().cpu().numpy())


def _swatches(colors: Tensor, shape: tuple[int, int], caption: str = "") -> "Image":
    """uint8 colours `(C, K)`, laid out in this shape."""
    from PIL import Image

    (rows, columns), side = shape, max(1, _WIDTH // shape[1])
    size = side * columns, 40 if rows == 1 else side * rows
    card = Image.new(
        "RGB", (max(size[0], _WIDTH if caption else 0), size[1] + _CAPTION * bool(caption)), "white"
    )
    card.paste(as_picture(colors.unflatten(1, shape)).resize(size, Image.Resampling.NEAREST))
    return _captioned(card, caption) if caption else card


def _graph(
    som: Codebook, geometry: Geodesic, rows: Tensor, colors: list[list[int]], axes: list[int], caption: str
) -> "Image":
    """Two axes of the `rows`, which end with the units, under the geodesic graph and the lattice."""
    from PIL import Image, ImageDraw

    low, high = rows[:, axes].aminmax(dim=0)
    size = low.new_tensor([_WIDTH, _HEIGHT])
    scale = ((size - 20) / (high - low).clamp(min=1)).min() * low.new_tensor([1, -1])

    def placed(points: Tensor) -> list[list[int]]:
        return ((points[..., axes] - (low + high) / 2) * scale + size / 2).round().long().flatten(1).tolist()

    draw = ImageDraw.Draw(card := Image.new("RGB", (_WIDTH, _HEIGHT + _CAPTION), "#eeeeee"))
    dots, first_unit = list(zip(placed(rows), map(tuple, colors), strict=True)), len(rows) - len(som.weight)
    for line in placed(geometry.graph.vertices[geometry.graph.edges]):
        draw.line(line, (190, 190, 190))
    for (x, y), color in dots[:first_unit]:
        draw.rectangle((x - 1, y - 1, x + 1, y + 1), color)
    for line in placed(som.weight[som.lattice.links(som.device)]):
        draw.line(line, "black", 2)
    for (x, y), color in dots[first_unit:]:
        draw.circle((x, y), 6, color, "black")
    return _captioned(card, caption)


def _captioned(card: "Image", caption: str) -> "Image":
    """Write in the card's bottom margin. The bitmap font loads and draws several times faster than others."""
    from PIL import ImageDraw, ImageFont

    ImageDraw.Draw(card).text(
        (2, card.height - _CAPTION + 2), caption, "black", ImageFont.load_default_imagefont()
    )
    return card
