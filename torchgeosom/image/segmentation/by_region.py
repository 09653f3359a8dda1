"""Segmentation into connected regions: superpixels, merged by colour, texture and border strength."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ... import checks
from ...maps import Callback
from ...maps.codebook import Codebook
from ...ops.runtime import no_autocast_no_compile
from ..inputs import AnyImage, as_image, split_batch
from ..results import ImageCallback, PaletteImage
from .cost import WEIGHTS, WEIGHTS_WITH_FEATURES, LinearCost
from .graph import owners, region_graph
from .hierarchy import RegionHierarchy, merge_rounds
from .superpixels import COUNT, MAX_COUNT, Superpixels

_SUPERPIXELS_PER_SEGMENT = 4
_LEAST_PIXELS = 9  # per superpixel in a small image; with fewer, its histograms would be mostly noise


@no_autocast_no_compile
def region_hierarchy(
    image: AnyImage,
    features: Tensor | None = None,
    *,
    segments: int | None = None,
    callbacks: Iterable[Callback] | None = None,
) -> RegionHierarchy:
    """Merge an image's superpixels into nested regions. `cut` then gives any count, without new work.

    Args:
        image: `(C, H, W)` or `(B, C, H, W)`, as for `segment`.
        features: `(F, h, w)` or `(B, F, h, w)`: a network's feature map of the whole image, as a further cue.
        segments: The largest count that `cut` will be asked for, up to 25,000. It is needed only above a few
            hundred. Callbacks are shown the cut at this count.
        callbacks: They observe the training of the superpixels' map, image by image.

    Example:
        >>> stripes = torch.tensor([0.0, 0.1, 1.0]).repeat_interleave(20).expand(1, 40, 60)
        >>> hierarchy = region_hierarchy(stripes)
        >>> [hierarchy.cut(count).indices[0, ::20].tolist() for count in (2, 3)]
        [[0, 0, 1], [0, 1, 2]]
    """
    image, callbacks = as_image(image, deep=True), list(callbacks or ())
    if segments is not None:
        segments = checks.count("segments", segments, maximum=MAX_COUNT // _SUPERPIXELS_PER_SEGMENT)
    batch = image.reshape(-1, *image.shape[-3:])
    parts = list(batch.split(1)) if callbacks else split_batch(batch)
    maps: Sequence[Tensor | None] = [None] * len(parts)
    if features is not None:
        maps = _checked(features, image).split([len(part) for part in parts])
    found = [_build(part, own, segments, callbacks) for part, own in zip(parts, maps, strict=True)]
    return RegionHierarchy.joined(image, found)


def _build(
    images: Tensor, features: Tensor | None, segments: int | None, callbacks: list[Callback]
) -> RegionHierarchy:
    usual = min(COUNT, images[0, 0].numel() // _LEAST_PIXELS)
    patches = Superpixels(images, max(usual, _SUPERPIXELS_PER_SEGMENT * (segments or 1)))

    @torch.inference_mode()
    def hierarchy(units: Tensor) -> RegionHierarchy:
        labels, count = patches.labels(units)
        graph = region_graph(labels, count, patches.colors)
        if features is not None:
            graph = graph.with_features(features, owners(labels, count))
        cost = LinearCost(WEIGHTS if features is None else WEIGHTS_WITH_FEATURES)
        return RegionHierarchy.of(images, labels, count, merge_rounds(graph, cost))

    def paint(som: Codebook) -> PaletteImage:
        return RegionHierarchy.joined(images[0], [hierarchy(som.weight[None])]).cut(segments)

    return hierarchy(
        patches.fit([ImageCallback(images[0], paint, callbacks), *callbacks] if callbacks else ())
    )


def _checked(features: Tensor, image: Tensor) -> Tensor:
    if not isinstance(features, Tensor):
        raise TypeError(f"features must be a tensor, got {type(features).__name__}")
    if features.ndim != image.ndim or features.shape[:-3] != image.shape[:-3] or not features.numel():
        expected = "(F, h, w)" if image.ndim == 3 else f"({len(image)}, F, h, w)"
        raise ValueError(f"features must have shape {expected}, got {tuple(features.shape)}")
    if not features.isfinite().all():
        raise ValueError("features must be finite, got NaN or infinity")
    return features.detach().to(image.device, torch.float32).reshape(-1, *features.shape[-3:])
