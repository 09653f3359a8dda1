"""Importance sampling of rows, for batch epochs that need not read them all."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..ops.runtime import NARROW, chunks, widen
from ..ops.sync import CPU, to_device
from .lazy import LazyRows
from .randomness import Random
from .samples import Samples, Subset
from .sampling import weighted_sample

_PILOT_ROWS = 512  # for estimating the mean and the spread
_LOADED_VALUES = 1 << 26  # the most values of a lazily loaded source that a coreset keeps in memory


class Draw(NamedTuple):
    """Some rows of a coreset."""

    positions: Tensor  # in the coreset, ascending
    rows: Subset  # with weights under which sums are unbiased


class Coreset:
    """The lightweight coreset of [Bachem et al. (2018)](https://arxiv.org/abs/1702.08248).

    The rows are chosen in one pass. A row x of weight w is drawn with the probability
    `w / (2 sum w) + w |x - mean|^2 / (2 sum w |x - mean|^2)`. A rare class far from the rest is therefore
    sampled much more often than its size implies. A subsample is drawn on the device that holds the rows, and
    its size is known in advance, so drawing it causes no GPU synchronization.

    Args:
        data: The rows.
        project: Maps rows to the points whose mean and distances are taken.
        size: About how many rows to keep.
        random: A source of randomness for this coreset only, such as a `fork`. With sharded data, its state
            afterwards differs between the ranks.
    """

    def __init__(self, data: Samples, project: Callable[[Tensor], Tensor], size: int, random: Random) -> None:
        size = size if size < len(data) else 1000 * len(data)  # So large a size keeps every row.
        rows, importance = _poisson_sample(data, project, size, random)
        kept, own = (importance * size).clamp(max=1), 1 if data.cpu_weight is None else data.cpu_weight[rows]
        # Far rows that the pilot sample missed could take nearly every draw, so their half is capped.
        even = own * data.weight_scale / (2 * data.total_weight)
        far = (importance - even).clamp(min=0)
        importance = even + far * (0.5 / (far / kept).sum()).clamp(max=1)
        shares = (importance / kept).cumsum(0)
        weight = shares[-1] / importance * own
        self._total, self._has_all = float(shares[-1]), len(rows) == len(data)
        is_lazy = not data.group.distributed and isinstance(data.source, LazyRows)
        if is_lazy and len(rows) * data.features <= _LOADED_VALUES:  # Each draw would read the source again.
            data, rows = (
                Subset(data, rows, data.weight if self._has_all else None).loaded(),
                torch.arange(len(rows), device=CPU),
            )
        self._data = data
        self._weight = to_device(weight, data.device)
        # Draw i of a subsample falls at a random place in the i-th equal part of the cumulative shares.
        marks = torch.arange(len(rows), device=CPU) + random.fork("marks").on_cpu().uniform(len(rows))
        resident = not data.group.distributed and isinstance(data.source, Tensor) and data.source.is_cuda
        self._rows, self._ends, self._marks = (
            to_device(one, data.device if resident else CPU) for one in (rows, shares[:-1], marks)
        )

    def __len__(self) -> int:
        return len(self._rows)

    def draw(self, size: int, random: Random) -> Draw:
        """`size` of the rows, or as many as there are, by stratified sampling."""
        if size >= len(self) and self._has_all:  # Every row is drawn, so each keeps its own weight.
            everything = torch.arange(len(self), device=self._rows.device)
            return Draw(everything, Subset(self._data, self._rows, self._data.weight))
        size = min(size, len(self))
        first, step = random.seed() % (len(self) - size + 1), self._total / size
        start = torch.tensor(-first * step, dtype=torch.float64, device=CPU)
        index = torch.searchsorted(
            self._ends, torch.add(start, self._marks[first : first + size], alpha=step)
        )
        weight = self._weight.gather(0, to_device(index, self._data.device)).div_(size)
        return Draw(index, Subset(self._data, self._rows.gather(0, index), weight))

    @property
    def rows(self) -> Subset:
        """All of its rows, without their weights."""
        return Subset(self._data, self._rows)


def _poisson_sample(
    data: Samples, project: Callable[[Tensor], Tensor], size: int, random: Random
) -> tuple[Tensor, Tensor]:
    """Draw about `size` rows, and return their indices and importances on the CPU.

    The importances of all the rows, drawn or not, sum to about 1.
    """
    pilot, weight = weighted_sample(data, _PILOT_ROWS, random)
    pilot = project(pilot)
    mean = weight @ pilot
    if data.missing:
        mean = weight @ pilot.nan_to_num() / (weight @ (~pilot.isnan()).to(weight.dtype))

    def squared_distances(x: Tensor) -> Tensor:
        offsets = (x - mean).nan_to_num_() if data.missing else x - mean
        if x.shape[1] < NARROW // 2:  # On a short axis, a product is faster than a norm.
            return widen(offsets.square_() @ offsets.new_ones(x.shape[1]))
        return widen(torch.linalg.vector_norm(offsets, dim=1)) ** 2

    variance = widen(weight) @ squared_distances(pilot)
    variance = variance.clamp(min=torch.finfo(variance.dtype).tiny ** 0.9)
    total = 2 * (len(data) if data.weight is None else data.weight.sum())
    kept = [(torch.empty(0, dtype=torch.int64, device=data.device), variance.new_empty(0))]
    for rows in chunks(data.offset, 1, data.device):  # skip the random numbers of earlier ranks
        random.on_cpu().uniform(rows.stop - rows.start)
    for rows, chunk in data:
        importance = (1 + squared_distances(project(chunk)) / variance) / total
        if data.weight is not None:
            importance = (importance * data.weight[rows]).nan_to_num_()
        index = (random.uniform(len(importance)) < importance * size).nonzero()[:, 0]
        kept.append((index + rows.start, importance[index]))
    index, importance = (data.group.all_gather(torch.cat(field)).cpu() for field in zip(*kept, strict=True))
    return index, importance.double()
