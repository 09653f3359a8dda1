"""A map's regions as a clustering of its data, scored by CDbw."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from .. import metrics
from ..data.arrays import ArrayLike
from ..lattice import Shape
from ..maps import Callback, MedianSOM
from ..maps.codebook import Codebook
from ..metrics.cdbw import Variant
from .regions import regions_of

BLENDS = tuple(step / 20 for step in range(21))


class Clustering(NamedTuple):
    labels: Tensor  # (N,): each row's region
    clusters: int
    cdbw: float


class BlendSweep(NamedTuple):
    best: MedianSOM
    scores: dict[float, float]  # each blend's CDbw


def score_regions(
    som: Codebook, x: ArrayLike, count: int | None = None, variant: Variant = "wu-chow"
) -> Clustering:
    """Cluster rows by their best-matching units' watershed regions, and score the clustering by CDbw.

    The units serve as the clusters' representatives, as in Sánchez Huertas et al. (2013, section IV).

    Args:
        som: A fitted map.
        x: Rows, `(N, D)`.
        count: The number of regions. By default it is found.
        variant: Which form of `metrics.cdbw` to use.

    Example:
        >>> import torch
        >>> x = torch.cat([torch.rand(60, 2), torch.rand(40, 2) + 5])
        >>> sorted(score_regions(MedianSOM((4, 4)).fit(x), x, count=2).labels.bincount().tolist())
        [40, 60]
    """
    x, bmus = som._complete_rows(x)
    found = regions_of(som, count, bmus[bmus >= 0].bincount(minlength=len(som.weight)), "watershed")
    labels, units = found.of(bmus), som.weight.nan_to_num()
    score = metrics.cdbw(
        x, labels[bmus >= 0], variant, representatives=units, representative_labels=found.labels
    )
    return Clustering(labels, len(labels[bmus >= 0].unique()), float(score))


def choose_blend(
    x: ArrayLike,
    shape: Shape,
    blends: Sequence[float] = BLENDS,
    *,
    count: int | None = None,
    variant: Variant = "wu-chow",
    sample_weight: ArrayLike | None = None,
    callbacks: Iterable[Callback] | None = None,
    **settings: Any,
) -> BlendSweep:
    """Train a `MedianSOM` for each blend, on the device of `x`, and keep the one with the highest CDbw.

    `count` and `variant` go to `score_regions`, `sample_weight` and `callbacks` to each `fit`, and the
    other settings to the maps.

    Example:
        >>> import torch
        >>> sweep = choose_blend(torch.rand(100, 2), (3, 3), blends=[0, 1], count=2)
        >>> sweep.scores[sweep.best.blend] == max(sweep.scores.values())
        True
    """
    if not len(blends):
        raise ValueError("blends must hold at least one number, got none")
    device, callbacks = x.device if isinstance(x, Tensor) else "cpu", list(callbacks or ())
    maps = {float(blend): MedianSOM(shape, blend, **settings).to(device) for blend in blends}
    scores = {}
    for blend, som in maps.items():
        som.fit(x, sample_weight=sample_weight, callbacks=callbacks)
        scores[blend] = score_regions(som, x, count, variant).cdbw
    return BlendSweep(maps[max(scores, key=scores.__getitem__)], scores)
