"""Dynamic graphs: the batch rule on a lattice that is learnt with the units."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor

from .. import checks
from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..geometry import Geometry
from ..lattice import Lattice
from .base import Epoch, MapState, Step
from .batch import Batch
from .links import hebbian_edges, tree_edges
from .online import steps_needed

MAX_UNITS = 2048  # each epoch finds all paths in the lattice, at the cube of this


@dataclass(kw_only=True)
class DynamicGraph(Batch):
    """After each batch epoch, rebuild the lattice from the units (after López-Rubio et al. 2002).

    Only the size of the map's lattice is used.

    Args:
        links: `"tree"`, the units' minimum spanning tree; or `"hebbian"`, which adds every pair of units that
            are nearest to a row, and so can hold loops and surfaces.
        sigma: In links, first and last: 1.5 to 0.3; `"hebbian"`, from 1.
        subsample: As for `Batch`.
    """

    epochs: int = 20
    links: Literal["tree", "hebbian"] = "tree"

    default_init = "sample"

    def configure(self, lattice: Lattice, geometry: Geometry) -> Self:
        checks.count("units", len(lattice), maximum=MAX_UNITS)
        first = 1.5 if checks.choice("links", self.links, "tree", "hebbian") == "tree" else 1.0
        return Batch.configure(
            replace(self, sigma=(first, 0.3)) if self.sigma is None else self, lattice, geometry
        )

    def buffers(self) -> dict[str, Tensor]:
        return {"edges": torch.empty(0, 2, dtype=torch.int64)}

    def initialize(self, som: MapState, data: Samples, random: Random) -> None:
        if not som.fitted:
            super().initialize(som, data, random)
            _relink(som, self._hebbian_rows(som, data, random))

    def start(self, som: MapState, data: Samples, random: Random) -> Step:
        move = super().start(som, data, random)
        rows = self._hebbian_rows(som, data, random)

        def step(epoch: int) -> Epoch | None:
            outcome = move(epoch)
            _relink(som, rows)
            return outcome

        return step

    def update(self, som: MapState, data: Samples, start: float, stop: float, random: Random) -> Epoch:
        outcome = super().update(som, data, start, stop, random)
        reservoir = Samples(som.reservoir, som.weight, missing=data.missing)
        _relink(som, self._hebbian_rows(som, reservoir, random))
        return outcome

    def _hebbian_rows(self, som: MapState, data: Samples, random: Random) -> Tensor | None:
        if self.links == "tree":
            return None
        return weighted_sample(data, steps_needed(len(som.weight)), random.fork("edges"))[0]


def _relink(som: MapState, rows: Tensor | None) -> None:
    """Link the units by their spanning tree, and each of the `rows`' two nearest units."""
    edges = tree_edges(som.geometry, som.weight)
    if rows is not None:
        edges = torch.cat([edges, hebbian_edges(som.geometry, som.weight, rows)]).unique(dim=0)
    som.edges = edges
