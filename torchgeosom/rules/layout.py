"""Units that move freely in the plane (Díaz Ramos 2010, section 1.3), laid out from their graph."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from .. import checks
from ..data.randomness import Random
from ..data.samples import Samples, Subset
from ..data.sampling import subsample
from ..geometry import Geometry, PrincipalAxes
from ..geometry.cmeans import draw_seeds, lloyd
from ..geometry.geodesic.edges import from_links
from ..geometry.neighbors import Memberships, NeighborGraph
from ..lattice import Lattice
from ..ops import cell_sums, nearest
from ..ops.search.euclidean import distances_to
from ..ops.statistics import principal_axes
from ..ops.sums.cells import add_to_cells
from ..ops.tsne import push_apart, tsne
from .base import MapState, Rule, Step

MAX_UNITS = 10_000
_SAMPLE_ROWS, _LINKING_ROWS = 20, 8  # This many rows per unit are used to place the units, and to link them.
# This share of the units is seeded far from the others, so that small clusters get units too.
_REMOTE_SHARE = 0.15
_REMOTE_POWER = 12  # Such a seed is drawn in proportion to this power of its distance from the others.
_SHARING_UNITS = 12  # Each row links this many of its nearest units.
_LINKS = 20  # In t-SNE, a unit is attracted along this many of its strongest links.
_LATTICE_LINKS = 4  # The lattice keeps this many of each unit's strongest links.
# The scale of the initial layout. From a larger one, t-SNE keeps more of the global arrangement.
_START_SIZE = 4.0
_SPREAD = 0.7  # the root mean square of the rows' offsets from a unit, in its diameters


@dataclass(kw_only=True)
class Layout(Rule):
    """Place the units by k-means, link those that share rows, and lay out that graph by t-SNE.

    The map gets three buffers: the units' `places` `(K, dim)`, about 1 apart; their `diameters` `(K,)`, which
    grow with their rows; and their `tangents` `(K, dim, R)`, which turn a row's offset from a unit in the
    data into an offset in the picture.

    Args:
        units: The most units. Data with fewer distinct rows gets a unit for each.
        dim: The picture's dimensions, up to 16.
        steps: The steps of gradient descent in each epoch.

    Example:
        >>> from torchgeosom import Map, geometry, lattice
        >>> som = Map(lattice.Grid(1), geometry.PrincipalAxes(), Layout(units=30))
        >>> som.fit(torch.rand(200, 10)).places.shape
        torch.Size([30, 2])
    """

    epochs: int = 1
    units: int = 1500
    dim: int = 2
    steps: int = 80

    refines = False
    defined_for = PrincipalAxes

    def configure(self, lattice: Lattice, geometry: Geometry) -> Self:
        checks.count("units", self.units, maximum=MAX_UNITS)
        checks.count("dim", self.dim, maximum=16)
        checks.count("steps", self.steps)
        return self

    def buffers(self) -> dict[str, Tensor]:
        floats = {name: torch.empty(0) for name in ("places", "diameters", "tangents")}
        return floats | {"edges": torch.empty(0, 2, dtype=torch.int64)}

    def initialize(self, som: MapState, data: Samples, random: Random) -> None:
        if not som.fitted:
            self.start(som, data, random)

    def start(self, som: MapState, data: Samples, random: Random) -> Step:
        geometry = som.geometry
        assert isinstance(geometry, PrincipalAxes)
        sample = subsample(data, _SAMPLE_ROWS * self.units, random.fork("sample"))
        x, weight = torch.cat([geometry.reduce(chunk) for _, chunk in sample]), sample.shares()
        if fresh := not som.fitted:
            som.weight = geometry.project(self._k_means(sample, x, weight, geometry, random.fork("start")))
        units = geometry.reduce(som.weight)

        some = random.fork("links").permutation(len(x))[: _LINKING_ROWS * len(units)]
        rows, row_weight = x[some], weight[some] / weight[some].mean()
        if len(units) < len(x):  # Each unit stands for a row too, so that none is left without a link.
            rows, row_weight = torch.cat([rows, units]), torch.cat([row_weight, torch.ones_like(units[:, 0])])
        memberships = Memberships.of(rows, units, _SHARING_UNITS)
        graph = NeighborGraph(memberships, row_weight, len(units))
        neighbors, affinities = _affinities(graph)
        som.mass = graph.degrees[:, None].to(som.mass) * (data.total_weight / row_weight.sum())
        if fresh:
            som.edges = from_links(neighbors[:, :_LATTICE_LINKS])
            som.places = _principal_places(units, self.dim, random.fork("places"))
            som.diameters = (graph.degrees / graph.degrees.mean()).float() ** (0.5 / self.dim)
            som.tangents = units.new_zeros(len(units), self.dim, units.shape[1])

        def step(epoch: int) -> None:
            places = tsne(som.places, neighbors, affinities, self.steps, exaggerate=epoch == 0)
            # If there are few rows per unit, they need little room, so the units may be closer.
            spacing = _spacing(places) * (1 - 0.5 * min(1, len(units) / len(x)))
            som.places = push_apart(places / spacing, som.diameters)
            som.edges = som.edges.clone()  # New edges make the map rebuild its lattice, at the new places.
            tangents = _tangents(units, som.places, neighbors[:, :8], affinities[:, :8])
            bmus = memberships.vertices[:, 0]
            offsets = (tangents[bmus] @ (rows - units[bmus])[..., None])[..., 0]
            terms = torch.stack([offsets.square().sum(1), torch.ones_like(row_weight)], 1)
            squares, counts = graph.average(cell_sums(terms, bmus, len(units))).T
            spread = (squares / counts).nan_to_num_().sqrt_().clamp_(min=0.1)
            som.tangents = tangents * (_SPREAD / spread)[:, None, None]

        return step

    def _k_means(
        self, sample: Subset, x: Tensor, weight: Tensor, geometry: Geometry, random: Random
    ) -> Tensor:
        """The units in all the features, in random order. `x` is the sample on the principal axes."""
        remote = round(_REMOTE_SHARE * self.units) if len(x) > self.units else 0
        seeds = draw_seeds(x, weight, self.units - remote, random, spread=False)
        if remote:
            distances = distances_to(x, seeds, nearest(x, seeds))[:, 0]
            chances = _REMOTE_POWER * distances.log() + (weight / random.exponential(len(x))).log()
            seeds = lloyd(x, weight, torch.cat([seeds, x[chances.topk(remote).indices]]), iterations=1)
        cells = nearest(x, seeds)[:, 0]
        sums, mass = x.new_zeros(len(seeds), sample.features), cell_sums(weight, cells, len(seeds))
        shares = weight / mass[cells]
        for rows, chunk in sample:
            add_to_cells(sums, geometry.project(chunk) * shares[rows, None], cells[rows])
        order = random.permutation(len(seeds))
        return sums[order[mass[order] > 0]]


def _affinities(graph: NeighborGraph) -> tuple[Tensor, Tensor]:
    """Each unit's strongest links and their weights, both `(K, links)`. The weights sum to about K."""
    table = graph.dense().float().fill_diagonal_(0)
    table /= table.sum(1, keepdim=True).clamp(min=1e-30)
    affinities, neighbors = (table + table.T).topk(min(_LINKS, len(table)))
    return neighbors, affinities * (len(table) / affinities.sum().clamp(min=1e-30))


