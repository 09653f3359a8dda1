"""The final partition: the graph's clusters, unless Gaussians describe the data better."""

from typing import Literal

import torch
from torch import Tensor

from .. import metrics
from ..data.randomness import Random
from ..geometry.cmeans import best_k_means
from .mixture import Mixture
from .neighbors import NeighborGraph
from .preprocessing import MANY_AXES

Method = Literal["graph", "gaussian"]

# The graph's partition is fitted to the very links that are cut, so a mixture's vote counts this much more.
_GAUSSIAN_BONUS = 1.6


def best_partition(graph: NeighborGraph, labels: Tensor, count: int, random: Random) -> tuple[Tensor, Method]:
    """Choose among the graph's `labels`, and Gaussian mixtures that start from them and from k-means.

    The one that agrees best with all three wins, where each counts by the inverse of its normalized cut. So a
    clean cut decides alone, and where clusters overlap, two mixtures that agree outvote the graph.
    """
    if not 1 < count < len(graph.x):
        return labels, "graph"
    candidates = [graph.refine(labels, count)]
    if graph.x.shape[1] > MANY_AXES or graph.normalized_cut(candidates[0], count) < 1e-3:
        return candidates[0], "graph"
    x, weight = graph.x, graph.mass / graph.mass.sum()
    for start in candidates[0], best_k_means(x, weight, count, random):
        with torch.device(x.device):
            mixture = Mixture()
        found = mixture.fit(x, weight, start, count)(x)
        if len(found.unique()) == count:
            candidates.append(found)
    votes = torch.stack([1 / (graph.normalized_cut(found, count) + 1e-3) for found in candidates])
    votes[1:] *= _GAUSSIAN_BONUS
    agreement = torch.stack([metrics.ari(a, b) for a in candidates for b in candidates]).view(len(votes), -1)
    best = int((agreement @ votes).argmax())
    return candidates[best], "gaussian" if best else "graph"
