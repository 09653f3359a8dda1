"""Colour segmentation by the geodesic map."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ... import checks
from ...lattice import Shape
from ...maps import Callback, GeodesicSOM
from ...maps.codebook import Codebook
from ...ops import cell_sums
from ..color import luv_to_rgb, rgb_to_luv, to_uint8
from ..histogram import Histogram, weighted_bincount
from ..inputs import AnyImage, as_image
from ..results import ImageCallback, PaletteImage, paint
from .levels import to_levels

# The map's own beta, 3 / D, spends segments on a few stray pixels. Colours lie close to a vertex, so fewer
# entry vertices and midpoints label them as well, in half the time.
_BATCH_SETTINGS = {"beta": 2 / 3, "entries": 2, "steps": 2}


def segment(
    image: AnyImage,
    segments: Shape = 8,
    seed: int | None = 0,
    *,
    callbacks: Iterable[Callback] | None = None,
    **settings: Any,
) -> PaletteImage:
    """Segment an image by colour, so that the light and the shade of one object stay together.

    A `GeodesicSOM` trains on the image's distinct colours in CIELUV. Each pixel is labelled by its
    geodesic best-matching unit (BMU), and each segment is painted its mean colour.

    Args:
        image: `(C, H, W)`, or a batch `(B, C, H, W)` whose images are segmented one by one. uint8, or float
            in [0, 1]. C is 1 or 3, or one more for alpha, which weighs the pixels and passes through.
        segments: How many, or the `(rows, columns)` of a 2-D lattice. With fewer colours than that, the
            spare rows of the palette label no pixel.
        seed: None is a new seed each time.
        callbacks: Such as a `TensorBoardLogger`.
        settings: Further arguments of `GeodesicSOM`, such as `mode="online"`.

    Example:
        >>> flag = torch.tensor([[[255, 250, 0, 0]], [[0, 0, 0, 0]], [[0, 0, 245, 255]]], dtype=torch.uint8)
        >>> sorted(segment(flag, 2).palette.tolist())
        [[0, 0, 250], [252, 0, 0]]
    """
    image = as_image(image, deep=True)
    if not isinstance(segments, tuple | list):
        checks.count("segments", segments)
    callbacks = list(callbacks or ())
    if image.ndim == 4:
        results = (segment(item, segments, seed, callbacks=callbacks, **settings) for item in image)
        return PaletteImage(*map(torch.stack, zip(*results, strict=True)))

    if settings.get("mode", "batch") == "batch":
        defaults = _BATCH_SETTINGS if settings.get("cost", "density") == "density" else {}
        settings = defaults | {name: value for name, value in settings.items() if value is not None}
    with torch.device(image.device):
        som = GeodesicSOM(segments, seed=seed, **settings).float()
    colors = _LuvColors(image)
    callbacks = [ImageCallback(colors.image, colors.paint, callbacks, luv=True), *callbacks]
    return colors.paint(som.fit(colors.luv, sample_weight=colors.weight, callbacks=callbacks))


class _LuvColors:
    """An image's distinct colours in CIELUV with their weights, from which a map's labels are painted."""

    def __init__(self, image: Tensor) -> None:
        self.image = image
        channels = 3 if len(image) >= 3 else 1
        self._pixels, alpha = image.flatten(1).split([channels, len(image) - channels])
        # A fully transparent image counts as opaque.
        self._alpha = alpha[0].clamp(min=0) if (alpha > 0).any() else None
        levels, values = to_levels(self._pixels)
        histogram = self._histogram = Histogram(levels)
        colors = (
            histogram.colors if values is None else values.expand(3, -1).T.gather(0, histogram.colors.long())
        )
        self.luv = rgb_to_luv(colors)
        self.weight = histogram.counts if self._alpha is None else histogram.sums(self._alpha)

    def paint(self, som: Codebook) -> PaletteImage:
        image, channels = self.image, len(self._pixels)
        labels = som.predict(self.luv)
        indices = self._histogram.pixel_labels(labels, len(som.weight))

        mass = cell_sums(self.weight, labels, len(som.weight))[:, None]
        means = self._sums(labels, indices, len(mass)) / mass
        palette = means.new_ones(len(mass), len(image))
        palette[:, :channels] = means.where(mass > 0, luv_to_rgb(som.weight)[:, :channels])
        palette = to_uint8(palette) if image.dtype == torch.uint8 else palette.to(image.dtype)

        result = paint(indices.view(image.shape[1:]), palette)
        result.image[channels:] = image[channels:]
        return result

    def _sums(self, labels: Tensor, indices: Tensor, count: int) -> Tensor:
        """Each segment's weighted sum of colours on [0, 1], `(K, C)`."""
        if self.image.dtype == torch.uint8:
            colors = self._histogram.colors.T[: len(self._pixels)]
            return (
                torch.stack([weighted_bincount(labels, count, plane, self.weight) for plane in colors], 1)
                / 255
            )
        # Floats hold more than the histogram's 8 bits, so their means come from the pixels.
        return torch.stack(
            [weighted_bincount(indices, count, plane, self._alpha) for plane in self._pixels], 1
        )
