"""The final partition: the graph's clusters, unless Gaussians describe the data better."""

import math
from itertools import combinations
from typing import Literal

import torch
from torch import Tensor

from .. import metrics
from ..data.randomness import Random
from ..geometry.cmeans import best_k_means
from .mixture import Mixture, shared_covariance_labels
from .neighbors import RowGraph
from .preprocessing import MANY_AXES
from .sample import Sample

Method = Literal["graph", "gaussian"]

# The graph's partition is fitted to the very links that are cut, so a mixture's vote counts this much more.
_SPATIAL_BONUS = 1.6
_BONUS = 2.0  # The bonus is higher in more than three axes, where the graph follows the density less well.
_SAME_CLUSTERS = 0.7  # partitions whose adjusted Rand index is this high differ mainly at their borders
_LOPSIDED = 0.6  # a partition with less than this share of the greatest entropy loses weight


def best_partition(
    graph: RowGraph, sample: Sample, labels: Tensor, random: Random, settled: bool = False
) -> tuple[Tensor, Method]:
    """Choose among the graph's `labels`, k-means, and Gaussian mixtures that start from those.

    Each candidate has a vote of `1 / its normalized cut`, and the one that agrees best with the weighted
    votes wins. So a clean cut decides alone, and where clusters overlap, mixtures that agree outvote the
    graph. If the clusters are `settled` by valleys and there are few axes, another candidate may move their
    borders but not regroup the rows.
    """
    count = int(labels.max()) + 1
    if not 1 < count < len(graph.x):
        return labels, "graph"
    labels = graph.refine(labels, count)
    few_axes = graph.x.shape[1] <= MANY_AXES
    if not (few_axes or sample.is_table) or graph.normalized_cut(labels, count) < 1e-3:
        return labels, "graph"

    # `x` lacks the noise that fills discrete steps. Only the full covariances need it, so as not to collapse.
    x, weight = torch.cat([sample.points, graph.x[len(sample.points) :]]), graph.mass / graph.mass.sum()
    means, candidates = best_k_means(x, weight, count, random), [(labels, 1.0)]
    if graph.spatial or (few_axes and not sample.is_discrete):
        for start in labels, means:
            with torch.device(x.device):
                mixture = Mixture().fit(graph.x, weight, start, count)
            candidates.append((mixture(x), _SPATIAL_BONUS if graph.spatial else _BONUS))
        if not graph.spatial:  # The more clusters there are, the less likely they are all round and alike.
            candidates.append((means, 4 / count))
    else:
        # A cluster's own covariance would collapse onto a discrete value, or have too few rows for its axes.
        # Continuous clusters are less likely to share one shape the more of them there are.
        bonus = _BONUS if sample.is_discrete else 1 + 2 / count
        candidates.append((shared_covariance_labels(x, weight, means), bonus))
    candidates = [(found, bonus) for found, bonus in candidates if len(found.unique()) == count]

    votes = torch.stack([bonus / (graph.normalized_cut(found, count) + 1e-3) for found, bonus in candidates])
    votes *= torch.stack([balance(graph, sample, found) for found, _ in candidates])
    agreement = torch.diag(torch.ones_like(votes))
    for a, b in combinations(range(len(votes)), 2):
        agreement[a, b] = agreement[b, a] = metrics.ari(candidates[a][0], candidates[b][0])
    allowed = agreement[0] >= (_SAME_CLUSTERS if settled and few_axes else -1)
    best = int((agreement @ votes).where(allowed, -torch.inf).argmax())
    return candidates[best][0], "gaussian" if best else "graph"


def balance(graph: RowGraph, sample: Sample, labels: Tensor) -> Tensor:
    """A factor for a partition's vote: 1, or less if it only cuts a few rows off a discrete table.

    Rows that share a rare value are cheap to cut off, although they are not a cluster.
    """
    sizes = labels.bincount() / len(labels)
    if graph.spatial or not sample.is_discrete:
        return sizes.new_ones(())
    return (torch.special.entr(sizes).sum() / (_LOPSIDED * math.log(len(sizes)))).clamp(max=1) ** 2
