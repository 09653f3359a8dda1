"""Geodesics in any number of features, under a density that is read from the spacing of k-means cells."""

from typing import Self

import torch
from torch import Tensor

from ...ops import nearest
from ...ops.runtime import product_dtype
from ...ops.search.euclidean import distances_to
from ...ops.statistics import principal_axes
from ...parts import Configurable
from ...saving import Fitted, empty
from .graph import GeodesicGraph

_AXES = 50
# The spacing is taken over this many vertices. Fewer detect narrower gaps, but also accidental ones.
_NEAREST = 16
_MASS_POWER = 0.3
_BETA = 4.0  # A higher one takes fewer shortcuts, but puts a noisy row far from everything.
_LEAST_SCALE = 0.05  # An axis of pure noise keeps this scale, so that distinct points stay apart.


def spacing_graph(vertices: Tensor, mass: Tensor) -> GeodesicGraph:
    """The geodesic graph on k-means centres `(V, D)`, given their cells' shares of the data `(V,)`.

    A step costs its length times `r^4 / m^1.2`, where r is the root mean square distance to the 16 nearest
    vertices, and m is their mean mass. A Gaussian mixture would need far more rows in so many features.
    """
    with torch.device(vertices.device):
        coordinates, density = SignalAxes().fit(vertices, mass), SpacingDensity()
        density.vertices, density.mass = coordinates(vertices), mass
        graph = GeodesicGraph(density, beta=_BETA, neighbors=10, entries=3, steps=3, coordinates=coordinates)
    return graph.fit(vertices)


class SpacingDensity(Configurable, Fitted):
    """`log p = 0.3 log m - log r`, for the r and m of `spacing_graph`. It is not normalized."""

    vertices: Tensor
    mass: Tensor

    def __init__(self) -> None:
        super().__init__(vertices=empty(), mass=empty())

    def forward(self, x: Tensor) -> Tensor:
        index = nearest(x, self.vertices, min(_NEAREST, 1 + len(self.vertices) // 8))
        log_radius = (
            distances_to(x, self.vertices, index).double().square().mean(1).clamp_(min=1e-300).log() / 2
        )
        return (_MASS_POWER * self.mass[index].mean(1).log() - log_radius).to(x.dtype)


class SignalAxes(Configurable, Fitted):
    """Coordinates in the leading principal axes, each shrunk by the share of its variance that is noise.

    In many features, the noise in a row is longer than the gaps in the data, and would hide them. The noise
    is taken as twice the variance of the median axis. One more coordinate holds a point's distance from the
    span of the axes, minus the data's width, so that an outlier in a dropped direction stays far away.
    """

    centre: Tensor
    axes: Tensor
    scale: Tensor
    width: Tensor

    def __init__(self) -> None:
        super().__init__(centre=empty(), axes=empty(), scale=empty(), width=empty())

    def fit(self, vertices: Tensor, mass: Tensor) -> Self:
        centre = mass @ vertices
        offsets = (vertices - centre) * mass.sqrt()[:, None]
        sketch = offsets[:: 1 + len(offsets) // (2 * _AXES)].T if offsets.shape[1] > 2 * _AXES else None
        variances, axes = (part[..., :_AXES] for part in principal_axes(offsets, sketch))
        scale = (1 - 2 * variances.median() / variances).nan_to_num(0).clamp(min=0)
        # With few axes, or with equal ones, the median is no measure of noise.
        informative = len(variances) > 4 and bool(scale[0] > 0.5)
        self.scale = scale.clamp(min=_LEAST_SCALE) if informative else torch.ones_like(scale)
        self.centre, self.axes, self.width = centre, axes.contiguous(), 2 * offsets.norm()
        return self

    def forward(self, x: Tensor) -> Tensor:
        dtype, offsets = product_dtype(x.dtype, x.device), x - self.centre
        along = (offsets.to(dtype) @ self.axes.to(dtype)).to(x.dtype)
        outside = (offsets.norm(dim=1).square() - along.square().sum(1)).clamp_(min=0).sqrt_()
        return torch.cat([along * self.scale, (outside - self.width).clamp_(min=0)[:, None]], 1)
