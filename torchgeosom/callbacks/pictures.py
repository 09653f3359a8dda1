"""The pictures of a run, each `(3, H, W)` uint8."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..analysis import plot_graph, plot_hierarchy, plot_hits, plot_u_matrix
from ..analysis.drawing import new_figure, pixels
from ..geometry import Geodesic
from ..geometry.vertices import NearestVertex
from ..image.color import luv_to_rgb, to_uint8, visible
from ..image.results import ImageCallback
from ..lattice import Lattice
from ..maps import GHSOM
from ..maps.codebook import Codebook
from .probe import Probe

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LONGEST_SIDE = 1024
_PALETTE_WIDTH = 512


def of_map(som: Codebook, probe: Probe, subject: ImageCallback | None) -> dict[str, Tensor]:
    """Every picture of a map as it stands, by tag. `subject` is the image that it is trained on, if any."""
    drawn = {
        "map/u_matrix": _plotted(plot_u_matrix, som),
        "map/hits": _plotted(plot_hits, som, probe.x, probe.weight, look={"title": "share of the rows"}),
    }
    if subject is not None:
        result, palette = subject(som)
        drawn["image/original_and_result"] = side_by_side(subject.image, result)
        drawn["image/palette"] = swatches(palette, som.lattice)
    if isinstance(som, GHSOM):
        drawn["map/hierarchy"] = _plotted(plot_hierarchy, som, probe.x)
    has_graph = isinstance(som.geometry, Geodesic | NearestVertex) or hasattr(som, "edges")
    if has_graph and subject is not None and subject.luv:
        colors = {"colors": luv_to_rgb(probe.x.rows), "unit_colors": luv_to_rgb(som.weight)}
        for tag, feature, name in ("map/graph", 2, "v*"), ("map/graph_lightness", 0, "L*"):
            look = {"xlabel": "u*", "ylabel": name, "facecolor": "0.93"}
            drawn[tag] = _plotted(plot_graph, som, probe.x, features=(1, feature), look=look, **colors)
    elif has_graph and som.weight.shape[1] > 1:
        drawn["map/graph"] = _plotted(plot_graph, som, probe.x)
    return drawn


def side_by_side(original: Tensor, result: Tensor) -> Tensor:
    stride = -(-max(original.shape[1:]) // _LONGEST_SIDE)
    left, right = (
        to_uint8(visible(image[:, ::stride, ::stride])).expand(3, -1, -1) for image in (original, result)
    )
    return torch.cat([left, left.new_full((3, left.shape[1], 8), 255), right], 2)


def swatches(palette: Tensor, lattice: Lattice) -> Tensor:
    """The palette as a picture: in the lattice's shape if it has a colour per unit, and otherwise a row."""
    rows, columns = lattice.shape if len(palette) == len(lattice) else (1, len(palette))
    grid = to_uint8(visible(palette.T)).expand(3, -1).unflatten(1, (rows, columns))
    width = max(1, _PALETTE_WIDTH // columns)
    return grid.repeat_interleave(64 if rows == 1 else width, 1).repeat_interleave(width, 2)


def _plotted(
    plot: Callable[..., "Axes"], *args: Any, look: dict[str, Any] | None = None, **options: Any
) -> Tensor:
    """Draw a plot at the size of a TensorBoard card, since shrinking a larger one would blur its text."""
    figure = new_figure(4.2, 2.9)
    plot(*args, ax=figure.subplots(), **options).set(**look or {})
    return pixels(figure)
