"""The training loop, and the hooks through which callbacks observe it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor

from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..rules.base import Epoch, Step
from ..saving.fitted import restored_on_error
from .trainable import Trainable

_CALLBACK_ROWS = 20_000  # With sharded data, rank 0's callbacks get a sample of this many rows.


@dataclass
class Progress:
    """A run as its callbacks see it. The map can be used for prediction in every hook."""

    som: Trainable
    data: Samples
    scalars: Mapping[str, float | Tensor] = field(default_factory=dict)  # of the last epoch, for logging
    epoch: int = 0  # how many are finished; in a stream, how many batches
    last: int = 0  # how many will be, unless the run is stopped
    stop: bool = False  # a callback sets this to end the run
    streaming: bool = False  # whether this is a call of `partial_fit`, so that more may follow
    callbacks: Sequence["Callback"] = ()  # all that observe the run

    def snapshot(self) -> dict[str, Tensor]:
        """A copy of everything that an epoch changes."""
        return {name: value.clone() for name, value in self.som.named_buffers(recurse=False)}

    def finish_with(self, snapshot: dict[str, Tensor]) -> None:
        """End the run with the map as it was at a `snapshot`, and with nothing left to resume."""
        for name, value in snapshot.items():
            setattr(self.som, name, value)
        self.som.converged, self.stop = torch.ones_like(self.som.converged), True


class Callback:
    """Observes a map as it trains. Override the hooks that you need.

    Example:
        >>> from torchgeosom import SOM
        >>> class PrintSigma(Callback):
        ...     def on_epoch_end(self, progress):
        ...         print(progress.epoch, progress.scalars["sigma"])
        >>> som = SOM(4, epochs=2, sigma=(2, 1)).fit([[0.0], [1.0], [2.0]], callbacks=[PrintSigma()])
        1 2.0
        2 1.0
    """

    runs_last: ClassVar[bool] = False  # True for a logger, which must see what the others have done

    def on_fit_start(self, progress: Progress) -> None:
        """The units are initialized."""

    def on_epoch_end(self, progress: Progress) -> None:
        """An epoch is finished."""

    def on_fit_end(self, progress: Progress) -> None:
        """The run is over. This is called after an error or an interrupt too."""


def train(step: Step, progress: Progress, callbacks: Iterable[Callback] | None) -> None:
    """Run epochs until the last, or until the rule converges or a callback stops the run."""
    som, data, group, callbacks = progress.som, progress.data, progress.data.group, list(callbacks or ())
    observed = group.all_gather_object(bool(callbacks))[0]
    if group.distributed and observed:  # rank 0's callbacks must need no collective to read rows
        x, weight = weighted_sample(data, _CALLBACK_ROWS, Random(0, data.device))
        progress.data = Samples(x, x, None if data.weight is None else weight, missing=data.missing)
    if group.rank:
        callbacks = []
    progress.callbacks = callbacks = sorted(callbacks, key=lambda one: getattr(one, "runs_last", False))

    started: list[Callback] = []
    try:
        _leave_inference_mode(som)
        with group.propagate_errors():
            for callback in callbacks:
                callback.on_fit_start(progress)
                started.append(callback)
        while not any(group.all_gather_object(progress.stop)) and progress.epoch < progress.last:
            _run_epoch(step, progress)
            if observed:
                _leave_inference_mode(som)
                with group.propagate_errors():
                    for callback in callbacks:
                        callback.on_epoch_end(progress)
        with group.propagate_errors():
            ending, started = started, []
            _end(ending, progress)
    finally:
        _leave_inference_mode(som)
        _end(started, progress)
    if group.distributed and observed:  # a callback may have changed rank 0's map
        state = None if group.rank else {name: value.cpu() for name, value in som.state_dict().items()}
        som.load_state_dict(group.all_gather_object(state)[0] or {})


def _run_epoch(step: Step, progress: Progress) -> None:
    """One epoch. If it is interrupted, the map keeps the state of the last whole one."""
    som = progress.som
    with restored_on_error(som):
        with torch.inference_mode():  # This makes a small operation a third faster.
            converged, progress.scalars = step(progress.epoch) or Epoch()
        progress.epoch, progress.stop = progress.epoch + 1, bool(converged)
        som._drop_answers()
        if not progress.streaming:
            som.epoch = som.epoch.new_full((), progress.epoch)
        if progress.stop:
            som.converged = torch.ones_like(som.converged)


def _leave_inference_mode(som: Trainable) -> None:
    """Copy the buffers that were made in inference mode, which autograd would refuse in a network."""
    for name, value in som._buffers.items():
        if value is not None and value.is_inference():
            som._buffers[name] = value.clone()


def _end(callbacks: Sequence[Callback], progress: Progress) -> None:
    """Call `on_fit_end` in order, each even if an earlier one fails."""
    with ExitStack() as stack:
        for callback in reversed(callbacks):
            stack.callback(callback.on_fit_end, progress)
