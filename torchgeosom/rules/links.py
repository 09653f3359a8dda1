"""Lattices that are learnt: links between units that follow from where the units lie."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..lattice import Grid, Lattice
from .base import Epoch, MapState, Step
from .batch import Batch
from .online import steps_needed


def refuse_structure(lattice: Lattice, rule: object) -> None:
    """Raise unless `lattice` is a plain grid. A rule that learns its lattice uses only the grid's size."""
    if lattice != Grid(lattice.shape):
        raise ValueError(
            f"{lattice!r} has no meaning for {type(rule).__name__}, which learns its own lattice"
        )


@dataclass(kw_only=True)
class Relinking(Batch):
    """A batch rule that links the units anew after each epoch. The given lattice only sets their number."""

    default_init = "sample"
    _trains_on_edges: ClassVar[bool] = True  # If not, the edges may be rough until the last epoch.

    def buffers(self) -> dict[str, Tensor]:
        return {"edges": torch.empty(0, 2, dtype=torch.int64)}

    def start(self, som: MapState, data: Samples, random: Random) -> Step:
        move, x = super().start(som, data, random), self._linking_rows(som, data, random)

        def step(epoch: int) -> Epoch | None:
            outcome = move(epoch)
            is_needed = self._trains_on_edges or epoch == self.epochs - 1
            som.edges = self._edges(som, x if is_needed else x[::8])
            return outcome

        return step

    def initialize(self, som: MapState, data: Samples, random: Random) -> None:
        if not som.fitted:
            super().initialize(som, data, random)
            som.edges = self._edges(som, self._linking_rows(som, data, random))

    def update(self, som: MapState, data: Samples, start: float, stop: float, random: Random) -> Epoch:
        outcome = super().update(som, data, start, stop, random)
        som.edges = self._edges(som, self._stream_rows(som, data, random))
        return outcome

    def _linking_rows(self, som: MapState, data: Samples, random: Random) -> Tensor:
        return weighted_sample(data, steps_needed(len(som.weight)), random.fork("edges"))[0]

    def _stream_rows(self, som: MapState, batch: Samples, random: Random) -> Tensor:
        """The rows that link the units in a stream. They must stand for the past as well as for the batch."""
        return self._linking_rows(som, Samples(som.reservoir, som.weight, missing=batch.missing), random)

    @abstractmethod
    def _edges(self, som: MapState, x: Tensor) -> Tensor:
        """The links between the map's units, `(E, 2)`, given a sample `x` of the rows."""
