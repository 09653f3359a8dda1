"""The pictures of a map in training."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..analysis import plot_graph, plot_hierarchy, plot_hits, plot_positions, plot_u_matrix
from ..analysis.drawing import new_figure, pixels
from ..geometry import Geodesic
from ..geometry.vertices import NearestVertex
from ..lattice import Grid
from ..maps import GHSOM, EmbeddingSOM
from ..maps.codebook import Codebook
from .image_pictures import as_picture, heat_map
from .probe import Probe

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from PIL.Image import Image


def of_map(som: Codebook, probe: Probe, quick: bool) -> dict[str, "Image"]:
    """The pictures of a map as it stands, by tag. `quick` draws a grid of squares without matplotlib."""
    if quick and isinstance(som.lattice, Grid) and som.lattice.topology == "rect":
        return {
            "map/u_matrix": heat_map(som.u_matrix(), som.lattice.shape, "U-matrix"),
            "map/hits": heat_map(som.hits(probe.x, probe.weight), som.lattice.shape, "share of the rows"),
        }
    drawn = {
        "map/u_matrix": _plotted(plot_u_matrix, som),
        "map/hits": _plotted(plot_hits, som, probe.x, probe.weight, title="share of the rows"),
    }
    if probe.shows_rows(som):
        drawn["map/positions"] = _plotted(plot_positions, som, probe.x, probe.labels)
    if isinstance(som, GHSOM):
        drawn["map/hierarchy"] = _plotted(plot_hierarchy, som, probe.x)
    has_graph = isinstance(som.geometry, Geodesic | NearestVertex) or hasattr(som, "edges")
    if has_graph and not isinstance(som, EmbeddingSOM) and som.weight.shape[1] > 1:
        drawn["map/graph"] = _plotted(plot_graph, som, probe.x)
    return drawn


def _plotted(plot: Callable[..., "Axes"], *args: Any, **look: Any) -> "Image":
    """Draw a plot at the size of a TensorBoard card, since shrinking a larger one would blur its text."""
    figure = new_figure(4.2, 2.9)
    plot(*args, ax=figure.subplots()).set(**look)
    return as_picture(pixels(figure))
