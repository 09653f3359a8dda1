"""Kohonen's map."""

from typing import Any, Literal, Self

import torch
from torch import Tensor

from .. import checks
from ..geometry.flat import MetricName, make_metric
from ..lattice import Lattice, Neighborhood, Periodic, Shape, Topology
from ..randomness import Random, resolve_seed
from ..samples import ArrayLike, Samples
from ..state import fitting
from .base import Map
from .batch import BatchRule
from .online import OnlineRule
from .schedules import Span, geometric, widths
from .training import Rule

_STREAM_ROWS_PER_UNIT = 2  # an epoch of a stream


class SOM(Map):
    """A self-organizing map in a flat metric, trained by the batch or the online rule of Kohonen (2001).

    Args:
        shape: The length of a chain, or `(rows, columns)`.
        mode: `"batch"` or `"online"`.
        epochs: The length of the schedule.
        sigma: The neighbourhood's standard deviation in lattice steps, first and last. By default it falls
            from a quarter of the longer side to 1, or to an eighth of that side if that is less.
        learning_rate: Online alone. First and last: 0.5 to 0.01.
        topology: `"rect"` or `"hex"`.
        periodic: True for a ring or a torus; `(False, True)` or `(True, False)` for a cylinder.
        neighborhood: `"gaussian"`, `"cut_gaussian"`, `"bubble"` or `"triangular"`.
        metric: `"euclidean"`, whose units are means; `"cosine"`, mean directions; `"manhattan"`, medians.
        missing: Take NaN for a missing value, which neither picks a winner nor moves a unit.
        init: `"pca"`, `"sample"`, or the units themselves, `(K, D)`.
        subsample: Let an epoch read only as many rows as its neighbourhood needs. False is the textbook.
        seed: Seeds `fit`. None is a new seed each time.

    Example:
        >>> som = SOM(3, sigma=0).fit([[0.0], [1.0], [10.0], [11.0], [20.0], [21.0]])
        >>> som.weight.flatten().tolist(), som.predict([[9.0]]).tolist()
        ([0.5, 10.5, 20.5], [1])
    """

    mass: Tensor  # (K, 1) or (K, D): the weight of data behind each unit, which holds it against new data
    seen: Tensor  # the weight of all the rows learnt from

    def __init__(
        self,
        shape: Shape,
        *,
        mode: Literal["batch", "online"] = "batch",
        epochs: int = 10,
        sigma: Span | None = None,
        learning_rate: Span | None = None,
        topology: Topology = "rect",
        periodic: Periodic = False,
        neighborhood: Neighborhood = "gaussian",
        metric: MetricName = "euclidean",
        missing: bool = False,
        init: ArrayLike = "pca",
        subsample: bool = True,
        seed: int | None = 0,
    ) -> None:
        lattice = Lattice(shape, topology, periodic, neighborhood)
        super().__init__(lattice, make_metric(metric, missing), epochs, "pca" if init is None else init, seed)
        self.mode = checks.choice("mode", mode, "batch", "online")
        self.sigma = widths(sigma, lattice)
        if mode == "batch" and learning_rate is not None:
            raise ValueError("learning_rate has no meaning with mode='batch'")
        rate = (0.5, 0.01) if learning_rate is None else learning_rate
        self.learning_rate = checks.endpoints("learning_rate", rate, high=1) if mode == "online" else None
        self.subsample = checks.flag("subsample", subsample)
        self.register_buffer("mass", torch.zeros(len(lattice), 1, dtype=torch.float64))
        self.register_buffer("seen", torch.zeros((), dtype=torch.float64))

    def settings(self) -> dict[str, Any]:
        names = "mode", "sigma", "learning_rate", "subsample"
        return super().settings() | {name: getattr(self, name) for name in names}

    @fitting
    def partial_fit(self, batch: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from one more batch of a stream, `(N, D)`, and keep what earlier ones taught.

        The schedule goes on from where `fit` or the last call left it, by one epoch for a batch of two
        rows a unit or more, and by that share of an epoch for a smaller one. At its end it stays.
        The online rule weighs a row against the others of its batch alone.
        """
        data = self._samples_for_fit(batch, sample_weight, going_on=self.fitted)
        if not self.fitted:
            seed = resolve_seed(self.seed)
            self._begin(self._start(data, Random(seed, self.device)), seed)
        before = float(self.epoch)
        after = before + min(1, len(data) / (_STREAM_ROWS_PER_UNIT * len(self.lattice)))
        random = Random(int(self.run_seed), self.device).fork(repr(after))
        seen = self.seen + _total_weight(data)
        rule = self._prepare(data, random, self.weight.to(data.dtype))
        if isinstance(rule, OnlineRule):
            rule.learn(before, after, random)
        elif isinstance(rule, BatchRule):
            # Early batches met a cruder map, so the past fades as the square of its share of the stream.
            memory = self.mass.double() * (self.seen / seen) ** 2 / data.weight_unit
            sigma = geometric(self.sigma, min(before, max(0, self.epochs - 1)), self.epochs)
            rule.learn(data.weighted(), sigma, memory=memory)
        self._record(rule, data, after)
        self.seen = seen
        return self

    def _prepare(self, data: Samples, random: Random, start: Tensor | None) -> Rule:
        assert start is not None
        shared = self.lattice, self.metric, data, start, self.sigma, self.epochs, self.subsample, random
        return BatchRule(*shared) if self.learning_rate is None else OnlineRule(*shared, self.learning_rate)

    def _record(self, rule: Rule, data: Samples, epoch: float) -> None:
        super()._record(rule, data, epoch)
        if isinstance(rule, BatchRule) and rule.mass is not None:
            self._store(mass=rule.mass * data.weight_unit, seen=self.seen.new_full((), _total_weight(data)))

    def _begin(self, weight: Tensor, seed: int) -> None:
        super()._begin(weight, seed)
        self._store(mass=self.seen.new_zeros(len(weight), 1), seen=torch.zeros_like(self.seen))


def _total_weight(data: Samples) -> float:
    return len(data) if data.weight is None else float(data.weight.sum()) * data.weight_unit
