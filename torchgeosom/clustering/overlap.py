"""Groups that overlap without a valley: whether a table has any, and how many."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..data.randomness import Random
from ..geometry.cmeans import k_means
from ..ops import cell_sums
from ..ops.scaling import some_rows
from ..ops.statistics import principal_axes
from ..ops.sums.cells import cell_means
from .mixture import Mixture
from .sample import Sample

MAX_SEGMENTS = 10  # the highest count that k-means is tried at

_PARSIMONY = 0.15  # Without clear groups, the silhouette still grows as about this power of the count.
_SCORED_ROWS = 600  # k-means is run and scored on this many rows
_TESTED_ROWS = 2000  # more rows would reveal departures from one Gaussian that are too slight to matter
_TESTED_AXES = 4


def has_groups(sample: Sample, random: Random) -> bool:
    """Whether a table holds groups, even if no valley separates them.

    It does if it has a flag, because a flag is kept only if it correlates with another column, or if all
    columns are flags. Otherwise each column is replaced by its normal scores, so that a skewed or flat column
    is no evidence, and two Gaussians must fit the leading principal axes clearly better than one.
    """
    if not sample.is_table:
        return False
    if sample.flags:
        return True
    x = some_rows(sample.columns, _TESTED_ROWS)
    shuffled = random.uniform(*x.shape).argsort(0)  # Each column breaks its ties in an order of its own.
    order = shuffled.gather(0, x.gather(0, shuffled).argsort(dim=0, stable=True))
    z = torch.special.ndtri((order.argsort(0) + 0.5) / len(x))
    # Where columns nearly determine one another, the errors of their ranks would show. Noise hides them.
    z += 0.2 * random.normal(*z.shape, dtype=z.dtype)
    z = z @ principal_axes(z)[1][:, :_TESTED_AXES]
    weight, halves = torch.full_like(z[:, 0], 1 / len(z)), (z[:, 0] > 0).long()
    one, two = Mixture().fit(z, weight, 0 * halves, 1), Mixture().fit(z, weight, halves, 2)
    # In draws from one Gaussian, the log-likelihood gains this much about once in 500.
    return len(z) * (two.likelihood - one.likelihood) > 4 * (z.shape[1] + 1)


def best_count(x: Tensor, weight: Tensor, random: Random, rival: Tensor | None = None) -> int:
    """The count, from 2 to 10, at which k-means has the best silhouette (Rousseeuw 1987).

    Each run starts from the one before, with its widest part halved across its first principal axis. The
    labels `rival` `(N,)` compete too, at any count.
    """
    x = x[rows := random.choice(weight, min(len(x), _SCORED_ROWS))]
    distances, labels = torch.cdist(x, x), x.new_zeros(len(x), dtype=torch.int64)
    scores = {1: -1.0}
    for _ in range(1, min(MAX_SEGMENTS, len(x) // 2)):
        offsets = x - cell_means(x, labels)[labels]
        widest = labels == cell_sums(offsets.square().sum(1), labels, MAX_SEGMENTS).argmax()
        beyond = widest & (offsets @ principal_axes(offsets[widest])[1][:, 0] > 0)
        labels = labels.masked_fill(beyond, MAX_SEGMENTS).unique(return_inverse=True)[1]
        labels = k_means(x, torch.ones_like(x[:, 0]), cell_means(x, labels), iterations=6)
        scores[int(labels.max()) + 1] = _silhouette(distances, labels)
    if rival is not None:
        count, labels = int(rival.max()) + 1, rival[rows].unique(return_inverse=True)[1]
        scores[count] = max(_silhouette(distances, labels), scores.get(count, -1))
    return max(scores, key=lambda count: scores[count] / count**_PARSIMONY)


def _silhouette(distances: Tensor, labels: Tensor) -> float:
    """The mean of (b - a) / max(a, b), for a row's mean distances to its own part and to the next nearest."""
    member = one_hot(labels).to(distances)
    means = distances @ member / (member.sum(0) - member)
    own, other = means.gather(1, labels[:, None])[:, 0], means.masked_fill(member > 0, torch.inf).amin(1)
    return float(((other - own) / own.maximum(other)).nan_to_num(0).mean())
