"""The map that finds its own size and its own lattice."""

from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor

from .. import checks
from ..data.arrays import ArrayLike, as_numbers
from ..data.randomness import Random, resolve_seed
from ..data.samples import Samples
from ..data.sampling import sample_rows
from ..geometry.flat import Euclidean
from ..lattice import Lattice, Network
from ..rules.growing import MAX_UNITS, GrowingRule, Growth, extent
from ..rules.online import steps_needed
from ..state import fitting
from .base import Map
from .starts import starting_units


class GrowingSOM(Map):
    """LARFSOM (Araujo and Costa 2009): a map that starts with two units, and adds more where rows need them.

    A row links its two nearest units. If `exp(-|row - winner|) / |winner - runner-up|` is under the
    threshold, the row becomes a new unit; otherwise the winner moves toward it, by less as it wins more.

    Args:
        units: The most units, up to 4,096. Without a `threshold`, the map grows to this many, by a threshold
            that rises until it does.
        threshold: A higher one gives more units. With neither this nor `units`, it is 3.
        learning_rate: A new unit's rate.
        decay: The share of that which is left after 100 wins, and from then on.
        epochs: The most passes.
        tolerance: Stop after an epoch that adds no unit, and whose mean squared movement is less than this.
        scale: The length that counts as 1 in the threshold and the tolerance. By default it follows the
            data's extent, and is about 1 for a colourful image in RGB on [0, 1]. The paper's is 1.
        init: The first units, `(K, D)`, linked in a chain. By default, two rows at random.
        subsample: Let an epoch present 50 rows for each of `units`, and 4,096 at least, in place of all.
        seed: Seeds `fit`. None is a new seed each time.

    Attributes:
        weight: The units, in the order in which they were added.
        edges: `(E, 2)`: their links, which `lattice` holds as a `Network`.

    Example:
        >>> corners = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]]).repeat(50, 1)
        >>> GrowingSOM(4).fit(corners).hits(corners).tolist()
        [50, 50, 50, 50]
    """

    edges: Tensor
    scale: Tensor
    structural = ()

    def __init__(
        self,
        units: int | None = None,
        threshold: float | None = None,
        *,
        learning_rate: float = 0.35,
        decay: float = 0.05,
        epochs: int = 2,
        tolerance: float = 1e-4,
        scale: float | None = None,
        init: ArrayLike | None = None,
        subsample: bool = True,
        seed: int | None = 0,
    ) -> None:
        threshold = 3.0 if units is None and threshold is None else threshold
        growth = Growth(
            None if units is None else checks.count("units", units, maximum=MAX_UNITS),
            None if threshold is None else checks.number("threshold", threshold),
            checks.number("learning_rate", learning_rate, high=1),
            checks.number("decay", decay, high=1),
            checks.number("tolerance", tolerance),
            checks.flag("subsample", subsample),
        )
        if init is not None and (init := as_numbers("init", init)).ndim == 2:
            checks.count("the number of units in init", len(init), maximum=units or MAX_UNITS)
        elif init is not None:
            raise ValueError(f"init must have shape (K, D), a row for each unit, got {tuple(init.shape)}")
        super().__init__(Lattice(1 if init is None else len(init)), Euclidean(), epochs, init, seed)
        self.growth = growth
        self._scale = None if scale is None else checks.number("scale", scale, low=1e-300)
        self.register_buffer("edges", torch.empty(0, 2, dtype=torch.int64))
        self.register_buffer("scale", torch.zeros((), dtype=torch.float64))

    def settings(self) -> dict[str, Any]:
        return asdict(self.growth) | {"epochs": self.epochs, "scale": self._scale, "seed": self.seed}

    @fitting
    def partial_fit(self, batch: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Present one more batch of a stream, `(N, D)`. The default scale grows with what has been seen."""
        data, fresh = self._samples_for_fit(batch, sample_weight, going_on=self.fitted), not self.fitted
        seed, before = (resolve_seed(self.seed), 0.0) if fresh else (int(self.run_seed), float(self.epoch))
        after = before + data.weighted_rows / steps_needed(self.growth.units or 0)
        random = Random(seed, self.device).fork(repr(after))
        if fresh:
            rule = self._prepare(data, random, None if self.init is None else self._start(data, random))
            self._begin(seed)
        else:
            extents = (extent(rows, random) for rows in (Samples(self.weight, self.weight), data))
            rule = self._going_on(data, random, self._scale or max(float(self.scale), *extents))
        rule.learn(before, after, random, data.weighted_rows)
        self._record(rule, data, after)
        return self

    def _start(self, data: Samples, random: Random) -> Tensor:
        assert self.init is not None
        return starting_units(self.init, Lattice(len(self.init)), self.metric, data, random)

    def _prepare(self, data: Samples, random: Random, start: Tensor | None) -> GrowingRule:
        start = sample_rows(data, 1, random) if start is None else start
        chain, wins = Lattice(len(start)).links(self.device), self.wins.new_zeros(len(start))
        return GrowingRule(self.growth, data, start, chain, wins, self._scale or extent(data, random), random)

    def _going_on(self, data: Samples, random: Random, scale: float | None = None) -> GrowingRule:
        start, scale = self.weight.to(data.dtype), float(self.scale) if scale is None else scale
        return GrowingRule(self.growth, data, start, self.edges, self.wins, scale, random)

    def _store(self, **buffers: Tensor) -> None:
        super()._store(**buffers)
        if "edges" in buffers:
            self.lattice = Network(len(self.weight), self.edges)

    def _check_units(self, weight: Tensor) -> None:
        if len(weight) > (most := self.growth.units or MAX_UNITS):
            raise RuntimeError(f"this model has at most {most} units, but the saved one has {len(weight)}")

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        self._store(edges=self.edges)
