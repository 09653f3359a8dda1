"""What a model says about the rows: their clusters, their cells on a map, and their places in a picture."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..analysis import regions
from ..analysis.drawing import cell_corners, centres
from ..clustering import GeodesicClustering
from ..data.arrays import ArrayLike
from ..data.lazy import NDArray
from ..data.randomness import Random
from ..data.sampling import weighted_sample
from ..maps import SOM, EmbeddingSOM, embed
from ..maps.codebook import Codebook
from ..ops.runtime import widen
from ..ops.sums.cells import cell_means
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
    """Sample the rows, and find what the page shows about each.

    A clustering has no cells to draw, and an embedding's are tiny, so for those a grid is fitted to the
    sample.
    """
    is_map = isinstance(model, Codebook)
    found = labels if labels is not None and not is_map else model.predict(x).cpu().numpy()
    labels = _clusters(model, x, found) if labels is None else labels
    # A map gives no unit to a row that has no value, and such rows are left out.
    if not len(placed := np.flatnonzero(found >= 0) if is_map else np.arange(len(x))):
        raise ValueError("x must have a row with a value, got none")
    clusters, firsts, sizes = np.unique(labels[placed], return_index=True, return_counts=True)
    count = min(len(placed), SAMPLE_ROWS, max(1000, _SAMPLE_VALUES // x.shape[1]))
    drawn = np.random.default_rng(0).choice(placed, count, replace=False)
    has_cells = is_map and not isinstance(model, EmbeddingSOM)
    som: Any = model if has_cells else _new_map(_points(model, take(x, drawn)))

    suspects = placed if is_map or len(x) == count else _far_from_map(model, som, x)
    scores = model.anomaly_score(x if len(suspects) == len(x) else take(x, suspects)).cpu()
    scores, order = scores.nan_to_num().topk(min(_STRANGEST, len(scores)))
    scores, strangest = scores / (model.anomaly_threshold(take(x, drawn)) or 1), suspects[order.numpy()]

    rows = np.unique(np.r_[drawn, placed[firsts], strangest])  # With `firsts`, even a tiny cluster is shown.
    points = _points(model, sample := take(x, rows))
    members = torch.from_numpy(clusters.searchsorted(labels[rows]))
    return Overview(
        rows,
        labels[rows],
        som.predict(sample if has_cells else points).cpu().numpy(),
        _places(model, sample, points).cpu().numpy(),
        (points - cell_means(points, members)[members]).norm(dim=1).numpy(),
        dict(zip(strangest.tolist(), scores.tolist(), strict=True)),
        dict(zip(clusters.tolist(), sizes.tolist(), strict=True)),
        som,
    )


def cells(som: Codebook) -> dict[str, Any]:
    """Each unit's outline, and its height in the U-matrix."""
    outlines = (centres(som.lattice)[:, None] + cell_corners(som.lattice)).round(decimals=2)
    outlines = outlines[:, :: 1 + outlines.shape[1] // 16]  # Twelve corners are enough for a disc.
    heights = som.u_matrix().flatten().nan_to_num(0, 0)
    return {"xs": outlines[..., 0].tolist(), "ys": outlines[..., 1].tolist(), "heights": heights.tolist()}


def _clusters(model: Codebook | GeodesicClustering, x: ArrayLike, found: NDArray) -> NDArray:
    """Each row's cluster, from what the model's `predict` has `found`."""
    if isinstance(model, GeodesicClustering):
        return found
    if model.labels.numel():
        labels = model.labels
    elif isinstance(model, EmbeddingSOM):  # It has too many small units for `regions` to count their groups.
        rows, _ = weighted_sample(model._samples(x), 20_000, Random(0, model.device))
        clustering = GeodesicClustering(scale="none").to(model.device)
        labels = clustering.fit(model.geometry.project(rows)).predict(model.weight)
    else:
        labels = regions(model, x=x, method="auto" if len(model.weight) <= _WARD_UNITS else "linkage").labels
    return labels.cpu().numpy()[found]


def _points(model: Codebook | GeodesicClustering, x: ArrayLike) -> Tensor:
    """The rows as the model sees them, encoded and scaled, on the CPU. A map's BMUs fill their gaps."""
    if isinstance(model, GeodesicClustering):
        return model.transform(x).cpu()
    return widen(model._complete_rows(x)[0]).cpu()


def _new_map(points: Tensor) -> SOM:
    side = min(24, max(2, round(math.sqrt(len(points) / 6))))
    with torch.device("cpu"):
        return SOM((2 * (side // 2), side), topology="hex", sigma=(max(side / 4, 0.6), 0.6)).fit(points)


def _far_from_map(model: Any, som: Codebook, x: ArrayLike) -> NDArray:
    """The rows farthest from the map, which is many times quicker to search than a clustering's leaves."""
    step = 1 + _SAMPLE_VALUES // (10 * x.shape[1])
    parts = (take(x, slice(start, start + step)) for start in range(0, len(x), step))
    distances = torch.cat([som.anomaly_score(model.transform(part).cpu(), share=0) for part in parts])
    return distances.topk(min(len(x), SAMPLE_ROWS, step)).indices.sort().values.numpy()


def _places(model: Codebook | GeodesicClustering, sample: ArrayLike, points: Tensor) -> Tensor:
    if isinstance(model, EmbeddingSOM):  # Its positions are `(y, x)`, as its lattice's are.
        return pad(model.positions(sample), (0, 1))[:, :2].flip(1)
    # Two features are plotted as they are. The page's y runs downward.
    return points * points.new_tensor([1, -1]) if points.shape[1] == 2 else embed(points)
