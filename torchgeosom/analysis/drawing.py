"""What the plots share: their axes, and a lattice's cells as polygons."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ..lattice import Lattice

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import PolyCollection
    from matplotlib.figure import Figure


def given_or_new(ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(layout="constrained")[1]
    return ax


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=100, layout="constrained")


def pixels(figure: "Figure") -> Tensor:
    """The figure as `(3, H, W)` uint8."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return torch.from_numpy(np.array(canvas.buffer_rgba())).permute(2, 0, 1)[:3]


def class_colors(count: int) -> "np.ndarray[Any, Any]":
    """`(count, 4)` RGBA, as unlike each other as so many can be."""
    from matplotlib import colormaps

    if count > 20:
        return colormaps["turbo"](np.arange(count) * 0.618034 % 1)
    return colormaps["tab10" if count <= 10 else "tab20"](np.arange(count))


def centres(lattice: Lattice) -> Tensor:
    """The units' `(x, y)` on the page, `(K, 2)`."""
    return lattice.positions(torch.empty(0, dtype=torch.float64, device="cpu")).flip(1)


def draw_cells(ax: "Axes", lattice: Lattice, size: Tensor | None = None, **style: Any) -> "PolyCollection":
    """Tile the axes with a square or a hexagon for each unit, row 0 on top, each shrunk by its `size`."""
    from matplotlib.collections import PolyCollection

    sides = 6 if lattice.topology == "hex" else 4
    at = centres(lattice)
    angle = (2 * torch.arange(sides, device="cpu") + 1).to(at) * (math.pi / sides)
    corners = torch.stack([angle.cos(), angle.sin()], 1) / (2 * math.cos(math.pi / sides))
    outline = at[:, None] + corners
    polygons = outline if size is None else at[:, None] + corners * size.cpu()[:, None, None]
    style = {"edgecolors": "face", "linewidths": 0.3, **style}
    cells = PolyCollection(polygons.numpy(), **style)  # type: ignore[arg-type]
    ax.add_collection(cells, autolim=False)
    (left, top), (right, bottom) = outline.amin((0, 1)).tolist(), outline.amax((0, 1)).tolist()
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal", xticks=[], yticks=[], frame_on=False)
    return cells
