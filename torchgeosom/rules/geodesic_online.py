"""The online geodesic rule, as Díaz Ramos (2010) published it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import sample_rows
from ..geometry import GeodesicGraph, SmoothParzen
from ..geometry.routes import Router
from ..lattice import Lattice
from ..ops.cuda_graphs import GraphedStep
from ..ops.sync import any_without_sync, nonzero_without_sync
from .competition import Competition
from .recipe import Recipe
from .rule import Epoch, Rule
from .schedules import linear

_COMPETITIVE_RATE = (1.0, 0.25)


@dataclass(frozen=True, kw_only=True)
class OnlineRecipe(Recipe):
    """The thesis's density, graph and settings."""

    mode = "online"

    epochs: int = 2
    sigma: tuple[float, float] = (0.3, 0.1)
    vertices: int = 200
    neighbors: int = 8
    entries: int = 5
    steps: int = 8
    alpha: float = 0.1
    gamma: float = 0.14
    learning_rate: tuple[float, float] = (0.6, 0.25)
    present: str = "vertices"
    tolerance: float | None = None
    frequency_sensitive: bool = False
    narrowing: bool = False

    @staticmethod
    def _sized_defaults(lattice: Lattice, given: dict[str, Any]) -> dict[str, Any]:
        return {"samples": max(1638, 2 * given.get("vertices", 0))}

    def geometry(self, features: int, seed: int) -> tuple[SmoothParzen, GeodesicGraph]:
        density = SmoothParzen(
            self.vertices, alpha=self.alpha, gamma=self.gamma, samples=self.samples, seed=seed
        )
        return density, self._graph(density, usual_beta=1.0, connect=False)

    def start(
        self,
        density: SmoothParzen,
        graph: GeodesicGraph,
        lattice: Lattice,
        data: Samples,
        weight: Tensor | None,
        random: Random,
    ) -> Rule:
        samples = sample_rows(
            data, min(self.samples, len(data)) if data.weight is None else self.samples, random
        )
        density.window = min(density.window, 1 + len(samples) // 10)  # or a few rows would make one vertex
        vertices = density.fit(samples).means
        graph.fit(vertices, density.likeliest_neighbors(self.neighbors))
        chosen = random.permutation(max(len(vertices), len(lattice)))[: len(lattice)] % len(vertices)
        weight = vertices[chosen] if weight is None else weight.clone()
        if self.present == "samples":
            points = samples[random.permutation(len(samples))]
        else:
            # A unit that is drawn late to a remote vertex is stranded there, so those tend to come first.
            points = vertices[(density(vertices) + random.exponential(len(vertices)).log()).argsort()]
        return GeodesicOnlineRule(self, graph.router.signposted(), lattice, weight, points)


class GeodesicOnlineRule:
    """Present points in a cycle, and move the units along their geodesics toward each.

    The first epoch is competitive: the winner alone moves. The rest are cooperative, and over them the
    width and the rate change linearly, step by step.
    """

    def __init__(
        self, recipe: OnlineRecipe, router: Router, lattice: Lattice, weight: Tensor, points: Tensor
    ) -> None:
        self._recipe, self._router = recipe, router
        self._units, self._inputs = router.anchor(weight), router.anchor(points)
        self._competition = Competition(lattice, weight, recipe.frequency_sensitive, recipe.narrowing)
        self._most_moving = lattice.most_pulled(max(recipe.sigma), weight)
        self._going = torch.ones(1, dtype=torch.bool, device=weight.device)
        self._steps = torch.zeros(1, dtype=torch.int64, device=weight.device)
        self.memory = {"wins": self._competition.wins}

    @property
    def weight(self) -> Tensor:
        return self._units.points

    def step(self, epoch: int) -> Epoch:
        recipe, count, device = self._recipe, len(self._inputs.points), self.weight.device
        tolerance = recipe.tolerance if epoch else None
        present = GraphedStep(partial(self._present, tolerance), device)
        self._steps.fill_(epoch * count)
        for turn, place in enumerate(torch.arange(count, device=device)[:, None]):
            if epoch == 0:
                sigma, rate = 0.0, linear(_COMPETITIVE_RATE, turn, count)
            else:
                when = (epoch - 1) * count + turn, (recipe.epochs - 1) * count
                sigma, rate = linear(recipe.sigma, *when), linear(recipe.learning_rate, *when)
            present(place, sigma, rate)
            if not any_without_sync(self._going):
                break
        scalars: dict[str, float | Tensor] = {"sigma": sigma, "learning_rate": rate}
        return Epoch(tolerance is not None and ~self._going, scalars | {"steps": self._steps.sum()})

    def _present(
        self, tolerance: float | None, place: Tensor, sigma: float | Tensor, rate: float | Tensor
    ) -> None:
        """Learn from the point at `place` `(1,)`. Once the units have come to rest, this changes nothing."""
        routes, going = self._router.routes(self._units, self._inputs.select(place)), self._going.long()
        pull = self._competition.at(sigma, rate, going)(routes.length)[:, 0] * going
        moving = nonzero_without_sync(pull > 0, at_most=self._most_moving)
        routes = routes.select(moving)
        moved = self._router.move(routes, pull[moving])
        self._units.put(moving, self._router.anchor(moved))  # the other units keep their entries
        self._steps += going
        if tolerance is not None:
            self._going &= (moved - routes.start).square().sum() > tolerance * len(pull)
