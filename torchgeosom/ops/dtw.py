"""Dynamic time warping (DTW) of many pairs of series at once.

A cell of the cost table depends on the two anti-diagonals before its own, so a whole anti-diagonal is
computed in one step, for every pair: 2 T - 1 steps in all. A series is `(T, C)`, for C channels.
"""

import torch
from torch import Tensor

from .runtime import chunks


def squared_dtw(a: Tensor, b: Tensor, band: int) -> Tensor:
    """The least summed squared difference over all warping paths, for series `(*, T, C)` that broadcast."""
    length = a.shape[-2]
    return _accumulate(a, b, band, kept=3)[2 * length % 3, length]


def warping_paths(a: Tensor, b: Tensor, band: int) -> tuple[Tensor, Tensor, Tensor]:
    """The best path between each of `a` and its partner in `b`, both `(N, T, C)`.

    Returns:
        The time in `a` and the time in `b` of each step, and whether it is a step and not padding, each
        `(N, 2 T - 1)`.
    """
    count, length, _ = a.shape
    times = torch.empty(2, count, 2 * length - 1, dtype=torch.int64, device=a.device)
    for rows in chunks(count, length**2 // 4, a.device):
        table = _accumulate(a[rows], b[rows], band, kept=2 * length + 1).flatten(0, 1)
        i = j = times.new_full((rows.stop - rows.start,), length - 1)
        for step in range(2 * length - 1):
            times[0, rows, step], times[1, rows, step] = i, j
            diagonal = ((i + j) * (length + 1) + i).clamp_(min=0)
            choice = table.gather(0, torch.stack([diagonal, diagonal + length + 1, diagonal + length + 2]))
            choice = choice.min(0).indices  # back in both, in `a` alone, or in `b` alone
            i, j = i - (choice != 2).long(), j - (choice != 1).long()
    return times[0].clamp(min=0), times[1].clamp(min=0), (times >= 0).all(0)


def _accumulate(a: Tensor, b: Tensor, band: int, kept: int) -> Tensor:
    """The last `kept` anti-diagonals of the table. Cell `(i, j)` is at `[(i + j + 2) % kept, i + 1]`."""
    length, pairs = a.shape[-2], torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    # Channels and time come first, so that each operation runs along the pairs.
    a, reversed_b = (series.movedim((-1, -2), (0, 1)).contiguous() for series in (a, b.flip(-2)))
    table = a.new_full((kept, length + 1, *pairs), torch.inf)
    table[0, 0] = 0
    for diagonal in range(2 * length - 1):
        start = max(0, diagonal - length + 1, (diagonal - band + 1) // 2)
        stop = min(length, diagonal + 1, (diagonal + band) // 2 + 1)
        older, last, current = (table[(diagonal + ahead) % kept] for ahead in range(3))
        cells, shift = current[start + 1 : stop + 1], length - 1 - diagonal
        torch.minimum(last[start:stop], last[start + 1 : stop + 1], out=cells).clamp_(max=older[start:stop])
        for difference in a[:, start:stop] - reversed_b[:, start + shift : stop + shift]:
            cells.addcmul_(difference, difference)
        current[start] = torch.inf  # it may hold a cell of an earlier anti-diagonal
    return table
