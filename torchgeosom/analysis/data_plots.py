"""Plots in the data's space. Like all plots, they take and return axes, and import matplotlib on use."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..data.arrays import ArrayLike
from ..data.randomness import Random
from ..geometry import Geodesic
from ..maps import GeodesicSOM
from ..maps.codebook import Codebook
from ..ops.statistics import principal_axes
from .drawing import given_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_graph(
    som: Codebook,
    x: ArrayLike,
    *,
    features: tuple[int, int] | None = None,
    colors: Tensor | None = None,
    unit_colors: Tensor | None = None,
    links: bool = True,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the data, a geodesic map's graph through it, and the units joined as on their lattice.

    Args:
        som: A fitted map.
        x: The points to draw, `(N, D)`.
        features: The two columns to show. By default, wider data is drawn in its two principal axes.
        colors: The points' RGB, `(N, 3)` in [0, 1]. By default they are coloured by their BMUs.
        unit_colors: The units' RGB, `(K, 3)`.
        links: Whether to join the units.
        ax: Where to draw. By default, a new pyplot figure.

    Example:
        >>> x = torch.rand(200, 2)
        >>> ax = plot_graph(GeodesicSOM(4, vertices=20).fit(x), x)
    """
    from matplotlib import colormaps
    from matplotlib.collections import LineCollection

    ax = given_or_new(ax)
    cloud, bmus = som._complete_rows(x)
    bmus = bmus[bmus >= 0]
    axes, names = _plane(cloud, features)

    def project(points: Tensor) -> Any:
        return (points.detach().double().nan_to_num() @ axes).cpu().numpy()

    cycle = colormaps["tab10"]
    shades = cycle(bmus.cpu().numpy() % 10) if colors is None else colors.cpu().numpy()
    units = torch.arange(len(som.weight), device=som.device)
    fills = cycle(units.cpu().numpy() % 10) if unit_colors is None else unit_colors.cpu().numpy()
    joined = som.lattice.links(som.device) if links else units.new_empty(0, 2)

    across, up = project(cloud).T
    ax.scatter(across, up, c=shades, s=7, linewidths=0, zorder=1)
    if isinstance(geometry := som.geometry, Geodesic):
        edges = project(geometry.graph.vertices[geometry.graph.edges])
        ax.add_collection(LineCollection(edges, colors="black", linewidths=0.4, alpha=0.25, zorder=2))
    ax.add_collection(LineCollection(project(som.weight[joined]), colors="black", linewidths=1.2, zorder=3))
    size = min(130, max(15, 2000 / len(units)))
    across, up = project(som.weight).T
    ax.scatter(across, up, c=fills, s=size, edgecolors="black", linewidths=1.2, zorder=4)
    ax.set_aspect("equal", adjustable="datalim")
    ax.set(xlabel=names[0], ylabel=names[1])
    return ax


def _plane(x: Tensor, features: tuple[int, int] | None) -> tuple[Tensor, list[str]]:
    """The two directions to draw along, `(D, 2)` in float64, and their names."""
    if features is None and x.shape[1] > 2:
        sketch = Random(0, x.device).normal(x.shape[1], min(x.shape[1], 12), dtype=torch.float64)
        axes = principal_axes(x.double() - x.double().mean(0), sketch)[1][:, :2]
        return axes, ["principal axis 1", "principal axis 2"]
    features = features or (0, 1)
    columns = torch.arange(x.shape[1], device=x.device)
    return (columns[:, None] == columns[list(features)]).double(), [f"feature {at}" for at in features]


def plot_geodesic(
    som: GeodesicSOM, x: ArrayLike, a: ArrayLike, b: ArrayLike, *, ax: "Axes | None" = None
) -> "Axes":
    """For a map of two features: `plot_graph` over the density, with the geodesic from `a` to `b`.

    Example:
        >>> x = torch.rand(200, 2)
        >>> ax = plot_geodesic(GeodesicSOM(4, vertices=20).fit(x), x, x[0], x[1])
    """
    if som.weight.shape[1] != 2:
        raise ValueError(f"a density can be drawn for 2 features, and this map has {som.weight.shape[1]}")
    ax = plot_graph(som, x, links=False, ax=ax)
    graph = som.graph
    low, high = graph.vertices.aminmax(dim=0)
    steps = torch.linspace(-0.15, 1.15, 200, device=som.device).to(low)
    across, up = (low + steps[:, None] * (high - low)).T
    height = som.density.log_prob(torch.cartesian_prod(up, across).flip(1)).view(200, 200)
    levels = float(height.max()) + torch.linspace(-7, 0, 8, device="cpu")
    grid = (values.cpu().numpy() for values in (across, up, height))
    ax.contourf(*grid, levels.numpy(), cmap="Greys", alpha=0.35, zorder=0)
    path = som._encoded(graph.path(a, b), missing=False).cpu().numpy()
    ax.plot(*path.T, color="crimson", linewidth=2.5, marker="o", markevery=[0, -1], zorder=5)
    return ax
