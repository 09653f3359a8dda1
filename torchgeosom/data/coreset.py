"""Importance sampling of rows, for batch epochs that need not read them all."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..ops.runtime import chunks
from ..ops.sync import to_device
from .randomness import Random
from .samples import Samples
from .sampling import weighted_sample

_PILOT_ROWS = 1024  # for estimating the mean and the spread


class Subsample(NamedTuple):
    """Some rows of a coreset."""

    index: Tensor  # type: ignore[assignment]  # into the coreset, on the CPU
    weight: Tensor  # float64, such that weighted sums are unbiased


class Coreset:
    """The lightweight coreset of Bachem, Lucic and Krause (2018), chosen in one pass over the data.

    Half of a row's sampling probability follows its weight, and half its weight times its squared distance
    from the mean. A rare class far from the rest is therefore sampled much more often than its size implies.
    The indices stay on the CPU, so that drawing a subsample causes no GPU synchronization.

    Args:
        data: The rows.
        project: Maps rows to the points whose mean and distances are taken.
        size: About how many rows to keep.
        random: The source of randomness.
    """

    def __init__(self, data: Samples, project: Callable[[Tensor], Tensor], size: int, random: Random) -> None:
        pilot, weight = weighted_sample(data, _PILOT_ROWS, random)
        pilot = project(pilot)
        mean = (weight[:, None] * pilot).nansum(0) / (weight @ (~pilot.isnan()).to(weight.dtype))

        def squared_distances(x: Tensor) -> Tensor:
            offsets = (x - mean).nan_to_num_() if data.missing else x - mean
            return torch.linalg.vector_norm(offsets, dim=1).double() ** 2

        variance = (weight.double() @ squared_distances(pilot)).clamp(min=1e-280)
        total = 2 * (len(data) if data.weight is None else data.weight.sum())
        kept = [(torch.empty(0, dtype=torch.int64, device=data.device), variance.new_empty(0))]
        for rows in chunks(data.offset, 1, data.device):  # skip the random numbers of earlier ranks
            random.uniform(rows.stop - rows.start)
        for rows, chunk in data:
            importance = (1 + squared_distances(project(chunk)) / variance) / total
            if data.weight is not None:
                importance = (importance * data.weight[rows]).nan_to_num_()
            index = (random.uniform(len(importance)) < importance * size).nonzero()[:, 0]
            kept.append((index + rows.start, importance[index]))
        fields = (data.group.all_gather(torch.cat(field)).cpu() for field in zip(*kept, strict=True))
        self._rows, self._importance = fields
        self._data, self._probability = data, (self._importance * size).clamp_(max=1)

    def __len__(self) -> int:
        return len(self._rows)

    def draw(self, size: int, random: Random) -> Subsample:
        """About `size` of the rows."""
        probability = (self._importance * size).minimum(self._probability)
        index = (random.on_cpu().uniform(len(self)) * self._probability < probability).nonzero()[:, 0]
        weight = 1 if self._data.cpu_weight is None else self._data.cpu_weight[self._rows[index]]
        return Subsample(index, to_device(weight / probability[index], self._data.device))

    def read(self, index: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """The rows at `index` in chunks, each with its slice of `index`."""
        rows = self._rows[index]
        for part in chunks(len(rows), self._data.features, self._data.device):
            yield part, self._data.take(rows[part])
