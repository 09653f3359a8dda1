"""The growing hierarchical SOM (GHSOM) of Dittenbach, Merkl and Rauber (2000)."""

from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import checks
from ..data.cells import Assigned, Cells, Smoothing
from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..geometry import Geometry
from ..geometry.geodesic.seeding import best_seeds
from ..geometry.neighbors import hebbian_edges
from ..lattice import Lattice
from ..ops.statistics import median
from ..ops.sums.cells import cell_sums
from ..ops.sync import CPU, to_device
from .base import Epoch, MapState, Rule, Step
from .links import refuse_structure

_ROWS = 16_384  # The tree is grown on a sample of this many rows.
_LEAST_ROWS = 8  # A unit needs this many rows to get a map of its own.
_SEED_ROWS = 128
_STRAY = 30  # A row that is this many times farther out than nearly all others is left out.
_SIGMAS = 0.45, 0.3, 0.0, 0.0  # After a map grows, it trains for one epoch at each of these.


@dataclass(kw_only=True)
class Hierarchical(Rule):
    """Give each unit whose error is too large a map of its own, which grows to explain that unit's rows.

    This is the GHSOM of Dittenbach, Merkl and Rauber (2000). An epoch adds a level, whose maps train
    together. A unit's error is the sum of its rows' distances. The map's units are the leaves of the tree,
    linked as in neural gas.

    Args:
        epochs: The most levels.
        tau1: A map gains rows and columns until its units' mean error is this share of its parent unit's.
        tau2: A unit gets a map if its error is over this share of the whole data's.

    Example:
        >>> from torchgeosom import Map, geometry, lattice
        >>> som = Map(lattice.Grid(1), geometry.Euclidean(), Hierarchical(epochs=1, tau1=0.5))
        >>> len(som.fit(torch.rand(100, 2)).weight)
        4
    """

    epochs: int = 8
    tau1: float = 0.1
    tau2: float = 0.01

    refines = False

    def configure(self, lattice: Lattice, geometry: Geometry) -> Self:
        refuse_structure(lattice, self)
        checks.number("tau1", self.tau1, low=0.002, high=1)
        checks.number("tau2", self.tau2, low=1e-4, high=1)
        if geometry.missing:
            raise ValueError(
                "missing=True has no meaning for a hierarchy, whose small cells can lack a column"
            )
        return self

    def buffers(self) -> dict[str, Tensor]:
        """`GHSOM` describes `nodes` and `tree`."""
        edges, tree = (torch.empty(0, width, dtype=torch.int64) for width in (2, 5))
        return {"edges": edges, "tree": tree, "nodes": torch.empty(0)}

    def initialize(self, som: MapState, data: Samples, random: Random) -> None:
        if not som.fitted:
            x, weight = _growth_sample(som.geometry, data, random)
            root = _Map(0, x, weight, x[:1][None], 0)
            _train(som.geometry, [root], sigmas=(0,))
            som.weight, som.nodes, som.edges = root.units[0], root.units[0].clone(), som.edges[:0]
            som.tree = to_device(torch.tensor([[-1, 0, 0, 1, 1]], device=CPU), data.device)

    def start(self, som: MapState, data: Samples, random: Random) -> Step:
        self.initialize(som, data, random)
        geometry = som.geometry
        x, weight = _growth_sample(geometry, data, random)
        least_error = self.tau2 * float(weight @ geometry.error(x, som.nodes[:1].expand_as(x)).double())

        def step(epoch: int) -> Epoch:
            maps, bmus = [], geometry.search(som.weight, 1)(x)[:, 0]
            errors = cell_sums(weight * geometry.error(x, som.weight[bmus]), bmus, len(som.weight))
            members = bmus.argsort(stable=True).split(bmus.bincount(minlength=len(errors)).tolist())
            for node, error, rows in zip(leaves(som.tree).tolist(), errors.tolist(), members, strict=True):
                if error > least_error and len(rows) >= _LEAST_ROWS:
                    units = _first_units(geometry, Samples(x[rows], x, weight[rows]), random.fork(node))
                    maps.append(_Map(node, x[rows], weight[rows], units, self.tau1 * error))
            growing = maps
            while growing:
                _train(geometry, growing)
                growing = [one for one in growing if one.grow(geometry)]
            som.nodes = torch.cat([som.nodes, *(one.units.flatten(0, 1) for one in maps)])
            som.tree = torch.cat([som.tree, *(to_device(one.tree_rows(), x.device) for one in maps)])
            som.weight = som.nodes[leaves(som.tree)]
            som.edges = hebbian_edges(geometry, som.weight, x)
            return Epoch(not maps, {"units": len(som.weight), "new_maps": len(maps)})

        return step


