"""Colour segmentation by a geodesic map of an image's distinct colours (Díaz Ramos 2010, chapter 4)."""

from typing import Any

import torch
from torch import Tensor

from ... import checks
from ...lattice import Shape
from ...maps import Callback, GeodesicSOM
from ...maps.codebook import Codebook
from ..bands import Scene, principal_components, thin
from ..color import luv_to_rgb, rgb_to_luv
from ..histogram import Histogram
from ..results import ImageCallback, LastResult, PaletteImage
from .levels import to_levels
from .painting import channels_of, color_sums, mean_painted

# Every colour lies close to a vertex of the graph, so two entry vertices and two integration steps label as
# well as more, in half the time.
_BATCH_SETTINGS = {"entries": 2, "steps": 2}


def segment_by_color(
    scene: Scene, segments: Shape, seed: int | None, callbacks: list[Callback], settings: dict[str, Any]
) -> PaletteImage:
    """`segment(by="color")`, for a checked image or batch."""
    image, valid = scene.image, scene.valid
    if not isinstance(segments, tuple | list):
        checks.count("segments", segments)
    if image.ndim == 4:
        scenes = map(scene.part, range(len(image)))
        results = (segment_by_color(one, segments, seed, callbacks, settings) for one in scenes)
        return PaletteImage(*map(torch.stack, zip(*results, strict=True)))

    colors, alpha = channels_of(scene)
    planes = principal_components(scene) if scene.bands else colors
    pixels, opacity = (one.flatten(1) if valid is None else one[:, valid] for one in (planes, alpha))
    if not (opacity > 0).any():  # a fully transparent image counts as opaque
        opacity = opacity[:0]
    rows, weight, histogram = (pixels.T, None, None) if scene.bands else _distinct_colors(pixels, opacity)

    if settings.get("mode", "batch") == "batch":
        # The map's default beta, 3 / D, gives segments to a few stray pixels.
        defaults = {"beta": 2 / max(3, rows.shape[1]), **_BATCH_SETTINGS}
        defaults = defaults if settings.get("cost", "density") == "density" else {}
        settings = defaults | {name: value for name, value in settings.items() if value is not None}
    with torch.device(image.device):
        som = GeodesicSOM(segments, seed=seed, **settings).float()

    def painted(som: Codebook, part: Scene, indices: Tensor) -> PaletteImage:
        weighed = part if len(opacity) else part._replace(image=channels_of(part)[0])
        sums = color_sums(weighed, indices, len(som.weight))
        unseen = 0.0 if scene.bands or sums[:, 0].all() else luv_to_rgb(som.weight)[:, : len(colors)]
        return mean_painted(part, indices, sums, unseen)

    @LastResult
    def paint(som: Codebook) -> PaletteImage:
        labels = som.predict(rows)
        labels = labels if histogram is None else histogram.pixel_labels(labels, len(som.weight))
        if valid is not None:
            labels = labels.new_zeros(valid.shape).masked_scatter_(valid, labels)
        return painted(som, scene, labels.view(image.shape[1:]))

    def preview(som: Codebook, step: int) -> PaletteImage:
        few = thin(planes, step).flatten(1).T.nan_to_num(0, 0, 0)
        labels = som.predict(few if scene.bands else rgb_to_luv(few.expand(-1, 3)).nan_to_num_(0, 0, 0))
        return painted(som, scene.thinned(step), labels.view_as(thin(planes[0], step)))

    callbacks = [ImageCallback(scene, paint, preview, callbacks, luv=not scene.bands), *callbacks]
    return paint(som.fit(rows, sample_weight=weight, callbacks=callbacks))


def _distinct_colors(pixels: Tensor, opacity: Tensor) -> tuple[Tensor, Tensor, Histogram]:
    """The distinct colours of pixels `(C, N)` in CIELUV, and their weights. `opacity` may be empty."""
    levels, values = to_levels(pixels)
    histogram = Histogram(levels)
    colors = histogram.colors if values is None else values.expand(3, -1).T.gather(0, histogram.colors.long())
    weight = histogram.sums(opacity[0].clamp(min=0)) if len(opacity) else histogram.counts
    return rgb_to_luv(colors), weight, histogram
