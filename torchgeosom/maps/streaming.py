"""Learning from a stream: its memory of earlier rows, and the two ways in which a map follows it."""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..geometry import Geometry
from ..ops import cell_sums
from ..ops.cells import cumsum
from ..ops.runtime import widen
from ..rules import Epoch
from ..saving.fitted import restored_on_error

if TYPE_CHECKING:
    from .map import Map

# The rows that are remembered, at least and for each unit. More give a better map, and a larger file.
_ROWS_TO_REORDER = 1024, 8
_ROWS_TO_REPLAY = 8192, 32
_REFINING_EPOCHS = 2
_ERROR_RATIO = 1.5  # of a batch's error to the past's, above which the data may have moved
_SHARED_ERROR = 0.5  # and the part of it that a cell's rows share, above which it has


def replays(som: "Map") -> bool:
    """Whether the map learns a stream from its remembered rows, since a part needs all the rows at once."""
    return not (som.geometry.streams and som.rule.streams)


def learn_batch(som: "Map", data: Samples, half_life: float | None, batches: int) -> Epoch:
    """One step of `partial_fit`."""
    random, seen = Random(int(som.run_seed), som.device), som.seen + data.total_weight
    memory = 1 if half_life is None else 0.5 ** (data.total_weight / half_life)
    remembers = som.rule.uses_mass or replays(som)
    moved = remembers and _remember(som, data, memory, random.fork(f"memory {batches}"))
    start = float(som.epoch)
    stop = start + som.rule.batch_epochs(som, data)
    som.mass = widen(som.mass) * ((som.seen / seen) ** 2 if half_life is None else memory)
    if replays(som):
        # Units that were placed on a few early rows are placed anew, each time that the stream doubles.
        before, after = (_rows_worth(som, weight, data).bit_length() for weight in (som.seen, seen))
        afresh = (moved or after > before or not som.rule.refines) and _has_every_column(som)
        outcome, stop = _replay(som, random, afresh), som.epochs
    elif moved and _has_every_column(som):
        outcome, stop = _replay(som, random, afresh=True), max(stop, som.epochs)
    else:
        outcome = som.rule.update(som, data, start, stop, random.fork(repr(stop)))
    som.epoch, som.seen, som.batches = torch.full_like(som.epoch, stop), seen, som.batches + 1
    return Epoch(scalars=(outcome or Epoch()).scalars)


def _has_every_column(som: "Map") -> bool:
    """New units cannot be placed in a column of which the reservoir has forgotten every value."""
    return not (som.geometry.missing and som.reservoir.isnan().all(0).any())


def _capacity(som: "Map") -> int:
    least, per_unit = _ROWS_TO_REPLAY if replays(som) else _ROWS_TO_REORDER
    return max(least, per_unit * len(som._lattice))


def _rows_worth(som: "Map", weight: Tensor, data: Samples) -> int:
    """How many rows like those of `data` have this `weight`, up to the reservoir's capacity."""
    return math.ceil(min(float(weight) * data.weighted_rows / data.total_weight - 1e-6, _capacity(som)))


def _remember(som: "Map", data: Samples, retained: float, random: Random) -> bool:
    """Add a batch to the reservoir, whose rows stand for equal shares.

    Tell whether it lies away from the map.
    """
    past, past_weight, capacity = som.reservoir, widen(som.reservoir_weight), _capacity(som)
    batch, shares = weighted_sample(data, capacity, random)
    if not len(past) and som.seen:  # after `fit`
        past, past_weight = som.rule.recall(som, _rows_worth(som, som.seen, data), random), som.seen
    past = past.to(batch).reshape(-1, data.features)
    past_shares = (retained * past_weight / max(1, len(past))).expand(len(past))
    rows, weight = torch.cat([past, batch]), torch.cat([past_shares, widen(shares) * data.total_weight])
    # Systematic resampling, which repeats no row unless it weighs more than a share.
    order = random.permutation(len(rows))
    size = min(capacity, round(float((weight.sum() / weight.min()).clamp(max=capacity))))
    total = cumsum(weight[order])
    marks = (torch.arange(size, device=rows.device) + 0.25 + random.uniform(1) / 2) * (total[-1] / size)
    som.reservoir, som.reservoir_weight = rows[order[torch.searchsorted(total, marks)]], total[-1]
    if not len(past):
        return False
    return _has_moved(som.geometry, som.weight, past[:2048], batch[:: 1 + len(batch) // 2048])


def _replay(som: "Map", random: Random, afresh: bool) -> Epoch | None:
    """Train on the reservoir: the whole schedule from new units, or its last epoch from the present ones."""
    data, outcome = Samples(som.reservoir, som.weight, missing=som.geometry.missing), None
    with restored_on_error(*som.modules()), torch.inference_mode(False), torch.no_grad():
        if not som.geometry.streams:
            som.geometry.fit(data, random)
        if afresh:
            som.weight = som.weight.new_empty(len(som.weight), 0)
        step = som.rule.start(som, data, random)
        with torch.inference_mode():
            for epoch in range(som.epochs) if afresh else list(range(som.epochs))[-1:] * _REFINING_EPOCHS:
                if (outcome := step(epoch)) and outcome.converged:
                    break
    som.mass = som.mass * (som.reservoir_weight / len(data))
    return outcome


def _has_moved(geometry: Geometry, units: Tensor, past: Tensor, batch: Tensor) -> bool:
    """Whether a batch lies much farther from the units than the past does, and to one side of them.

    Rows that are only noisier than before lie all around their units.
    """
    search = geometry.search(units, 1)
    bmus, past_bmus = search(batch)[:, 0], search(past)[:, 0]
    error = geometry.error(batch, units[bmus]).mean()
    past_error = geometry.error(past, units[past_bmus]).mean()
    if error <= _ERROR_RATIO * past_error:
        return False
    errors = widen((geometry.project(batch) - units[bmus]).nan_to_num())
    squares = cell_sums(errors.square().sum(1), bmus, len(units))
    others = cell_sums(torch.ones_like(bmus), bmus, len(units)) - 1
    shared = (cell_sums(errors, bmus, len(units)).square().sum(1) - squares) / others.clamp(min=1)
    return bool(shared.sum() > _SHARED_ERROR * squares.sum())
