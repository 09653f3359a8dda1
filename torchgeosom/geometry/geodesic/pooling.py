"""Pooling samples into a density's components, and fitting each component's Gaussian.

Smooth Parzen windows average the means and covariances of small windows. That equals the plain weighted
mean and covariance of the windows' members, so no covariance is ever formed for a single window.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ...ops.runtime import chunks
from ...ops.sums.cells import add_to_cells
from ..cmeans import affinity

_MAX_EIGH_BATCH = 4096  # cuSOLVER fails on much larger batches


class Members(NamedTuple):
    """A block of B components, each with L samples and their shares of the data."""

    points: Tensor  # (B, L, D), or (1, L, D) if all components share them
    share: Tensor  # (B, L)


def hard_members(x: Tensor, weight: Tensor, windows: Tensor, cells: Tensor) -> Iterator[Members]:
    """Each component pools the `(N, Q)` windows of the samples in its cell."""
    sizes = torch.bincount(cells)
    order, starts = cells.argsort(stable=True), sizes.cumsum(0) - sizes
    window, features = windows.shape[1], x.shape[1]
    for block in chunks(len(sizes), int(sizes.max()) * window * features, x.device):
        slot = torch.arange(int(sizes[block].max()), device=x.device)
        rows = order[(starts[block, None] + slot).clamp_(max=len(x) - 1)]
        share = weight[rows] * (slot < sizes[block, None]) / window
        yield Members(x[windows[rows].flatten(1)], share.repeat_interleave(window, 1))


def fuzzy_members(
    x: Tensor, weight: Tensor, windows: Tensor, centres: Tensor, fuzziness: float
) -> Iterator[Members]:
    """Each component pools all `(N, Q)` windows, by their samples' membership of its centre."""
    log_total = torch.empty_like(weight)
    for rows in chunks(len(x), len(centres), x.device):
        log_total[rows] = affinity(x[rows], centres, fuzziness).logsumexp(1)
    for block in chunks(len(centres), x.numel(), x.device):
        membership = (affinity(x, centres[block], fuzziness) - log_total[:, None]).clamp_(-40, 0).exp_()
        membership *= weight[:, None] / windows.shape[1]
        share = torch.zeros_like(membership)
        for member in windows.T:
            add_to_cells(share, membership, member)
        yield Members(x[None], share.T)


def component_axes(blocks: Iterator[Members], count: int, rank: int) -> list[Tensor]:
    """Each component's mass, mean, total variance, and `rank` leading eigenvalues and eigenvectors.

    There are at most `count` components.
    """
    results: list[Tensor] = []
    done = 0
    for members in blocks:
        parts = _block_axes(members, rank)
        results = results or [part.new_empty(count, *part.shape[1:]) for part in parts]
        start, done = done, done + len(members.share)
        for result, part in zip(results, parts, strict=True):
            result[start:done] = part
    return [result[:done] for result in results]


def _block_axes(members: Members, rank: int) -> tuple[Tensor, ...]:
    mass = members.share.sum(1, keepdim=True)
    share = (members.share / mass)[..., None]
    mean = (share * members.points).sum(1, keepdim=True)
    deviations = (members.points - mean).mul_(share.sqrt())
    # With fewer samples than features, their Gram matrix is the smaller, and has the same spectrum. In
    # float32, LAPACK can fail to converge on a matrix of low rank. cuSOLVER batches no SVD beyond 32 x 32.
    wide = deviations.shape[1] < deviations.shape[2]
    products = deviations.double() @ deviations.double().mT if wide else (deviations.mT @ deviations).double()
    values, vectors = map(
        torch.cat, zip(*map(torch.linalg.eigh, products.split(_MAX_EIGH_BATCH)), strict=True)
    )
    values, vectors = values.flip(1).clamp_(min=0), vectors.mT.flip(1)[:, :rank]
    if wide:
        kept = values[:, :rank, None] > 1e-12 * values[:, :1, None]
        vectors = (vectors @ deviations.double() * values[:, :rank, None].rsqrt()).where(kept, 0)
    values, vectors = values.to(deviations), vectors.to(deviations)
    padding = rank - values.shape[1]  # padding by a negative amount crops
    pad = torch.nn.functional.pad
    return (
        mass[:, 0],
        mean[:, 0],
        values.sum(1),
        pad(values, (0, padding)),
        pad(vectors, (0, 0, 0, rank - vectors.shape[1])),
    )
