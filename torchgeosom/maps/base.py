"""What every map shares in training: its start, its place in the schedule, and its saved settings."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Self, TypeVar

import torch
from torch import Tensor

from .. import checks
from ..data.arrays import ArrayLike
from ..data.distributed import Collectives, ProcessGroup
from ..data.inputs import training_samples
from ..data.randomness import Random, resolve_seed
from ..data.samples import Samples
from ..data.shards import ShardedSamples
from ..geometry.flat import Euclidean
from ..lattice import Lattice
from ..rules.rule import Rule, memory_of
from ..state import fitting
from .codebook import Codebook
from .starts import checked_start, starting_units
from .training import Callback, Progress, train

Learner = TypeVar("Learner", bound=Rule)


class Map(Codebook, ABC):
    """A self-organizing map. A subclass supplies a rule, and a geometry if it is not flat.

    Attributes:
        epoch: How much of the schedule is done.
        wins: `(K,)`: the steps that each unit has won, for an online rule that counts them; else empty.
    """

    epoch: Tensor
    run_seed: Tensor
    wins: Tensor
    added_in_format_2 = ("wins",)
    structural: ClassVar[tuple[str, ...]] = "shape", "topology", "periodic", "metric"

    def __init__(
        self, lattice: Lattice, metric: Euclidean, epochs: int, init: ArrayLike | None, seed: int | None
    ) -> None:
        super().__init__(lattice, metric)
        self.epochs = checks.count("epochs", epochs, minimum=0)
        self.init = None if init is None else checked_start(init)
        self.seed = checks.seed(seed)
        self.register_buffer("epoch", torch.zeros((), dtype=torch.float64))
        self.register_buffer("run_seed", torch.tensor(0))
        self.register_buffer("wins", torch.empty(0, dtype=torch.int64))

    @abstractmethod
    def _prepare(self, data: Samples, random: Random, start: Tensor | None) -> Rule:
        """Fit the geometry to `data`, and begin a run of the rule: from `start`, if there is one."""

    @fitting
    def fit(
        self,
        x: ArrayLike,
        sample_weight: ArrayLike | None = None,
        callbacks: Iterable[Callback] | None = None,
        group: ProcessGroup | None = None,
        *,
        until: int | None = None,
    ) -> Self:
        """Train from the start.

        Args:
            x: `(N, D)`: a tensor on any device, an array, a memory map, a list, a data frame or a DataLoader.
            sample_weight: `(N,)`, non-negative. A row of weight 2 counts as two.
            callbacks: What watches the run, such as a `TensorBoardLogger`.
            group: A `torch.distributed` group, whose ranks each give their own rows. Rank 0's callbacks run.
            until: Pause once this many epochs of the schedule are done; `resume` goes on.
        """
        last = self._last_epoch(until)
        data = self._samples_for_fit(x, sample_weight, going_on=False, group=group)
        random = Random(seed := data.group.all_gather_object(resolve_seed(self.seed))[0], self.device)
        rule = self._prepare(data, random, None if self.init is None else self._start(data, random))
        self._begin(seed)
        self._record(rule, data, 0)
        train(rule, Progress(self, data, {}, last=last), list(callbacks or ()))
        return self

    @fitting
    def resume(
        self,
        x: ArrayLike,
        sample_weight: ArrayLike | None = None,
        callbacks: Iterable[Callback] | None = None,
        group: ProcessGroup | None = None,
        *,
        until: int | None = None,
    ) -> Self:
        """Run the epochs that a paused, stopped or loaded map has left.

        On the same data, the result is that of a run that never paused.
        """
        self._require_fit(self.weight)
        last = self._last_epoch(until)
        data = self._samples_for_fit(x, sample_weight, going_on=True, group=group)
        if (done := int(self.epoch)) > self.epochs:
            raise ValueError(
                f"{done} epochs are done, of a schedule of {self.epochs}: `load` restores a map's own"
            )
        if done < last:
            rule = self._going_on(data, Random(int(self.run_seed), self.device))
            train(rule, Progress(self, data, {}, epoch=done, last=last), list(callbacks or ()))
        return self

    def fit_predict(
        self,
        x: ArrayLike,
        sample_weight: ArrayLike | None = None,
        callbacks: Iterable[Callback] | None = None,
        group: ProcessGroup | None = None,
    ) -> Tensor:
        """`fit`, then `predict` on the same rows."""
        return self.fit(x, sample_weight, callbacks, group).predict(x)

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as plain values. A start given as numbers is left out."""
        lattice = self.lattice
        return {
            "shape": lattice.columns if lattice.rows == 1 else (lattice.rows, lattice.columns),
            "topology": lattice.topology,
            "periodic": lattice.periodic,
            "neighborhood": lattice.kernel,
            "metric": self.metric.name,
            "missing": self.metric.missing,
            "init": self.init if isinstance(self.init, str) else None,
            "epochs": self.epochs,
            "seed": self.seed,
        }

    def _samples_for_fit(
        self, x: ArrayLike, weight: ArrayLike | None, going_on: bool, group: ProcessGroup | None = None
    ) -> Samples:
        features = self.weight.shape[1] if going_on else None
        if group is None:
            return training_samples(x, self.weight, weight, features=features, missing=self.metric.missing)
        if (
            len(
                settings := set(
                    (group := Collectives(group, self.device)).all_gather_object(self._describe())
                )
            )
            > 1
        ):
            raise ValueError(f"every rank must have the same settings, got {sorted(settings)}")
        return ShardedSamples(x, self.weight, weight, group, features=features, missing=self.metric.missing)

    def _last_epoch(self, until: int | None) -> int:
        return self.epochs if until is None else checks.count("until", until, minimum=0, maximum=self.epochs)

    def _start(self, data: Samples, random: Random) -> Tensor:
        assert self.init is not None
        return starting_units(self.init, self.lattice, self.metric, data, random.fork("start"))

    def _going_on(self, data: Samples, random: Random) -> Rule:
        """A run of the rule from where the map stands."""
        return self._recalled(self._prepare(data, random, self.weight.to(data.dtype)))

    def _recalled(self, rule: Learner) -> Learner:
        for name, value in memory_of(rule).items():
            if (kept := self.get_buffer(name)).shape == value.shape:  # not if it was fitted by another rule
                value.copy_(kept)
        return rule

    def _begin(self, seed: int) -> None:
        """Forget any earlier run."""
        self._store(run_seed=torch.full_like(self.run_seed, seed), wins=self.wins.new_empty(0))

    def _record(self, rule: Rule, data: Samples, epoch: float) -> None:
        """Take the rule's state, which is that of this epoch."""
        state = {name: value.clone() for name, value in {"weight": rule.weight, **memory_of(rule)}.items()}
        self._store(**state, labels=self.labels.new_empty(0), epoch=self.epoch.new_full((), epoch))
