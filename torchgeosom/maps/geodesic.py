"""The map whose units compete, and move, along geodesics."""

from dataclasses import asdict, replace
from typing import Any, Literal, NoReturn, get_args

import torch
from torch import Tensor

from .. import checks
from ..choices import Cost, Mode
from ..data.arrays import ArrayLike
from ..data.randomness import Random
from ..data.samples import Samples
from ..geometry import SmoothParzen
from ..geometry.flat import Euclidean, Geometry
from ..lattice import Lattice, Neighborhood, Periodic, Shape, Topology
from ..rules.geodesic_batch import BatchRecipe
from ..rules.geodesic_online import OnlineRecipe
from ..rules.rule import Rule
from ..rules.schedules import Schedule
from ..saving import unfitted
from .base import Map


class GeodesicSOM(Map):
    """A self-organizing map whose distances are shortest paths through the data's density.

    `fit` estimates the density, builds a `GeodesicGraph` on its components, and trains the units on that
    graph. A setting left at None takes its rule's default, given here as batch | online.

    Args:
        shape: The length of a chain, or `(rows, columns)`.
        mode: `"batch"`, or `"online"`, the rule of Díaz Ramos (2010).
        epochs: The most passes: 20 | 2.
        sigma: The neighbourhood's width, first and last. Batch: 0 on an open chain, else from a quarter
            of the longer side to 0.5. Online: 0.3 to 0.1, over the cooperative phase.
        cost: `"density"`; or `"rattray"`, for which a path's length is the total variation of `log density`.
        beta: Travel costs `density^(-beta)`: 3 / D | 1.
        vertices: The graph's size: 4 for each unit, from 192 to 4,096 but no fewer than the units | 200.
        samples: The rows drawn for the density: 16 for each vertex, and 8,192 at least | 2, and 1,638.
        neighbors: The links that each vertex makes: 12 | 8.
        entries: The nearest vertices by which a point may enter the graph: 3 | 5.
        steps: The pieces in which a segment is measured: 3 | 8.
        alpha: The density's share of variance kept: 1 | 0.1.
        gamma: The density's noise: 0 | 0.14.
        power: Batch alone. A unit minimises its cell's summed `distance^power`: 0.5 on an open chain,
            else 1.
        exchanges: Batch alone. Improve the start by moving units between cells, which many clusters need.
        learning_rate: Online alone. First and last, over the cooperative phase: 0.6 to 0.25.
        present: Online alone. What an epoch presents: `"vertices"`, or `"samples"`.
        tolerance: Online alone. Stop at a cooperative step whose mean squared movement is this or less.
        frequency_sensitive, narrowing: Online alone. Hold frequent winners back, as in `SOM`.
        topology: `"rect"` or `"hex"`.
        periodic: True for a ring or a torus; `(False, True)` or `(True, False)` for a cylinder.
        neighborhood: `"gaussian"`, `"cut_gaussian"`, `"bubble"` or `"triangular"`.
        metric: `"euclidean"` alone: the density is one of straight-line distances.
        missing: False alone: a row with a gap has no density.
        init: `"pca"`, `"sample"` or the units, `(K, D)`. By default, greedily chosen | random vertices.
        subsample: False estimates the density from every row, in place of `samples` of them.
        seed: Seeds `fit`. None is a new seed each time.

    Attributes:
        graph: The fitted `GeodesicGraph`, which answers queries about any points.

    Example:
        >>> angle = torch.linspace(0, 2 * torch.pi, 400)
        >>> ring = torch.stack([angle.cos(), angle.sin()], 1)
        >>> labels = GeodesicSOM(2).fit_predict(torch.cat([ring, 2 * ring]))
        >>> len(labels[:400].unique()), len(labels[400:].unique()), len(labels.unique())
        (1, 1, 2)
    """

    def __init__(
        self,
        shape: Shape,
        *,
        mode: Mode = "batch",
        epochs: int | None = None,
        sigma: Schedule | None = None,
        cost: Cost = "density",
        beta: float | None = None,
        vertices: int | None = None,
        samples: int | None = None,
        neighbors: int | None = None,
        entries: int | None = None,
        steps: int | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
        power: float | None = None,
        exchanges: bool | None = None,
        learning_rate: Schedule | None = None,
        present: Literal["vertices", "samples"] | None = None,
        tolerance: float | None = None,
        frequency_sensitive: bool = False,
        narrowing: bool = False,
        topology: Topology = "rect",
        periodic: Periodic = False,
        neighborhood: Neighborhood = "gaussian",
        metric: Literal["euclidean"] = "euclidean",
        missing: Literal[False] = False,
        init: ArrayLike | None = None,
        subsample: bool = True,
        seed: int | None = 0,
    ) -> None:
        lattice = Lattice(shape, topology, periodic, neighborhood)
        if metric != "euclidean":
            raise ValueError(f"metric={metric!r} has no meaning for a geodesic map, whose metric is learnt")
        if missing:
            raise ValueError("missing=True has no meaning for a geodesic map: fill the gaps with SOM.impute")
        self.mode = checks.choice("mode", mode, "batch", "online")
        self.recipe = (BatchRecipe if mode == "batch" else OnlineRecipe).create(
            lattice,
            epochs=epochs,
            sigma=sigma,
            cost=cost,
            beta=beta,
            vertices=vertices,
            samples=samples,
            neighbors=neighbors,
            entries=entries,
            steps=steps,
            alpha=alpha,
            gamma=gamma,
            power=power,
            exchanges=exchanges,
            learning_rate=learning_rate,
            present=present,
            tolerance=tolerance,
            frequency_sensitive=frequency_sensitive or None,
            narrowing=narrowing or None,
        )
        super().__init__(lattice, Euclidean(), self.recipe.epochs, init, seed)
        self.subsample = checks.flag("subsample", subsample)
        self.graph = self.recipe.geometry(features=1, seed=0)[1]

    @property
    def density(self) -> SmoothParzen:
        """The fitted density, whose means are the graph's vertices."""
        assert isinstance(self.graph.log_density, SmoothParzen)
        return self.graph.log_density

    @property
    def geometry(self) -> Geometry:
        return self.graph.router

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"mode": self.mode, "subsample": self.subsample} | asdict(self.recipe)

    def partial_fit(self, batch: ArrayLike, sample_weight: ArrayLike | None = None) -> NoReturn:
        """Refused: the graph is laid through all of the data before any unit moves."""
        raise NotImplementedError("a geodesic map needs all its data at once: pass a DataLoader to fit")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        cost = get_args(Cost)[int(state_dict.get(prefix + "graph.cost", 0))]
        if cost != self.recipe.cost and prefix + "weight" in state_dict:
            raise RuntimeError(f"this model has cost={self.recipe.cost}, but the saved one has {cost}")
        with torch.device(self.device):  # the graph's own settings were found by fitting
            if prefix + "graph.header" in state_dict:
                self.graph = (
                    unfitted(state_dict, prefix + "graph.").to(self.weight.dtype).train(self.training)
                )
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _prepare(self, data: Samples, random: Random, start: Tensor | None) -> Rule:
        recipe = self.recipe if self.subsample else replace(self.recipe, samples=len(data))
        with torch.device(self.device):
            density, graph = recipe.geometry(data.features, random.seed())
        rule = recipe.start(density, graph.to(data.dtype), self.lattice, data, start, random)
        self.graph = graph.train(self.training)
        return rule
