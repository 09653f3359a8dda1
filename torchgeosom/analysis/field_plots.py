"""Each unit as a field, such as a weather type's map of pressure."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import checks
from ..data.arrays import ArrayLike
from ..data.lazy import NDArray
from ..maps.codebook import Codebook
from .drawing import as_array, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_fields(
    som: Codebook,
    shape: tuple[int, int],
    x: ArrayLike | None = None,
    *,
    values: ArrayLike | None = None,
    coordinates: tuple[ArrayLike, ArrayLike] | None = None,
    center: float | None = None,
    label: str = "",
    cmap: str = "RdBu_r",
    axes: "Sequence[Axes] | NDArray | None" = None,
) -> "list[Axes]":
    """Draw each unit as a field, in panels laid out as the lattice, with one diverging colour bar.

    Args:
        som: A fitted map of up to 100 units, whose rows are flattened fields.
        shape: A field's `(H, W)`.
        x: Rows. Each panel's title then gives the share of them that its unit wins.
        values: Other fields to draw, `(K, H * W)` or `(K, H, W)`, such as composites from `aggregate`. By
            default they are the units, in the data's own units. NaN is grey.
        coordinates: Those of a field's rows and columns, such as latitudes and longitudes. Without them,
            row 0 is on top.
        center: The value at the middle of the colour bar. By default it is 0 if the fields have both signs,
            and otherwise their mean.
        label: The colour bar's label.
        cmap: The name of a matplotlib colour map.
        axes: One for each unit. By default, those of a new pyplot figure.

    Example:
        >>> import torch
        >>> from torchgeosom import SOM
        >>> days = torch.tensor([[-1.0], [1], [1], [1]]).expand(4, 6 * 9)
        >>> sorted(ax.get_title()[-5:] for ax in plot_fields(SOM(2).fit(days), (6, 9), days))
        ['25.0%', '75.0%']
    """
    from matplotlib import colormaps
    from matplotlib.colors import BoundaryNorm
    from matplotlib.ticker import MaxNLocator

    som._require_fit(som.weight)
    count = checks.count("the number of units", len(som.weight), maximum=100)
    fields = as_array("values", som.prototypes if values is None else values).astype(float)
    if len(shape) != 2 or fields.shape not in [(count, math.prod(shape)), (count, *shape)]:
        raise ValueError(f"expected {count} fields of shape {tuple(shape)}, got an array of {fields.shape}")
    known = fields[np.isfinite(fields)] if np.isfinite(fields).any() else np.zeros(1)
    if center is None:
        center = 0 if known.min() < 0 < known.max() else float(f"{known.mean():.4g}")
    reach = np.abs(known - center).max() or 1
    levels = center + np.asarray(MaxNLocator(20, symmetric=True).tick_values(-reach, reach))
    colors = colormaps[cmap].with_extremes(bad="0.8")
    style: dict[str, Any] = {
        "cmap": colors,
        "norm": BoundaryNorm(levels, colors.N),
        "shading": "nearest",
        "rasterized": True,
    }
    up, across = (as_array("coordinates", one) for one in coordinates or map(np.arange, shape))

    rows, columns = som.lattice.shape
    if min(rows, columns) == 1:  # A chain or a graph is wrapped into rows.
        rows = -(-count // (columns := math.ceil(math.sqrt(count))))
    aspect = min(2, max(0.3, (np.ptp(up) or 1) / (np.ptp(across) or 1)))
    width = min(2.6, 12 / columns)
    drawn = panels(axes, count, columns, (width * columns + 1.2, (width * aspect + 0.3) * rows + 0.3))
    hits = None if x is None else som.hits(x).cpu()
    for unit, (ax, field) in enumerate(zip(drawn, fields.reshape(count, *shape), strict=True)):
        mesh = ax.pcolormesh(across, up, field, **style)
        ax.set_title(
            f"unit {unit}" + ("" if hits is None else f": {hits[unit] / hits.sum():.1%}"), size=9, pad=3
        )
        ax.set_box_aspect(aspect)
        ax.tick_params(labelsize=7, labelleft=unit % columns == 0, labelbottom=unit + columns >= count)
        if coordinates is None:
            ax.set(xticks=[], yticks=[], ylim=(shape[0] - 0.5, -0.5))
    ticks = levels[len(levels) // 2 % 2 :: 2]  # Every other level, with the centre among them.
    drawn[0].figure.colorbar(mesh, ax=drawn, shrink=0.8, aspect=30, pad=0.02, ticks=ticks).set_label(label)
    return drawn
