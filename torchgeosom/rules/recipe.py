"""A geodesic rule's settings, with the density and the graph that suit it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, ClassVar, Self, get_args

from torch import Tensor

from .. import checks
from ..choices import Cost
from ..data.randomness import Random
from ..data.samples import Samples
from ..geometry import GeodesicGraph, SmoothParzen
from ..geometry.graph import MAX_VERTICES
from ..lattice import Lattice
from .rule import Rule

_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "epochs": partial(checks.count, minimum=0),
    "sigma": checks.endpoints,
    "cost": lambda name, value: checks.choice(name, value, *get_args(Cost)),
    "beta": checks.number,
    "vertices": partial(checks.count, maximum=MAX_VERTICES),
    "samples": checks.count,
    "neighbors": checks.count,
    "entries": checks.count,
    "steps": checks.count,
    "alpha": partial(checks.number, high=1),
    "gamma": checks.number,
    "power": partial(checks.number, low=0.01, high=4),
    "exchanges": checks.flag,
    "learning_rate": partial(checks.endpoints, high=1),
    "present": lambda name, value: checks.choice(name, value, "vertices", "samples"),
    "tolerance": checks.number,
    "frequency_sensitive": checks.flag,
    "narrowing": checks.flag,
}


@dataclass(frozen=True, kw_only=True)
class Recipe(ABC):
    """The settings that both rules have. `GeodesicSOM` says what they mean."""

    mode: ClassVar[str]

    epochs: int
    sigma: tuple[float, float]
    vertices: int
    samples: int
    neighbors: int
    entries: int
    steps: int
    alpha: float
    gamma: float
    cost: Cost = "density"
    beta: float | None = None

    @classmethod
    def create(cls, lattice: Lattice, **settings: Any) -> Self:
        """Check the settings that are not None, and take defaults for the rest."""
        checks.count("a geodesic map's number of units", len(lattice), maximum=MAX_VERTICES)
        given = {name: _CHECKS[name](name, value) for name, value in settings.items() if value is not None}
        if foreign := sorted(given.keys() - {field.name for field in fields(cls)}):
            raise ValueError(f"{foreign[0]} has no meaning with mode={cls.mode!r}")
        return cls(**cls._sized_defaults(lattice, given) | given)

    @staticmethod
    @abstractmethod
    def _sized_defaults(lattice: Lattice, given: dict[str, Any]) -> dict[str, Any]:
        """The defaults that depend on the map's size."""

    @abstractmethod
    def geometry(self, features: int, seed: int) -> tuple[SmoothParzen, GeodesicGraph]:
        """A density, and a graph on it, both still to be fitted."""

    @abstractmethod
    def start(
        self,
        density: SmoothParzen,
        graph: GeodesicGraph,
        lattice: Lattice,
        data: Samples,
        weight: Tensor | None,
        random: Random,
    ) -> Rule:
        """Fit both to `data`, and start a run: from `weight`, if there is one."""

    def _graph(self, density: SmoothParzen, usual_beta: float, connect: bool) -> GeodesicGraph:
        beta = usual_beta if self.beta is None and self.cost == "density" else self.beta
        sizes = {"neighbors": self.neighbors, "entries": self.entries, "steps": self.steps}
        return GeodesicGraph(density, beta=beta, cost=self.cost, connect=connect, **sizes)
