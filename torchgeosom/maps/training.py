"""The training loop, in which a rule moves the units and callbacks watch."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..data.distributed import SINGLE_PROCESS
from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..rules.rule import Rule, memory_of

if TYPE_CHECKING:
    from .base import Map

_WATCHED_ROWS = 20_000


@dataclass
class Progress:
    """A run as its callbacks see it. The map can be used for prediction at every call."""

    som: "Map"
    data: Samples
    scalars: Mapping[str, float | Tensor]
    epoch: int = 0  # how many are finished
    last: int = 0  # how many will be, unless the run is stopped
    stop: bool = False  # a callback sets this to end the run
    luv: bool = False  # whether the rows are colours in CIELUV


class Callback:
    """Watches a map as it trains. Override the hooks that you need."""

    def on_image(self, image: Tensor, repaint: Callable[["Map"], tuple[Tensor, Tensor]]) -> None:
        """The next run is on this image's colours. `repaint(som)` computes its result and palette."""

    def on_fit_start(self, progress: Progress) -> None:
        """The units are at their start."""

    def on_epoch_end(self, progress: Progress) -> None:
        """An epoch is finished."""

    def on_fit_end(self, progress: Progress) -> None:
        """The run is over. This is called after an error or an interrupt too."""


def train(rule: Rule, progress: Progress, callbacks: Sequence[Callback]) -> None:
    """Run `rule` to the last epoch, or until it converges or a callback stops it."""
    som, data, group = progress.som, progress.data, progress.data.group
    if (
        group is not SINGLE_PROCESS and group.all_gather_object(bool(callbacks))[0]
    ):  # rank 0 watches, and must need no other for it
        x, weight = weighted_sample(data, _WATCHED_ROWS, Random(0, data.device))
        progress.data = Samples(x, x, None if data.weight is None else weight, missing=som.metric.missing)
    callbacks = () if group.rank else callbacks
    # A rule with a memory works in place, so an interrupt can catch it halfway through an epoch.
    each_epoch = bool(callbacks) or bool(memory_of(rule))

    def record() -> None:
        som._record(rule, data, som.epochs if progress.stop else progress.epoch)

    started: list[Callback] = []
    try:
        with group.propagate_errors():
            for callback in callbacks:
                callback.on_fit_start(progress)
                started.append(callback)
        while not any(group.all_gather_object(progress.stop)) and progress.epoch < progress.last:
            with torch.inference_mode():  # which spares each small operation a third of its time
                converged, progress.scalars = rule.step(progress.epoch)
            progress.epoch, progress.stop = progress.epoch + 1, bool(converged)
            if each_epoch:
                record()
            with group.propagate_errors():
                for callback in callbacks:
                    callback.on_epoch_end(progress)
        with group.propagate_errors():
            ending, started = started, []
            _end(ending, progress)
    finally:
        _end(started, progress)
        if not each_epoch:
            record()
    if group is not SINGLE_PROCESS:  # a callback may have changed rank 0's map
        state = None if group.rank else {name: value.cpu() for name, value in som.state_dict().items()}
        som.load_state_dict(group.all_gather_object(state)[0] or {})


def _end(callbacks: Sequence[Callback], progress: Progress) -> None:
    """Tell the callbacks in their order, each even if one before it fails."""
    with ExitStack() as endings:
        for callback in reversed(callbacks):
            endings.callback(callback.on_fit_end, progress)
