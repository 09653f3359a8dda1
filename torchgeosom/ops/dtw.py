"""Dynamic time warping (DTW) of many pairs of series at once.

A cell of the cost table depends on the two anti-diagonals before its own, so a whole anti-diagonal is
computed in one step, for every pair: 2 T - 1 steps in all. A series is `(T, C)`, for C channels.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, max_pool1d

from .runtime import chunks

BINS = 48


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


class LowerBounds:
    """Lower bounds on `squared_dtw` between any series and each of `units` `(K, T, C)`, by table lookups.

    A warping path matches the two first steps, the two last steps, and every other step with some step within
    the `band`. So each value of a series costs at least its squared distance from the nearest of the unit's
    values within that band. This tightens the bound of Keogh and Ratanamahatana (2005), which uses only the
    minimum and the maximum of those values. The distances are tabulated for each step and for narrow bins of
    values.
    """

    def __init__(self, units: Tensor, band: int) -> None:
        (_, length, channels), reach = units.shape, min(band, units.shape[1] - 1)
        values = units.permute(2, 0, 1)  # (C, K, T)
        low, high = values.flatten(1).aminmax(dim=1)
        span = (high - low).clamp(min=1e-30)
        # The outermost bins lie beyond every unit, so they also serve the values that are farther out.
        self._low, self._width = low - span / 4, 1.5 * span / BINS
        centres = self._low + self._width * (torch.arange(BINS, device=units.device)[:, None] + 0.5)
        gaps = (
            (centres.T[..., None, None] - values[:, None]).abs_().sub_(0.501 * self._width.view(-1, 1, 1, 1))
        )
        gaps = gaps.clamp_(min=0).square_().flatten(0, 1)  # (C * bins, K, T)
        if reach == length - 1:
            table = gaps.amin(2, keepdim=True).repeat(1, 1, length)
        else:
            table = max_pool1d(-gaps, 2 * reach + 1, 1, reach).neg_()
        table[..., 0], table[..., -1] = gaps[..., 0], gaps[..., -1]
        self._table = table.permute(2, 0, 1).flatten(0, 1).contiguous()  # (T * C * bins, K)
        self._offsets = torch.arange(length * channels, device=units.device) * BINS

    def __call__(self, x: Tensor) -> Tensor:
        """The bounds for the series `x` `(N, T, C)`, as `(N, K)`."""
        bins = ((x - self._low) / self._width).clamp_(0, BINS - 1).long().flatten(1)
        return embedding_bag(bins + self._offsets, self._table, mode="sum")
