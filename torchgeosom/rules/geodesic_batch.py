"""The batch geodesic rule: a median map on the graph's vertices."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..geometry import GeodesicGraph, SmoothParzen
from ..geometry.parzen import default_samples
from ..lattice import Lattice
from .medoids import arrange, best_seeds, pam_swap, update_medoids
from .recipe import Recipe
from .rule import Epoch, Rule
from .schedules import exponential


@dataclass(frozen=True, kw_only=True)
class BatchRecipe(Recipe):
    """A quick density, from k-means cells that weigh their mass, and a graph that is connected."""

    mode = "batch"

    epochs: int = 20
    neighbors: int = 12
    entries: int = 3
    steps: int = 3
    alpha: float = 1.0
    gamma: float = 0.0
    exchanges: bool = False
    power: float

    @staticmethod
    def _sized_defaults(lattice: Lattice, given: dict[str, Any]) -> dict[str, Any]:
        vertices = given.get("vertices", max(192, min(4 * len(lattice), 4096), len(lattice)))
        sizes = {"vertices": vertices, "samples": default_samples(vertices)}
        if lattice.is_chain and not any(lattice.wraps):
            # The start already orders an open chain. A neighbourhood would pull units out of small clusters.
            return sizes | {"sigma": (0.0, 0.0), "power": 0.5}
        return sizes | {"sigma": (max(lattice.rows, lattice.columns, 2) / 4, 0.5), "power": 1.0}

    def geometry(self, features: int, seed: int) -> tuple[SmoothParzen, GeodesicGraph]:
        density = SmoothParzen(
            self.vertices,
            window=1,
            alpha=self.alpha,
            gamma=self.gamma,
            fuzziness=1,
            blur=0.1,
            equal_weights=False,
            iterations=3,
            samples=self.samples,
            seed=seed,
        )
        # Density falls as spacing^-D, so this makes the cost the cube of the spacing in any dimension.
        return density, self._graph(density, usual_beta=3 / features, connect=True)

    def start(
        self,
        density: SmoothParzen,
        graph: GeodesicGraph,
        lattice: Lattice,
        data: Samples,
        weight: Tensor | None,
        random: Random,
    ) -> Rule:
        graph.fit(density.fit(*weighted_sample(data, self.samples, random)).means)
        return GeodesicBatchRule(self, graph, density.weights, lattice, weight, random)


class GeodesicBatchRule:
    """Move each unit to the vertex v that minimises `sum_u h(unit, winner(u)) mass(u) D(u, v)^power`."""

    def __init__(
        self,
        recipe: BatchRecipe,
        graph: GeodesicGraph,
        mass: Tensor,
        lattice: Lattice,
        weight: Tensor | None,
        random: Random,
    ) -> None:
        self._recipe, self._vertices, self._lattice = recipe, graph.vertices, lattice
        self._loss = graph.distances.pow(recipe.power).clamp_(max=torch.finfo(mass.dtype).max / 2)
        self._loss *= mass[:, None]
        if weight is None:
            seeds = best_seeds(self._loss, mass, len(lattice), random)
            if recipe.exchanges:
                seeds = pam_swap(self._loss, update_medoids(self._loss, seeds, Lattice(len(seeds)), sigma=0))
            self._units = arrange(seeds, graph.distances, lattice)
            self.weight = self._vertices[self._units]
        else:
            self._units = graph.router.anchor(weight).vertices[:, 0]
            self.weight = weight

    def step(self, epoch: int) -> Epoch:
        first, last = self._recipe.sigma
        sigma = exponential((first, last), epoch, self._recipe.epochs)
        previous, self._units = self._units, update_medoids(self._loss, self._units, self._lattice, sigma)
        self.weight = self._vertices[self._units]
        return Epoch(first == last and (previous == self._units).all(), {"sigma": sigma})
