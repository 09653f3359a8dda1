"""Rows assigned to their best-matching units (BMUs), and the weighted statistics that give new units."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..ops.medians.shared import shared_medians
from ..ops.runtime import NARROW, chunks, wide_dtype, widen
from ..ops.sums.cells import add_to_cells
from .distributed import SINGLE_PROCESS, Collectives

RowFunction = Callable[[Tensor, Tensor], Tensor]


class Centres(NamedTuple):
    """A float64 statistic for each unit, and the total weight of the rows that it was computed from."""

    points: Tensor  # (K, F); meaningless where the mass is 0
    mass: Tensor  # (K, 1), or (K, F) if it differs between columns


class Assigned(NamedTuple):
    """A chunk of rows, with their weights and their BMUs."""

    x: Tensor
    weight: Tensor | None  # (N,), or (N, D) if each value has its own, in which case `Cells.missing` is set
    bmus: Tensor


class Smoothing(NamedTuple):
    """The neighbourhood weights `h` of one step. A geometry sees the lattice only through these."""

    sigma: float
    area: float  # about the sum of `h` around a unit
    smooth: Callable[[Tensor], Tensor]  # `h @ values`
    weights: Callable[[Tensor, Tensor], Tensor]  # `h[a, b]`, in float64


@dataclass
class Cells:
    """The rows of one batch step. For unit i, a row's weight is multiplied by `h(i, its BMU)`.

    A unit's cell is the set of rows whose BMU it is. `assigned` may be a generator, so call only one of
    `means` and `medians`, once.
    """

    assigned: Iterable[Assigned]
    units: Tensor
    smoothing: Smoothing
    missing: bool = False  # whether NaN stands for a missing value, which is left out of its column
    group: Collectives = SINGLE_PROCESS
    mass: Tensor | None = None  # After `means`, it is the weight of each cell's own rows, `(K, 1 or F)`.

    def means(self, function: RowFunction | None = None, width: int = 0) -> Centres:
        """For each unit, the weighted mean of the rows, or of `function(x, bmus)`, which gives `(N, F)`.

        Pass F as `width` if it is much more than D, so that the function gets fewer rows at a time.
        """
        sums = None
        for x, weight, bmus in self._at_least_one_chunk():
            for rows in chunks(len(x), max(width, 2 * x.shape[1]), x.device):
                values = x[rows] if function is None else function(x[rows], bmus[rows])
                terms = sum_terms(values, weight if weight is None else weight[rows], self.missing)
                sums = terms.new_zeros(len(self.units), terms.shape[1]) if sums is None else sums
                add_to_cells(sums, terms, bmus[rows])
        assert sums is not None
        sums = self.group.all_reduce(sums)
        self.mass = sums[:, -(sums.shape[1] // 2 if self.missing else 1) :]
        return means_of(self.smoothing.smooth(sums), self.missing)

    def medians(self, function: RowFunction | None = None) -> Centres:
        """As `means`, with the weighted median of each column. All the rows are held in memory for this."""
        x, weight, bmus = self._gathered()
        x = x if function is None else function(x, bmus)
        _, _, smooth, weights = self.smoothing
        medians, mass = shared_medians(x, weight, bmus, len(self.units), weights, smooth)
        return Centres(widen(medians), mass)

    def _gathered(self) -> list[Tensor]:
        """The rows, float64 weights and BMUs of all chunks and ranks."""
        parts = [
            (x, x.new_ones(len(x), dtype=wide_dtype(x.device)) if weight is None else weight, bmus)
            for x, weight, bmus in self._at_least_one_chunk()
        ]
        return [self.group.all_gather(torch.cat(field)) for field in zip(*parts, strict=True)]

    def _at_least_one_chunk(self) -> Iterator[Assigned]:
        """Yield the chunks. A rank without rows yields a row of weight 0, so that it joins collectives."""
        assigned = iter(self.assigned)
        first = next(assigned, None)
        if first is None:
            zero = self.units.new_zeros(1, dtype=wide_dtype(self.units.device))
            first = Assigned(self.units[:1], zero, zero.long())
        yield first
        yield from assigned


def sum_terms(x: Tensor, weight: Tensor | None, missing: bool) -> Tensor:
    """What each row adds to its cell's sums, in float64: its weighted values, and then their weights."""
    count, features = x.shape
    width, new = 2 * features if missing else features + 1, partial(x.new_empty, dtype=wide_dtype(x.device))
    terms = new(width, count).T if width < NARROW else new(count, width)
    if weight is not None and not (missing or x.is_cpu):  # a GPU converts as it multiplies, in one launch
        torch.mul(x, weight[:, None], out=terms[:, :features])
        terms[:, features] = weight
        return terms
    terms[:, :features] = x.nan_to_num() if missing else x
    terms[:, features:] = ~x.isnan() if missing else 1
    if weight is not None and weight.ndim == 2:
        terms[:, :features] *= weight
        terms[:, features:] *= weight
        return terms
    return terms if weight is None else terms.mul_(weight[:, None])


def means_of(sums: Tensor, missing: bool) -> Centres:
    """The means, from sums of `sum_terms`."""
    features = sums.shape[1] // 2 if missing else sums.shape[1] - 1
    return Centres(sums[:, :features] / sums[:, features:], sums[:, features:])
