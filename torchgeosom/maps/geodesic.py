"""The map whose units compete, and move, along geodesics."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from .. import checks
from ..geometry import GeodesicGraph, SmoothParzen
from ..lattice import Lattice, Shape
from ..samples import ArrayLike, Random, Samples, as_numbers
from .base import Map
from .geodesic_batch import BatchRecipe
from .geodesic_online import OnlineRecipe
from .training import Rule

Span = float | tuple[float, float]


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
        beta: Travel costs `density^(-beta)`: 3 / D | 1.
        vertices: The graph's size: 4 for each unit, from 192 to 4,096 but no fewer than the units | 200.
        samples: The rows drawn for the density: 16 for each vertex, and 8,192 at least | 2, and 1,638.
        neighbors: The links that each vertex makes: 12 | 8.
        entries: The nearest vertices by which a point may enter the graph: 3 | 5.
        steps: The midpoints in a segment's integral: 3 | 8.
        alpha: The density's share of variance kept: 1 | 0.1.
        gamma: The density's noise: 0 | 0.14.
        power: Batch alone. A unit minimises its cell's summed `distance^power`: 0.5 on an open chain,
            else 1.
        learning_rate: Online alone. First and last, over the cooperative phase: 0.6 to 0.25.
        present: Online alone. What an epoch presents: `"vertices"`, or `"samples"`.
        tolerance: Online alone. Stop at a cooperative step whose mean squared movement is this or less.
        topology: `"rect"` or `"hex"`.
        periodic: Close the lattice into a ring or a torus.
        init: The units' start, `(K, D)`. By default, greedily chosen vertices | random vertices.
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
        mode: Literal["batch", "online"] = "batch",
        epochs: int | None = None,
        sigma: Span | None = None,
        beta: float | None = None,
        vertices: int | None = None,
        samples: int | None = None,
        neighbors: int | None = None,
        entries: int | None = None,
        steps: int | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
        power: float | None = None,
        learning_rate: Span | None = None,
        present: Literal["vertices", "samples"] | None = None,
        tolerance: float | None = None,
        topology: Literal["rect", "hex"] = "rect",
        periodic: bool = False,
        init: ArrayLike | None = None,
        seed: int | None = 0,
    ) -> None:
        lattice = Lattice(shape, topology, periodic)
        self.mode = checks.choice("mode", mode, "batch", "online")
        self.recipe = (BatchRecipe if mode == "batch" else OnlineRecipe).create(
            lattice,
            epochs=epochs,
            sigma=sigma,
            beta=beta,
            vertices=vertices,
            samples=samples,
            neighbors=neighbors,
            entries=entries,
            steps=steps,
            alpha=alpha,
            gamma=gamma,
            power=power,
            learning_rate=learning_rate,
            present=present,
            tolerance=tolerance,
        )
        super().__init__(lattice, self.recipe.epochs, seed)
        self.init = None if init is None else as_numbers("init", init)
        self.graph = GeodesicGraph(SmoothParzen())

    @property
    def density(self) -> SmoothParzen:
        """The fitted density, whose means are the graph's vertices."""
        assert isinstance(self.graph.log_density, SmoothParzen)
        return self.graph.log_density

    def settings(self) -> dict[str, Any]:
        fitted = {"beta": float(self.graph.beta)} if self.weight.numel() else {}
        return super().settings() | {"mode": self.mode} | asdict(self.recipe) | fitted

    def _prepare(self, data: Samples, random: Random) -> Rule:
        start = None if self.init is None else self._given_start(self.init, data)
        with torch.device(self.device):
            density, graph = self.recipe.geometry(data.features, random.seed())
        rule = self.recipe.start(density, graph.to(data.dtype), self.lattice, data, start, random)
        self.graph = graph.train(self.training)
        return rule

    def _search(self) -> Callable[[Tensor], Tensor]:
        router = self.graph.router
        return partial(router.winners, units=router.anchor(self.weight))
