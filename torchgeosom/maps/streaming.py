"""A stream's memory, from which a map is ordered anew when the data moves away from it."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..geometry import Geometry
from ..ops import cell_sums
from ..rules import Epoch

if TYPE_CHECKING:
    from .map import Map

_ROWS_PER_UNIT = 8  # that are remembered: more order the map better, and make its file larger
_FEWEST_ROWS = 1024
_ERROR_RATIO = 1.5  # of a batch's error to the past's, above which the data may have moved
_SHARED_ERROR = 0.5  # and the part of it that a cell's rows share, above which it has


class Reservoir(NamedTuple):
    """Rows that stand for the stream so far, each for an equal part of `weight`."""

    rows: Tensor
    weight: Tensor

    def joined(self, data: Samples, units: int, random: Random) -> "Reservoir":
        """With a batch added."""
        size = max(_FEWEST_ROWS, _ROWS_PER_UNIT * units)
        x, shares = weighted_sample(data, size, random)
        past = self.weight.expand(len(self.rows)) / max(1, len(self.rows))
        rows, weight = torch.cat([self.rows.to(x), x]), torch.cat([past, shares * data.total_weight])
        return Reservoir(rows[random.choice(weight, size)], weight.sum())


def remember(som: "Map", data: Samples, retained: float | Tensor, random: Random) -> bool:
    """Add a batch to the reservoir, and tell whether it lies away from the map."""
    rows, weight = som.reservoir, som.reservoir_weight
    if not len(rows):  # after `fit`, the units stand for the past
        mass = som.mass.mean(1).expand(len(som.weight)) + 1e-30
        rows, weight = som.weight[random.choice(mass, 4 * len(mass))], som.seen
    past = Reservoir(rows, weight.double() * retained)
    som.reservoir, som.reservoir_weight = past.joined(data, len(som.weight), random)
    batch = weighted_sample(data, len(som.reservoir), random)[0]
    return bool(som.seen) and _has_moved(som.geometry, som.weight, rows.to(batch), batch)


def reorder(som: "Map", random: Random) -> Epoch | None:
    """Run the whole schedule anew on the reservoir."""
    data = Samples(som.reservoir, som.weight, missing=som.geometry.missing)
    som.weight, outcome = som.weight.new_empty(len(som.weight), 0), None
    step = som.rule.start(som, data, random)
    for epoch in range(som.epochs):
        outcome = step(epoch)
    som.mass = som.mass * (som.reservoir_weight / len(data))
    return outcome


def _has_moved(geometry: Geometry, units: Tensor, past: Tensor, batch: Tensor) -> bool:
    """Whether a batch lies much farther from the units than the past does, and to one side of them.

    Rows that are only noisier than before lie all around their units.
    """
    search = geometry.search(units, 1)
    bmus, past_bmus = search(batch)[:, 0], search(past)[:, 0]
    if (
        geometry.error(batch, units[bmus]).mean()
        <= _ERROR_RATIO * geometry.error(past, units[past_bmus]).mean()
    ):
        return False
    errors = (geometry.project(batch) - units[bmus]).nan_to_num().double()
    squares = cell_sums(errors.square().sum(1), bmus, len(units))
    others = cell_sums(torch.ones_like(bmus), bmus, len(units)) - 1
    shared = (cell_sums(errors, bmus, len(units)).square().sum(1) - squares) / others.clamp(min=1)
    return bool(shared.sum() > _SHARED_ERROR * squares.sum())