def _principal_places(units: Tensor, dim: int, random: Random) -> Tensor:
    """The units on their leading principal axes, which gives the picture its overall arrangement."""
    centred = units - units.mean(0)
    centred = (centred / centred.abs().amax()).nan_to_num_(0)
    places = centred @ principal_axes(centred)[1][:, :dim]
    places = (places / places[:, 0].abs().mean()).nan_to_num_(0).clamp_(-6, 6).float() * _START_SIZE
    places = torch.nn.functional.pad(places, (0, dim - places.shape[1]))
    # The noise separates units that coincide.
    return places + 1e-3 * random.normal(*places.shape, dtype=places.dtype)


def _spacing(places: Tensor) -> Tensor:
    """The distance that adjacent units would have if they filled their clusters evenly."""
    rank = min(3 * places.shape[1], len(places) - 1)
    distances = distances_to(places, places, nearest(places, places, rank + 1)[:, -1:])
    return (distances.sort(0).values[len(places) // 2, 0] / 1.2).clamp(min=1e-6)


def _tangents(units: Tensor, places: Tensor, neighbors: Tensor, affinities: Tensor) -> Tensor:
    """For each unit, the orthogonal directions of the data that best match the picture's axes around it.

    They are scaled so that the unit's neighbours lie at a root mean square distance of 1 along them.
    """
    in_picture, in_data = places[neighbors] - places[:, None], units[neighbors] - units[:, None]
    scale = in_data.abs().amax((1, 2), keepdim=True).clamp(min=math.sqrt(torch.finfo(units.dtype).tiny))
    weights = affinities / (1 + in_picture.square().sum(2))
    weights, in_data = (weights / weights.sum(1, keepdim=True)).nan_to_num_(0), (in_data / scale).float()
    covariance = (in_picture * weights[..., None]).mT @ in_data
    values, vectors = torch.linalg.eigh(covariance @ covariance.mT)
    roots = (values + 1e-4 * values[:, -1:] + 1e-20).rsqrt()
    directions = (vectors * roots[:, None]) @ vectors.mT @ covariance
    reach = ((in_data @ directions.mT).square().sum(2) * weights).sum(1).sqrt()
    return (directions / reach[:, None, None]).nan_to_num_(0, 0, 0) / scale
