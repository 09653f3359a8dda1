"""How well a segmentation agrees with people's: the scores of Arbeláez et al. (2011).

Each takes `labels` `(H, W)`, and `truth` `(H, W)` or several people's `(P, H, W)`, whose scores are averaged.
The result is a float64 scalar.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..data.arrays import ArrayLike, as_numbers, to_tensor
from ..ops.sums.cells import segment_min
from .agreement import Contingency, contingency


def covering(labels: ArrayLike, truth: ArrayLike) -> Tensor:
    """The mean over true regions, weighted by area, of their best IoU with any segment. 1 is best.

    Example:
        >>> covering([[0, 0, 0, 0]], [[0, 0, 0, 1]]).item()
        0.625
    """

    def score(table: Contingency) -> Tensor:
        overlap = table.joint / (table.first[table.rows] + table.second[table.columns] - table.joint)
        return -segment_min(-overlap, table.columns, len(table.second)) @ table.second / table.second.sum()

    return _mean_over_people(score, labels, truth)


def rand_index(labels: ArrayLike, truth: ArrayLike) -> Tensor:
    """The share of the pairs of pixels on which two segmentations agree (Rand 1971). 1 is best.

    Over several people, this is the probabilistic Rand index (Unnikrishnan, Pantofaru and Hebert 2007).

    Example:
        >>> rand_index([[0, 0, 0, 0]], [[0, 0, 0, 1]]).item()
        0.5
    """

    def score(table: Contingency) -> Tensor:
        first, second, joint = (sizes.square().sum() for sizes in table.sizes)
        pixels = table.first.sum()
        return 1 - (first + second - 2 * joint) / (pixels * (pixels - 1)).clamp(min=1)

    return _mean_over_people(score, labels, truth)


def variation_of_information(labels: ArrayLike, truth: ArrayLike) -> Tensor:
    """`H(labels | truth) + H(truth | labels)`, in bits (Meilă 2007). 0 is best.

    Example:
        >>> variation_of_information([[0, 0, 0, 0]], [[0, 0, 1, 1]]).item()
        1.0
    """

    def score(table: Contingency) -> Tensor:
        first, second, joint = table.entropies()
        return (2 * joint - first - second).clamp(min=0) / math.log(2)

    return _mean_over_people(score, labels, truth)


def _mean_over_people(score: Callable[[Contingency], Tensor], labels: ArrayLike, truth: ArrayLike) -> Tensor:
    device = labels.device if isinstance(labels, Tensor) else torch.device("cpu")
    if isinstance(truth, list | tuple) and truth and isinstance(truth[0], Tensor):
        truth = torch.stack(list(truth))
    ours, theirs = (
        to_tensor(as_numbers(*pair), torch.int64, device) for pair in [("labels", labels), ("truth", truth)]
    )
    if ours.shape not in (theirs.shape, theirs.shape[1:]) or not theirs.numel():
        raise ValueError(
            f"truth must have shape {tuple(ours.shape)}, or one more axis, got {tuple(theirs.shape)}"
        )
    people = theirs.reshape(-1, ours.numel())
    return torch.stack([score(contingency(ours.flatten(), one)) for one in people]).mean()
