"""A self-organizing map: a lattice, a geometry and an update rule."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Self

from torch import Tensor

from .. import checks
from ..data.arrays import ArrayLike
from ..data.distributed import Collectives, ProcessGroup
from ..data.inputs import NoValuesError, attach_errors, training_samples
from ..data.randomness import Random
from ..data.samples import Samples
from ..data.shards import ShardedSamples
from ..saving import fitting
from ..saving.fitted import restored_on_error
from ..saving.header import describe
from ..tables.encoder import TableEncoder
from ..tables.frames import is_frame
from .labels import numbered_classes
from .regression import checked_targets
from .streaming import learn_batch, retrains
from .trainable import Trainable
from .training import Callback, Progress, train

SideData = Mapping[str, ArrayLike]


class Map(Trainable):
    """The generalized self-organizing map (Díaz Ramos 2010, chapter 2). The other maps are its presets.

    Args:
        lattice: How the units are arranged.
        geometry: How far a row is from a unit, which way leads there, and where a cell's centre is.
        rule: How the units move.
        init: `"pca"`, `"sample"`, or the units themselves, `(K, D)`. By default the rule chooses.
        standardize: Give each column a variance of 1, by an estimate that is robust to outliers. `weight` and
            `init` are then in those coordinates. By default a data frame is standardized, and an array is
            not. A frame is not standardized either if `init` gives the units, if the geometry compares
            columns with each other, or if it is the user's own.
        feature_weight: What each column is multiplied by after that: `(D,)`, or a dict by the columns' names.
            A column of weight 0 never decides a BMU, but the units still hold its means.
        seed: Seeds `fit`. None is a new seed each time.

    Attributes:
        epoch: How many epochs of the schedule are done. A batch of a stream can be a fraction of one.
        converged: Whether training ended before the schedule did, so that nothing is left to resume.
        wins: `(K,)`: the steps that each unit has won, if the rule counts them.

    Example:
        >>> import torch
        >>> from torchgeosom import geometry, lattice, rules
        >>> som = Map(lattice.Sphere(12), geometry.Cosine(), rules.Online(epochs=2))
        >>> som.fit(torch.randn(200, 3)).weight.shape
        torch.Size([12, 3])
    """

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
        targets: ArrayLike | None = None,
        errors: ArrayLike | None = None,
        side_data: SideData | None = None,
    ) -> Self:
        """Train from the start.

        Args:
            x: `(N, D)` or `(*, D)`: a tensor on any device, an array in memory or on disk, a list, a data
                frame or a DataLoader.
            sample_weight: `(N,)`, non-negative. A row of weight 2 counts as two.
            callbacks: Such as a `TensorBoardLogger`.
            group: A `torch.distributed` group, whose ranks each give their own rows. Rank 0's callbacks run.
            until: Pause once this many epochs of the schedule are done; `resume` continues.
            labels: `(N,)` classes, for `label_units` after training, and for `metric="learning"` to learn
                from. None or NaN leaves a row unlabelled.
            targets: `(N,)` or `(N, T)` numbers, for `fit_targets` after training. They move no unit.
            errors: A standard deviation for each value, in the shape of `x` or `(D,)`. A row's BMU then has
                the least chi-square, and a unit is an inverse-variance mean. Only batch rules accept errors.
            side_data: Further values for each row, `(N,)` or `(N, F)`, by name, for a geometry or a rule of
                your own. They stay with their rows through sampling, streams and ranks.
        """
        last, encoder = self._last_epoch(until), self._new_encoder(x, sample_weight, group)
        data = self._training_samples(x, sample_weight, errors, side_data, group, encoder, fresh=True)
        if labels is not None:
            data.attach("classes", numbered_classes(labels, data)[2].view(data.leading_shape))
        if targets is not None:
            checked_targets(targets, data)
        with restored_on_error(*self.modules()):
            random = self._reset(data)
            self.geometry.fit(data, random)
            step = self.rule.start(self, data, random)
            self.seen = self.seen + data.total_weight
        self.encoder, self._saved_settings = encoder, None
        train(step, Progress(self, data, last=last), callbacks)
        if labels is not None:
            self.label_units(x, labels, sample_weight, errors=errors)
        return self if targets is None else self.fit_targets(x, targets, sample_weight, errors=errors)

    @fitting
    def resume(
        self,
        x: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        callbacks: Iterable[Callback] | None = None,
        group: ProcessGroup | None = None,
        until: int | None = None,
        errors: ArrayLike | None = None,
        side_data: SideData | None = None,
    ) -> Self:
        """Run the epochs that a paused, stopped or loaded map has left.

        On the same data, the result is that of a run that never paused.
        """
        self._require_fit(self.weight)
        last, done = self._last_epoch(until), int(self.epoch)
        data = self._training_samples(x, sample_weight, errors, side_data, group, self.encoder, fresh=False)
        own = describe(self.settings())
        for name, saved in (self._saved_settings or {}).items():
            may_differ = name in ("init", "seed", "standardize", "feature_weight")
            if not may_differ and own.get(name) not in (None, saved):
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
        errors: ArrayLike | None = None,
        side_data: SideData | None = None,
    ) -> Self:
        """Learn from one more batch of a stream, `(N, D)`, and keep what earlier ones taught.

        The schedule continues from where `fit` or the last call left it, and stays at its end. Callbacks see
        the batches of a stream as the epochs of one run. A batch rule keeps a sample of the stream. If new
        rows lie far from the map, the map is trained on that sample from the start, which renumbers its
        units. A part that needs all the rows at once, such as a median or a density, is refitted on that
        sample at every call.

        Args:
            batch, sample_weight, callbacks, group, errors, side_data: As for `fit`.
            half_life: For a batch rule: earlier rows count half once this many new rows, by weight, have
                come. By default, each batch multiplies their weight by the square of their share of the
                stream, since early batches were assigned by a less trained map.
        """
        if half_life is not None:
            half_life = checks.number("half_life", half_life, 1e-9)
            if not (self.rule.uses_mass or retrains(self)):
                raise ValueError(
                    "half_life has no meaning for an online rule, which forgets at its learning rate"
                )
        encoder = self.encoder if self.fitted else self._new_encoder(batch, sample_weight, group)
        try:
            data = self._training_samples(
                batch, sample_weight, errors, side_data, group, encoder, fresh=not self.fitted
            )
        except NoValuesError:  # A tile of a masked cube may be wholly masked.
            if group is None:
                return self
            raise
        with restored_on_error(*self.modules()):
            if not self.fitted:
                random = self._reset(data)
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
        errors: ArrayLike | None = None,
    ) -> Tensor:
        """`fit`, then `predict` on the same rows."""
        self.fit(x, sample_weight=sample_weight, callbacks=callbacks, group=group, errors=errors)
        return self.predict(x, errors=errors)

    def _new_encoder(
        self, x: ArrayLike, weight: ArrayLike | None, group: ProcessGroup | None
    ) -> TableEncoder | None:
        """The encoder for these rows. All ranks use that of the lowest rank that has rows."""
        if not (self.standardize or self.feature_weight is not None or is_frame(x)):
            return None
        standardize = self.standardize
        if standardize is None:
            standardize = is_frame(x) and self.geometry.allows_scaling and isinstance(self.init, str | None)
        ranks = Collectives(group, self.device)
        with ranks.propagate_errors():
            has_rows = group is None or len(x) > 0
            if has_rows:
                encoder = TableEncoder.of(x, self.geometry.missing) or TableEncoder()
                encoder.fit_scales(x, standardize, weight)
                if self.feature_weight is not None:
                    encoder.set_weights(self.feature_weight, x)
        return next(filter(None, ranks.all_gather_object(encoder if has_rows else None)), None)

    def _training_samples(
        self,
        x: ArrayLike,
        weight: ArrayLike | None,
        errors: ArrayLike | None,
        side_data: SideData | None,
        group: ProcessGroup | None,
        encoder: TableEncoder | None,
        fresh: bool,
    ) -> Samples:
        if encoder is not None:
            with Collectives(group, self.device).propagate_errors():
                errors = None if errors is None else encoder.encode_errors(errors, x)
                x = encoder(x, self.geometry.missing)
        options = {"features": None if fresh else self.weight.shape[1], "missing": self.geometry.missing}
        side_data = dict(sorted((side_data or {}).items()))
        if group is None:
            data = training_samples(x, self.weight, weight, **options)
        else:
            ranks = Collectives(group, self.device)
            settings = set(ranks.all_gather_object(str((describe(self), errors is None, *side_data))))
            if len(settings) > 1:
                raise ValueError(f"every rank must have the same settings, got {sorted(settings)}")
            data = ShardedSamples(x, self.weight, weight, ranks, **options)
        for name, values in side_data.items():
            data.attach(name, values)
        if errors is not None:
            # This raises if the geometry cannot use errors.
            self.geometry.search_with_errors(self.weight.new_zeros(1, 1), 1)
            if not self.rule.takes_errors:
                raise ValueError(f"{type(self.rule).__name__} cannot learn from errors: use a batch SOM")
            attach_errors(data, errors)
        return data

    def _last_epoch(self, until: int | None) -> int:
        return self.epochs if until is None else checks.count("until", until, minimum=0, maximum=self.epochs)
