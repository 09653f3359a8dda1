"""Learning from a stream of batches, with a sample of the earlier rows, which is called the reservoir."""

import torch
from torch import Tensor

from ..data.randomness import Random
from ..data.samples import ERRORS, Samples
from ..data.sampling import subsample
from ..geometry import Geometry
from ..ops import cell_sums
from ..ops.runtime import widen
from ..ops.statistics import median
from ..ops.sums.cells import cumsum
from ..rules import Epoch
from ..saving.fitted import restored_on_error
from .trainable import Trainable

# The reservoir's least size, and its rows for each unit. More rows give a better map, and a larger file.
_ROWS_TO_REORDER = 1024, 8
_ROWS_TO_RETRAIN = 8192, 32
_REFINING_EPOCHS = 2
# A batch lies away from the map if its error is this many times that of earlier rows, and if this share of
# its squared error comes from offsets that the rows of a cell have in common.
_ERROR_RATIO, _SHARED_ERROR = 1.5, 0.5
# New rows reorder the whole map only once they make up this share of the reservoir's weight.
_NOTABLE_SHARE = 0.05


def retrains(som: Trainable) -> bool:
    """Whether each batch trains the map on its reservoir, because a part needs all the rows at once."""
    return not (som.geometry.streams and som.rule.streams)


def learn_batch(som: Trainable, data: Samples, half_life: float | None, batches: int) -> Epoch:
    """One step of `partial_fit`."""
    random, seen = Random(int(som.run_seed), som.device), som.seen + data.total_weight
    retained = 1 if half_life is None else 0.5 ** (data.total_weight / half_life)
    reorder = False
    if som.rule.uses_mass or retrains(som):
        away = _remember(som, data, retained, random.fork(f"memory {batches}"))
        reorder = _should_reorder(som, data, away)
    start = float(som.epoch)
    stop = start + som.rule.batch_epochs(som, data)
    som.mass = widen(som.mass) * ((som.seen / seen) ** 2 if half_life is None else retained)
    if reorder or retrains(som):
        outcome, stop = _retrain(som, random, reorder), som.epochs if retrains(som) else max(stop, som.epochs)
    else:
        outcome = som.rule.update(som, data, start, stop, random.fork(repr(stop)))
    som.epoch, som.seen, som.batches = torch.full_like(som.epoch, stop), seen, som.batches + 1
    return Epoch(scalars=(outcome or Epoch()).scalars)


def _should_reorder(som: Trainable, batch: Samples, away: bool) -> bool:
    """Whether to train from new units. That renumbers them, so a few rows must never cause it."""
    som.since_ordering = som.since_ordering + batch.total_weight * som.since_ordering.new_tensor([1, away])
    if not (away or retrains(som)):
        return False
    new, displaced = (som.since_ordering / som.reservoir_weight).tolist()
    reorder = displaced >= _NOTABLE_SHARE
    if retrains(som) and som.rule.refines:
        # If the units were placed before the reservoir was full, place them again once its rows have doubled.
        reorder |= new >= 0.5 and (1 - new) * _rows_like(batch, som.reservoir_weight) < _capacity(som)
    elif retrains(som):
        reorder |= new >= _NOTABLE_SHARE
    if som.geometry.missing and (som.reservoir.isnan().all(0) & ~som.weight[0].isnan()).any():
        return False  # New units cannot be placed in a column of which no value is remembered.
    if reorder:
        som.since_ordering = torch.zeros_like(som.since_ordering)
    return reorder


def _capacity(som: Trainable) -> int:
    least, per_unit = _ROWS_TO_RETRAIN if retrains(som) else _ROWS_TO_REORDER
    return max(least, per_unit * len(som._lattice))


def _rows_like(batch: Samples, weight: Tensor) -> float:
    """How many rows of the batch's mean weight would have this total `weight`."""
    return float(weight) * batch.weighted_rows / batch.total_weight


def _remember(som: Trainable, data: Samples, retained: float, random: Random) -> bool:
    """Merge a batch into the reservoir, and tell whether that batch lies away from the map."""
    past, past_weight, capacity = som.reservoir, widen(som.reservoir_weight), _capacity(som)
    sample = subsample(data, capacity, random)
    batch = sample.whole()
    if not len(past) and som.seen:  # The stream continues a `fit`, which keeps no rows.
        count = max(1, round(min(_rows_like(data, som.seen), capacity)))
        past, past_weight = som.rule.recall(som, count, random), som.seen
    past = past.to(batch).reshape(-1, data.features)
    past_weights = (retained * past_weight / max(1, len(past))).expand(len(past))
    weight = torch.cat([past_weights, widen(sample.shares()) * data.total_weight])
    kept = _resample(weight, capacity, random)

    side, past_side = {name: values.whole() for name, values in sample.side.items()}, som._side_buffers()
    if past_side and past_side.keys() != side.keys():
        raise ValueError(f"each batch must have the same side data, {list(past_side)}, got {list(side)}")
    for name, values in side.items():
        unknown = values.new_full((len(past), values.shape[1]), torch.nan)
        if name == ERRORS:  # Rows that were recalled from a `fit` count as much as a typical new one.
            unknown[:] = median(values)
        side[name] = torch.cat([past_side.get(name, unknown).to(values), values])[kept]
    som._set_side_buffers(side)
    som.reservoir, som.reservoir_weight = torch.cat([past, batch])[kept], weight.sum()
    return len(past) > 0 and _lies_away(
        som.geometry, som.weight, past[:2048], batch[:: 1 + len(batch) // 2048]
    )


def _resample(weight: Tensor, capacity: int, random: Random) -> Tensor:
    """The indices of rows that each stand for an equal share of the weight, in random order.

    This is systematic resampling, which repeats a row only if it weighs more than one share.
    """
    order = random.permutation(len(weight))
    size = min(capacity, round(float((weight.sum() / weight.min()).clamp(max=capacity))))
    total = cumsum(weight[order])
    marks = (torch.arange(size, device=weight.device) + 0.25 + random.uniform(1) / 2) * (total[-1] / size)
    return order[torch.searchsorted(total, marks)]


def _retrain(som: Trainable, random: Random, from_new_units: bool) -> Epoch | None:
    """Train on the reservoir: the whole schedule from new units, or its last epoch from the present ones."""
    if not (from_new_units or som.rule.refines):
        return None
    data, outcome = Samples(som.reservoir, som.weight, missing=som.geometry.missing), None
    for name, values in som._side_buffers().items():
        data.attach(name, values)
    epochs = list(range(som.epochs))
    with restored_on_error(*som.modules()), torch.inference_mode(False), torch.no_grad():
        if not som.geometry.streams:
            som.geometry.fit(data, random)
        if from_new_units:
            som.weight = som.weight.new_empty(len(som.weight), 0)
        step = som.rule.start(som, data, random)
        with torch.inference_mode():
            for epoch in epochs if from_new_units else epochs[-1:] * _REFINING_EPOCHS:
                if (outcome := step(epoch)) and outcome.converged:
                    break
    som.mass = som.mass * (som.reservoir_weight / len(data))
    return outcome


def _lies_away(geometry: Geometry, units: Tensor, past: Tensor, batch: Tensor) -> bool:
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
