"""The medoid rule: a batch map whose units sit on given points, such as a geodesic graph's vertices."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor

from .. import checks
from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..geometry import Geometry
from ..geometry.base import Support
from ..geometry.geodesic.seeding import best_seeds
from ..lattice import Lattice
from ..ops.mds import PIVOTS, pivot_mds
from ..ops.medians.medoids import pam_swap, update_medoids
from .base import Epoch, MapState, Rule, Step
from .schedules import Schedule, exponential


@dataclass(kw_only=True)
class Medoid(Rule):
    """Move each unit to the candidate v that minimises `sum_u h(unit, bmu(u)) mass(u) distance(u, v)^power`.

    It needs only distances, and takes no mean. The candidates are the vertices of a geometry that has a
    graph, or else a sample of 4 rows per unit and 1,024 at least. Without an `init`, the units start on
    greedily chosen candidates.

    Args:
        sigma: The neighbourhood's width, first and last. On an open chain it is 0 by default, since the
            initial units are in order already. Otherwise it falls from a quarter of the lattice's side to
            0.5, or to 0.7 with the diffusion geometry. With a constant sigma, training stops once no unit
            moves.
        power: By default 0.5 on an open chain. Else it is 1, or 2 for diffusion.
        exchanges: Improve the initial units by PAM swaps. This helps when the data has many clusters.

    Example:
        >>> from torchgeosom import Map, geometry, lattice
        >>> som = Map(lattice.Grid(1), geometry.Euclidean(), Medoid(power=1))
        >>> som.fit([[1.0], [2.0], [100.0]]).weight.tolist()
        [[2.0]]
    """

    epochs: int = 20
    sigma: Schedule | None = None
    power: float | None = None
    exchanges: bool = False

    def configure(self, lattice: Lattice, geometry: Geometry) -> Self:
        if geometry.missing:
            raise ValueError("missing=True has no meaning for a medoid, which is a whole row")
        checks.flag("exchanges", self.exchanges)
        if self.power is not None:
            checks.number("power", self.power, low=0.01, high=4)
        return self if self.sigma is None else replace(self, sigma=checks.endpoints("sigma", self.sigma))

    def start(self, som: MapState, data: Samples, random: Random) -> Step:
        lattice, support = som.lattice, som.geometry.support or _sampled_support(som, data, random)
        points, mass, distances, search = support[:4]
        schedule, power = self._sigma_and_power(lattice, support)
        loss = distances.pow(power).clamp_(max=torch.finfo(mass.dtype).max / 2).mul_(mass[:, None])
        if som.fitted or som.init is not None:
            self.initialize(som, data, random)
            medoids = search(som.weight)[:, 0]
        else:
            medoids = best_seeds(loss, mass, len(lattice), random)
            if self.exchanges:
                medoids = pam_swap(loss, update_medoids(loss, medoids))
            medoids = _arrange(medoids, distances, lattice)
            som.weight = points[medoids]

        def step(epoch: int) -> Epoch:
            nonlocal medoids
            sigma, before = exponential(schedule, epoch, self.epochs), medoids
            medoids = update_medoids(loss, before, partial(lattice.smooth, sigma=sigma) if sigma else None)
            som.weight = points[medoids]
            return Epoch(schedule[0] == schedule[1] and (before == medoids).all(), {"sigma": sigma})

        return step

    def _sigma_and_power(self, lattice: Lattice, support: Support) -> tuple[tuple[float, float], float]:
        first = max(lattice.side, 2) / 4
        sigma, power = (first, min(first, 0.7 if support.power == 2 else 0.5)), support.power
        if lattice.is_open_chain:
            sigma, power = (0, 0), 0.5
        return checks.endpoints("sigma", self.sigma or sigma), self.power or power


def _sampled_support(som: MapState, data: Samples, random: Random) -> Support:
    x, mass = weighted_sample(data, max(1024, 4 * len(som.lattice)), random)
    points = som.geometry.project(x)
    return Support(points, mass, som.geometry.distances(points, points), som.geometry.search(points, 1))


def _arrange(medoids: Tensor, distances: Tensor, lattice: Lattice) -> Tensor:
    """Put the medoids in the order of the lattice, by sorting both into strips along their principal axes."""
    # Ranks replace the distances, of which a few can exceed the rest by many orders of magnitude.
    # On a curve a rank grows as the distance, and on a surface as its square.
    ranks = distances[medoids[:PIVOTS, None], medoids].argsort(dim=1, stable=True).argsort(dim=1).double()
    axes = pivot_mds(ranks.square() if lattice.dimension == 1 else ranks)
    y, x = lattice.positions(ranks).T
    width, (rows, columns) = max(1, round(len(lattice) / lattice.side)), lattice.shape
    units = _strip_order(y, x, width) if rows >= columns else _strip_order(x, y, width)
    return medoids[_strip_order(axes[0], axes[-1], width)][units.argsort()]


def _strip_order(along: Tensor, across: Tensor, width: int) -> Tensor:
    """Sort points by `along` into strips of `width`, and each strip by `across`."""
    order = along.argsort(stable=True)
    within = across[order].argsort(stable=True)
    return order[within[(within // width).argsort(stable=True)]]
