"""What the plots share: their axes, and a lattice's cells as polygons."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ..data.arrays import ArrayLike, as_numbers
from ..data.lazy import NDArray
from ..lattice import Grid, Lattice, Sphere
from ..ops import nearest
from ..ops.sync import CPU

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import PolyCollection
    from matplotlib.figure import Figure


def given_or_new(ax: "Axes | None", size: tuple[float, float] | None = None) -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=size, layout="constrained")[1]
    return ax


def panels(
    axes: "Sequence[Axes] | NDArray | None", count: int, columns: int, size: tuple[float, float]
) -> "list[Axes]":
    """`count` of the given axes, or else of a new pyplot figure with so many columns."""
    if axes is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=size, layout="compressed")
        return [figure.add_subplot(-(-count // columns), columns, index + 1) for index in range(count)]
    if len(given := np.asarray(axes, dtype=object).flatten()) < count:
        raise ValueError(f"axes must have one for each of the {count} panels, got {len(given)}")
    return list(given[:count])


def as_array(name: str, values: ArrayLike) -> NDArray:
    values = as_numbers(name, values)
    return values.cpu().numpy() if isinstance(values, Tensor) else values[:]


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=100, layout="constrained")


def pixels(figure: "Figure") -> Tensor:
    """The figure as `(3, H, W)` uint8."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return torch.from_numpy(np.array(canvas.buffer_rgba())).permute(2, 0, 1)[:3]


def class_colors(count: int) -> NDArray:
    """`(count, 4)` RGBA, as distinct as so many colours can be."""
    from matplotlib import colormaps

    if count > 20:
        return colormaps["turbo"](np.arange(count) * 0.618034 % 1)
    return colormaps["tab10" if count <= 10 else "tab20"](np.arange(count))


def centres(lattice: Lattice) -> Tensor:
    """The units' `(x, y)` in a plot, `(K, 2)`."""
    return lattice.positions(torch.empty(0, dtype=torch.float64, device="cpu")).flip(1)


def draw_cells(ax: "Axes", lattice: Lattice, size: Tensor | None = None, **style: Any) -> "PolyCollection":
    """Draw a cell for each unit, row 0 on top, each shrunk by its `size`. A graph's edges are drawn too."""
    from matplotlib.collections import LineCollection, PolyCollection

    at, corners = centres(lattice), cell_corners(lattice)
    outline = at[:, None] + corners
    polygons = outline if size is None else at[:, None] + corners * size.cpu()[:, None, None]
    style = {"edgecolors": "face", "linewidths": 0.3, **style}
    cells = PolyCollection(polygons.numpy(), **style)  # type: ignore[arg-type]
    ax.add_collection(cells, autolim=False)
    if _shows_edges(lattice) and size is None:
        edges = at[lattice.drawn_links()].numpy()
        thin = min(1, 300 / len(at))  # In a large graph, full lines would hide the small discs' colours.
        links = LineCollection(list(edges), colors="0.6", linewidths=0.6 * thin, zorder=0)
        ax.add_collection(links, autolim=False)
        cells.set_linewidth(style["linewidths"] * thin)
        if style["edgecolors"] == "face":  # a pale disc would vanish on the white page
            cells.set_edgecolor("0.6")
    (left, top), (right, bottom) = outline.amin((0, 1)).tolist(), outline.amax((0, 1)).tolist()
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal", xticks=[], yticks=[], frame_on=False)
    return cells


def draw_borders(ax: "Axes", lattice: Lattice, labels: NDArray) -> None:
    """On a grid, draw the sides that separate cells with different labels."""
    from matplotlib.collections import LineCollection

    if isinstance(lattice, Grid):
        links = lattice.links(CPU).numpy()
        first, second = centres(lattice).numpy()[links[np.not_equal(*labels[links.T])].T]
        half_side = (second - first)[:, ::-1] * [1, -1] / (2 if lattice.topology == "rect" else math.sqrt(12))
        sides = (first + second)[:, None] / 2 + half_side[:, None] * [[1], [-1]]
        touching = np.linalg.norm(second - first, axis=1) < 1.01  # a periodic grid also links opposite edges
        ax.add_collection(LineCollection(list(sides[touching]), colors="black", linewidths=1), autolim=False)


def _shows_edges(lattice: Lattice) -> bool:
    return not isinstance(lattice, Grid | Sphere)


def cell_corners(lattice: Lattice) -> Tensor:
    """The cells' corners relative to their centres: squares, hexagons, or discs clipped where they meet."""
    at = centres(lattice)
    sides = {"rect": 4, "hex": 6}[lattice.topology] if isinstance(lattice, Grid) else 48
    angle = (2 * torch.arange(sides, device="cpu") + 1).to(at) * (math.pi / sides)
    directions = torch.stack([angle.cos(), angle.sin()], 1)
    if isinstance(lattice, Grid):
        return directions / (2 * math.cos(math.pi / sides))
    offsets = at[nearest(at, at, min(len(at), 12))] - at[:, None]
    along = offsets @ directions.T
    to_bisectors = (offsets.square().sum(2, keepdim=True) / (2 * along)).where(along > 0, torch.inf)
    return directions * to_bisectors.amin(1).clamp(max=0.33 if _shows_edges(lattice) else 0.8)[..., None]
