"""Two sets of rows on one map, such as treated and untreated cells: the units whose share has changed."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .. import checks
from ..data.arrays import ArrayLike
from ..maps.codebook import Codebook


class Comparison(NamedTuple):
    """How each unit's share of the rows differs between two sets."""

    changed: Tensor  # int64: the units whose change is significant, the clearest first
    log2_ratio: Tensor  # (K,): the second set's share over the first's, with half a row added to each count
    q_value: Tensor  # (K,): the least false discovery rate at which the unit counts as changed


def compare(
    som: Codebook, first: ArrayLike, second: ArrayLike, *, false_discoveries: float = 0.05
) -> Comparison:
    """Find the units whose share of the rows differs between `first` and `second`.

    Each unit gets Fisher's exact test, and the p-values are adjusted for the number of
    units (Benjamini and Hochberg 1995). The test takes the rows to be independent. With several samples in
    each set, test their `som.hits(x, by=sample)` instead, since samples vary more than their rows do.

    Example:
        >>> from torchgeosom import SOM
        >>> som = SOM(3, sigma=0).fit([[0.0], [1.0], [2.0]])
        >>> before, after = [[0.0]] * 50 + [[1.0]] * 50, [[0.0]] * 50 + [[1.0]] * 20 + [[2.0]] * 30
        >>> compare(som, before, after).changed.tolist()
        [2, 1]
    """
    checks.number("false_discoveries", false_discoveries, high=1)
    a, b = (som.hits(x).double() for x in (first, second))
    if not (a.any() and b.any()):
        raise ValueError("each set must have at least one row")
    size_a, size_b, both = a.sum(), b.sum(), a + b
    p_value, order = _fisher_p(a, b).sort(stable=True)
    adjusted = p_value * both.count_nonzero() / torch.arange(1, len(both) + 1).to(both)
    q_value = adjusted.flip(0).cummin(0).values.flip(0).clamp(max=1)
    log2_ratio = (((b + 0.5) / size_b) / ((a + 0.5) / size_a)).log2().masked_fill(both == 0, torch.nan)
    return Comparison(order[q_value <= false_discoveries], log2_ratio, q_value[order.argsort()])


def _fisher_p(a: Tensor, b: Tensor) -> Tensor:
    """Twice the smaller tail of the hypergeometric distribution, for each unit's counts in the two sets."""
    size_a, size_b, both = a.sum(), b.sum(), (a + b)[:, None]
    outward = torch.where(a * size_b > b * size_a, 1, -1)[:, None]
    steps = torch.arange(20 + 5 * math.isqrt(int(both.max())), device=a.device)  # Later terms are negligible.
    counts = a[:, None] + outward * steps

    def log_choose(n: Tensor, k: Tensor) -> Tensor:
        return (n + 1).lgamma() - (k + 1).lgamma() - (n - k + 1).lgamma()  # It is -inf if k is impossible.

    log_p = log_choose(size_a, counts) + log_choose(size_b, both - counts) - log_choose(size_a + size_b, both)
    return (2 * log_p.exp().sum(1)).clamp(max=1)
