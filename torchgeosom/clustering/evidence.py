"""The measures by which a split of a hierarchy is judged."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..ops import cell_sums
from ..ops.sums.cells import cumsum, segment_min
from .neighbors import RowGraph
from .tree import Tree
from .valleys import valley_depths


class Evidence(NamedTuple):
    """The measures of a split into two groups. The same fields hold each measure's weight in the score.

    Attributes:
        conductance: The log of the link weight that is cut, divided by the groups' volumes.
        modularity: The log of the number of links that are cut, divided by that number in a random graph.
        curvature: The log of the data's number of axes divided by its intrinsic dimension. It is large for
            curved data, whose true clusters have more links between them.
        valley: The log of the lowest density on a line between the groups, divided by the lower peak.
        prominence: How far the lower density peak rises above the saddle between them, in standard errors.
        bottleneck: The log of the share of links that this split cuts, minus the lowest such log for the
            splits of its two groups. It is negative if this split cuts a smaller share than both of those.
        inverse_size: One over the square root of the smaller group's number of rows.
        gap_above: Sort all splits by the log of the share of links that they cut. This is the widest gap
            between consecutive values, up to this split's own. A split that comes after a wide gap is
            probably not a real one.
        few_rows: exp(-N / 50) for N rows in all. A small sample has wide gaps by chance.
    """

    bias: float = 1
    conductance: float = 0
    modularity: float = 0
    curvature: float = 0
    valley: float = 0
    prominence: float = 0
    bottleneck: float = 0
    inverse_size: float = 0
    gap_above: float = 0
    few_rows: float = 0


class Split(NamedTuple):
    """The cells `start` to `middle` against those from `middle` to `stop`, in the tree's order."""

    start: int
    middle: int
    stop: int


def measure(graph: RowGraph, tree: Tree, places: list[int], splits: list[Split]) -> Tensor:
    """A row of `Evidence` for each split, where cell i is the rows from `places[i]` in the tree's order."""
    count, (rows, links), cell = len(places) - 1, graph.links.shape, tree.cut(len(places) - 1)
    neighbors = min(graph.near.shape[1], max(4, round(math.sqrt(rows) / 1.5)))
    log_mass = ((graph.mass + graph.mass[graph.near[:, :neighbors]].sum(1)) / (neighbors + 1)).log()
    dimension, log_density = _dimension_and_log_density(graph, neighbors, log_mass)

    # A link between two cells is cut by exactly one split: the one that parts those cells.
    split_between = torch.full((count, count), len(splits), device=cell.device)
    for index, (start, middle, stop) in enumerate(splits):
        split_between[start:middle, middle:stop] = index
    ends = cell[graph.edges]
    cut_by = split_between[ends.amin(1), ends.amax(1)]
    cut, crossings = (
        cell_sums(weights, cut_by, len(splits) + 1)[:-1]
        for weights in (graph.weights, torch.ones_like(graph.weights))
    )
    along_links = log_mass[:, None] - dimension * graph.lengths.log()
    saddles = log_density[graph.edges].amin(1).minimum(along_links.flatten())
    saddle = -segment_min(-saddles, cut_by, len(splits) + 1)[:-1].where(crossings > 0, torch.inf)

    bounds = cell.new_tensor(splits)  # (S, 3)
    cells = torch.arange(count, device=cell.device)
    inside = (bounds[:, :2, None] <= cells) & (cells < bounds[:, 1:, None])  # (S, 2, cells)
    sizes = cell.new_tensor(places)[bounds].diff().double()
    volumes = inside.double() @ cell_sums(graph.volumes, cell, count)
    peaks = (-segment_min(-log_density, cell, count)).where(inside, -torch.inf).amax(2)
    # Links are counted here. By their weight, a chance gap in a thin curve would look like a clean cut.
    share_cut = ((crossings + 0.3) / links * sizes.reciprocal().sum(1)).log()
    own = dict(zip(((start, stop) for start, _, stop in splits), share_cut.tolist(), strict=True))
    inner = [min(own.get((start, middle), 0), own.get((middle, stop), 0)) for start, middle, stop in splits]
    columns = {
        "bias": torch.ones_like(cut),
        "conductance": (cut * volumes.reciprocal().sum(1) + 1e-4).log(),
        "valley": valley_depths(graph.x[tree.order], graph.mass[tree.order], places, bounds),
        "modularity": ((crossings + 1) * rows / (links * sizes.prod(1))).log().clamp(min=-3),
        "curvature": torch.full_like(cut, math.log(max(_spanned_axes(graph.x) / dimension, 1))),
        "prominence": ((peaks.amin(1) - saddle) * math.sqrt(neighbors)).clamp(-2, 12),
        "bottleneck": share_cut - cut.new_tensor(inner),
        "inverse_size": sizes.amin(1).rsqrt(),
        "few_rows": torch.full_like(cut, math.exp(-rows / 50)),
        "gap_above": _gap_above(share_cut, sizes.amin(1) >= max(5, rows / 300)),
    }
    return torch.stack([columns[name].double() for name in Evidence._fields], 1)


def _dimension_and_log_density(graph: RowGraph, neighbors: int, log_mass: Tensor) -> tuple[float, Tensor]:
    """The intrinsic dimension (Levina and Bickel 2004), and each row's smoothed kNN log-density."""
    distances = graph.distances[:, :neighbors]
    mean_log_ratio = float((distances[:, -1:] / distances[:, :-1]).log().mean().nan_to_num())
    dimension = 1 / max(mean_log_ratio, 1 / graph.x.shape[1])
    log_density = log_mass - dimension / 2 * distances.square().mean(1).log()
    nearest = graph.near[:, :10]
    return dimension, (log_density + log_density[nearest].sum(1)) / (1 + nearest.shape[1])


def _spanned_axes(x: Tensor) -> int:
    """How many principal axes hold 99% of the variance."""
    variances = torch.linalg.eigvalsh(x.double().T.cov().view(x.shape[1], -1))
    return int((cumsum(variances) > 0.01 * variances.sum()).sum())


def _gap_above(levels: Tensor, large: Tensor) -> Tensor:
    ordered = (levels[large] if large.sum() > 2 else levels).sort().values
    widest = ordered.diff(prepend=ordered[:1]).cummax(0).values
    return widest[torch.searchsorted(ordered, levels).clamp(max=len(ordered) - 1)]
