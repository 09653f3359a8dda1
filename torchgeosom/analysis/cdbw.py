"""Callbacks that score a map's clusters by CDbw, and stop on it."""

import math
from typing import get_args

from .. import checks
from ..data.randomness import Random
from ..data.sampling import sample_rows
from ..maps import Callback, Progress
from ..maps.codebook import Codebook
from ..metrics.cdbw import Variant
from ..tables.encoder import Encoded
from .scoring import score_regions

_ROWS = 20_000


class TrackCDbw(Callback):
    """Score the map's regions after each epoch. A `TensorBoardLogger` shows them, in both variants.

    If the rows are weighted or more than 20,000, a fixed sample is scored. In a stream, the latest batch is.

    Args:
        clusters: The number of regions. By default it is found at each epoch.
        variant: Which form of `metrics.cdbw` to use.

    Attributes:
        history: The latest run's CDbw and number of clusters, by epoch. Epoch 0 is the start.

    Example:
        >>> import torch
        >>> from torchgeosom import SOM
        >>> tracker = TrackCDbw(clusters=2)
        >>> som = SOM((3, 3), epochs=3).fit(torch.rand(100, 2), callbacks=[tracker])
        >>> list(tracker.history)
        [0, 1, 2, 3]
    """

    def __init__(self, clusters: int | None = None, variant: Variant = "wu-chow") -> None:
        self.clusters = None if clusters is None else checks.count("clusters", clusters)
        self.variant = variant
        checks.choice("variant", variant, *get_args(Variant))
        self.history: dict[int, tuple[float, int]] = {}

    def on_fit_start(self, progress: Progress) -> None:
        data = progress.data
        whole = data.weight is None and len(data) <= _ROWS
        self._x = Encoded(data.whole() if whole else sample_rows(data, _ROWS, Random(0, data.device)))
        if not self._is_resumed(progress):
            self.history = {}
        if not (progress.streaming and self.history):
            self._score(progress)

    def scores(self, som: Codebook) -> dict[str, float]:
        """The number of clusters and the CDbw of a map as it stands, with the other variant beside it."""
        other: Variant = "halkidi" if self.variant == "wu-chow" else "wu-chow"
        _, clusters, score = score_regions(som, self._x, self.clusters, self.variant)
        second = score_regions(som, self._x, self.clusters, other).cdbw
        return {"clusters": clusters, "cdbw": score, f"cdbw_{other.replace('-', '_')}": second}

    def on_epoch_end(self, progress: Progress) -> None:
        self._score(progress)

    def _is_resumed(self, progress: Progress) -> bool:
        """Whether this continues the run that was scored last."""
        return 0 < progress.epoch == max(self.history, default=0)

    def _score(self, progress: Progress) -> float:
        _, clusters, score = score_regions(progress.som, self._x, self.clusters, self.variant)
        self.history[progress.epoch] = score, clusters
        progress.scalars = {**progress.scalars, "quality/cdbw": score, "quality/clusters": clusters}
        return score


class StopOnCDbw(TrackCDbw):
    """Train while CDbw improves, and keep the best epoch's map (Sánchez Huertas et al. 2013, algorithm 1).

    Args:
        patience: Stop after this many epochs without a new best.
        clusters, variant: As for `TrackCDbw`.

    Attributes:
        best_epoch: The epoch whose units the map ends with. It is never epoch 0, the untrained map.

    Example:
        >>> import torch
        >>> from torchgeosom import MedianSOM
        >>> stopper = StopOnCDbw(patience=2)
        >>> som = MedianSOM((3, 3)).fit(torch.rand(100, 2), callbacks=[stopper])
        >>> int(som.epoch) == stopper.best_epoch
        True
    """

    def __init__(self, patience: int = 3, clusters: int | None = None, variant: Variant = "wu-chow") -> None:
        super().__init__(clusters, variant)
        self.patience, self.best_epoch = checks.count("patience", patience), 0

    def on_fit_start(self, progress: Progress) -> None:
        if progress.streaming:
            raise ValueError("StopOnCDbw cannot stop a stream: use TrackCDbw with partial_fit")
        if not self._is_resumed(progress):
            self._keep(progress, -math.inf)
        super().on_fit_start(progress)

    def on_epoch_end(self, progress: Progress) -> None:
        if (score := self._score(progress)) > self._best_score:
            self._keep(progress, score)
        progress.stop |= progress.epoch - self.best_epoch >= self.patience

    def on_fit_end(self, progress: Progress) -> None:
        if progress.stop or progress.epoch == progress.som.epochs:  # a paused run is left as it is
            progress.finish_with(self._best_state)

    def _keep(self, progress: Progress, score: float) -> None:
        self.best_epoch, self._best_score, self._best_state = progress.epoch, score, progress.snapshot()
