"""Kohonen's map."""

from typing import Any, Self

import torch
from torch import Tensor

from .. import checks
from ..choices import Mode
from ..data.arrays import ArrayLike
from ..data.randomness import Random, resolve_seed
from ..data.samples import Samples
from ..geometry.flat import MetricName, make_metric
from ..lattice import Lattice, Neighborhood, Periodic, Shape, Topology
from ..rules.batch import BatchRule
from ..rules.competition import Competition
from ..rules.online import OnlineRule
from ..rules.rule import Rule
from ..rules.schedules import Schedule, exponential, widths
from ..rules.thinning import batch_rule
from ..state import fitting
from .base import Map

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
        frequency_sensitive: Online alone. The winner minimises its distance times its count of wins.
        narrowing: Online alone. A unit that wins more than its share has a narrower neighbourhood.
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
        mode: Mode = "batch",
        epochs: int = 10,
        sigma: Schedule | None = None,
        learning_rate: Schedule | None = None,
        frequency_sensitive: bool = False,
        narrowing: bool = False,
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
        self.frequency_sensitive = checks.flag("frequency_sensitive", frequency_sensitive)
        self.narrowing = checks.flag("narrowing", narrowing)
        online = {"learning_rate": learning_rate is not None, "narrowing": narrowing}
        for name, given in (online | {"frequency_sensitive": frequency_sensitive}).items():
            if given and mode == "batch":
                raise ValueError(f"{name} has no meaning with mode='batch'")
        rate = (0.5, 0.01) if learning_rate is None else learning_rate
        self.learning_rate = checks.endpoints("learning_rate", rate, high=1) if mode == "online" else None
        self.subsample = checks.flag("subsample", subsample)
        self.register_buffer("mass", torch.zeros(len(lattice), 1, dtype=torch.float64))
        self.register_buffer("seen", torch.zeros((), dtype=torch.float64))

    def settings(self) -> dict[str, Any]:
        names = "mode", "sigma", "learning_rate", "frequency_sensitive", "narrowing", "subsample"
        return super().settings() | {name: getattr(self, name) for name in names}

    @fitting
    def partial_fit(self, batch: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from one more batch of a stream, `(N, D)`, and keep what earlier ones taught.

        The schedule goes on from where `fit` or the last call left it, by one epoch for a batch of two
        rows a unit or more, and by that share of an epoch for a smaller one. At its end it stays.
        The online rule weighs a row against the others of its batch alone.
        """
        data, fresh = self._samples_for_fit(batch, sample_weight, going_on=self.fitted), not self.fitted
        seed = resolve_seed(self.seed) if fresh else int(self.run_seed)
        start = self._start(data, Random(seed, self.device)) if fresh else self.weight.to(data.dtype)
        if fresh:
            self._begin(seed)
        before, seen = 0.0 if fresh else float(self.epoch), self.seen + data.total_weight
        after = before + min(1, len(data) / (_STREAM_ROWS_PER_UNIT * len(self.lattice)))
        random = Random(seed, self.device).fork(repr(after))
        rule = self._recalled(self._rule(data, random, start, subsample=False))
        if isinstance(rule, OnlineRule):
            rule.learn(before, after, random, data.weighted_rows)
        else:
            # Early batches met a cruder map, so the past fades as the square of its share of the stream.
            inertia = self.mass.double() * (self.seen / seen) ** 2 / data.weight_scale
            sigma = exponential(self.sigma, min(before, max(0, self.epochs - 1)), self.epochs)
            rule.learn(data.weighted(), sigma, inertia)
        self._record(rule, data, after)
        self.seen = seen
        return self

    def _prepare(self, data: Samples, random: Random, start: Tensor | None) -> Rule:
        assert start is not None
        return self._rule(data, random, start, self.subsample)

    def _rule(self, data: Samples, random: Random, start: Tensor, subsample: bool) -> BatchRule | OnlineRule:
        given = self.lattice, self.metric, data, start, self.sigma, self.epochs, random
        if self.learning_rate is None:
            return batch_rule(data, subsample)(*given)
        competition = Competition(self.lattice, start, self.frequency_sensitive, self.narrowing)
        return OnlineRule(*given, subsample, self.learning_rate, competition)

    def _record(self, rule: Rule, data: Samples, epoch: float) -> None:
        super()._record(rule, data, epoch)
        if isinstance(rule, BatchRule) and rule.mass is not None:
            self._store(mass=rule.mass * data.weight_scale, seen=self.seen.new_full((), data.total_weight))

    def _begin(self, seed: int) -> None:
        super()._begin(seed)
        self._store(mass=self.seen.new_zeros(len(self.lattice), 1), seen=torch.zeros_like(self.seen))
