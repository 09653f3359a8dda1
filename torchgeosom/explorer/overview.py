"""What a model says about the rows: their clusters, their cells on a map, and their places in a picture."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..analysis import regions
from ..analysis.drawing import _corners, centres
from ..clustering import GeodesicClustering
from ..data.arrays import ArrayLike
from ..data.lazy import NDArray
from ..maps import SOM
from ..maps.codebook import Codebook
from ..ops import cell_sums
from ..ops.statistics import principal_axes
from .fields import take

SAMPLE_ROWS = 20_000
_SAMPLE_VALUES = 50_000_000  # A sample of very wide rows, such as word counts, is smaller.
_STRANGEST = 10
_WARD_UNITS = 4096  # Ward's method measures all pairs of units, so a larger map is split along its links.


class Overview(NamedTuple):
    """A sample of the rows. The arrays have an entry for each of `rows`."""

    rows: NDArray  # ascending
    labels: NDArray
    units: NDArray
    places: NDArray  # (x, y) in the picture
    distances: NDArray  # from the mean of the row's cluster
    strangest: dict[int, float]  # the scores of the strangest of all rows, from the highest
    sizes: dict[int, int]  # each cluster's number of rows, in the sample or not
    som: Codebook


@torch.no_grad()
def overview(model: Codebook | GeodesicClustering, x: ArrayLike, labels: NDArray | None) -> Overview:
    """A clustering has no map to draw, so one is fitted to the sample."""
    labels = _clusters(model, x) if labels is None else labels
    clusters, firsts, sizes = np.unique(labels, return_index=True, return_counts=True)
    count = min(len(x), SAMPLE_ROWS, max(1000, _SAMPLE_VALUES // x.shape[1]))
    drawn = np.random.default_rng(0).choice(len(x), count, replace=False)
    som = model if isinstance(model, Codebook) else _new_map(model.transform(take(x, drawn)).cpu())

    suspects = np.arange(len(x)) if som is model or len(x) == len(drawn) else _far_from_map(model, som, x)
    scores = model.anomaly_score(x if som is model else take(x, suspects)).nan_to_num().cpu()
    scores, order = scores.topk(min(_STRANGEST, len(scores)))
    scores, strangest = scores / (model.anomaly_threshold(take(x, drawn)) or 1), suspects[order.numpy()]

    rows = np.unique(np.r_[drawn, firsts, strangest])  # With `firsts`, even a tiny cluster is shown.
    sample = take(x, rows)
    if isinstance(model, Codebook):
        units, points = model.predict(sample), model._samples(sample).whole()
        points = model.geometry.project(points.where(~points.isnan(), model.weight[units])).cpu()
    else:
        units = som.predict(points := model.transform(sample).cpu())
    members = torch.from_numpy(clusters.searchsorted(labels[rows]))
    means = cell_sums(points, members, len(clusters)) / members.bincount()[:, None]
    return Overview(
        rows,
        labels[rows],
        units.cpu().numpy(),
        _places(model, sample, points).cpu().numpy(),
        (points - means[members]).norm(dim=1).numpy(),
        dict(zip(strangest.tolist(), scores.tolist(), strict=True)),
        dict(zip(clusters.tolist(), sizes.tolist(), strict=True)),
        som,
    )


def cells(som: Codebook) -> dict[str, Any]:
    """Each unit's outline, and its height in the U-matrix."""
    outlines = (centres(som.lattice)[:, None] + _corners(som.lattice)).round(decimals=2)
    outlines = outlines[:, :: 1 + outlines.shape[1] // 16]  # Twelve corners are enough for a disc.
    heights = som.u_matrix().flatten().nan_to_num(0, 0)
    return {"xs": outlines[..., 0].tolist(), "ys": outlines[..., 1].tolist(), "heights": heights.tolist()}


def _clusters(model: Codebook | GeodesicClustering, x: ArrayLike) -> NDArray:
    found = model.predict(x)
    if isinstance(model, Codebook):
        method: Any = "ward" if len(model.weight) <= _WARD_UNITS else "linkage"
        found = (model.labels if model.labels.numel() else regions(model, x=x, method=method).labels)[found]
    return found.cpu().numpy()


def _new_map(points: Tensor) -> SOM:
    side = min(24, max(2, round(math.sqrt(len(points) / 6))))
    with torch.device("cpu"):
        return SOM((2 * (side // 2), side), topology="hex", sigma=(max(side / 4, 0.6), 0.6)).fit(points)


def _far_from_map(model: Any, som: Codebook, x: ArrayLike) -> NDArray:
    """The rows farthest from the map, which is many times quicker to search than a clustering's leaves."""
    step = 1 + _SAMPLE_VALUES // (10 * x.shape[1])
    parts = (take(x, slice(start, start + step)) for start in range(0, len(x), step))
    distances = torch.cat([som.anomaly_score(model.transform(part).cpu()) for part in parts])
    return distances.topk(min(len(x), SAMPLE_ROWS, step)).indices.numpy()


def _places(model: Codebook | GeodesicClustering, sample: ArrayLike, points: Tensor) -> Tensor:
    points = torch.nn.functional.pad(points - points.mean(0), (0, 2))
    return points @ principal_axes(points)[1][:, :2]
