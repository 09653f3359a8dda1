"""The measures by which a split of a hierarchy is judged."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..ops import cell_sums
from ..ops.sums.cells import cumsum, segment_min
from .neighbors import NeighborGraph
from .tree import Tree

_VALLEY_POINTS = 13  # at which the density is taken, between two groups' medians
_VALLEY_ROWS = 1000  # of each group: more give a steadier valley, and take longer


class Evidence(NamedTuple):
    """What is known of a split into two groups. As weights, how much each measure counts in its score."""

    bias: float = 1
    conductance: float = 0  # the log of the weight that is cut, over the groups' volumes
    modularity: float = 0  # the log of the links that are cut, over those that a random graph would have
    curvature: float = 0  # the log of the data's axes over its intrinsic dimension: curved data has weak cuts
    valley: float = 0  # the log of the lowest density between them on their discriminant, over the lower peak
    prominence: float = 0  # of the lower density peak above the saddle between them, in standard errors
    bottleneck: float = 0  # the log of the share of links that are cut, over that of either group's own split
    inverse_size: float = 0  # 1 / sqrt of the smaller group's rows
    gap_above: float = 0  # the widest step in that log share among the cleaner splits


class Split(NamedTuple):
    """The cells `start` to `middle` against those from `middle` to `stop`, in the tree's order."""

    start: int
    middle: int
    stop: int


def measure(graph: NeighborGraph, tree: Tree, places: list[int], splits: list[Split]) -> Tensor:
    """A row of `Evidence` for each split, where cell i is the rows from `places[i]` in the tree's order."""
    count, (rows, links), cell = len(places) - 1, graph.links.shape, tree.cut(len(places) - 1)
    neighbors = min(graph.near.shape[1], max(4, round(math.sqrt(rows) / 1.5)))
    log_mass = ((graph.mass + graph.mass[graph.near[:, :neighbors]].sum(1)) / (neighbors + 1)).log()
    dimension, log_density = _dimension_and_log_density(graph, neighbors, log_mass)

    # Each link is cut by exactly one split, or by none: that of the highest border between its ends' cells.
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
    # Links are counted here, and not weighed: along a thin curve, a chance gap has next to no weight.
    share_cut = ((crossings + 0.3) / links * sizes.reciprocal().sum(1)).log()
    own = dict(zip(((start, stop) for start, _, stop in splits), share_cut.tolist(), strict=True))
    inner = [min(own.get((start, middle), 0), own.get((middle, stop), 0)) for start, middle, stop in splits]
    x, mass = graph.x[tree.order], graph.mass[tree.order]
    columns = {
        "bias": torch.ones_like(cut),
        "conductance": (cut * volumes.reciprocal().sum(1) + 1e-4).log(),
        "valley": torch.stack([_valley(x, mass, *(places[at] for at in split)) for split in splits]),
        "modularity": ((crossings + 1) * rows / (links * sizes.prod(1))).log().clamp(min=-3),
        "curvature": torch.full_like(cut, math.log(max(_spanned_axes(graph.x) / dimension, 1))),
        "prominence": ((peaks.amin(1) - saddle) * math.sqrt(neighbors)).clamp(-2, 12),
        "bottleneck": share_cut - cut.new_tensor(inner),
        "inverse_size": sizes.amin(1).rsqrt(),
        "gap_above": _gap_above(share_cut, sizes.amin(1) >= max(5, rows / 300)),
    }
    return torch.stack([columns[name].double() for name in Evidence._fields], 1)


def _dimension_and_log_density(
    graph: NeighborGraph, neighbors: int, log_mass: Tensor
) -> tuple[float, Tensor]:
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


def _valley(x: Tensor, mass: Tensor, start: int, middle: int, stop: int) -> Tensor:
    """The depth of the valley between two groups, along their regularized Fisher discriminant."""
    step = 1 + min(middle - start, stop - middle) // _VALLEY_ROWS
    a, b = x[start:middle:step].double(), x[middle:stop:step].double()
    mean_a, mean_b = a.mean(0), b.mean(0)
    centred = torch.cat([a - mean_a, b - mean_b])
    scatter = centred.T @ centred
    scatter.diagonal().add_(5 * scatter.trace() / len(centred) + 1e-24)
    direction = torch.linalg.solve_ex(scatter, mean_a - mean_b).result
    a, b = a @ direction, b @ direction

    places = torch.linspace(0, 1, _VALLEY_POINTS, dtype=a.dtype, device=a.device)
    places = b.median().lerp(a.median(), places)
    width = 0.45 * (centred @ direction).square().mean().sqrt() + 1e-300
    weight = torch.cat([mass[start:middle:step], mass[middle:stop:step]]).double()
    offsets = (places[:, None] - torch.cat([a, b])) / width
    density = offsets.square_().clamp_(max=99).div_(-2).exp_() @ weight
    rim = density.cummax(0).values.minimum(density.flip(0).cummax(0).values.flip(0))
    deepest = (rim.sqrt() - density.sqrt()).argmax()
    return ((density + 1) / (rim + 1)).take(deepest).log().clamp(min=-3)
