"""Geodesics between any points, through a graph of shortest paths."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, Literal, Self, get_args

import torch
from torch import Tensor

from ... import checks, ops
from ...choices import Cost
from ...data.arrays import ArrayLike, as_numbers, to_tensor
from ...data.inputs import training_samples
from ...data.samples import Samples
from ...ops.runtime import chunks, no_autocast_no_compile
from ...saving import Model, empty
from ...tables.encoder import TableEncoder
from . import edges as edge_sets
from .routes import Router, Routes, from_logs
from .segments import LogDensity, SegmentIntegrator, checked_beta, point_along

MAX_VERTICES = 40_000  # the distance table alone is then 6 GiB


class GeodesicGraph(Model):
    """Shortest paths where a curve's length is the integral of `p^(-beta) ds`, for a density p.

    The graph and its geodesics are those of Díaz Ramos (2010, sections 3.2 and 3.3). A route runs straight
    from its start to one of the nearest vertices, along the graph, and straight to its end. The straight
    segment between the ends is also tried, if they are as near to each other as to those vertices, or if the
    graph does not join them.

    Args:
        log_density: Maps `(N, D)` points to `log p`, `(N,)`, normalised or not. If it is a module, such as a
            `SmoothParzen`, the graph starts on its device, and moves and saves it.
        beta: How steeply the cost rises where the density falls: 1 by default. 0 is Euclidean.
        cost: `"density"`; or `"rattray"`, for the total variation of `log p` (Rattray 2000).
        neighbors: How many nearest vertices each is linked to.
        entries: How many nearest vertices a point may enter by.
        steps: The pieces in which a segment is measured.
        connect: Add the shortest edges that make the graph connected.
        coordinates: A nearly linear map from `(N, D)` points to `(N, R)` coordinates, such as principal axes,
            in which lengths and the density are taken. Queries and paths stay in the D features.

    Attributes:
        vertices: `(V, D)`.
        edges: `(E, 2)`, undirected.
        lengths: `(E,)`, in the graph's unit.
        distances: `(V, V)`, in the graph's unit.
        log_unit: The log of that unit, the median edge's length.

    Example:
        >>> grid = torch.cartesian_prod(torch.linspace(-2, 2, 41), torch.linspace(0.5, 2.5, 21))
        >>> hyperbolic = GeodesicGraph(lambda x: x[:, 1].log(), neighbors=48).fit(grid)
        >>> round(hyperbolic.distance([-1, 1], [1, 1]).item(), 1)  # arccosh(3)
        1.8
        >>> round(hyperbolic.interpolate([-1, 1], [1, 1], 0.5)[1].item(), 1)  # the arc's top, sqrt(2)
        1.4
    """

    vertices: Tensor
    edges: Tensor
    lengths: Tensor
    distances: Tensor
    log_unit: Tensor
    beta: Tensor
    cost: Tensor  # an index into `Cost`
    entries: Tensor
    steps: Tensor
    _encoder: TableEncoder | None = None

    def __init__(
        self,
        log_density: LogDensity,
        *,
        beta: float | None = None,
        cost: Cost = "density",
        neighbors: int = 8,
        entries: int = 5,
        steps: int = 8,
        connect: bool = True,
        coordinates: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__(
            vertices=empty(),
            edges=torch.empty(0, 2, dtype=torch.int64),
            lengths=empty(),
            distances=empty(),
            log_unit=empty(),
            beta=empty().new_tensor(checked_beta(beta, cost)),
            cost=torch.tensor(get_args(Cost).index(cost)),
            entries=torch.tensor(checks.count("entries", entries)),
            steps=torch.tensor(checks.count("steps", steps)),
        )
        if not callable(log_density):
            raise TypeError(f"log_density must be callable, got {type(log_density).__name__}")
        self.log_density, self.coordinates = log_density, coordinates
        self.neighbors = checks.count("neighbors", neighbors)
        self.connect = checks.flag("connect", connect)
        self._router: Router | None = None
        for tensor in [*self.parameters(), *self.buffers()]:
            if tensor.device != self.device:  # follow a density that is on a GPU already
                self.to(tensor.device)
                break

    @torch.no_grad()
    @no_autocast_no_compile
    def fit(self, vertices: ArrayLike, links: ArrayLike | None = None) -> Self:
        """Build the graph on `vertices` `(V, D)` and find all its distances.

        `links` `(V, k)` names the vertices that each is joined to, in place of its nearest ones. A float64
        tensor makes a float64 graph.
        """
        double = isinstance(vertices, Tensor) and vertices.dtype == torch.float64
        samples = training_samples(vertices, self.vertices.double() if double else self.vertices, None)
        size = len(samples)
        if size > MAX_VERTICES:
            raise ValueError(f"a graph may have at most {MAX_VERTICES:,} vertices, got {size:,}")
        given = samples.whole()
        vertices = self._measured(given)
        if links is None:
            links = ops.nearest(vertices, vertices, min(self.neighbors + 1, size))
        links = torch.as_tensor(links, device=self.device)
        if links.ndim != 2 or len(links) != size or ((links < 0) | (links >= size)).any():
            raise ValueError(f"links must be ({size}, k) indices of vertices, got shape {tuple(links.shape)}")
        edges = edge_sets.from_links(links)
        if self.connect:
            edges = edge_sets.connect(vertices, edges)

        integrator, log_lengths = self._integrator(), vertices.new_empty(len(edges))
        for rows in chunks(len(edges), integrator.steps * samples.features, self.device):
            log_lengths[rows] = integrator.log_lengths(*vertices[edges[rows].T])
        _refuse_nan(log_lengths)
        log_unit = log_lengths[log_lengths.isfinite()].nanmedian().nan_to_num()
        lengths = from_logs(log_lengths - log_unit)
        weights = vertices.new_full((size, size), torch.inf)
        weights[edges[:, 0], edges[:, 1]] = weights[edges[:, 1], edges[:, 0]] = lengths

        self.distances = ops.floyd_warshall(weights)
        self.vertices, self.edges, self.lengths, self.log_unit = given, edges, lengths, log_unit
        self._buffers_changed()
        return self

    def distance(self, a: ArrayLike, b: ArrayLike) -> Tensor:
        """The geodesic distance from `a` to `b`, both `(*, D)`. They broadcast."""
        return self.log_distance(a, b).exp()

    @torch.no_grad()
    @no_autocast_no_compile
    def log_distance(self, a: ArrayLike, b: ArrayLike) -> Tensor:
        """The log of `distance`, which stays finite where that overflows."""
        shape, routes = self._routes(a, b)
        return torch.cat([self.router.log_length(part) for _, part, _ in routes]).view(shape)

    @torch.no_grad()
    @no_autocast_no_compile
    def path(self, a: ArrayLike, b: ArrayLike) -> Tensor:
        """The corners of the geodesic from `a` to `b` `(*, D)`, ends included, as `(*, L, D)`.

        In a batch, a path of fewer than L corners repeats its end.
        """
        shape, routes = self._routes(a, b)
        parts = [self.router.corners(given, self.vertices) for _, _, given in routes]
        slots = torch.arange(max(part.shape[1] for part in parts), device=self.device)
        paths = torch.cat([part[:, slots.clamp(max=part.shape[1] - 1)] for part in parts])
        return self._restored(paths.unflatten(0, shape) if shape else paths[0].unique_consecutive(dim=0))

    @torch.no_grad()
    @no_autocast_no_compile
    def interpolate(
        self, a: ArrayLike, b: ArrayLike, fraction: ArrayLike, pace: Literal["geodesic", "even"] = "geodesic"
    ) -> Tensor:
        """The point at `fraction` `(*,)` of the geodesic from `a` to `b` `(*, D)`. All three broadcast.

        At the `"geodesic"` pace, equal fractions have equal costs, so a walk lingers where the data is thin.
        At the `"even"` pace they have equal Euclidean lengths, which suits a walk through a latent space.
        """
        even = checks.choice("pace", pace, "geodesic", "even") == "even"
        fraction = to_tensor(as_numbers("fraction", fraction), self.vertices.dtype, self.device)
        if (outside := ~((fraction >= 0) & (fraction <= 1))).any():
            raise ValueError(f"fraction must be from 0 to 1, got {fraction[outside][0]:g}")
        shape, routes = self._routes(a, b, fraction.shape)
        fraction = fraction.expand(shape).flatten()
        parts = []
        for rows, measured, given in routes:
            corners = self.router.corners(given, self.vertices)
            log_lengths = (
                corners.diff(dim=1).norm(dim=2, keepdim=True).log() if even else self.router.pieces(measured)
            )
            parts.append(point_along(corners, log_lengths, fraction[rows]))
        return self._restored(torch.cat(parts).view(*shape, self.vertices.shape[1]))

    def in_units_of(self, encoder: TableEncoder | None) -> Self:
        """This graph, for queries in the columns and units of the table that `encoder` was fitted on."""
        if encoder is None:
            return self
        view = copy.copy(self)
        view._encoder, view._router = encoder, self.router
        return view

    @property
    def router(self) -> Router:
        """The unchecked queries, for a map's inner loops."""
        if self._router is None:
            self._require_fit(self.vertices)
            self._router = Router(
                self._integrator(),
                entries=min(int(self.entries), len(self.vertices)),
                vertices=self._measured(self.vertices),
                edges=self.edges,
                lengths=self.lengths,
                distances=self.distances,
                log_unit=self.log_unit,
            )
        return self._router

    @property
    def fitted(self) -> bool:
        return self.vertices.numel() > 0

    def settings(self) -> dict[str, Any]:
        integrator = self._integrator()
        return {
            "log_density": self.log_density,
            "beta": integrator.beta if integrator.cost == "density" else None,
            "cost": integrator.cost,
            "neighbors": self.neighbors,
            "entries": int(self.entries),
            "steps": integrator.steps,
            "connect": self.connect,
            "coordinates": self.coordinates,
        }

    def _integrator(self) -> SegmentIntegrator:
        return SegmentIntegrator(
            self.log_density, get_args(Cost)[int(self.cost)], float(self.beta), int(self.steps)
        )

    def _routes(
        self, a: ArrayLike, b: ArrayLike, extra: tuple[int, ...] = ()
    ) -> tuple[torch.Size, Iterator[tuple[slice, Routes, Routes]]]:
        """Broadcast the ends, and route them chunk by chunk. Each point's entries are measured once.

        Each chunk gives its slice, its routes in the `coordinates`, and the same routes between the given
        points.
        """
        router, features = self.router, self.vertices.shape[1]
        encoded = [end if self._encoder is None else self._encoder(end, missing=False) for end in (a, b)]
        ends = [Samples(end, self.vertices, features=features) for end in encoded]
        shape = torch.broadcast_shapes(*(end.leading_shape for end in ends), extra)
        first, last = (end.whole() for end in ends)
        start, stop = router.anchor(self._measured(first)), router.anchor(self._measured(last))
        _refuse_nan(start.lengths, stop.lengths)
        i, j = (
            torch.arange(len(end), device=self.device).view(end.leading_shape).expand(shape).flatten()
            for end in ends
        )

        def routed(rows: slice) -> tuple[slice, Routes, Routes]:
            routes = router.routes(start.select(i[rows]), stop.select(j[rows]))
            return rows, routes, routes._replace(start=first[i[rows]], end=last[j[rows]])

        blocks = list(chunks(len(i), router.entries**2 + router.integrator.steps * features, self.device))
        return shape, map(routed, blocks or [slice(0)])

    def _measured(self, points: Tensor) -> Tensor:
        return points if self.coordinates is None else self.coordinates(points)

    def _restored(self, points: Tensor) -> Tensor:
        return points if self._encoder is None else self._encoder.restore(points)

    def _buffers_changed(self) -> None:
        self._router = None


def _refuse_nan(*lengths: Tensor) -> None:
    if any(part.isnan().any() for part in lengths):
        raise ValueError("log_density gave NaN; where there is no density, it must give -inf")
