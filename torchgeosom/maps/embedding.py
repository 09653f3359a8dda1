"""A picture of the rows: `embed`, and the map behind it."""

from typing import Any, Literal

import torch
from torch import Tensor

from .. import checks, rules
from ..data.arrays import ArrayLike
from ..geometry import PrincipalAxes
from ..geometry.neighbors import Memberships
from ..lattice import Graph, Grid
from ..lattice.graph import PlacedGraph
from ..ops.runtime import no_autocast_no_compile
from ..tables.encoder import FeatureWeight
from .presets import Preset

_PLACING_UNITS = 6  # the nearest units, from which a row is placed
_SAME_SPOT = 3.0  # When a row's anchor is chosen, units this close in the picture add up their weights.


def embed(x: ArrayLike, dim: int = 2, *, sample_weight: ArrayLike | None = None, **settings: Any) -> Tensor:
    """Place the rows `x` `(*, D)` in a picture, `(*, dim)`, on their own device. Near rows stay near.

    The `settings` are those of `EmbeddingSOM`, which also places new rows, and can be saved.

    Example:
        >>> embed(torch.randn(200, 20)).shape
        torch.Size([200, 2])
    """
    with torch.device(x.device if isinstance(x, Tensor) else "cpu"):
        som = EmbeddingSOM(dim=dim, **settings)
    return som.fit(x, sample_weight=sample_weight).positions(x)


class EmbeddingSOM(Preset):
    """A map whose units move freely in a picture, which shows the data's clusters as UMAP or t-SNE would.

    `rules.Layout` lays out the units, and `positions` places any row from its nearest units. As in those
    methods, the sizes of clusters and the gaps between them are not to scale.

    Args:
        units, dim, steps, epochs: As for `rules.Layout`. More units resolve finer detail, and take longer.
        metric: `"euclidean"` or `"cosine"`.
        axes: The number of principal axes in which wider rows are compared.
        standardize, feature_weight, seed: As for `SOM`.

    Attributes:
        places: The units' positions, `(K, dim)`. Adjacent ones are about 1 apart.
        edges: `(E, 2)`: the units' strongest links, which `lattice` holds as a `Graph`.

    Example:
        >>> som = EmbeddingSOM(dim=3).fit(torch.randn(300, 10))
        >>> som.positions(torch.randn(5, 10)).shape
        torch.Size([5, 3])
    """

    places: Tensor
    diameters: Tensor
    tangents: Tensor
    edges: Tensor
    geometry: PrincipalAxes
    structural = "dim", "metric"

    def __init__(
        self,
        units: int = 1500,
        dim: int = 2,
        *,
        metric: Literal["euclidean", "cosine"] = "euclidean",
        axes: int = 64,
        steps: int = 80,
        epochs: int = 1,
        standardize: bool | None = None,
        feature_weight: FeatureWeight | None = None,
        seed: int | None = 0,
    ) -> None:
        geometry = PrincipalAxes(axes, checks.choice("metric", metric, "euclidean", "cosine") == "cosine")
        rule = rules.Layout(units=units, dim=dim, steps=steps, epochs=epochs)
        super().__init__(
            Grid(1), geometry, rule, standardize=standardize, feature_weight=feature_weight, seed=seed
        )

    def settings(self) -> dict[str, Any]:
        metric = "cosine" if self.geometry.cosine else "euclidean"
        return super().settings() | {"metric": metric, "axes": self.geometry.axes}

    @no_autocast_no_compile
    def positions(self, x: ArrayLike) -> Tensor:
        """Each row's place in the picture, `(*, dim)`. It does not depend on the other rows of `x`.

        A row's nearest units may lie in different clusters, and their mean would then fall in the empty space
        between those. So the unit with the most weight around it becomes the row's anchor, and the other
        units count less the farther they are from it in the picture. The row is then shifted by its own
        offset from the anchor, which spreads a unit's rows over its disc.
        """
        data, units = self._samples(x), self.geometry.reduce(self.weight)
        places = self.places.T.contiguous()

        def place(chunk: Tensor) -> Tensor:
            rows = self.geometry.reduce(chunk)
            near, shares = (field.T.contiguous() for field in Memberships.of(rows, units, _PLACING_UNITS))
            spots = places[:, near]  # (dim, units, N)
            apart = (spots[:, :, None] - spots[:, None]).square_().sum(0)
            best = (shares / (apart / _SAME_SPOT**2).add_(1)).sum(1).T.argmax(1)[None]
            weights = shares / apart.gather(0, best.expand_as(near)[None])[0].add_(1)
            anchor = near.gather(0, best)[0]
            offsets = torch.linalg.vecdot(self.tangents[anchor], (rows - units[anchor])[:, None]).T
            offsets = offsets * self.diameters[anchor] * (1 + offsets.square().sum(0) / 1.5).rsqrt()
            return ((spots * weights).sum(1) / weights.sum(0) + offsets.nan_to_num_(0)).T

        return data.map(place, torch.float32, len(places))

    def _graph_lattice(self, edges: Tensor) -> Graph:
        return PlacedGraph(edges, torch.nn.functional.pad(self.places, (0, 1))[:, :2].flip(1))
