"""Clustering images by their descriptors with OVMMSOM (Sánchez Huertas et al. 2013, section IV)."""

import math
from collections.abc import Iterable
from typing import Any, Literal

from torch import Tensor

from ... import checks
from ...analysis.cdbw import StopOnCDbw
from ...analysis.regions import regions_of
from ...analysis.scoring import choose_blend
from ...maps import Callback, MedianSOM
from ...ops.sums.cells import cell_means


def cluster_images(
    descriptors: Tensor,
    n_clusters: int | None = None,
    *,
    shape: tuple[int, int] | None = None,
    blend: float | Literal["auto"] = 0.35,
    seed: int | None = 0,
    callbacks: Iterable[Callback] | None = None,
) -> MedianSOM:
    """Train a median map until CDbw stops improving, and label its units by their U-matrix region.

    Args:
        descriptors: `(N, D)`, one row per image, as from `describe` or `ColorLayout`. The map is trained on
            their device.
        n_clusters: By default it is estimated from the U-matrix.
        shape: The map's rows and columns. By default a square that grows with N and `n_clusters`.
        blend: From 0 (vector median) to 1 (marginal median). `"auto"` trains a map for each of 21 values,
            and keeps the one with the highest CDbw.
        seed: None draws a new seed.
        callbacks: Passed to each map's `fit`.

    Returns:
        The fitted map. `som.labels[som.predict(descriptors)]` is each image's cluster, with 0 the largest.

    Example:
        >>> import torch
        >>> descriptors = torch.cat([torch.rand(10, 12), 20 + torch.rand(30, 12)])
        >>> som = cluster_images(descriptors, 2)
        >>> som.labels[som.predict(descriptors)].bincount().tolist()
        [30, 10]
    """
    images = checks.count("the number of images", len(descriptors))
    count = None if n_clusters is None else checks.count("n_clusters", n_clusters)
    if shape is None:
        side = max(min(8, round(1.5 * images**0.5)), round(images**0.25), round(2 * (count or 0) ** 0.5))
        shape = side, side
    if count and count > (limit := min(images, math.prod(shape))):
        raise ValueError(f"these images and this map allow {limit} clusters at most, got {count}")

    settings: dict[str, Any] = {"seed": seed, "warmup": 6}
    callbacks = [StopOnCDbw(clusters=count), *(callbacks or ())]
    if blend == "auto":
        som = choose_blend(descriptors, shape, count=count, callbacks=callbacks, **settings).best
    else:
        som = MedianSOM(shape, blend, **settings).to(descriptors.device).fit(descriptors, callbacks=callbacks)
    bmus = som.predict(descriptors)
    hits = bmus.bincount(minlength=len(som.weight))
    basins = regions_of(som, count, hits, "watershed")
    labels, merged = basins.labels[bmus], regions_of(som, basins.count, hits, "ward").labels[bmus]
    # The watershed misses a group that lies in a thin strip of the map, since the strip has no basin. Ward's
    # regions replace its regions if they have under half the scatter.
    if 2 * _scatter(descriptors, merged) < _scatter(descriptors, labels):
        labels = merged
    rank_by_size = labels.bincount().argsort(descending=True, stable=True).argsort()
    return som.label_units(descriptors, rank_by_size[labels])


def _scatter(x: Tensor, labels: Tensor) -> Tensor:
    """The sum of squared distances from the rows to their clusters' means."""
    return (x - cell_means(x.double(), labels)[labels]).square().sum()
