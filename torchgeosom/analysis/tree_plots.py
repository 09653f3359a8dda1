"""Plots of trees: a star for each unit, and a hierarchy of maps."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from ..data.arrays import ArrayLike
from ..data.lazy import NDArray
from ..lattice import Grid
from ..maps import GHSOM
from ..maps.codebook import Codebook
from ..rules.hierarchical import leaves
from .drawing import centres, class_colors, draw_borders, draw_cells, given_or_new
from .legends import Names, add_legend, show_classes
from .map_plots import chosen_features, feature_names, per_unit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_RAYS = 64
_BACKGROUND = 0.55  # the opacity of a class's colour
_LEGEND_RAYS = 10  # More rays than this cannot be told apart by colour alone.


def plot_stars(
    som: Codebook,
    x: ArrayLike | None = None,
    *,
    labels: ArrayLike | None = None,
    label_names: Names | None = None,
    features: Sequence[int | str] | None = None,
    names: Sequence[str] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each unit as a star with a ray for each feature, scaled to that feature's range over the units.

    For FlowSOM's plot (Van Gassen et al. 2015), pass `as_tree(som)`.

    Args:
        som: A fitted map.
        x: Rows. A star's size then follows its hits.
        labels: Each unit's class, such as its metacluster from `regions`, which colours its background.
        label_names: The classes' names in the legend.
        features: Up to 64 features to draw, by name or index. By default, all.
        names: A name for every feature. By default, those of the frame that the map was fitted on.
        ax: Where to draw. The key and the legend go to its right.

    Example:
        >>> from torchgeosom import SOM
        >>> som = SOM((2, 2)).fit(cells := torch.rand(200, 40))
        >>> ax = plot_stars(som, cells, labels=[0, 0, 1, 1], label_names=["T", "B"])
        >>> [text.get_text() for text in ax.get_legend().get_texts()]
        ['T', 'B']
    """
    from matplotlib import colormaps
    from matplotlib.collections import PolyCollection
    from matplotlib.patches import Patch

    som._require_fit(som.weight)
    names = feature_names(som, names)
    chosen = chosen_features(names, features, _MOST_RAYS)
    count, units = len(chosen), som.prototypes[:, chosen].cpu()
    low, high = units.aminmax(dim=0)
    rays, at = ((units - low) / (high - low)).nan_to_num().numpy(), centres(som.lattice).numpy()
    radius = np.full((len(units), 1, 1), 0.46 if isinstance(som.lattice, Grid) else 0.55)
    if x is not None:
        hits = som.hits(x).cpu().numpy()[:, None, None]
        radius *= 0.7 + 0.3 * np.sqrt(hits / max(1, hits.max()))
    angles = (np.arange(count)[:, None] + np.linspace(0, 1, 2 + 48 // count)) * (2 * math.pi / count)
    arcs = np.stack([np.sin(angles), -np.cos(angles)], 2)
    wedges, circle = np.pad(arcs, ((0, 0), (1, 0), (0, 0))), arcs.reshape(-1, 2)
    has_key = labels is not None or count > _LEGEND_RAYS
    colors = colormaps["turbo"](np.linspace(0.03, 1, count)) if has_key else class_colors(count)
    ax = given_or_new(ax, (12, 7.8) if has_key else None)

    def draw(shapes: NDArray, fill: NDArray | str, edge: str = "none", alpha: float = 1) -> None:
        polygons = PolyCollection(list(shapes), facecolors=fill, edgecolors=edge, linewidths=0.4, alpha=alpha)
        ax.add_collection(polygons, autolim=False).set_clip_on(False)

    draw_cells(ax, som.lattice, facecolors="none", edgecolors="none")
    if labels is not None:
        classes = per_unit(som, "labels", labels)
        fills = show_classes(ax, classes, label_names, at, np.zeros(len(at)), height=0.45)
        if isinstance(som.lattice, Grid):
            draw_cells(ax, som.lattice, facecolors=fills, edgecolors="none", alpha=_BACKGROUND)
            draw_borders(ax, som.lattice, classes)
        else:
            draw(at[:, None] + (radius + 0.16) * circle, fills, alpha=_BACKGROUND)
        if legend := ax.get_legend():
            for swatch in legend.get_patches():
                swatch.set(alpha=_BACKGROUND, linewidth=0)
    draw(at[:, None] + radius * circle, "white", "0.5")
    draw(
        (at[:, None, None] + (radius * rays[..., None])[..., None] * wedges).reshape(-1, *wedges.shape[1:]),
        colors,
    )
    if has_key:
        _draw_key(ax, [names[index] for index in chosen], colors)
    else:
        add_legend(ax, [Patch(color=color) for color in colors], [names[index] for index in chosen])
    return ax


def _draw_key(ax: "Axes", names: list[str], colors: NDArray) -> None:
    """Widen the axes for one full star, with each ray's name along it, and move any legend under that."""
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    side, middle = max(right - left, bottom - top) + 0.6, (top + bottom) / 2
    ax.set(xlim=(left - 0.3, right + 0.55 * side), ylim=(middle + side / 2, middle - side / 2))
    key = ax.inset_axes((right + 0.04 * side, middle - side / 2, side / 2, side / 2), transform=ax.transData)
    key.pie(
        np.ones(len(names)),
        labels=names,
        colors=list(colors),
        radius=0.7,
        startangle=90,
        counterclock=False,
        rotatelabels=True,
        textprops={"size": 9 if len(names) <= 24 else 7, "parse_math": False},
        wedgeprops={"edgecolor": "white", "linewidth": 0.6},
    )
    if legend := ax.get_legend():
        legend.set_loc("upper center")
        legend.set_bbox_to_anchor((right + 0.29 * side, middle), ax.transData)


def plot_hierarchy(som: GHSOM, x: ArrayLike | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """Draw each map inside its parent unit. Leaves show their hits from `x`, or else labels or depths.

    Example:
        >>> x = torch.rand(100, 2)
        >>> ax = plot_hierarchy(GHSOM(tau1=0.3, tau2=0.1).fit(x), x)
    """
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
