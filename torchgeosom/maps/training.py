"""The training loop, and the two roles that plug into it: a rule that moves units, callbacks that watch."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import torch
from torch import Tensor

from ..samples import Samples

if TYPE_CHECKING:
    from .base import Map


class Epoch(NamedTuple):
    """What one epoch of a rule gives."""

    converged: bool
    scalars: Mapping[str, float | Tensor]  # by-products, such as sigma: nothing is computed for their sake


class Rule(Protocol):
    """One run of an update rule. It holds whatever training needs and a fitted map does not."""

    @property
    def weight(self) -> Tensor:
        """The units as they stand, `(K, D)`."""

    def step(self, epoch: int) -> Epoch:
        """Run the epoch with this index, counted from 0."""


@dataclass
class Progress:
    """A run as its callbacks see it. The map can be used for prediction at every call."""

    som: "Map"
    data: Samples
    scalars: Mapping[str, float | Tensor]
    epoch: int = 0  # how many are finished
    last: int = 0  # how many will be, unless the run is stopped
    stop: bool = False  # a callback sets this to end the run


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
    som, converged = progress.som, False

    def record() -> None:
        som._record(rule, progress.data, som.epochs if converged else progress.epoch)

    with ExitStack() as endings:
        if not callbacks:  # nobody looks before the end
            endings.callback(record)
        started: list[Callback] = []
        endings.callback(_end, started, progress)
        for callback in callbacks:
            callback.on_fit_start(progress)
            started.append(callback)
        while progress.epoch < progress.last and not progress.stop:
            with torch.inference_mode():  # which spares each small operation a third of its time
                converged, progress.scalars = rule.step(progress.epoch)
            progress.epoch, progress.stop = progress.epoch + 1, converged
            if callbacks:
                record()
            for callback in callbacks:
                callback.on_epoch_end(progress)


def _end(callbacks: Sequence[Callback], progress: Progress) -> None:
    """Tell the callbacks in their order, each even if one before it fails."""
    with ExitStack() as endings:
        for callback in reversed(callbacks):
            endings.callback(callback.on_fit_end, progress)
