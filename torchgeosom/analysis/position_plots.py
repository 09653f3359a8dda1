"""The rows as points, at the places that a map gives them."""

from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from ..data.arrays import ArrayLike
from ..maps.units import Units
from .drawing import class_colors, given_or_new
from .legends import DISTINCT_COLORS, show_classes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_positions(
    som: Units, x: ArrayLike, labels: ArrayLike | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Draw the rows at the first two axes of their `positions`, coloured by their `labels`.

    The labels are numbers or names. Up to 20 classes get a legend. As in the plots of the lattice, the first
    axis runs down, and the second across.

    Example:
        >>> import torch
        >>> from torchgeosom import SOM
        >>> x = torch.rand(100, 3)
        >>> len(plot_positions(SOM((4, 4)).fit(x), x, x[:, 0] > 0.5).get_legend().get_texts())
        2
    """
    places = som.positions(x).flatten(0, -2)[:, :2].cpu().numpy()
    ax, colors = given_or_new(ax), class_colors(1)
    if labels is not None:
        labels = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels).ravel()
        if len(labels) != len(places):
            raise ValueError(f"labels must have one for each of the {len(places)} rows, got {len(labels)}")
        classes, index = np.unique(
            labels.astype(str) if labels.dtype == object else labels, return_inverse=True
        )
        colors = class_colors(len(classes))[index]
        if len(classes) <= DISTINCT_COLORS:
            show_classes(ax, classes, None, places, np.zeros(len(classes)))
    size = np.clip(8000 / max(1, len(places)), 0.3, 12)
    ax.scatter(places[:, 1], places[:, 0], c=colors, s=size, linewidths=0, rasterized=True)
    ax.yaxis.set_inverted(True)
    ax.set(aspect="equal", xticks=[], yticks=[])
    return ax
