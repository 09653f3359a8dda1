"""Telling classes apart in a plot: by colour, and where there are too many colours, by number as well."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.lazy import NDArray
from .drawing import class_colors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Names = Sequence[str] | Mapping[int, str]

DISTINCT_COLORS = 20
_LONGEST_LEGEND = 300
_ROWS_PER_INCH = 9.5  # a long legend's rows per inch of the axes' height, which it may overhang a little


def add_legend(ax: "Axes", swatches: list[Any], texts: list[str], height: float = 1) -> None:
    """Add a legend beside the axes. A long one gets small type, and as many columns as it needs.

    `height` is the share of the axes' height that it may take.
    """
    style: dict[str, Any] = {}
    inches = height * ax.bbox.height / ax.figure.dpi
    if len(texts) > min(DISTINCT_COLORS, _ROWS_PER_INCH / 2 * inches):
        rows = max(1, int(_ROWS_PER_INCH * inches))
        style = {"ncols": -(-len(texts) // rows), "fontsize": 7, "handleheight": 1.4, "labelspacing": 0.2}
        style |= {"columnspacing": 0.8, "handletextpad": 0.4}
        ax.set_anchor("E")  # with a centred plot, the layout leaves the legend too little room
    legend = ax.legend(swatches, texts, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, **style)
    for text in legend.get_texts():
        text.set_parse_math(False)


def show_classes(
    ax: "Axes", labels: NDArray, names: Names | None, places: NDArray, room: NDArray, height: float = 1
) -> NDArray:
    """Add the legend for cells with these labels, and return the cells' colours.

    With over 20 classes, a label is also written on its swatch, and on each of its cells that has the room.

    Args:
        ax: Where the cells are drawn.
        labels: Each cell's class, `(K,)`.
        names: The classes' names, by label.
        places: The cells' centres, `(K, 2)`.
        room: The width that each cell's number may take, as a share of the plot's.
        height: As for `add_legend`.
    """
    from matplotlib.patches import Patch

    classes, index = np.unique(labels, return_inverse=True)
    colors = class_colors(len(classes))
    swatches: list[Any] = [Patch(color=color) for color in colors]
    inks = np.where(colors[:, :3] @ [0.3, 0.6, 0.1] > 0.5, "black", "white")
    if numbered := len(classes) > DISTINCT_COLORS:
        swatches = list(zip(swatches, map(_number, classes, inks), strict=True))
    if len(classes) <= _LONGEST_LEGEND:
        texts = [
            str(label if names is None else names[label]).replace("\t", " ") for label in classes.tolist()
        ]
        add_legend(ax, swatches, texts, height)
    if numbered:
        legend = ax.get_legend()
        width = 1.2 * ax.bbox.width - (legend.get_window_extent().width if legend else 0)  # left for the plot
        sizes = np.minimum(8, 50 * room * min(width, ax.bbox.height) / ax.figure.dpi)  # in points
        for cell in np.flatnonzero(sizes >= 3.5):
            style = {"color": inks[index[cell]], "size": sizes[cell], "ha": "center", "va": "center_baseline"}
            ax.text(places[cell, 0], places[cell, 1], str(labels[cell]), in_layout=False, **style)
    return colors[index]


def _number(label: Any, ink: str) -> Any:
    """A legend handle that draws a label over its swatch."""
    from matplotlib.lines import Line2D

    size = 5 * max(1, 0.85 * len(str(label)))
    return Line2D([], [], marker=f"${label}$", markersize=size, markeredgewidth=0, color=ink, linestyle="")
