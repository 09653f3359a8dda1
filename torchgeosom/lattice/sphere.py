"""Units on a sphere, which has no border."""

import math
from itertools import combinations

import torch
from torch import Tensor

from .. import checks
from ..ops import nearest
from ..ops.sync import CPU
from .graph import MAX_UNITS, Graph

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_CANDIDATES = 9  # the nearest units, among which a unit's Delaunay neighbours are found


class Sphere(Graph):
    """Units spread evenly over a sphere, with great-circle distances in units of the mean edge.

    With `10 f^2 + 2` units (12, 42, 92, 162, 252, 362, 492, 642, ...) they form a subdivided icosahedron, in
    which twelve units have five neighbours and the rest six. Any other number forms a Fibonacci spiral.
    Plots use Hammer's equal-area projection.

    Args:
        units: From 12 to 20,000.

    Example:
        >>> len(Sphere(162).links(torch.device("cpu")))  # 3 K - 6, as in any triangulation of a sphere
        480
    """

    def __init__(self, units: int) -> None:
        units = checks.count("units", units, minimum=12, maximum=MAX_UNITS)
        frequency = round(math.sqrt((units - 2) / 10))
        with torch.device(CPU):
            self._directions = _icosphere(frequency) if units == 10 * frequency**2 + 2 else _spiral(units)
            triangles = _delaunay(self._directions)
        super().__init__(torch.stack([triangles, triangles.roll(1, 1)], 2).flatten(0, 1), units)
        self._radius_in_edges = 1 / float(self._angles(*self.edges.T).mean())

    def __repr__(self) -> str:
        return f"Sphere({self.units})"

    @property
    def side(self) -> float:
        return 2 * math.pi * self._radius_in_edges

    def points(self) -> Tensor:
        return self._directions

    def layout(self) -> Tensor:
        x, y, z = self._directions.T
        half_longitude, cos_latitude = torch.atan2(y, x) / 2, x.hypot(y)
        scale = self._radius_in_edges * (2 / (1 + cos_latitude * half_longitude.cos())).sqrt()
        return torch.stack([2 * cos_latitude * half_longitude.sin(), -z], 1) * scale[:, None]

    def between(self, a: Tensor, b: Tensor) -> Tensor:
        return (self._angles(a, b) * self._radius_in_edges).float()

    def _angles(self, a: Tensor, b: Tensor) -> Tensor:
        points = self.embedding(a.device)
        chords = torch.linalg.vector_norm(points[a] - points[b], dim=-1)
        return 2 * (chords / 2).clamp(max=1).asin()


def _spiral(count: int) -> Tensor:
    index = torch.arange(count, dtype=torch.float64)
    z, longitude = 1 - (2 * index + 1) / count, index * (2 * math.pi / _GOLDEN_RATIO)
    ring = (1 - z.square()).sqrt()
    return torch.stack([ring * longitude.cos(), ring * longitude.sin(), z], 1)


def _icosphere(frequency: int) -> Tensor:
    """Divide each edge of an icosahedron into `frequency` parts, and project the points onto the sphere."""
    rectangle = [[0, short, long] for short in (-1, 1) for long in (-_GOLDEN_RATIO, _GOLDEN_RATIO)]
    corners = torch.cat([torch.tensor(rectangle, dtype=torch.float64).roll(axis, 1) for axis in range(3)])
    # A point is a whole-number mix of the corners, so those that two faces share are found exactly.
    shares = torch.cartesian_prod(*[torch.arange(frequency + 1)] * 3)
    faces = torch.nn.functional.one_hot(_delaunay(corners))
    mixes = (shares[shares.sum(1) == frequency] @ faces).flatten(0, 1).unique(dim=0)
    return torch.nn.functional.normalize(mixes.double() @ corners)


def _delaunay(points: Tensor) -> Tensor:
    """The faces of the convex hull of evenly spread points on a sphere, `(F, 3)`."""
    near = nearest(points, points, _CANDIDATES + 1)
    triangles = near[:, [[0, *pair] for pair in combinations(range(1, _CANDIDATES + 1), 2)]]
    a, b, c = points[triangles].unbind(2)
    normals = torch.nn.functional.normalize(torch.linalg.cross(b - a, c - a), dim=2)
    heights = (normals * a).sum(2, keepdim=True)
    beyond = (normals @ points[near].mT - heights) * heights.sign()  # positive outside the triangle's plane
    faces = triangles[(beyond.amax(2) < 1e-10) & (heights[..., 0].abs() > 0.1)]
    return faces.sort(1).values.unique(dim=0)
