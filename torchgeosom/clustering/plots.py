"""The plot of a clustering."""

from typing import TYPE_CHECKING

import torch

from ..analysis.drawing import class_colors, given_or_new
from ..data.arrays import ArrayLike
from ..data.randomness import Random
from ..data.sampling import subsample
from ..ops.statistics import median, principal_axes
from .model import GeodesicClustering

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POINTS = 20_000


def plot_clusters(model: GeodesicClustering, x: ArrayLike, *, ax: "Axes | None" = None) -> "Axes":
    """Up to 20,000 rows, coloured and numbered by cluster, with noise in grey.

    One column is plotted against the row index, two as they are, and more on their first principal axes.
    """
    sample = subsample(model._samples(x), _MAX_POINTS, Random(0, model.device))
    rows = sample.whole()  # These are encoded already, so `predict` and `transform` must not get them.
    labels, points = model._labels(sample).cpu(), rows.cpu()
    titles = (
        (model.encoder and model.encoder.features)
        or model.columns
        or [f"feature {index}" for index in range(rows.shape[1])]
    )
    if rows.shape[1] > 2:
        points, titles = model._points(rows).cpu(), ["first principal axis", "second principal axis"]
        points = (points - points.mean(0)) @ principal_axes(points - points.mean(0))[1][:, :2]
    if points.shape[1] == 1:
        points = torch.cat([points, torch.arange(len(points)).to(points)[:, None]], 1)
        titles = [titles[0], "row"]

    ax, colors = given_or_new(ax), class_colors(model.count)[labels.numpy()]
    colors[labels.numpy() < 0] = 0.75, 0.75, 0.75, 1
    size = min(30, max(3, 20_000 / len(points)))
    ax.scatter(points[:, 0].numpy(), points[:, 1].numpy(), c=colors, s=size, linewidths=0)
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.8, "linewidth": 0}
    font_size = 9 if model.count <= 30 else 6
    for label in labels[labels >= 0].unique().tolist():
        members = points[labels == label]
        text_x, text_y = members[(members - median(members)).div(points.std(0)).norm(dim=1).argmin()].tolist()
        ax.text(text_x, text_y, str(label), ha="center", va="center", fontsize=font_size, bbox=box)
    legible = [title.encode(errors="replace").decode() for title in titles]
    ax.set_xlabel(legible[0], parse_math=False)
    ax.set_ylabel(legible[1], parse_math=False)
    return ax