def leaves(tree: Tensor) -> Tensor:
    """The nodes that have no map, ascending. They are the map's units."""
    return torch.ones_like(tree[:, 0]).index_fill_(0, tree[1:, 0], 0).nonzero()[:, 0]


def _growth_sample(geometry: Geometry, data: Samples, random: Random) -> tuple[Tensor, Tensor]:
    """Projected rows with float64 weights. Strays are left out, since one's error can outweigh the rest."""
    x, weight = weighted_sample(data, _ROWS, random.fork("rows"))
    x = geometry.project(x)
    radii = geometry.error(geometry.project(median(x)[None]), x)
    bulk = radii.sort().values[-1 - min(len(x) - 1, 1 + len(x) // 100)]
    kept = (radii <= _STRAY * bulk) | (bulk == 0)
    return x[kept], weight[kept].double()


def _first_units(geometry: Geometry, data: Samples, random: Random) -> Tensor:
    """`(2, 2, D)`: four rows that serve the others well, with the farthest pair on a diagonal."""
    x, weight = weighted_sample(data, _SEED_ROWS, random)
    distances = geometry.distances(x, x)
    seeds = best_seeds(distances * weight[:, None], weight, 4, random)
    first, last = divmod(int(distances[seeds[:, None], seeds].fill_diagonal_(-1).argmax()), 4)
    return x[seeds[[first, *sorted({0, 1, 2, 3} - {first, last}), last]]].unflatten(0, (2, 2))


@dataclass
class _Map:
    """A map in training, with the rows of its parent unit."""

    parent: int
    x: Tensor
    weight: Tensor
    units: Tensor  # (rows, columns, D)
    goal: float  # The map grows until its units' mean error is this low.

    def places(self) -> Tensor:
        return torch.cartesian_prod(*(torch.arange(side, device=CPU) for side in self.units.shape[:2]))

    def tree_rows(self) -> Tensor:
        places = self.places()
        rows = torch.tensor([self.parent, 0, 0, *self.units.shape[:2]], device=CPU).repeat(len(places), 1)
        rows[:, 1:3] = places
        return rows

    def bmus(self, geometry: Geometry) -> Tensor:
        return geometry.search(self.units.flatten(0, 1), 1)(self.x)[:, 0]

    def grow(self, geometry: Geometry) -> bool:
        """Unless the goal is met, add a row or column between the worst unit and its farthest neighbour."""
        units, bmus, places = self.units.flatten(0, 1), self.bmus(geometry), self.places()
        errors = cell_sums(self.weight * geometry.error(self.x, units[bmus]), bmus, len(units))
        if 2 * len(units) >= len(self.x) or errors.mean() <= self.goal:
            return False
        worst = int(errors.argmax())
        neighbors = ((places - places[worst]).abs().sum(1) == 1).nonzero()[:, 0]
        farthest = int(
            neighbors[int(geometry.paired(units[worst, None], units[neighbors.tolist()]).argmax())]
        )
        axis = int(places[worst, 0] == places[farthest, 0])
        at = int(places[max(worst, farthest), axis])
        before, after = self.units.select(axis, at - 1), self.units.select(axis, at)
        between = geometry.move(before, after, before.new_full((len(before), 1), 0.5)).unsqueeze(axis)
        first, last = self.units.tensor_split([at], axis)
        self.units = torch.cat([first, between, last], axis)
        return True


def _train(geometry: Geometry, maps: list[_Map], sigmas: tuple[float, ...] = _SIGMAS) -> None:
    """Train all the maps together by the batch rule, as one map whose lattice is disconnected."""
    places = [one.places() for one in maps]
    sizes = [len(own) for own in places]
    x, weight = torch.cat([one.x for one in maps]), torch.cat([one.weight for one in maps])
    lattice = _DisjointGrids(places)
    for sigma in sigmas:
        units = torch.cat([one.units.flatten(0, 1) for one in maps])
        bmus = torch.cat(
            [
                one.bmus(geometry) + first
                for one, first in zip(maps, accumulate(sizes, initial=0), strict=False)
            ]
        )
        smoothing = Smoothing(sigma, 1, partial(lattice.smooth, sigma=sigma), lattice.weights(sigma, weight))
        centres, mass = geometry.centres(Cells([Assigned(x, weight, bmus)], units, smoothing))
        units = geometry.project(centres.where(mass > 0, units)).to(units.dtype)
        for one, own in zip(maps, units.split(sizes), strict=True):
            one.units = own.view_as(one.units)


class _DisjointGrids(Lattice):
    """Grids stacked along a third axis, too far apart to share a neighbourhood."""

    def __init__(self, places: list[Tensor]) -> None:
        self._points = torch.cat([pad(own, (0, 1), value=100 * index) for index, own in enumerate(places)])

    def points(self) -> Tensor:
        return self._points
