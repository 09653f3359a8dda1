"""Segmentation into connected regions: superpixels, merged by colour, texture and border strength."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ... import checks
from ...data.arrays import ArrayLike
from ...maps import Callback
from ...maps.codebook import Codebook
from ...ops.runtime import no_autocast_no_compile
from ..bands import Scene, as_scene
from ..results import ImageCallback, LastResult, PaletteImage
from .cost import WEIGHTS, WEIGHTS_WITH_FEATURES, LinearCost
from .graph import owners, region_graph
from .hierarchy import RegionHierarchy, merge_rounds
from .painting import color_sums, mean_painted
from .superpixels import COUNT, MAX_COUNT, Superpixels, batches

_SUPERPIXELS_PER_SEGMENT = 4
_LEAST_PIXELS = 9  # per superpixel in a small image; with fewer, its histograms would be mostly noise


def region_hierarchy(
    image: ArrayLike,
    features: Tensor | None = None,
    *,
    segments: int | None = None,
    mask: ArrayLike | None = None,
    bands: bool | None = None,
    callbacks: Iterable[Callback] | None = None,
) -> RegionHierarchy:
    """Merge an image's superpixels into nested regions. `cut` then gives any count, without new work.

    Args:
        image: `(C, H, W)` or `(B, C, H, W)`, as for `segment`.
        features: `(F, h, w)` or `(B, F, h, w)`: a network's feature map of the whole image, as a further cue.
        segments: The largest count that `cut` will be asked for, up to 25,000. It is needed only above a few
            hundred. Callbacks are shown the cut at this count.
        mask, bands: As for `segment`.
        callbacks: They observe the training of the superpixels' map, image by image.

    Example:
        >>> stripes = torch.tensor([0.0, 0.1, 1.0]).repeat_interleave(20).expand(1, 40, 60)
        >>> hierarchy = region_hierarchy(stripes)
        >>> [hierarchy.cut(count).indices[0, ::20].tolist() for count in (2, 3)]
        [[0, 0, 1], [0, 1, 2]]
    """
    return hierarchy_of(as_scene(image, mask, bands), features, segments, list(callbacks or ()))


@no_autocast_no_compile
def hierarchy_of(
    scene: Scene, features: Tensor | None, segments: int | None, callbacks: list[Callback]
) -> RegionHierarchy:
    """`region_hierarchy`, for a checked image or batch."""
    if segments is not None:
        segments = checks.count("segments", segments, maximum=MAX_COUNT // _SUPERPIXELS_PER_SEGMENT)
    parts = batches(scene, singly=bool(callbacks))
    maps: Sequence[Tensor | None] = [None] * len(parts)
    if features is not None:
        maps = _checked(features, scene.image).split([len(part.image) for part in parts])
    found = [_build(part, own, segments, callbacks) for part, own in zip(parts, maps, strict=True)]
    return RegionHierarchy.joined(scene, found)


def _build(
    batch: Scene, features: Tensor | None, segments: int | None, callbacks: list[Callback]
) -> RegionHierarchy:
    usual = min(COUNT, batch.fewest_pixels // _LEAST_PIXELS)
    patches = Superpixels(batch, max(usual, _SUPERPIXELS_PER_SEGMENT * (segments or 1)))

    @torch.inference_mode()
    def hierarchy(units: Tensor) -> RegionHierarchy:
        labels, count = patches.labels(units)
        graph = region_graph(labels, count, patches.colors, valid=batch.valid)
        if features is not None:
            graph = graph.with_features(features, owners(labels, count))
        cost = LinearCost(WEIGHTS if features is None else WEIGHTS_WITH_FEATURES)
        return RegionHierarchy.of(batch, labels, count, merge_rounds(graph, cost))

    if not callbacks:
        return hierarchy(patches.fit())
    scene, hierarchy_of_map = batch.part(0), LastResult(lambda som: hierarchy(som.weight[None]))

    @LastResult
    def paint(som: Codebook) -> PaletteImage:
        return RegionHierarchy.joined(scene, [hierarchy_of_map(som)]).cut(segments)

    def preview(som: Codebook, step: int) -> PaletteImage:
        """The superpixels alone, since merging them takes longer than training them."""
        part, labels = scene.thinned(step), patches.nearest_units(som, step)
        return mean_painted(part, labels, color_sums(part, labels, len(som.weight)))

    return hierarchy_of_map(patches.fit_map([ImageCallback(scene, paint, preview, callbacks), *callbacks]))


def _checked(features: Tensor, image: Tensor) -> Tensor:
    if not isinstance(features, Tensor):
        raise TypeError(f"features must be a tensor, got {type(features).__name__}")
    if features.ndim != image.ndim or features.shape[:-3] != image.shape[:-3] or not features.numel():
        expected = "(F, h, w)" if image.ndim == 3 else f"({len(image)}, F, h, w)"
        raise ValueError(f"features must have shape {expected}, got {tuple(features.shape)}")
    if not features.isfinite().all():
        raise ValueError("features must be finite, got NaN or infinity")
    return features.detach().to(image.device, torch.float32).reshape(-1, *features.shape[-3:])
