"""Plots of trees: a star for each unit, and a hierarchy of maps."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from .. import checks
from ..data.arrays import ArrayLike
from ..maps import GHSOM
from ..maps.codebook import Codebook
from ..rules.hierarchical import leaves
from .drawing import centres, class_colors, draw_cells, given_or_new
from .legends import add_legend, show_classes
from .map_plots import feature_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_RAYS = 20


def plot_stars(
    som: Codebook, x: ArrayLike | None = None, *, names: Sequence[str] | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw each unit as a star, with a ray for each of up to 20 features, scaled to that feature's range.

    With rows `x`, a star's size follows its hits. For FlowSOM's plot, pass `as_tree(som)`.
    """
    from matplotlib.collections import PolyCollection
    from matplotlib.patches import Patch

    som._require_fit(som.weight)
    count = checks.count("the number of features", som.weight.shape[1], maximum=_MOST_RAYS)
    low, high = som.weight.aminmax(dim=0)
    rays = ((som.weight - low) / (high - low)).nan_to_num().cpu()
    radius = torch.full((len(som.weight),), 0.5, device="cpu")
    if x is not None:
        hits = som.hits(x).cpu()
        radius *= 0.5 + 0.5 * (hits / hits.max()).nan_to_num().sqrt()
    turns = torch.arange(count, device="cpu")[:, None] + torch.linspace(0, 1, 12, device="cpu")
    angles = turns * (2 * math.pi / count)
    wedges = torch.nn.functional.pad(torch.stack([angles.sin(), -angles.cos()], 2), (0, 0, 1, 0))
    at, colors = centres(som.lattice), class_colors(count)
    ax = given_or_new(ax)
    draw_cells(ax, som.lattice, facecolors="none", edgecolors="none")
    discs = at[:, None] + radius[:, None, None] * wedges[:, 1:].flatten(0, 1)
    stars = at[:, None, None] + (radius[:, None] * rays)[..., None, None] * wedges
    for shapes, fill, edge in (discs, "white", "0.6"), (stars.flatten(0, 1), colors, "none"):
        polygons = PolyCollection(list(shapes.numpy()), facecolors=fill, edgecolors=edge, linewidths=0.5)
        ax.add_collection(polygons, autolim=False).set_clip_on(False)
    add_legend(ax, [Patch(color=color) for color in colors], feature_names(som, names))
    return ax


def plot_hierarchy(som: GHSOM, x: ArrayLike | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """Draw each map inside its parent unit. Leaves show their hits from `x`, or else labels or depths."""
    from matplotlib.collections import PolyCollection
    from matplotlib.ticker import MaxNLocator

    som._require_fit(som.weight)
    boxes, depths = [(0.0, 0.0, 1.0, 1.0)], [0]  # left, top, width, height
    for parent, row, column, rows, columns in som.tree[1:].tolist():
        left, top, width, height = boxes[parent]
        width, height = width / columns, height / rows
        boxes.append((left + width * column, top + height * row, width, height))
        depths.append(depths[parent] + 1)
    corner, size = torch.tensor(boxes, device="cpu")[:, None].split(2, 2)
    outlines = (corner + size * torch.tensor([[0, 0], [1, 0], [1, 1], [0, 1]], device="cpu")).numpy()
    leaf = leaves(som.tree).tolist()

    ax = given_or_new(ax)
    cells = ax.add_collection(PolyCollection(outlines[leaf], cmap="viridis_r"))  # type: ignore[arg-type]
    if x is None and som.labels.numel():
        places, room = outlines[leaf].mean(1), size[leaf, 0].amin(1).numpy()
        cells.set_facecolor(show_classes(ax, som.labels.cpu().numpy(), som.class_names, places, room))  # type: ignore[arg-type]
    else:
        cells.set_array([depths[node] for node in leaf] if x is None else som.hits(x).cpu().numpy())
        label = "depth" if x is None else "hits"
        ax.figure.colorbar(cells, ax=ax, shrink=0.7, label=label, ticks=MaxNLocator(integer=True))
    widths = [4 / 2.5 ** max(0, depth - 1) for depth in depths]
    ax.add_collection(PolyCollection(outlines, facecolors="none", edgecolors="white", linewidths=widths))  # type: ignore[arg-type]
    ax.set(xlim=(0, 1), ylim=(1, 0), aspect="equal", xticks=[], yticks=[], frame_on=False)
    return ax
