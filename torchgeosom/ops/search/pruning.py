"""An exact search that skips most units if they spread mainly along one axis, as image patches do.

Two points are at least as far apart as their projections on that axis. So rows are sorted along it, and each
block of them is scored against the units in a window around it. A row whose best unit is nearer than the
window's ends is done. The other rows are scored against all units.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .scores import SLAB, top_scores

# The full search's work per block of rows. Smaller blocks have narrower windows, but more overhead.
_BLOCK_WORK = 2e8
_BLOCKS = 4, 16  # the fewest and the most
# If the full search does less work per row than this, sorting the rows costs more than it saves.
_ROW_WORK = 8000
_PILOT_ROWS = 128
_LEAST_VARIANCE = 0.3  # The axis must explain this share of the variance.
_MOST_COST = 0.6  # Pruning is used only if it costs under this share of the full search.
_MARGIN = 1e-5  # This share of a row's squared norm allows for rounding errors in its scores.


class Windows(NamedTuple):
    """How to prune the search of one codebook. Lengths are those in which a score is `2 x.w - |w|^2`."""

    axis: Tensor  # (F,): gives a row's projection
    places: Tensor  # (K,): the units' projections, ascending
    ranks: Tensor  # (K,): each unit's index in those
    radius: float  # how far a window reaches beyond its rows

    @staticmethod
    def worth_trying(units: Tensor, rows: int) -> bool:
        worthwhile = _work(units) >= _ROW_WORK and rows * _work(units) >= _BLOCKS[0] * _BLOCK_WORK
        return units.is_cpu and len(units) >= 256 and rows >= 8 * _PILOT_ROWS and worthwhile

    @staticmethod
    def choose(
        points: Tensor, scale: Tensor, units: Tensor, rows: Tensor, norms: Tensor, k: int
    ) -> "Windows | None":
        """The radius that does the least work on a few rows, or None if none saves much.

        Args:
            points: `(K, D)`: the units, centred and divided by `scale`.
            scale: That of the frame.
            units, rows: `(K, D + 1)` and `(N, D + 1)`, whose product is the scores.
            norms: The rows' squared norms, on that scale.
            k: The units to find for each row.
        """
        if (axis := _dominant_axis(points)) is None:
            return None
        places, order = (points @ axis).sort()
        axis = torch.nn.functional.pad(axis / scale, (0, 1))
        pilot = slice(0, len(norms) // _PILOT_ROWS * _PILOT_ROWS, len(norms) // _PILOT_ROWS)
        scores = top_scores(units, rows[pilot][None], k)[0][-1]
        radii = (norms[pilot] * (1 + _MARGIN) - scores).clamp_(min=0).sqrt_().sort().values[7::8]
        at = (rows[pilot] @ axis)[::2]
        starts = torch.searchsorted(places, at - radii[:, None])
        inside = torch.searchsorted(places, at + radii[:, None]) - starts
        failing = 1 - torch.arange(1, len(radii) + 1, device=at.device) / len(radii)
        cost, best = (inside.sum(1) / (len(at) * len(places)) + failing).min(0)
        return Windows(axis, places, order.argsort(), float(radii[best])) if cost < _MOST_COST else None

    def top_scores(self, units: Tensor, rows: Tensor, norms: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """As `scores.top_scores`, for `rows` `(N, F)` whose number is a multiple of 16."""
        at, (low, high) = rows @ self.axis, self.places[[0, -1]]
        order = ((at - low) * (255 / (high - low))).nan_to_num_().clamp_(0, 255).byte().argsort(stable=True)
        at, norms = at.gather(0, order), norms.gather(0, order)
        blocks = min(int(len(rows) * _work(units) / _BLOCK_WORK), _BLOCKS[1])
        size = SLAB * -(-len(rows) // (SLAB * blocks))
        parts = [
            self._search_window(units, _slabs(rows, block), block_at, k)
            for block, block_at in zip(order.split(size), at.split(size), strict=True)
        ]
        scores, found, gap = (torch.cat(field, -1) for field in zip(*parts, strict=True))
        (unsure,) = torch.where(~(norms * (1 + _MARGIN) - scores[-1] < gap.clamp_(min=0).square_()))
        if len(unsure):
            unsure = torch.cat([unsure, unsure[:1].expand(-len(unsure) % 64)])
            scores[:, unsure], found[:, unsure] = top_scores(units, _slabs(rows, order[unsure]), k)
        scores, found = (torch.empty_like(t).scatter_(1, order.expand_as(t), t) for t in (scores, found))
        return scores, found

    def _search_window(
        self, units: Tensor, rows: Tensor, at: Tensor, k: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The top scores and units near the projections `at`, and each row's gap to the units left out."""
        lowest, highest = at.aminmax()
        ends = torch.stack([lowest - self.radius, highest + self.radius])
        first, last = torch.searchsorted(self.places, ends).tolist()
        # The length is rounded up, since the backend compiles code for each new shape.
        length = min(len(units), 64 * (1 + (last - first + k) // 64))
        first = min(first, len(units) - length)
        # The units keep their order, so that a tie still goes to the lowest index.
        (window,) = torch.where((self.ranks >= first) & (self.ranks < first + length))
        scores, found = top_scores(units.index_select(0, window), rows, k)
        below = self.places[first - 1] if first else -math.inf
        above = self.places[first + length] if first + length < len(units) else math.inf
        return scores, window.take(found), (at - below).minimum(above - at)


def _dominant_axis(points: Tensor) -> Tensor | None:
    """The first principal axis, by power iteration on a sample, if it holds enough of the variance."""
    sample = points[:: 1 + len(points) // 64]
    sample = sample - sample.mean(0)
    axis = sample[sample.norm(dim=1).argmax()]
    for _ in range(3):
        axis = torch.nn.functional.normalize(sample @ axis @ sample, dim=0)
    return axis if (sample @ axis).square().sum() > _LEAST_VARIANCE * sample.square().sum() else None


def _work(units: Tensor) -> int:
    """The work of one row's full search. Comparing a score costs about as much as 12 more features."""
    return len(units) * (units.shape[1] + 12)


def _slabs(rows: Tensor, index: Tensor) -> Tensor:
    """The rows at `index`, in the layout that they had."""
    by_columns = rows.stride(0) == 1
    taken = rows.T.gather(1, index.expand(rows.shape[1], -1)).T if by_columns else rows.index_select(0, index)
    return taken.unflatten(0, (-1, math.gcd(len(index), SLAB)))
