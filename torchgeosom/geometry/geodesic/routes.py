"""Routes between points that need not be vertices. `GeodesicGraph` checks its input, and calls these.

The distance from a to b is `min_uv length(a, u) + distances[u, v] + length(v, b)`, over the vertices u
nearest to a and v nearest to b, which are called their entries (Díaz Ramos 2010, section 3.3).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ...ops.paths.adjacency import neighbor_lists
from ...ops.paths.minplus import sparse_min_plus
from ...ops.paths.recovery import NextHopTable, trace
from ...ops.runtime import chunks
from ...ops.search.euclidean import Search, exact_distances
from ...ops.search.scores import bottom_k
from ...ops.sync import nonzero_without_sync
from ..base import Query
from .segments import SegmentIntegrator, point_along


class Anchors(NamedTuple):
    """Points, with the vertices through which they can enter the graph."""

    points: Tensor  # (N, D)
    vertices: Tensor  # (N, entries), nearest first
    lengths: Tensor  # (N, entries): of the segments to them
    radius: Tensor  # (N,): the Euclidean distance to the last of them

    def select(self, index: Tensor | slice) -> "Anchors":
        return Anchors(*(field[index] for field in self))

    def put(self, index: Tensor, new: "Anchors") -> None:
        for field, values in zip(self, new, strict=True):
            field[index] = values


class Routes(NamedTuple):
    """The shortest routes between N pairs of points."""

    start: Tensor  # (N, D)
    end: Tensor  # (N, D)
    length: Tensor
    first: Tensor  # the vertex where a route enters the graph
    last: Tensor  # and where it leaves
    straight: Tensor  # whether it is the plain segment instead

    def select(self, index: Tensor | slice) -> "Routes":
        return Routes(*(field[index] for field in self))


class _Targets(NamedTuple):
    """Units, prepared as the ends of many routes."""

    units: Anchors
    onward: Tensor  # (V, K): from every vertex to every unit
    straight_can_win: bool  # False if all units sit on connected vertices


def exact_range(dtype: torch.dtype) -> float:
    """Log-lengths of up to this size, in the graph's unit, are stored as they are."""
    return 0.55 * math.log(torch.finfo(dtype).max)


def from_logs(log_length: Tensor) -> Tensor:
    """Turn log-lengths into lengths that can be summed without overflow.

    Beyond `exact_range` the logs are compressed. Compression keeps their order, which is enough to choose a
    route: when lengths differ so much, their sum is nearly the largest of them.
    """
    limit = exact_range(log_length.dtype)
    excess = (log_length.abs() - limit).clamp_(min=0).log1p_().clamp_(max=limit / 2)
    compressed = log_length.clamp(-limit, limit) + excess.copysign_(log_length)
    return compressed.where(log_length.isfinite(), log_length).exp_()


