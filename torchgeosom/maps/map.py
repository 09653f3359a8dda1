"""A self-organizing map: a lattice, a geometry and an update rule."""

import copy
from collections.abc import Iterable
from functools import partial
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from .. import checks
from ..data.arrays import ArrayLike
from ..data.distributed import Collectives, ProcessGroup
from ..data.encoder import TableEncoder
from ..data.frames import is_frame
from ..data.inputs import training_samples
from ..data.randomness import Random, resolve_seed
from ..data.samples import Samples
from ..data.shards import ShardedSamples
from ..geometry import Geometry, LearningMetric
from ..lattice import Lattice
from ..ops.runtime import wide_dtype
from ..rules import Rule
from ..rules.init import checked_init
from ..saving import fitting
from ..saving.fitted import restored_on_error
from ..saving.header import describe
from .codebook import Codebook, numbered_classes
from .streaming import learn_batch, replays
from .training import Callback, Progress, train


class Map(Codebook):
    """The generalized self-organizing map of Díaz Ramos (2010). `SOM` and the other maps are presets of it.

    Args:
        lattice: How the units are arranged.
        geometry: How far a row is from a unit, which way leads there, and where a cell's centre is.
        rule: How the units move.
        init: `"pca"`, `"sample"`, or the units themselves, `(K, D)`. By default the rule chooses.
        standardize: Give each column a variance of 1, by a scale that stray values do not move. `weight` and
            `init` are then in those coordinates. By default a frame is standardized, and an array is not.
        seed: Seeds `fit`. None is a new seed each time.

    Attributes:
        epoch: How many epochs of the schedule are done. A batch of a stream can be a fraction of one.
        converged: Whether training ended before the schedule did, so that nothing is left to resume.
        batches: How many batches `partial_fit` has learnt from.
        wins: `(K,)`: the steps that each unit has won, for an online rule that counts them; else empty.
        mass: The weight of the data behind each unit, which a batch rule weighs a new batch against.
        seen: The weight of all the rows learnt from.
        reservoir: A sample of the rows that a batch rule's `partial_fit` has seen, and of their weight.

    Example:
        >>> from torchgeosom import geometry, lattice, rules
        >>> som = Map(lattice.Sphere(12), geometry.Cosine(), rules.Online(epochs=2))
        >>> som.fit(torch.randn(200, 3)).weight.shape
        torch.Size([12, 3])
    """

    epoch: Tensor
    converged: Tensor
    batches: Tensor
    run_seed: Tensor
    wins: Tensor
    mass: Tensor
    seen: Tensor
    reservoir: Tensor
    reservoir_weight: Tensor
    edges: Tensor  # these exist if the rule declares them
    scale: Tensor
    variance: Tensor
    score: Tensor
    nodes: Tensor
    tree: Tensor
    structural: ClassVar[tuple[str, ...]] = "lattice", "geometry"

    def __init__(
        self,
        lattice: Lattice,
        geometry: Geometry,
        rule: Rule,
        *,
        init: ArrayLike | None = None,
        standardize: bool | None = None,
        seed: int | None = 0,
    ) -> None:
        for name, part, kind in (
            ("lattice", lattice, Lattice),
            ("geometry", geometry, Geometry),
            ("rule", rule, Rule),
        ):
            if not isinstance(part, kind):
                raise TypeError(f"{name} must be a {kind.__name__} object, got {part!r}")
        super().__init__(lattice, geometry)
        self.rule = rule.configure(lattice, geometry)
        self.init = None if init is None else checked_init(init)
        self.standardize = None if standardize is None else checks.flag("standardize", standardize)
        self.seed = checks.seed(seed)
        self._buffers.update(self._untrained_buffers())

    @property
    def epochs(self) -> int:
        """The length of the schedule."""
        return self.rule.epochs

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments. Initial units that were given as numbers are left out."""
        parts = {"lattice": self._lattice, "geometry": self.geometry, "rule": self.rule}
        return parts | self._own_settings()

    def _own_settings(self) -> dict[str, Any]:
        init = self.init if isinstance(self.init, str) else None
        return {"init": init, "standardize": self.standardize, "seed": self.seed}

    @fitting
    def fit(
        self,
        x: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        callbacks: Iterable[Callback] | None = None,
        group: ProcessGroup | None = None,
        until: int | None = None,
        labels: ArrayLike | None = None,
    ) -> Self:
        """Train from the start.

        Args:
            x: `(N, D)`: a tensor on any device, an array, a memory map, a list, a data frame or a DataLoader.
            sample_weight: `(N,)`, non-negative. A row of weight 2 counts as two.
            callbacks: Such as a `TensorBoardLogger`.
            group: A `torch.distributed` group, whose ranks each give their own rows. Rank 0's callbacks run.
            until: Pause once this many epochs of the schedule are done; `resume` continues.
            labels: `(N,)` classes, for `label_units` after training, and for `metric="learning"` to learn
                from. None or NaN leaves a row unlabelled.
        """
        last, encoder = self._last_epoch(until), self._new_encoder(x, sample_weight, group)
        data = self._training_samples(x, sample_weight, group, encoder, fresh=True)
        if labels is not None:
            data.classes = numbered_classes(labels, data)[2]
        with restored_on_error(*self.modules()):
            random = self._reset(data)
            self.geometry.fit(_labelled(data) if isinstance(self.geometry, LearningMetric) else data, random)
            step = self.rule.start(self, data, random)
            self.seen = self.seen + data.total_weight
        self.encoder, self._saved_settings = encoder, None
        train(step, Progress(self, data, last=last), callbacks)
        return self if labels is None else self.label_units(x, labels, sample_weight)

    @fitting
    def resume(
        self,
        x: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        callbacks: Iterable[Callback] | None = None,
        group: ProcessGroup | None = None,
        until: int | None = None,
    ) -> Self:
        """Run the epochs that a paused, stopped or loaded map has left.

        On the same data, the result is that of a run that never paused.
        """
        self._require_fit(self.weight)
        last, done = self._last_epoch(until), int(self.epoch)
        data = self._training_samples(x, sample_weight, group, self.encoder, fresh=False)
        own = describe(self.settings())
        for name, saved in (self._saved_settings or {}).items():
            if name not in ("init", "seed", "standardize") and own.get(name, saved) != saved:
                raise ValueError(
                    f"the saved run has {name}={saved}, but this map has {own[name]}: "
                    "`load` restores the saved schedule"
                )
        if done < last and not self.converged:
            with restored_on_error(*self.modules()):
                self.weight, random = self.weight.to(data.dtype), Random(int(self.run_seed), self.device)
                self.geometry.fit(data, random)
                step = self.rule.start(self, data, random)
            train(step, Progress(self, data, epoch=done, last=last), callbacks)
        return self

    @fitting
    def partial_fit(
        self,
        batch: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        callbacks: Iterable[Callback] | None = None,
        group: ProcessGroup | None = None,
        half_life: float | None = None,
    ) -> Self:
        """Learn from one more batch of a stream, `(N, D)`, and keep what earlier ones taught.

        The schedule continues from where `fit` or the last call left it, and stays at its end. Callbacks see
        the batches of a stream as the epochs of one run. A batch rule keeps a sample of the stream, on which
        it orders the map anew if a batch lies away from it. A part that needs all the rows at once, such as a
        median or a density, is refitted on that sample at every call.

        Args:
            batch, sample_weight, callbacks, group: As for `fit`.
            half_life: For a batch rule: the weight of new rows that halves the weight of the past. By default
                the past fades as the square of its share of the stream, since early batches met a cruder map.
        """
        if half_life is not None:
            half_life = checks.number("half_life", half_life, 1e-9)
            if not (self.rule.uses_mass or replays(self)):
                raise ValueError(
                    "half_life has no meaning for an online rule, which forgets at its learning rate"
                )
        encoder = self.encoder if self.fitted else self._new_encoder(batch, sample_weight, group)
        data = self._training_samples(batch, sample_weight, group, encoder, fresh=not self.fitted)
        with restored_on_error(*self.modules()):
            if not self.fitted:
                random = self._reset(data)  # which can replace the geometry
                self.geometry.fit(data, random)
            self.weight = self.weight.to(data.dtype)
            self.rule.initialize(self, data, Random(int(self.run_seed), self.device))
        self.encoder, step = encoder, partial(learn_batch, self, data, half_life)
        done = int(self.batches)
        train(step, Progress(self, data, epoch=done, last=done + 1, streaming=True), callbacks)
        return self

    def fit_predict(
        self,
        x: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        callbacks: Iterable[Callback] | None = None,
        group: ProcessGroup | None = None,
    ) -> Tensor:
        """`fit`, then `predict` on the same rows."""
        return self.fit(x, sample_weight=sample_weight, callbacks=callbacks, group=group).predict(x)

    def _new_encoder(
        self, x: ArrayLike, weight: ArrayLike | None, group: ProcessGroup | None
    ) -> TableEncoder | None:
        """The encoder for these rows. All ranks use that of the lowest rank that has rows."""
        if not (self.standardize or is_frame(x)):
            return None
        ranks = Collectives(group, self.device)
        with ranks.propagate_errors():
            has_rows = group is None or len(x) > 0
            if has_rows:
                encoder = TableEncoder.of(x, self.geometry.missing) or TableEncoder()
                encoder.fit_scales(x, self.standardize is not False, weight)
        return next(filter(None, ranks.all_gather_object(encoder if has_rows else None)), None)

    def _untrained_buffers(self) -> dict[str, Tensor]:
        wide = wide_dtype(torch.get_default_device())
        return {
            "epoch": torch.zeros((), dtype=wide),
            "converged": torch.zeros((), dtype=torch.bool),
            "batches": torch.zeros((), dtype=torch.int64),
            "run_seed": torch.zeros((), dtype=torch.int64),
            "wins": torch.zeros(0, dtype=torch.int64),
            "mass": torch.zeros(1, 1, dtype=wide),
            "reservoir": torch.zeros(0),
            "reservoir_weight": torch.zeros((), dtype=wide),
            "seen": torch.zeros((), dtype=wide),
        } | self.rule.buffers()

    def _reset(self, data: Samples) -> Random:
        """Forget any earlier run, and return the randomness of a new one, which all ranks share."""
        with torch.device(self.device):
            self._buffers.update(self._untrained_buffers())
        self.weight, self.labels = self.weight.new_empty(len(self._lattice), 0), self.labels.new_empty(0)
        seed = data.group.all_gather_object(resolve_seed(self.seed))[0]
        self.run_seed.fill_(seed)
        return Random(seed, self.device)

    def _training_samples(
        self,
        x: ArrayLike,
        weight: ArrayLike | None,
        group: ProcessGroup | None,
        encoder: TableEncoder | None,
        fresh: bool,
    ) -> Samples:
        if encoder is not None:
            with Collectives(group, self.device).propagate_errors():
                x = encoder(x, self.geometry.missing)
        options = {"features": None if fresh else self.weight.shape[1], "missing": self.geometry.missing}
        if group is None:
            return training_samples(x, self.weight, weight, **options)
        ranks = Collectives(group, self.device)
        if len(settings := set(ranks.all_gather_object(str(describe(self))))) > 1:
            raise ValueError(f"every rank must have the same settings, got {sorted(settings)}")
        return ShardedSamples(x, self.weight, weight, ranks, **options)

    def _last_epoch(self, until: int | None) -> int:
        return self.epochs if until is None else checks.count("until", until, minimum=0, maximum=self.epochs)


def _labelled(data: Samples) -> Samples:
    """The same rows, with a weight of 0 for those that have no class."""
    if data.classes is None or (known := data.classes.cpu() >= 0).all():
        return data
    data = copy.copy(data)
    data._set_weight(known if data.cpu_weight is None else known * data.cpu_weight)
    return data
