"""Mixtures of Gaussians that have equal weights and one shared variance."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..runtime import chunks

# This is a base-2 log, since exp2 is faster than exp. Smaller shares would be denormal, which is slow.
_LEAST_LOG_SHARE = -40.0


def with_ones(x: Tensor) -> Tensor:
    """Rows `(N, D)` as `(N, D + 1)`, which `posteriors` takes."""
    return pad(x, (0, 1), value=1)


def posteriors(rows: Tensor, means: Tensor, variance: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield each chunk's slice, its responsibilities `(n, K)`, and its log density minus `row_term`.

    To avoid cancellation, rows and `means` `(K, D)` should be centred on the data.
    """
    matrix = (torch.cat([means, means.square().sum(1, keepdim=True) / -2], 1) / (variance * math.log(2))).to(
        rows.dtype
    )
    for part in chunks(len(rows), len(means), rows.device):
        scores = rows[part] @ matrix.T
        best = scores.amax(1, keepdim=True)
        total = scores.sub_(best).clamp_(min=_LEAST_LOG_SHARE).exp2_().sum(1, keepdim=True)
        yield part, scores.div_(total), total.log_().add_(best, alpha=math.log(2))[:, 0]


def row_term(squared_norms: Tensor, means: Tensor, variance: Tensor) -> Tensor:
    """The part of a row's log density that is the same for every component."""
    count, features = means.shape
    return -(squared_norms / variance + features * (2 * math.pi * variance).log()) / 2 - math.log(count)
