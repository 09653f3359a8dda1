"""Each row's highest scores for the units. The table of scores is a matrix product, built tile by tile."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, pad

from ..runtime import chunk_budget, chunks

SLAB = 256  # rows per tile of scores: larger tiles speed up a wide matmul, and slow down the arg-max
_SLAB_UNITS = 1024  # units per tile, so that a tile stays in one core's cache
_GROUP = 16  # For a large k, the units are first compared in groups of this size, by each group's best score.
_CONVOLUTION_WORK = 10_000_000  # With fewer multiplications, a convolution's overhead outweighs its speed.
_CONVOLUTION_UNITS = 1 << 15
_HAS_AVX512 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def top_scores(units: Tensor, slabs: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The `k` highest products of each row of `slabs` `(S, R, F)` with `units` `(K, F)`, and their units.

    Both are `(k, S * R)`, the highest first. A tie goes to the lowest unit.
    """
    if k <= 8 and _convolution_is_faster(units, slabs):
        return _by_convolution(units, slabs.flatten(0, 1), k)
    # A large k uses groups of units, which is faster only when the tile has many units.
    tile = min(len(units), _SLAB_UNITS if k <= 8 else _GROUP * _SLAB_UNITS)
    if tile > _SLAB_UNITS:  # a long tile takes fewer rows
        slabs = slabs.reshape(-1, slabs.shape[1] // 8, slabs.shape[2])
    size = tile * slabs.shape[1]
    batch = max(torch.get_num_threads(), 2 * (chunk_budget(slabs.device) // (2 * size)))
    scratch = slabs.new_empty(min(batch, len(slabs)) * size)
    scores, found = _cat_pairs([_by_matmul(units, some, k, tile, scratch) for some in slabs.split(batch)], 0)
    return scores.transpose(0, 1).flatten(1), found.transpose(0, 1).flatten(1)


def _by_matmul(units: Tensor, slabs: Tensor, k: int, tile: int, scratch: Tensor) -> tuple[Tensor, Tensor]:
    (batch, rows, _), candidates = slabs.shape, []
    for first in range(0, len(units), tile):
        some = units[first : first + tile].expand(batch, -1, -1)
        table = scratch[: batch * some.shape[1] * rows].view(batch, -1, rows)
        scores, found = top_k(torch.bmm(some, slabs.mT, out=table), min(k, some.shape[1]))
        candidates.append((scores, found + first if first else found))
    scores, found = _cat_pairs(candidates, 1)
    return (scores, found) if len(candidates) == 1 else _best_of(scores, found, k)


def _convolution_is_faster(units: Tensor, slabs: Tensor) -> bool:
    """oneDNN, which runs convolutions, uses AVX-512 on any CPU that has it. MKL leaves it unused on AMD's."""
    return (
        units.is_cpu
        and units.dtype == torch.float32
        and units.shape[1] > 20
        and len(units) * slabs.numel() >= _CONVOLUTION_WORK
        and 64 <= len(units) <= _CONVOLUTION_UNITS
        and _HAS_AVX512
        and torch.backends.mkldnn.conv.fp32_precision in ("none", "ieee")  # type: ignore[attr-defined]
    )


def _by_convolution(units: Tensor, rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`top_scores` by a 1 x 1 convolution, with the units as its pixels and the rows as its filters.

    oneDNN is called directly, because `conv2d` would pass a small convolution to MKL.
    """
    parts = min(torch.get_num_threads(), len(units) // 32)  # the arg-max gives each part a thread
    if spare := -len(units) % parts:
        units = pad(units, (0, 0, 0, spare))
    pixels, found = units[None, :, None].permute(0, 3, 1, 2), []
    for filters in rows[:, :, None, None].split(
        64 * max(1, 3 * chunk_budget(rows.device) // 2 // (64 * len(units)))
    ):
        table = torch.mkldnn_convolution(pixels, filters, None, (0, 0), (1, 1), (1, 1), 1)[0, :, :, 0].T
        if spare:
            table[-spare:] = -torch.inf
        found.append(top_k(table.unflatten(0, (parts, -1)), k))
    scores, within = _cat_pairs(found, 2)
    within += torch.arange(0, len(units), len(units) // parts, device=rows.device)[:, None, None]
    scores, best = _best_of(scores.flatten(0, 1)[None], within.flatten(0, 1)[None], k)
    return scores[0], best[0]


def _best_of(scores: Tensor, candidates: Tensor, k: int) -> tuple[Tensor, Tensor]:
    scores, indices = top_k(scores, k)
    return scores, candidates.gather(1, indices)


def _cat_pairs(pairs: list[tuple[Tensor, Tensor]], dim: int) -> tuple[Tensor, Tensor]:
    if len(pairs) == 1:
        return pairs[0]
    return torch.cat([first for first, _ in pairs], dim), torch.cat([second for _, second in pairs], dim)


def as_slabs(planes: Tensor) -> Tensor:
    """Points `(B, F, N)` as `(B, S, F, SLAB)`, padded with zeros."""
    spare = -planes.shape[2] % SLAB
    return (pad(planes, (0, spare)) if spare else planes).unflatten(2, (-1, SLAB)).transpose(1, 2)


def nearest_in_slabs(units: Tensor, slabs: Tensor) -> Tensor:
    """`best_in_slabs` by distance from `units` `(B, K, D)`, for points with a last feature of ones."""
    units = units.to(slabs.dtype)
    return best_in_slabs(torch.cat([units, units.square().sum(2, keepdim=True).mul_(-0.5)], 2), slabs)


def best_in_slabs(score_matrix: Tensor, slabs: Tensor) -> Tensor:
    """For B searches at once, the row of `score_matrix` `(B, K, F)` that scores highest on each column.

    Args:
        score_matrix: The units of each search, in few features.
        slabs: `(B, S, F, SLAB)`: its points.

    Returns:
        `(B, 1, S * SLAB)`.
    """
    (sets, count, _, _), size = slabs.shape, SLAB * score_matrix.shape[1] // 2
    if sets == 1:  # `matmul` would copy both operands
        tile = score_matrix.expand(count, -1, -1)
        tables = (torch.bmm(tile[part], slabs[0, part]) for part in chunks(count, size, slabs.device))
    else:
        tables = (
            (score_matrix[some, None] @ slabs[some, part]).flatten(0, 1)
            for some in chunks(sets, count * size, slabs.device)
            for part in chunks(count, size, slabs.device)
        )
    best = [top_k(table, 1)[1] for table in tables]
    return (best[0] if len(best) == 1 else torch.cat(best)).view(sets, 1, -1)


def top_k(table: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The `k` highest values along the middle of `(B, K, N)`, in order, and their indices. Modifies `table`.

    Channels-last pooling is the one arg-max that torch vectorizes on a CPU: it is three times as fast as
    `max`. Like `max`, and unlike `topk`, it gives a tie to the lowest index.
    """
    if k > 32:
        values, indices = table.sort(dim=1, descending=True, stable=True)
        return values[:, :k], indices[:, :k]
    image = table[:, :, None].permute(0, 3, 1, 2)
    if k > 8 and table.shape[1] > 2 * _GROUP * k:  # the k best lie in the k groups with the best maxima
        maxima = max_pool2d(image, (_GROUP, 1), ceil_mode=True)[..., 0].mT
        firsts = _GROUP * top_k(maxima, k)[1].sort(1).values
        members = (firsts[:, :, None] + torch.arange(_GROUP, device=table.device)[:, None]).flatten(1, 2)
        scores = table.gather(1, members.clamp(max=table.shape[1] - 1))
        values, indices = top_k(scores.masked_fill_(members >= table.shape[1], -torch.inf), k)
        return values, members.gather(1, indices)
    ranks: list[tuple[Tensor, Tensor]] = []
    for _ in range(k):
        if ranks:
            table.scatter_(1, ranks[-1][1], -torch.inf)
        values, indices = max_pool2d(image, (table.shape[1], 1), return_indices=True)
        ranks.append((values[..., 0].mT, indices[..., 0].mT))
    return _cat_pairs(ranks, 1)


def bottom_k(table: Tensor, k: int) -> Tensor:
    """The columns of the `k` smallest values in each row of `(N, K)`, in order. Ties go to the lowest."""
    table = table.clamp(max=torch.finfo(table.dtype).max).neg_()  # so that inf is never selected twice
    return top_k(table.T.contiguous()[None], k)[1][0].T