@dataclass
class Router:
    """Finds routes through a solved graph. All lengths are in the graph's unit."""

    integrator: SegmentIntegrator
    entries: int
    vertices: Tensor
    edges: Tensor
    lengths: Tensor
    distances: Tensor
    log_unit: Tensor
    next_hops: NextHopTable | None = None
    entry_search: Search | None = None

    @cached_property
    def with_next_hops(self) -> "Router":
        """This router with a next-hop table and a prepared search, for a rule that routes at every step."""
        all_vertices = torch.arange(len(self.vertices), device=self.vertices.device)
        next_hops = NextHopTable(*self._neighbor_lists, self.distances, all_vertices)
        return replace(self, next_hops=next_hops, entry_search=Search(self.vertices, self.entries))

    def anchor(self, points: Tensor, vertices: Tensor | None = None) -> Anchors:
        """Measure the segments from `points` `(N, D)` to `vertices`, by default the nearest."""
        if vertices is None:
            vertices = self._entries(points)
        lengths = points.new_empty(vertices.shape)
        for rows in chunks(
            len(points), self.entries * self.integrator.steps * points.shape[1], points.device
        ):
            lengths[rows] = self._straight(points[rows, None], self.vertices[vertices[rows]])
        return Anchors(points, vertices, lengths, (points - self.vertices[vertices[:, -1]]).norm(dim=1))

    def routes(self, a: Anchors, b: Anchors) -> Routes:
        """The shortest route from each of `a` to the one at the same index in `b`. One point broadcasts."""
        (a_least, a_extra), (b_least, b_extra) = _least_and_excess(a.lengths), _least_and_excess(b.lengths)
        source, target = torch.broadcast_tensors(a.vertices[:, :, None], b.vertices[:, None])
        options = a_extra[:, :, None] + self.distances[source, target] + b_extra[:, None]
        length, best = options.flatten(1).min(1)
        first, last = (ends.flatten(1).gather(1, best[:, None])[:, 0] for ends in (source, target))
        length = length + (a_least + b_least)

        start, end = torch.broadcast_tensors(a.points, b.points)
        direct = torch.full_like(length, torch.inf)
        competes = _straight_competes((end - start).norm(dim=1), a.radius, b.radius, length)
        if len(competing := nonzero_without_sync(competes)):
            direct[competing] = self._straight(start[competing], end[competing]).where(
                competes[competing], torch.inf
            )
        return Routes(start, end, length.minimum(direct), first, last, direct <= length)

    def search(self, units: Tensor, k: int) -> Query:
        """A function from `(N, D)` points to the `k` units that `routes` puts nearest."""
        targets = self._targets(units)
        nearest_unit = targets.onward.min(1).indices

        def search(points: Tensor) -> Tensor:
            vertices = self._entries(points)
            bmus, *others = (nearest_unit.index_select(0, column) for column in vertices.T)
            # If every route runs through the graph, and all of a point's entries lead to one unit, that unit
            # is the BMU whatever the segments cost. Most points therefore need no integrals.
            ambiguous = torch.full_like(bmus, targets.straight_can_win or k > 1, dtype=torch.bool)
            for other in others:
                ambiguous |= other != bmus
            undecided, found = ambiguous.nonzero()[:, 0], bmus[:, None].repeat(1, k)
            for rows in chunks(len(undecided), self.entries * len(units), points.device):
                index = undecided[rows]
                found[index] = bottom_k(
                    self._excess(self.anchor(points[index], vertices[index]), targets)[1], k
                )
            return found

        return search

    def table(self, points: Tensor, units: Tensor) -> Tensor:
        """The lengths of the routes from `points` `(N, D)` to all units, `(N, K)`."""
        least, excess = self._excess(self.anchor(points), self._targets(units))
        return excess + least[:, None]

    def corners(self, routes: Routes, vertices: Tensor | None = None) -> Tensor:
        """The routes as polylines, `(N, L, D)`. A shorter one repeats its end.

        If the routes' ends are in other coordinates than the graph's, pass the `vertices` in those too.
        """
        vertices = self.vertices if vertices is None else vertices
        last = routes.first.where(routes.straight, routes.last)
        if self.next_hops:
            path = self.next_hops.follow(routes.first, last)
        else:
            path = trace(*self._neighbor_lists, self.distances, routes.first, last)
        finished = routes.straight[:, None] | ((path == last[:, None]).cumsum(1) > 1)
        waypoints = torch.where(finished[..., None], routes.end[:, None], vertices[path])
        return torch.cat([routes.start[:, None], waypoints, routes.end[:, None]], 1)

    def move(self, routes: Routes, fraction: Tensor) -> Tensor:
        """The points at `fraction` `(N,)` of the routes' geodesic lengths."""
        corners = self.corners(routes)
        return point_along(corners, self._pieces(corners), fraction)

    def log_length(self, routes: Routes) -> Tensor:
        """The routes' true log-lengths. A length that may be compressed is measured again on its path."""
        log_length = routes.length.log()
        # The margin is for sums: many compressed lengths can add up to one that seems to be in range.
        (compressed,) = (log_length.abs() > 0.6 * exact_range(log_length.dtype)).nonzero(as_tuple=True)
        log_length += self.log_unit
        if len(compressed):
            log_length[compressed] = self.pieces(routes.select(compressed)).logsumexp((1, 2))
        return log_length

    def pieces(self, routes: Routes) -> Tensor:
        """The log-lengths of the pieces of each segment of the routes, `(N, L - 1, steps)`."""
        return self._pieces(self.corners(routes))

    def _pieces(self, corners: Tensor) -> Tensor:
        return self.integrator.log_pieces(corners[:, :-1], corners[:, 1:])

    def _entries(self, points: Tensor) -> Tensor:
        return (self.entry_search or Search(self.vertices, self.entries))(points)

    def _straight(self, a: Tensor, b: Tensor) -> Tensor:
        return from_logs(self.integrator.log_lengths(a, b) - self.log_unit)

    def _targets(self, points: Tensor) -> _Targets:
        units = self.anchor(points)
        onward = sparse_min_plus(units.vertices, units.lengths, self.distances).T.contiguous()
        return _Targets(units, onward, not ((units.lengths.amin(1) == 0).all() and onward.isfinite().all()))

    def _excess(self, a: Anchors, targets: _Targets) -> tuple[Tensor, Tensor]:
        """Each point's shortest entry `(N,)`, and the rest of its route to each unit `(N, K)`."""
        least, extra = _least_and_excess(a.lengths)
        table, units = sparse_min_plus(a.vertices, extra, targets.onward), targets.units
        if targets.straight_can_win:
            separation = exact_distances(a.points, units.points)
            row, unit = (
                _straight_competes(separation, a.radius[:, None], units.radius, table).nonzero().unbind(1)
            )
            direct = self._straight(a.points[row], units.points[unit]) - least[row]
            table[row, unit] = table[row, unit].fmin(direct)
        return least, table

    @cached_property
    def _neighbor_lists(self) -> tuple[Tensor, Tensor]:
        """Each vertex's neighbours and the lengths to them, padded with edges that are infinite."""
        source, order = self.edges.T.flatten().sort(stable=True)
        slots = neighbor_lists(source, order, padding=source.new_full((len(self.vertices),), -1))
        targets = torch.cat([self.edges[:, 1], self.edges[:, 0], source.new_zeros(1)])
        lengths = torch.cat([self.lengths, self.lengths, self.lengths.new_full((1,), torch.inf)])
        return targets[slots], lengths[slots]


def _least_and_excess(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's minimum and the excess over it, so that a remote point's long entry loses no digits."""
    least = lengths.amin(1)
    return least, (lengths - least[:, None]).nan_to_num_(nan=torch.inf, posinf=torch.inf)


def _straight_competes(separation: Tensor, a_radius: Tensor, b_radius: Tensor, routed: Tensor) -> Tensor:
    """The pairs that are as near to each other as to their entries, or that the graph does not connect."""
    return (separation <= torch.minimum(a_radius, b_radius)) | routed.isinf()
