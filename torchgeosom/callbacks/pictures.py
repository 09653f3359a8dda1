"""The pictures of a run, each `(3, H, W)` uint8."""

import torch
from torch import Tensor

from ..analysis import plot_graph, plot_hits, plot_u_matrix
from ..analysis.drawing import new_figure, pixels
from ..image.color import luv_to_rgb, to_uint8, visible
from ..lattice import Lattice
from ..maps import Map

_LONGEST_SIDE = 1024
_PALETTE_WIDTH = 512


def side_by_side(original: Tensor, result: Tensor) -> Tensor:
    stride = -(-max(original.shape[1:]) // _LONGEST_SIDE)
    left, right = (
        to_uint8(visible(image[:, ::stride, ::stride])).expand(3, -1, -1) for image in (original, result)
    )
    return torch.cat([left, left.new_full((3, left.shape[1], 8), 255), right], 2)


def swatches(palette: Tensor, lattice: Lattice) -> Tensor:
    """The palette, laid out as the units are."""
    rows, columns = lattice.shape
    grid = to_uint8(visible(palette.T)).expand(3, -1).unflatten(1, (rows, columns))
    width = max(1, _PALETTE_WIDTH // columns)
    return grid.repeat_interleave(64 if rows == 1 else width, 1).repeat_interleave(width, 2)


def u_matrix(som: Map, x: Tensor, weight: Tensor) -> Tensor:
    """The U-matrix beside the hits."""
    figure = new_figure(11, 4.5)
    left, right = figure.subplots(1, 2)
    plot_u_matrix(som, ax=left)
    plot_hits(som, x, weight, ax=right).set_title("share of the rows")
    return pixels(figure)


def cloud(som: Map, x: Tensor, is_luv: bool) -> Tensor:
    """The data with the graph and the units: colours from two sides, other data by its first two features."""
    figure = new_figure(11, 5) if is_luv else new_figure(7, 6)
    if is_luv:
        colors, unit_colors = luv_to_rgb(x), luv_to_rgb(som.weight)
        for ax, view in zip(figure.subplots(1, 2), [(1, 2), (1, 0)], strict=True):
            plot_graph(som, x, features=view, colors=colors, unit_colors=unit_colors, ax=ax)
            ax.set(xlabel="u*", ylabel="v*" if view[1] else "L*", facecolor="0.93")
    else:
        plot_graph(som, x, ax=figure.subplots()).set(xlabel="feature 0", ylabel="feature 1")
    return pixels(figure)
