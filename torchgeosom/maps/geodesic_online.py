"""The online geodesic rule, as Díaz Ramos (2010) published it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..geometry import GeodesicGraph, SmoothParzen
from ..geometry.routes import Router
from ..lattice import Lattice
from ..randomness import Random
from ..samples import Samples
from .recipe import Recipe
from .schedules import linear
from .training import Epoch, Rule

_COMPETITIVE_RATE = (1.0, 0.25)


@dataclass(frozen=True, kw_only=True)
class OnlineRecipe(Recipe):
    """The thesis's density, graph and settings."""

    mode = "online"

    epochs: int = 2
    sigma: tuple[float, float] = (0.3, 0.1)
    beta: float = 1.0
    vertices: int = 200
    neighbors: int = 8
    entries: int = 5
    steps: int = 8
    alpha: float = 0.1
    gamma: float = 0.14
    learning_rate: tuple[float, float] = (0.6, 0.25)
    present: str = "vertices"
    tolerance: float | None = None

    @staticmethod
    def _sized_defaults(lattice: Lattice, given: dict[str, Any]) -> dict[str, Any]:
        return {"samples": max(1638, 2 * given.get("vertices", 0))}

    def geometry(self, features: int, seed: int) -> tuple[SmoothParzen, GeodesicGraph]:
        density = SmoothParzen(
            self.vertices, alpha=self.alpha, gamma=self.gamma, samples=self.samples, seed=seed
        )
        return density, GeodesicGraph(
            density, beta=self.beta, entries=self.entries, steps=self.steps, connect=False
        )

    def start(
        self,
        density: SmoothParzen,
        graph: GeodesicGraph,
        lattice: Lattice,
        data: Samples,
        weight: Tensor | None,
        random: Random,
    ) -> Rule:
        samples = data.draw(min(self.samples, len(data)) if data.weight is None else self.samples, random)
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
        return OnlineRule(self, graph.router, lattice, weight, points)


class OnlineRule:
    """Present points in a cycle, and move the units along their geodesics toward each.

    The first epoch is competitive: the winner alone moves. The rest are cooperative, and over them the
    width and the rate change linearly, step by step.
    """

    def __init__(
        self, recipe: OnlineRecipe, router: Router, lattice: Lattice, weight: Tensor, points: Tensor
    ) -> None:
        self._recipe, self._router, self._lattice = recipe, router, lattice
        self._units, self._inputs = router.anchor(weight), router.anchor(points)

    @property
    def weight(self) -> Tensor:
        return self._units.points

    def step(self, epoch: int) -> Epoch:
        recipe = self._recipe
        count, converged = len(self._inputs.points), False
        for turn in range(count):
            if epoch == 0:
                sigma, rate = 0.0, linear(_COMPETITIVE_RATE, turn, count)
            else:
                when = (epoch - 1) * count + turn, (recipe.epochs - 1) * count
                sigma, rate = linear(recipe.sigma, *when), linear(recipe.learning_rate, *when)
            movement = self._present(turn, sigma, rate)
            if converged := bool(epoch and recipe.tolerance is not None and movement <= recipe.tolerance):
                break
        scalars = {"sigma": sigma, "learning_rate": rate, "steps": epoch * count + turn + 1}
        return Epoch(converged, scalars)

    def _present(self, turn: int, sigma: float, rate: float) -> Tensor:
        """Learn from one point. Returns the mean squared movement of the units."""
        routes = self._router.routes(self._units, self._inputs.select(slice(turn, turn + 1)))
        pull = self._lattice.neighborhood(routes.length.argmin(), sigma)
        moving = pull.nonzero()[:, 0]
        routes = routes.select(moving)
        moved = self._router.move(routes, rate * pull[moving].to(routes.length.dtype))
        self._units.put(moving, self._router.anchor(moved))  # the other units keep their entries
        return torch.sum((moved - routes.start).square()) / len(self._lattice)
