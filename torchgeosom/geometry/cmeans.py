"""Fuzzy c-means, and k-means as its limit: the partitions that place a density's components."""

import torch
from torch import Tensor

from ..data.randomness import Random
from ..ops import cell_sums, nearest
from ..ops.medians.medoids import pam_swap
from ..ops.runtime import chunks
from ..ops.search.euclidean import pairwise_distances
from .geodesic.seeding import best_seeds

_TOLERANCE = 1e-6  # convergence threshold on the centres' mean squared step, for data of unit spread


def draw_seeds(x: Tensor, weight: Tensor, count: int, random: Random, spread: bool) -> Tensor:
    """Draw up to `count` distinct rows by weight, doubling their number in each round.

    With `spread`, sampling weights are multiplied by the squared distance to the nearest seed (k-means++).
    """
    seeds = x[:0]
    squared_distance = torch.full_like(weight, torch.inf)
    sampling_weight = weight
    noise = random.exponential(len(x)).to(x.dtype)  # top-k of weight / Exp(1) samples without replacement
    while size := min(max(1, len(seeds)), count - len(seeds), int(sampling_weight.count_nonzero())):
        new = x[(sampling_weight / noise).topk(size).indices]
        new = new[nearest(new, new)[:, 0].unique()]
        seeds = torch.cat([seeds, new])
        squared_distance = squared_distance.minimum((x - new[nearest(x, new)[:, 0]]).square().sum(1))
        sampling_weight = weight * (squared_distance if spread else squared_distance > 0)
    return seeds


def k_means(x: Tensor, weight: Tensor, centres: Tensor, iterations: int) -> Tensor:
    """Refine `centres` by Lloyd's steps. Returns each row's cell, numbered without the empty ones."""
    return nearest(x, lloyd(x, weight, centres, iterations))[:, 0].unique(return_inverse=True)[1]


def k_means_centres(x: Tensor, weight: Tensor, count: int, random: Random) -> Tensor:
    """Up to `count` centres that are spread as the rows are: random rows, after three of Lloyd's steps."""
    return lloyd(x, weight, draw_seeds(x, weight, count, random, spread=False), iterations=3)


def lloyd(x: Tensor, weight: Tensor, centres: Tensor, iterations: int) -> Tensor:
    """Move each centre to the mean of the rows nearest to it, `iterations` times (Lloyd 1982)."""
    weighted = torch.cat([x * weight[:, None], weight[:, None]], 1)
    for _ in range(iterations):
        sums = cell_sums(weighted, nearest(x, centres)[:, 0], len(centres))
        centres = torch.where(sums[:, -1:] > 0, sums[:, :-1] / sums[:, -1:], centres)
    return centres


def best_k_means(x: Tensor, weight: Tensor, count: int, random: Random) -> Tensor:
    """Each row's cell: k-means from the best of several greedy k-means++ seedings on a subsample."""
    some = x[random.choice(weight, min(len(x), max(600, 12 * count)))]
    loss = pairwise_distances(some, some).square_()
    medoids = pam_swap(loss, best_seeds(loss, torch.ones_like(loss[0]), count, random))
    return k_means(x, weight, some[medoids], iterations=8)


def fuzzy_c_means(x: Tensor, weight: Tensor, centres: Tensor, fuzziness: float, iterations: int) -> Tensor:
    """Refine `centres` by fuzzy c-means (Bezdek 1981), with the exponent m = `fuzziness`.

    Each step sets `c_k = sum_n w_n u_nk^m x_n / sum_n w_n u_nk^m`. The membership `u_nk` is in proportion to
    `|x_n - c_k|^(-2 / (m - 1))`, and sums to 1 over k.
    """
    weighted = torch.cat([x * weight[:, None], weight[:, None]], 1)
    for _ in range(iterations):
        sums = weighted.new_zeros(len(centres), weighted.shape[1])
        for rows in chunks(len(x), len(centres), x.device):
            log_membership = affinity(x[rows], centres, fuzziness).log_softmax(1)
            sums += log_membership.mul_(fuzziness).clamp_(min=-60).exp_().T @ weighted[rows]
        previous, centres = centres, sums[:, :-1] / sums[:, -1:]
        if (centres - previous).square().sum(1).mean() < _TOLERANCE:
            break
    return centres


def affinity(a: Tensor, b: Tensor, fuzziness: float) -> Tensor:
    """The log of fuzzy membership between the rows of `a` and `b`, before it is normalised."""
    return pairwise_distances(a, b).clamp_(min=1e-12).log_().mul_(-2 / (fuzziness - 1))
