"""Colour segmentation by the geodesic map."""

from typing import Any

import torch
from torch import Tensor

from ... import checks
from ...lattice import Shape
from ...maps import Callback, GeodesicSOM
from ...maps.codebook import Codebook
from ...ops import cell_sums
from ..color import luv_to_rgb, rgb_to_luv
from ..histogram import Histogram, weighted_bincount
from ..results import ImageCallback, PaletteImage
from .levels import to_levels
from .painting import color_sums, mean_painted, split_alpha

# The map's own beta, 3 / D, spends segments on a few stray pixels. Colours lie close to a vertex, so fewer
# entry vertices and midpoints label them as well, in half the time.
_BATCH_SETTINGS = {"beta": 2 / 3, "entries": 2, "steps": 2}


def segment_by_color(
    image: Tensor, segments: Shape, seed: int | None, callbacks: list[Callback], settings: dict[str, Any]
) -> PaletteImage:
    """`segment(by="color")`, for a checked image or batch."""
    if not isinstance(segments, tuple | list):
        checks.count("segments", segments)
    if image.ndim == 4:
        results = (segment_by_color(item, segments, seed, callbacks, settings) for item in image)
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
        pixels, alpha = split_alpha(image)
        self._visible = image if (alpha > 0).any() else pixels  # a fully transparent image counts as opaque
        levels, values = to_levels(pixels.flatten(1))
        histogram = self._histogram = Histogram(levels)
        colors = (
            histogram.colors if values is None else values.expand(3, -1).T.gather(0, histogram.colors.long())
        )
        self.luv, self._channels = rgb_to_luv(colors), len(pixels)
        self.weight = (
            histogram.counts if self._visible is pixels else histogram.sums(alpha.flatten().clamp(min=0))
        )

    def paint(self, som: Codebook) -> PaletteImage:
        labels, count = som.predict(self.luv), len(som.weight)
        indices = self._histogram.pixel_labels(labels, count).view(self.image.shape[1:])
        if self.image.dtype == torch.uint8:
            planes = self._histogram.colors.T[: self._channels]
            colors = [weighted_bincount(labels, count, plane, self.weight) / 255 for plane in planes]
            sums = torch.stack([cell_sums(self.weight, labels, count), *colors], 1)
        else:  # floats hold more than the histogram's levels, so their means come from the pixels
            sums = color_sums(self._visible, indices, count)
        unseen = 0.0 if sums[:, 0].all() else luv_to_rgb(som.weight)[:, : self._channels]
        return mean_painted(self.image, indices, sums, unseen)
