"""LARFSOM (Araujo and Costa 2009): a rule that adds units where rows are far from all of them."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from .. import checks
from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import sample_rows, shuffled
from ..geometry import Geometry
from ..lattice import Lattice
from ..ops.runtime import widen
from ..ops.sync import any_without_sync
from .base import Epoch, MapState, Rule, Step
from .online import BLOCK, epoch_length, steps_needed

MAX_UNITS = 4096
_DECAY_WINS = 100  # the wins after which a unit's rate falls no further
_THRESHOLD_RISE = 1000.0  # If no threshold is given, it starts at 1 and grows by this factor per epoch.
_PILOT_ROWS = 2048


@dataclass(kw_only=True)
class Growing(Rule):
    """Link each row's two nearest units, and make the row a new unit if it is far from both.

    This is LARFSOM (Araujo and Costa 2009). A row is far if
    `exp(-distance(row, bmu)) / distance(bmu, second)` is under the threshold. Otherwise the BMU moves toward
    the row, by less as it wins more. The map's lattice gives the first units and their links.

    Args:
        units: The most units, up to 4,096. Without a `threshold`, the threshold rises during training until
            the map has this many.
        threshold: A higher one gives more units. With neither this nor `units`, it is 3.
        learning_rate: A new unit's rate.
        decay: The rate is `learning_rate * decay^(min(wins, 100) / 100)`.
        tolerance: Stop after an epoch that adds no unit, and whose mean squared movement is less than this.
        scale: The distance that counts as 1 in the threshold and the tolerance. By default it follows the
            data's extent, and is about 1 for a colourful image in RGB on [0, 1]. The paper's is 1.
        subsample: Let an epoch present 50 rows for each of `units`, and 4,096 at least, in place of all.

    Example:
        >>> from torchgeosom import Map, geometry, lattice
        >>> len(Map(lattice.Grid(1), geometry.Euclidean(), Growing(units=6)).fit(torch.rand(100, 2)).weight)
        6
    """

    epochs: int = 2
    units: int | None = None
    threshold: float | None = None
    learning_rate: float = 0.35
    decay: float = 0.05
    tolerance: float = 1e-4
    scale: float | None = None
    subsample: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.units is not None:
            checks.count("units", self.units, maximum=MAX_UNITS)
        elif self.threshold is None:
            self.threshold = 3.0
        checks.number("threshold", self.threshold or 0)
        checks.number("learning_rate", self.learning_rate, high=1)
        checks.number("decay", self.decay, high=1)
        checks.number("tolerance", self.tolerance)
        checks.number("scale", 1 if self.scale is None else self.scale, low=1e-300)
        checks.flag("subsample", self.subsample)

    def configure(self, lattice: Lattice, geometry: Geometry) -> Self:
        checks.count("the number of initial units", len(lattice), maximum=self.units or MAX_UNITS)
        if geometry.missing:
            raise ValueError("missing=True has no meaning for a growing map, whose new units are whole rows")
        if geometry.exponential:
            raise ValueError("a threshold has no meaning for geodesic distances, which vary exponentially")
        return self

    def buffers(self) -> dict[str, Tensor]:
        return {"edges": torch.empty(0, 2, dtype=torch.int64), "scale": widen(torch.zeros(()))}

    def initialize(self, som: MapState, data: Samples, random: Random) -> None:
        if not som.fitted:
            som.edges, som.wins = som.lattice.links(data.device), som.wins.new_zeros(len(som.lattice))
            if som.init is None:
                som.weight = som.geometry.project(sample_rows(data, len(som.wins), random))
            super().initialize(som, data, random)
            som.scale = torch.full_like(som.scale, self.scale or _extent(som.geometry, data, random))
        if len(som.weight) == 1 and self.units != 1:  # the threshold needs a second, different unit
            x = som.geometry.project(sample_rows(data, _PILOT_ROWS, random)[random.permutation(_PILOT_ROWS)])
            som.weight = torch.cat([som.weight, x[(x != som.weight).any(1)][:1]])
            som.wins = torch.cat([som.wins, som.wins.new_zeros(len(som.weight) - 1)])
            som.edges = som.edges.new_tensor([[0, 1]])[: len(som.weight) - 1]

    def start(self, som: MapState, data: Samples, random: Random) -> Step:
        self.initialize(som, data, random)
        count, scale = epoch_length(data, self.units or 0, self.subsample), float(som.scale)
        if data.weight is not None:  # heavy rows take most draws, and the light ones must still be presented
            count = max(count, round(min(data.total_weight, steps_needed(self.units or 0))))
        return lambda epoch: self._learn(som, data, count, scale, epoch, epoch + 1, random.fork(epoch))

    def update(self, som: MapState, data: Samples, start: float, stop: float, random: Random) -> Epoch:
        extents = (_extent(som.geometry, rows, random) for rows in (Samples(som.weight, som.weight), data))
        scale = self.scale or max(float(som.scale), *extents)  # it grows with what the stream has shown
        som.scale = torch.full_like(som.scale, scale)
        return self._learn(som, data, data.weighted_rows, scale, start, stop, random)

    def batch_epochs(self, som: MapState, data: Samples) -> float:
        return data.weighted_rows / steps_needed(self.units or 0)

    def _learn(
        self,
        som: MapState,
        data: Samples,
        count: int,
        scale: float,
        start: float,
        stop: float,
        random: Random,
    ) -> Epoch:
        before, network = som.weight, _Network(self, som, scale or 1)
        done = 0
        for x in shuffled(data, count, random):
            for block in som.geometry.project(x).split(BLOCK):
                done += len(block)
                rising = _THRESHOLD_RISE ** min(start + (stop - start) * done / count, 4)
                threshold = rising if self.threshold is None else self.threshold
                network.present(block, threshold)
        network.store(som)
        scalars = {"threshold": threshold, "units": len(som.weight)}
        if len(som.weight) > len(before) or (self.threshold is None and len(som.weight) != self.units):
            return Epoch(False, scalars)
        movement = (som.geometry.error(som.weight, before) / (scale or 1)).square().mean()
        return Epoch(movement < self.tolerance, scalars)


def _extent(geometry: Geometry, data: Samples, random: Random) -> float:
    """The data's scale: the diagonal of the box around nearly all rows, divided by `sqrt(3)`.

    For a cube in three dimensions, that is its side. A geometry such as the cosine can find the box's corners
    equal, so the median distance between rows is used if it is larger than the diagonal.
    """
    x, outliers = sample_rows(data, _PILOT_ROWS, random), _PILOT_ROWS // 400
    ordered = x.sort(0).values
    bulk, whole = geometry.paired(ordered[[-1 - outliers, -1]], ordered[[outliers, 0]]).tolist()
    return max(bulk or whole, float(geometry.paired(*x.chunk(2)).median())) / 3**0.5


class _Network:
    """The units and their links during an epoch, in fixed-size tensors that need no GPU synchronization."""

    def __init__(self, rule: Growing, som: MapState, scale: float) -> None:
        start, self._geometry, self._scale = som.weight, som.geometry, scale
        self._capacity = rule.units or MAX_UNITS
        # A GPU writes a unit at every step, without a branch. If none is added, it goes to the last slot.
        slots = self._capacity + 1
        self._units = start.new_zeros(slots, start.shape[1])
        self._wins, self._count = som.wins.new_zeros(slots), som.wins.new_full((1,), len(start))
        self._links = torch.zeros(slots, slots, dtype=torch.bool, device=start.device)
        self._units[: len(start)], self._wins[: len(start)] = start, som.wins
        self._links.view(-1).index_fill_(0, som.edges[:, 0] * slots + som.edges[:, 1], True)
        self._searched = len(start) if start.is_cpu else self._capacity  # a GPU masks the unused slots
        self._slots = torch.arange(self._capacity, device=start.device)
        age = torch.arange(_DECAY_WINS + 1, dtype=start.dtype, device=start.device) / _DECAY_WINS
        self._rates, self._one = rule.learning_rate * rule.decay**age, som.wins.new_ones(1)

    def store(self, som: MapState) -> None:
        """Give the map its units and edges. Their number has to be read from the device."""
        count = int(self._count)
        links = self._links[:count, :count]
        som.weight = self._units[:count]
        som.wins = self._wins[:count]
        som.edges = (links | links.T).triu(1).nonzero()

    def present(self, rows: Tensor, threshold: float) -> None:
        geometry, units, wins = self._geometry, self._units, self._wins
        has_room = any_without_sync(self._count < self._capacity)
        for row in rows[:, None]:
            distances = geometry.paired(row, units[: self._searched])
            if not row.is_cpu:
                distances = distances.where(self._slots < self._count, torch.inf)
            distance, first = distances.min(0, keepdim=True)
            second = distances.index_fill_(0, first, torch.inf).argmin(0, keepdim=True)
            self._links.view(-1).index_fill_(0, second.add(first, alpha=len(units)), True)
            wins.index_add_(0, first, self._one)
            bmu = units.index_select(0, first)
            rate = self._rates.take(wins.take(first).clamp_(max=_DECAY_WINS))
            if has_room:
                spacing = geometry.paired(bmu, units.index_select(0, second)) / self._scale
                if any_without_sync(far := (distance / -self._scale).exp_() < spacing.mul_(threshold)):
                    rate *= ~self._insert(far & (distance > 0), row, first, second)
            units.index_copy_(0, first, geometry.move(bmu, row, rate[:, None]))

    def _insert(self, wanted: Tensor, row: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """Add a unit at `row` if it is `wanted` and there is room, and return whether one was added.

        Of the three links between it and the two nearest units, the longest is left out.
        """
        units, links = self._units, self._links
        added = wanted & (self._count < self._capacity) & (first != second)
        units.index_copy_(0, self._count.where(added, self._capacity), row)
        ends = torch.cat([first, second, self._count]).where(added, self._capacity)
        others = ends.roll(-1)
        longest = self._geometry.paired(units[ends], units[others]).argmax(0, keepdim=True)
        kept = torch.ones_like(ends, dtype=torch.bool).index_fill_(0, longest, False)
        links[ends, others] = links[others, ends] = kept
        self._count += added
        if added.is_cpu:
            self._searched = int(self._count)
        return added
