"""Plots in the data's space. Like all plots, they take and return axes, and import matplotlib on use."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..maps import GeodesicSOM
from ..samples import ArrayLike, Samples
from .drawing import given_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_graph(
    som: GeodesicSOM,
    x: ArrayLike,
    *,
    features: tuple[int, int] = (0, 1),
    colors: Tensor | None = None,
    unit_colors: Tensor | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the data, the graph through it, and the units joined as on their lattice.

    Args:
        som: A fitted map.
        x: The points to draw, `(N, D)`.
        features: The two columns to show.
        colors: The points' RGB, `(N, 3)` in [0, 1]. By default they are coloured by their winners.
        unit_colors: The units' RGB, `(K, 3)`.
        ax: Where to draw. By default, a new pyplot figure.
    """
    from matplotlib import colormaps
    from matplotlib.collections import LineCollection

    ax = given_or_new(ax)

    def project(points: Tensor) -> Any:
        return points[..., list(features)].cpu().numpy()

    cycle = colormaps["tab10"]
    shades = cycle(som.predict(x).flatten().cpu().numpy() % 10) if colors is None else colors.cpu().numpy()
    units = torch.arange(len(som.weight), device=som.device)
    fills = cycle(units.cpu().numpy() % 10) if unit_colors is None else unit_colors.cpu().numpy()
    links = som.lattice.links(som.device)

    cloud = Samples(x, som.weight, features=som.weight.shape[1]).whole()
    across, up = project(cloud).T
    ax.scatter(across, up, c=shades, s=7, linewidths=0, zorder=1)
    edges = project(som.graph.vertices[som.graph.edges])
    ax.add_collection(LineCollection(edges, colors="black", linewidths=0.4, alpha=0.25, zorder=2))
    ax.add_collection(LineCollection(project(som.weight[links]), colors="black", linewidths=1.2, zorder=3))
    size = min(130, max(15, 2000 / len(units)))
    across, up = project(som.weight).T
    ax.scatter(across, up, c=fills, s=size, edgecolors="black", linewidths=1.2, zorder=4)
    ax.set_aspect("equal", adjustable="datalim")
    return ax
