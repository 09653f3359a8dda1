"""Online geodesic steps, several at a time, with the result of taking them in turn.

A step is some 300 small operations, whose overhead is nearly all of its time. Steps that move different units
can share those. Their BMUs are guessed from the present units, and checked after the move; from the first
wrong guess on, the moves are undone.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .base import Query
from .routes import Anchors, Router, Routes

_MOST_AHEAD = 12  # rows per round; each is routed to every unit twice


def present_in_rounds(router: Router, units: Anchors, rates: Sequence[Query], *fields: Tensor) -> None:
    """Move `units` in place toward each of the anchored rows.

    A row's `rates` must depend on its BMU alone.
    """
    rows, count, done = Anchors(*fields), len(units.points), 0
    ahead = most = min(2 + math.isqrt(count), _MOST_AHEAD)

    def routes_to(start: int, stop: int) -> Routes:
        """From every unit to each of these rows, row by row."""
        pair = torch.arange(start * count, min(stop, len(rates)) * count, device=units.points.device)
        return router.routes(units.select(pair % count), rows.select(pair // count))

    routes = routes_to(0, ahead)
    while done < len(rates):
        lengths = routes.length.view(-1, count)
        fractions = torch.cat([rate(own) for rate, own in zip(rates[done:], lengths, strict=False)], 1).T
        moved = (fractions > 0).cumsum(0)  # how often each unit has, after each row
        size = int((moved.amax(1) <= 1).sum())
        row, unit = fractions[:size].nonzero().unbind(1)
        before = units.select(unit)
        # Wide neighbourhoods all overlap.
        ahead = min(size + 2, most) if len(unit) > size * count / 4 else most
        if len(unit):
            units.put(
                unit, router.anchor(router.move(routes.select(row * count + unit), fractions[row, unit]))
            )

        routes = routes_to(done + 1, done + size + ahead)
        met = routes.length.view(-1, count)[: size - 1].where(moved[: size - 1] > 0, lengths[1:size])
        right = 1 + int((met.argmin(1) == lengths[1:size].argmin(1)).cumprod(0).sum())
        done += right
        if right == size:
            routes = routes.select(slice((size - 1) * count, None))
        else:
            units.put(unit[row >= right], before.select(row >= right))
            routes = routes_to(done, done + ahead)
