"""Colour segmentation by the geodesic map (Díaz Ramos 2010), trained on an image's distinct colours."""

from typing import Any

import torch
from torch import Tensor

from ... import checks
from ...lattice import Shape
from ...maps import Callback, GeodesicSOM
from ...maps.codebook import Codebook
from ..color import luv_to_rgb, rgb_to_luv
from ..histogram import Histogram
from ..results import ImageCallback, PaletteImage
from .levels import to_levels
from .painting import color_sums, mean_painted, split_alpha

# The map's default beta, 3 / D, gives segments to a few stray pixels. Every colour lies close to a vertex
# of the graph, so two entry vertices and two integration steps label as well as more, in half the time.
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
    pixels, alpha = split_alpha(image)
    weighted = bool((alpha > 0).any())  # a fully transparent image counts as opaque
    levels, values = to_levels(pixels.flatten(1))
    histogram = Histogram(levels)
    colors = histogram.colors if values is None else values.expand(3, -1).T.gather(0, histogram.colors.long())
    luv = rgb_to_luv(colors)
    weight = histogram.sums(alpha.flatten().clamp(min=0)) if weighted else histogram.counts

    def paint(som: Codebook) -> PaletteImage:
        labels, count = som.predict(luv), len(som.weight)
        indices = histogram.pixel_labels(labels, count).view(image.shape[1:])
        sums = color_sums(image if weighted else pixels, indices, count)
        unseen = 0.0 if sums[:, 0].all() else luv_to_rgb(som.weight)[:, : len(pixels)]
        return mean_painted(image, indices, sums, unseen)

    callbacks = [ImageCallback(image, paint, callbacks, luv=True), *callbacks]
    return paint(som.fit(luv, sample_weight=weight, callbacks=callbacks))
