"""The median maps: MMSOM, VMSOM, and their blend, OVMMSOM."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from .. import checks
from ..choices import Mode
from ..data.arrays import ArrayLike
from ..data.inputs import training_samples
from ..data.randomness import Random
from ..data.samples import Samples
from ..geometry.flat import MetricName, make_metric
from ..lattice import Lattice, Neighborhood, Periodic, Shape, Topology
from ..rules.median import MedianRule, OnlineMedianRule
from ..rules.online import epoch_length
from ..rules.rule import Rule
from ..rules.schedules import Schedule, widths
from ..rules.thinning import batch_rule
from .base import Map


class MedianSOM(Map):
    """A map whose units are medians of their cells, after Sánchez Huertas et al. (2013).

    A unit becomes `blend * marginal median + (1 - blend) * vector median` of the rows that it wins, which
    outliers barely move. Since that creates no order, the map starts by Kohonen's batch rule, with
    neighbourhood medians for its means. Training stops once no unit moves.

    Args:
        shape: The length of a chain, or `(rows, columns)`.
        blend: 1 is MMSOM, 0 is VMSOM, and between them is OVMMSOM.
        norm: 1 or 2: the distance whose sum the vector median minimises.
        mode: `"batch"`, or `"online"`, in which each row at once moves its winner to the medians of what
            that unit has won so far in the epoch.
        epochs: The most passes of the median rule: 20, or 2 online.
        warmup: The epochs of the batch rule before it. A start given as numbers gets none.
        sigma: The warm-up's width, first and last, as for `SOM`.
        missing: Take NaN for a missing value. This needs `blend=1`, since a vector median is a whole row.
        subsample: Let the warm-up, and an online epoch, read a sample of the rows.
        topology, periodic, neighborhood, metric, init, seed: As for `SOM`. The metric picks the winners.

    Example:
        >>> MedianSOM(1, blend=1).fit([[1.0], [2.0], [3.0], [1000.0]]).weight.tolist()
        [[2.5]]
    """

    def __init__(
        self,
        shape: Shape,
        blend: float = 0.35,
        norm: int = 1,
        *,
        mode: Mode = "batch",
        epochs: int | None = None,
        warmup: int = 10,
        sigma: Schedule | None = None,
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
        epochs = (2 if mode == "online" else 20) if epochs is None else epochs
        super().__init__(lattice, make_metric(metric, missing), epochs, "pca" if init is None else init, seed)
        self.mode = checks.choice("mode", mode, "batch", "online")
        self.blend, self.norm = checks.number("blend", blend, high=1), checks.count("norm", norm, maximum=2)
        self.warmup, self.sigma = checks.count("warmup", warmup, minimum=0), widths(sigma, lattice)
        self.subsample = checks.flag("subsample", subsample)
        if missing and self.blend < 1:
            raise ValueError(
                "missing=True has no meaning for a vector median, which is a whole row: use blend=1"
            )

    def settings(self) -> dict[str, Any]:
        names = "blend", "norm", "mode", "warmup", "sigma", "subsample"
        return super().settings() | {name: getattr(self, name) for name in names}

    def partial_fit(self, batch: ArrayLike, sample_weight: ArrayLike | None = None) -> NoReturn:
        """Refused: an exact median needs every row of its cell."""
        raise NotImplementedError(
            "exact medians need all the rows: for a stream, use SOM(metric='manhattan')"
        )

    def _start(self, data: Samples, random: Random) -> Tensor:
        start = super()._start(data, random)
        if not isinstance(self.init, str):
            return start
        given = self.lattice, self.metric, data, start, self.sigma, self.warmup, random.fork("warm")
        rule = batch_rule(data, self.subsample)(*given, robust=True)
        with torch.inference_mode():
            for epoch in range(self.warmup):
                rule.step(epoch)
        return rule.weight

    def _prepare(self, data: Samples, random: Random, start: Tensor | None) -> Rule:
        assert start is not None
        if not data.random_access:  # rows are fetched cell by cell, which a loader cannot do
            data = training_samples(data.whole(), start, None, missing=self.metric.missing)
        shared = self.metric, data, start, self.blend, self.norm if self.blend < 1 else None
        if self.mode == "batch":
            return MedianRule(*shared)
        return OnlineMedianRule(*shared, epoch_length(data, len(self.lattice), self.subsample), random)
