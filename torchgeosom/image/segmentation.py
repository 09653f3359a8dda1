"""Colour segmentation by the geodesic map."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import checks
from ..lattice import Shape
from ..maps import Callback, GeodesicSOM, Map
from ..ops import cell_sums
from ..ops.runtime import chunks
from .color import luv_to_rgb, rgb_to_luv, to_uint8
from .histogram import Histogram

# The map's own beta, 3 / D, spends segments on a few stray pixels. Colours lie close to a vertex, so fewer
# entries and midpoints label them as well, in half the time.
_BATCH_SETTINGS = {"beta": 2 / 3, "entries": 2, "steps": 2}


class PaletteImage(NamedTuple):
    """An image in few colours. For a batch, each field has a leading B."""

    indices: Tensor  # (H, W) int64: each pixel's row of the palette
    palette: Tensor  # (K, C), in the input's dtype
    image: Tensor  # (C, H, W), in the input's dtype


def segment(
    image: Tensor,
    segments: Shape = 8,
    seed: int | None = 0,
    *,
    callbacks: Iterable[Callback] | None = None,
    **settings: Any,
) -> PaletteImage:
    """Segment an image by colour, so that the light and the shade of one object stay together.

    A `GeodesicSOM` trains on the image's distinct 8-bit colours in CIELUV. Each pixel is labelled by its
    geodesic winner, and each segment is painted its mean colour.

    Args:
        image: `(C, H, W)`, or a batch `(B, C, H, W)` whose images are segmented one by one. uint8, or float
            in [0, 1]. C is 1 or 3, or one more for alpha, which weighs the pixels and passes through.
        segments: How many, or the `(rows, columns)` of a 2-D lattice. With fewer colours than that, the
            spare rows of the palette label no pixel.
        seed: The same seed gives the same result.
        callbacks: What watches the training, such as a `TensorBoardLogger`.
        settings: Further arguments of `GeodesicSOM`, such as `mode="online"`.

    Example:
        >>> flag = torch.tensor([[[255, 250, 0, 0]], [[0, 0, 0, 0]], [[0, 0, 245, 255]]], dtype=torch.uint8)
        >>> sorted(segment(flag, 2).palette.tolist())
        [[0, 0, 250], [252, 0, 0]]
    """
    _check(image)
    if not isinstance(segments, tuple | list):
        checks.count("segments", segments)
    callbacks = list(callbacks or ())
    if image.ndim == 4:
        results = (segment(one, segments, seed, callbacks=callbacks, **settings) for one in image)
        return PaletteImage(*map(torch.stack, zip(*results, strict=True)))

    if settings.get("mode", "batch") == "batch":
        settings = _BATCH_SETTINGS | {name: value for name, value in settings.items() if value is not None}
    with torch.device(image.device):
        som = GeodesicSOM(segments, seed=seed, **settings).float()
    canvas = _Canvas(image.detach())

    def repaint(som: Map) -> tuple[Tensor, Tensor]:
        result = canvas.paint(som)
        return result.image, result.palette

    for callback in callbacks:
        callback.on_image(image, repaint)
    return canvas.paint(som.fit(canvas.luv, canvas.weight, callbacks))


class _Canvas:
    """One image, as the weighted colours that a map trains on, and the way back to pixels."""

    def __init__(self, image: Tensor) -> None:
        self._image = image
        channels = 3 if len(image) >= 3 else 1
        pixels, alpha = image.flatten(1).split([channels, len(image) - channels])
        self._histogram = histogram = Histogram(pixels)
        self.luv = rgb_to_luv(histogram.colors)

        # Each distinct colour's weight, and its pixels' weighted sum in the image's own precision.
        count, has_alpha = len(histogram.colors), bool(alpha.any())
        if image.dtype == torch.uint8 and not has_alpha:
            self.weight = histogram.counts.double()
            self._sums = histogram.colors.T[:channels].contiguous() * self.weight
            return
        sums = image.new_zeros(channels + 1, count, dtype=torch.float64)
        for run in chunks(pixels.shape[1], 4, image.device):
            values = pixels[:, run].double()
            weight = alpha[0, run].double() if has_alpha else torch.ones_like(values[0])
            for total, term in zip(sums, [weight, *(values * weight if has_alpha else values)], strict=True):
                total.index_add_(0, histogram.index[run], term)
        self.weight, self._sums = sums[0], sums[1:]

    def paint(self, som: Map) -> PaletteImage:
        image, index = self._image, self._histogram.index
        labels = som.predict(self.luv)
        palette = self._palette(som, labels)
        indices = labels.index_select(0, index)
        painted = torch.empty(image.shape, dtype=image.dtype, device=image.device)
        for plane, values in zip(painted.flatten(1), palette.T[: len(self._sums)], strict=False):
            torch.gather(values.contiguous(), 0, indices, out=plane)
        painted[len(self._sums) :] = image[len(self._sums) :]
        return PaletteImage(indices.view(image.shape[1:]), palette, painted)

    def _palette(self, som: Map, labels: Tensor) -> Tensor:
        """Each segment's mean colour, opaque. An empty segment has its unit's colour."""
        image, count = self._image, len(som.weight)
        peak = 255 if image.dtype == torch.uint8 else 1
        mass = cell_sums(self.weight, labels, count)[:, None]
        means = torch.stack([cell_sums(channel, labels, count) for channel in self._sums], 1) / (mass * peak)
        palette = means.new_ones(count, len(image))
        palette[:, : len(self._sums)] = means.where(mass > 0, luv_to_rgb(som.weight)[:, : len(self._sums)])
        return to_uint8(palette) if image.dtype == torch.uint8 else palette.to(image.dtype)


def _check(image: Tensor) -> None:
    if not isinstance(image, Tensor):
        raise TypeError(f"image must be a tensor, such as read_image gives, got {type(image).__name__}")
    if image.ndim not in (3, 4) or image.shape[-3] > 4 or not image.numel():
        raise ValueError(
            f"image must have shape (C, H, W) or (B, C, H, W) with 1 to 4 channels, got {tuple(image.shape)}"
        )
    if image.is_floating_point():
        low, high = map(float, image.detach().aminmax())
        if not -1e-3 <= low <= high <= 1 + 1e-3:  # arithmetic on an image leaves rounding errors
            raise ValueError(f"a float image must lie in [0, 1], got values from {low:g} to {high:g}")
    elif image.dtype != torch.uint8:
        raise TypeError(f"image must be uint8 or float, got {image.dtype}")
