"""What a subsampled epoch leaves out: rows that a wide neighbourhood does not need, and idle dimensions."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..geometry.flat import Euclidean
from ..lattice import Lattice
from ..ops.runtime import chunks
from ..ops.spectra import principal_axes
from ..randomness import Random
from ..samples import Samples

_ROWS_PER_NEIGHBORHOOD = 100
FEWEST_ROWS = 4096
SHADOW_FEATURES = 64
_PROBE_ROWS = 1024


def rows_needed(lattice: Lattice, sigma: float) -> int:
    return max(FEWEST_ROWS, round(_ROWS_PER_NEIGHBORHOOD * len(lattice) / lattice.area(sigma)))


class Pool:
    """The rows from which epochs draw, chosen in one pass, with weights that keep every sum unbiased.

    Half of a row's odds are its weight, and half its weight times its squared distance from the mean: the
    lightweight coreset of Bachem, Lucic and Krause (2018). A rare class far from the rest is therefore drawn
    much more often than its size alone would have it.
    """

    def __init__(self, data: Samples, metric: Euclidean, count: int, random: Random) -> None:
        probe, weight = data.subset(_PROBE_ROWS, random)
        probe = metric.project(probe)
        mean = (weight[:, None] * probe).nansum(0) / (weight @ (~probe.isnan()).to(weight.dtype))

        def squares(x: Tensor) -> Tensor:
            gaps = x - mean
            return (
                torch.linalg.vector_norm(gaps.nan_to_num_() if metric.missing else gaps, dim=1).double() ** 2
            )

        spread = (weight.double() @ squares(probe)).clamp(min=1e-280)
        total = 2 * (len(data) if data.weight is None else data.weight.sum())
        kept = [(torch.empty(0, dtype=torch.int64, device=data.device), spread.new_empty(0))]
        for rows in chunks(data.offset, 1, data.device):  # the draws of the ranks before this one
            random.uniform(rows.stop - rows.start)
        for rows, chunk in data:
            odds = (1 + squares(metric.project(chunk)) / spread) / total
            odds = odds if data.weight is None else (odds * data.weight[rows]).nan_to_num_()
            index = (random.uniform(len(odds)) < odds * count).nonzero()[:, 0]
            kept.append((index + rows.start, odds[index]))
        self._index, self._odds = (data.team.join(torch.cat(part)) for part in zip(*kept, strict=True))
        self._data, self._chance = data, (self._odds * count).clamp_(max=1)

    def __len__(self) -> int:
        return len(self._index)

    def draw(self, count: int, random: Random) -> tuple[Tensor, Tensor]:
        """The places in the pool of about `count` rows, and their weights."""
        chance = (self._odds * count).minimum(self._chance)
        places = (random.uniform(len(self)) * self._chance < chance).nonzero()[:, 0]
        weight = self._data.weight
        return places, (1 if weight is None else weight[self._index[places]]) / chance[places]

    def read(self, places: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """The rows at these places, in chunks."""
        index = self._index[places]
        for rows in chunks(len(index), self._data.features, index.device):
            yield rows, self._data.take(index[rows])


class Shadows:
    """A pool's rows in their leading principal axes, where a smooth map finds nearly the same winners.

    The axes come from rows drawn by the pool's odds and left unweighted, so a rare class has its say.
    """

    def __init__(self, pool: Pool, metric: Euclidean, random: Random) -> None:
        probe = metric.project(torch.cat([x for _, x in pool.read(pool.draw(2 * _PROBE_ROWS, random)[0])]))
        self._mean = probe.mean(0)
        sketch = random.normal(probe.shape[1], SHADOW_FEATURES - 1, dtype=probe.dtype)
        _, axes = principal_axes(probe - self._mean, sketch)
        self._axes = torch.linalg.qr(torch.cat([axes, self._mean[:, None]], 1)).Q  # a cosine map rescales it
        self.rows = probe.new_empty(len(pool), SHADOW_FEATURES)
        for rows, x in pool.read(torch.arange(len(pool), device=probe.device)):
            self.rows[rows] = self.cast(metric.project(x))

    def cast(self, x: Tensor) -> Tensor:
        return (x - self._mean) @ self._axes

    def lift(self, shadows: Tensor) -> Tensor:
        return torch.addmm(self._mean, shadows.to(self._mean.dtype), self._axes.T)
