"""Neural gas: a batch rule whose neighbourhood is the ranking of the units by distance from each row."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from .. import checks
from ..data.cells import Assigned, Cells, Centres, RowFunction, Smoothing, means_of, sum_terms
from ..data.randomness import Random
from ..data.samples import ERRORS, Samples
from ..geometry import Geometry
from ..geometry.neighbors import hebbian_edges
from ..lattice import Lattice
from ..lattice.graph import MAX_UNITS
from ..ops.runtime import chunks, wide_dtype, widen
from .base import MapState
from .links import Relinking, refuse_structure

_RANKS_PER_SIGMA = 14  # later ranks weigh under 1e-6, and are left out
# If at least 1 / 32 of the units are ranked, one dense product is faster than a sum per rank.
_DENSE_RANKS = 32


@dataclass(kw_only=True)
class BatchNeuralGas(Relinking):
    """Move each unit to the centre of all rows, weighted by `exp(-rank / sigma)`.

    This is the batch neural gas of [Cottrell et al. (2006)](https://doi.org/10.1016/j.neunet.2006.05.018). A
    unit's rank for a row is the number of units nearer to it. After each epoch, the two nearest units of each
    row are linked (Martinetz and Schulten 1991).

    Args:
        sigma: The papers' lambda, first and last. By default it falls from half the number of units to 0.01.
        subsample: As for `Batch`.

    Example:
        >>> from torchgeosom import Map, geometry, lattice
        >>> som = Map(lattice.Grid(2), geometry.Euclidean(), BatchNeuralGas())
        >>> sorted(som.fit([[0.0], [1.0], [10.0], [11.0]]).weight.tolist())
        [[0.5], [10.5]]
    """

    epochs: int = 30

    _plain_cells = _trains_on_edges = False

    def configure(self, lattice: Lattice, geometry: Geometry) -> Self:
        refuse_structure(lattice, self)
        count = checks.count("units", len(lattice), maximum=MAX_UNITS)
        rule = replace(self, sigma=(count / 2, 0.01)) if self.sigma is None else self
        return Relinking.configure(rule, lattice, geometry)

    def _edges(self, som: MapState, x: Tensor) -> Tensor:
        return hebbian_edges(som.geometry, som.weight, x)

    def _stream_rows(self, som: MapState, batch: Samples, random: Random) -> Tensor:
        """The batch, and a row at the midpoint of each earlier edge, so that the edge is kept."""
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
        has_errors = ERRORS in data.side
        search: Callable[..., Tensor] = (geometry.search_with_errors if has_errors else geometry.search)(
            units, ranks
        )

        def ranked() -> Iterator[Assigned]:
            for rows, x in data:
                weight = None if data.weight is None else data.weight[rows]
                precision = [data.precision_of(rows, x)] if has_errors else []
                if has_errors:
                    weight = precision[0] if weight is None else precision[0] * weight[:, None]
                for part in chunks(len(x), ranks, x.device):
                    found = search(x[part], *(values[part] for values in precision))
                    yield Assigned(
                        geometry.project(x[part]), weight if weight is None else weight[part], found
                    )

        return _RankedCells(ranked(), units, smoothing, geometry.missing or has_errors, data.group, h=h)


@dataclass(kw_only=True)
class _RankedCells(Cells):
    """Cells whose chunks have a unit for each row and rank, `(N, ranks)`. A rank has the weight `h`."""

    h: Tensor

    def means(self, function: RowFunction | None = None, width: int = 0) -> Centres:
        if function is not None or len(self.h) * _DENSE_RANKS < len(self.units):
            cells = self._by_rank()
            centres, self.mass = cells.means(function, width), cells.mass
            return centres
        sums = sum_terms(torch.zeros_like(self.units), None, self.missing).zero_()
        for x, weight, ranked in self.assigned:
            terms = sum_terms(x, weight, self.missing)
            for rows in chunks(len(x), len(self.units), x.device):
                h = self.h.expand_as(ranked[rows])
                sums += h.new_zeros(len(h), len(self.units)).scatter_(1, ranked[rows], h).T @ terms[rows]
        return means_of(self.group.all_reduce(sums.contiguous()), self.missing)

    def medians(self, function: RowFunction | None = None) -> Centres:
        return self._by_rank().medians(function)

    def _by_rank(self) -> Cells:
        """Plain cells in which each row appears once for each rank."""
        assigned = (
            Assigned(x, h.expand(len(x)) if weight is None else h * weight, ranked[:, rank])
            for x, weight, ranked in self.assigned
            for rank, h in enumerate(self.h)
        )
        return Cells(assigned, self.units, self.smoothing, self.missing, self.group)
