"""Trajectories: the distance along the data from a root, as a pseudotime, and the branches on the way."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import checks
from ..data.arrays import ArrayLike
from ..geometry import Diffusion, Geodesic
from ..geometry.geodesic.graph import GeodesicGraph
from ..geometry.neighbors import Memberships
from ..maps import GeodesicSOM
from ..ops import floyd_warshall, nearest, shortest_paths
from ..ops.merge_tree import merge_tree
from ..ops.runtime import no_autocast_no_compile
from ..ops.sums.cells import cumsum
from .drawing import class_colors, given_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Trajectory(NamedTuple):
    """Rows on a tree of branches. Branch 0 starts at the root, and each fork ends one and starts others."""

    pseudotime: Tensor  # (*,): each row's distance from the root along the data
    branch: Tensor  # (*,) int64
    parents: list[int]  # for each branch, the one that it forks from; -1 for the first


@no_autocast_no_compile
@torch.no_grad()
def trajectory(som: GeodesicSOM, x: ArrayLike, root: ArrayLike, *, least_branch: float = 0.15) -> Trajectory:
    """Order rows along the data, such as cells by their development.

    The pseudotime is the Euclidean length of the geodesic from the root, so it grows as evenly through thin
    data as through dense data. A row's pseudotime is interpolated from its nearest vertices, so the row's own
    noise does not lengthen it. A branch forks at the pseudotime beyond which its rows fall into disconnected
    parts.

    Args:
        som: A map that was fitted on the rows. Its size does not matter.
        x: The rows, `(*, D)`.
        root: The starting point, `(D,)`, such as a row that is known to be early.
        least_branch: The shortest branch that counts, as a share of the longest pseudotime.

    Example:
        >>> x = (torch.linspace(0, 1, 500)[:, None, None] * torch.eye(3)).flatten(0, 1)  # three arms
        >>> x += 0.01 * torch.randn(x.shape)
        >>> trajectory(GeodesicSOM((8, 8)).fit(x), x, root=[1.0, 0, 0]).parents
        [-1, 0, 0]
    """
    checks.number("least_branch", least_branch, high=1)
    data, start, geometry = som._samples(x), som._samples(root).whole(), som.geometry
    if len(start) != 1 or not isinstance(geometry, Geodesic | Diffusion):
        raise ValueError("a trajectory needs a geodesic map, and one point as its root")
    graph, mass = geometry.graph, geometry.support.mass
    coordinates, vertices = graph.coordinates or torch.nn.Identity(), graph.router.vertices
    times = _times(graph, int(nearest(coordinates(start), vertices)))
    ordered, order = times.sort()
    longest = float(ordered[cumsum(mass[order]) < 0.99 * mass.sum()][-1:].sum())
    # A stray row far beyond the rest would join the tips of the branches, so it counts as lying at the root.
    branches, parents = _branches(graph, times.where(times < 1.5 * longest, 0), least_branch * longest)

    def place(rows: Tensor) -> Tensor:
        near = Memberships.of(coordinates(rows), vertices)
        return torch.cat([near.interpolate(times[:, None]), branches[near.vertices[:, :1]]], 1)

    pseudotime, branch = data.map(place, data.dtype, 2).unbind(-1)
    return Trajectory(pseudotime, branch.long(), parents)


def _times(graph: GeodesicGraph, root: int) -> Tensor:
    """The Euclidean length of each vertex's geodesic from the vertex `root`, in the graph's coordinates."""
    vertices, (a, b) = graph.router.vertices, graph.edges.T
    # One short cut would misplace all that lies beyond it, so the cost of each unit of length is squared.
    costs = graph.lengths.double().square() / (vertices[a] - vertices[b]).norm(dim=1).clamp(min=1e-30)
    weights = torch.full_like(graph.distances, torch.inf, dtype=costs.dtype)
    weights[a, b] = weights[b, a] = costs
    paths = shortest_paths(
        weights, floyd_warshall(weights), root, torch.arange(len(weights), device=a.device)
    )
    steps = (vertices[paths[:, step + 1]] - vertices[paths[:, step]] for step in range(paths.shape[1] - 1))
    return sum((step.norm(dim=1) for step in steps), torch.zeros_like(vertices[:, 0]))


def _branches(graph: GeodesicGraph, times: Tensor, least: float) -> tuple[Tensor, list[int]]:
    """Each vertex's branch, and each branch's parent.

    The vertices are added from the latest time back to the root, so each tip starts a connected part. Parts
    that are both longer than `least` when they meet are branches. A shorter part is noise, and belongs to the
    one that it meets.
    """
    # An edge that costs far more than a detour is a short cut across a gap, and joins nothing.
    a, b = graph.edges[graph.lengths <= 3 * graph.distances[*graph.edges.T]].T
    levels, order = times[a].minimum(times[b]).sort(descending=True)
    time = times.tolist()
    edges = zip(a[order].tolist(), b[order].tolist(), levels.tolist(), strict=True)
    members = {vertex: [vertex] for vertex in range(len(time))}  # those of each part's unfinished branch
    children: dict[int, list[int]] = {vertex: [] for vertex in members}
    finished: list[tuple[list[int], list[int]]] = []
    for absorbed, kept, level, _ in merge_tree(edges, [-value for value in time]):
        if time[absorbed] - level > least:
            for part in kept, absorbed:
                finished.append((members[part], children[part]))
            members[kept], children[kept] = [], [len(finished) - 2, len(finished) - 1]
        else:
            members[kept] += members[absorbed]
        del members[absorbed]
    (last,) = members
    finished.append((members[last], children[last]))

    # The sweep ended at the root, so the numbers are reversed.
    branches, parents = np.zeros(len(time)), [-1] * len(finished)
    for number, (own, forks) in enumerate(reversed(finished)):
        branches[own] = number
        for fork in forks:
            parents[len(finished) - 1 - fork] = number
    return times.new_tensor(branches), parents


def plot_trajectory(
    found: Trajectory, labels: ArrayLike | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Draw the rows by their pseudotime, with a lane for each branch. `labels` `(*,)` colour them.

    Example:
        >>> x = torch.linspace(0, 1, 200)[:, None] + 0.01 * torch.randn(200, 2)
        >>> ax = plot_trajectory(trajectory(GeodesicSOM(4, vertices=30).fit(x), x, root=x[0]))
    """
    ax = given_or_new(ax, (8, 4))
    time, branch = (field.flatten().cpu().numpy() for field in found[:2])
    lanes = _lanes(found.parents)
    for number, parent in enumerate(found.parents):
        if len(own := time[branch == number]):
            first, last = np.quantile(own, [0.01, 0.99])
            origin = lanes[number if parent < 0 else parent]
            ax.plot([first, first, last], [origin, lanes[number], lanes[number]], color="0.2", linewidth=1.2)
    labels = labels.cpu() if isinstance(labels, Tensor) else labels
    values = branch if labels is None else np.ravel(labels)
    names, classes = np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)
    height = lanes[branch] + np.random.default_rng(0).uniform(-0.3, 0.3, len(branch))
    for index, (name, color) in enumerate(zip(names, class_colors(len(names)), strict=True)):
        own = classes == index
        ax.scatter(
            time[own], height[own], s=6, color=color, linewidths=0, label=str(name).replace("$", r"\$")
        )
    ax.legend(
        title="branch" if labels is None else None,
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        markerscale=3,
        frameon=False,
        ncols=1 + len(names) // 16,
    )
    ax.set(xlabel="pseudotime", yticks=[])
    ax.spines[["left", "top", "right"]].set_visible(False)
    return ax


def _lanes(parents: list[int]) -> np.ndarray:
    """Each branch's height: the tips are one apart, and any other branch lies midway between its forks."""
    lanes, tips = np.zeros(len(parents)), iter(range(len(parents)))

    def place(branch: int) -> float:
        forks = [place(fork) for fork, parent in enumerate(parents) if parent == branch]
        lanes[branch] = np.mean(forks) if forks else next(tips)
        return lanes[branch]

    place(0)
    return lanes
