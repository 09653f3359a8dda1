"""Neural gas: a batch rule whose neighbourhood is the ranking of the units by distance from each row."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from .. import checks
from ..data.cells import Assigned, Cells, Centres, RowFunction, Smoothing, means_of, sum_terms
from ..data.randomness import Random
from ..data.samples import Samples
from ..geometry import Geometry
from ..geometry.neighbors import hebbian_edges
from ..lattice import Lattice
from ..lattice.graph import MAX_UNITS
from ..ops.runtime import chunks, wide_dtype, widen
from .base import MapState
from .links import Relinking, refuse_structure

_RANKS_PER_SIGMA = 14  # later ranks weigh under 1e-6, and are left out


@dataclass(kw_only=True)
class BatchNeuralGas(Relinking):
    """Move each unit to the centre of all rows, weighted by `exp(-rank / sigma)` (Cottrell et al. 2006).

    A unit's rank for a row is the number of units nearer to it. After each epoch, the two nearest units of
    each row are linked (Martinetz and Schulten 1991).

    Args:
        sigma: The range of the ranks, lambda in the papers, first and last: half the units to 0.01.
        subsample: As for `Batch`.
    """

    epochs: int = 30

    takes_errors = False
    _plain_cells = False

    def configure(self, lattice: Lattice, geometry: Geometry) -> Self:
        refuse_structure(lattice, self)
        count = checks.count("units", len(lattice), maximum=MAX_UNITS)
        rule = replace(self, sigma=(count / 2, 0.01)) if self.sigma is None else self
        return Relinking.configure(rule, lattice, geometry)

    def _edges(self, som: MapState, x: Tensor) -> Tensor:
        return hebbian_edges(som.geometry, som.weight, x)

    def _stream_rows(self, som: MapState, batch: Samples, random: Random) -> Tensor:
        """The batch, and a row at the midpoint of each earlier edge, which keeps that edge up."""
        a, b = som.weight[som.edges].unbind(1)
        midpoints = som.geometry.move(a, b, a.new_full((len(a), 1), 0.5))
        return torch.cat([self._linking_rows(som, batch, random), midpoints])

    def _smoothing(self, som: MapState, sigma: float) -> Smoothing:
        """The ranks carry the neighbourhood, so cells are not smoothed."""
        area = min(1 + sigma, len(som.weight))
        return Smoothing(sigma, area, lambda values: values, lambda a, b: widen(a == b))

    def _cells(self, som: MapState, data: Samples, smoothing: Smoothing) -> Cells:
        geometry, units, sigma = som.geometry, som.weight, smoothing.sigma
        ranks = min(len(units), 1 + math.floor(_RANKS_PER_SIGMA * sigma))
        h = (
            torch.arange(ranks, dtype=wide_dtype(units.device), device=units.device) / -(sigma + 1e-15)
        ).exp()
        search = geometry.search(units, ranks)

        def ranked() -> Iterable[Assigned]:
            for x, weight in data.weighted():
                for rows in chunks(len(x), len(units), x.device):
                    weights = (
                        h.expand(rows.stop - rows.start, -1) if weight is None else weight[rows, None] * h
                    )
                    yield Assigned(geometry.project(x[rows]), weights, search(x[rows]))

        return _RankedCells(ranked(), units, smoothing, geometry.missing, data.group)


class _RankedCells(Cells):
    """Cells whose chunks have a weight and a unit for each row and rank, both `(N, ranks)`."""

    def means(self, function: RowFunction | None = None, width: int = 0) -> Centres:
        if function is not None:
            return self._by_rank().means(function, width)
        sums = sum_terms(torch.zeros_like(self.units), None, self.missing).zero_()
        for x, weight, ranked in self.assigned:
            assert weight is not None
            h = weight.new_zeros(len(x), len(self.units)).scatter_(1, ranked, weight)
            sums += h.T @ sum_terms(x, None, self.missing)
        return means_of(self.group.all_reduce(sums.contiguous()), self.missing)

    def medians(self, function: RowFunction | None = None) -> Centres:
        return self._by_rank().medians(function)

    def _by_rank(self) -> Cells:
        """Plain cells in which each row appears once for each rank."""
        assigned = (
            Assigned(x, weight if weight is None else weight[:, rank], ranked[:, rank])
            for x, weight, ranked in self.assigned
            for rank in range(ranked.shape[1])
        )
        return Cells(assigned, self.units, self.smoothing, self.missing, self.group)
