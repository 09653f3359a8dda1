"""Logging to TensorBoard. All that is logged is computed here, so a run without a logger pays nothing."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from .. import checks, metrics
from ..analysis.cdbw import TrackCDbw
from ..data.arrays import ArrayLike, as_numbers, to_tensor
from ..data.samples import Samples
from ..files import Pathname
from ..geometry import Geodesic
from ..image.results import ImageCallback, LastResult
from ..image.segmentation.slic import Slic
from ..maps import Callback, Progress, SOMLayer
from ..maps.codebook import Codebook
from . import image_pictures, pictures
from .probe import ROWS, Probe
from .run import Run

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

_IMAGE_ROWS = 1000  # An image trains so quickly that more rows would take a large share of its time.


class TensorBoardLogger(Callback):
    """Write a run for TensorBoard: the settings, the schedule, the errors, the U-matrix and the codebook.

    Each `fit` is one run, whose step 0 is the start. The calls of `partial_fit` or `log_layer` make one run
    together, which `close` or a `with` block ends.

    Args:
        logdir: The run's folder. If it holds a run already, `logdir-2`, `logdir-3` and so on are used.
        every: The steps between measurements. The last epoch is always measured.
        pictures_every: The steps between pictures. By default, the end is drawn, and so is the start,
            unless the run is on an image of over 65,536 pixels.
        hparams: Settings of your own for the HParams tab, beside the map's.
        x: The rows to measure on, such as held-out ones. By default, the training rows.
        labels: Those rows' true classes, for the ARI and NMI of the map's regions. The rows are then also
            drawn, and a sample of them is written for the Projector. For `segment`: the true segmentation
            `(H, W)` or several `(P, H, W)`, for covering, the Rand index and the variation of information.

    Attributes:
        folder: Where the latest run went.

    Example:
        >>> import tempfile
        >>> from torchgeosom import SOM
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     som = SOM((4, 4), epochs=2).fit(torch.rand(100, 3), callbacks=[TensorBoardLogger(folder)])
        ...     len(list(Path(folder).glob("*tfevents*")))
        1
    """

    runs_last = True

    def __init__(
        self,
        logdir: Pathname,
        *,
        every: int = 1,
        pictures_every: int | None = None,
        hparams: Mapping[str, Any] | None = None,
        x: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> None:
        self.logdir = self.folder = Path(logdir)
        self.every = checks.count("every", every)
        self.pictures_every = pictures_every
        if pictures_every is not None:
            checks.count("pictures_every", pictures_every)
        self.hparams, self._x, self._labels = dict(hparams or {}), x, labels
        self._open: Run | None = None
        self._som: Codebook | None = None  # the map of the open run
        self._subject: ImageCallback | None = None
        self._tracker: TrackCDbw | None = None

    @property
    def writer(self) -> "SummaryWriter":
        """The open run's writer, for scalars and images of your own. This opens a run if none is open."""
        return self._run.writer

    def log_layer(self, layer: SOMLayer, z: Tensor, step: int, mask: Tensor | None = None) -> None:
        """Measure a layer on its input `z`, if `step` is a multiple of `every` or of `pictures_every`."""
        self._step, first = step, self._som is None
        if first or self._is_due(step):
            rows = z.detach().movedim(layer.channel_dim, -1)
            valid = rows.isfinite().all(-1) if mask is None else rows.isfinite().all(-1) & mask
            if not valid.any():
                return
            self._watch(layer, layer._samples(rows[valid]), step)
            schedule = {} if layer.learnable else {"sigma": layer.rule.sigma_at(layer.age)}
            self._log(schedule | {"usage": layer.usage(), "perplexity": layer.perplexity()}, first)

    def close(self) -> None:
        """End the open run, with the final scores, pictures and codebook."""
        try:
            if (som := self._som) is not None:
                self._run.add_scalars("final", self._scores(som, final=True), self._step)
                if self._drawn != self._step:
                    self._draw(som, final=True)
                # The Projector has no use for superpixels.
                if not isinstance(getattr(som, "rule", None), Slic):
                    self._run.add_codebook(som, som.hits(self._probe.x, self._probe.weight), self._step)
                if self._probe.shows_rows(som):
                    self._run.add_rows(som, self._probe, self._step)
        finally:
            if self._open is not None:
                self._open.writer.close()
            self._open = self._som = self._subject = self._tracker = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def on_image(self, image: Tensor, repaint: ImageCallback) -> None:
        self._subject = repaint

    def on_fit_start(self, progress: Progress) -> None:
        continued = progress.streaming and self._som is progress.som and self._step == progress.epoch
        if self._som is not None and not continued:
            self.close()
        self._tracker = next((other for other in progress.callbacks if isinstance(other, TrackCDbw)), None)
        self._watch(progress.som, progress.data, progress.epoch)
        if not continued:
            self._log(progress.scalars, draw=self._subject is None or image_pictures.is_small(self._subject))

    def on_epoch_end(self, progress: Progress) -> None:
        self._step = progress.epoch
        last = not progress.streaming and (progress.stop or progress.epoch == progress.last)
        if last or self._is_due(progress.epoch):
            self._log(progress.scalars, draw=False, last=last)

    def on_fit_end(self, progress: Progress) -> None:
        if progress.streaming:
            self.writer.flush()
        else:
            self.close()

    @property
    def _run(self) -> Run:
        if self._open is None:
            self._open = Run(self.logdir)
            self.folder = self._open.folder
        return self._open

    def _watch(self, som: Codebook, data: Samples, step: int) -> None:
        """Choose the rows to measure on, and at the start of a run write the settings."""
        if self._som is None or self._x is None:
            classes = self._labels if self._subject is None else None
            rows = ROWS if self._subject is None else _IMAGE_ROWS
            self._probe = Probe.of(data if self._x is None else som._samples(self._x), classes, rows)
            self._errors = LastResult(self._probe.errors)
        if self._som is None:
            self._drawn: int | None = None
            settings = {"map": type(som).__name__, **som.settings(), "rows": len(data), "device": som.device}
            if isinstance(som.geometry, Geodesic):
                settings["beta"] = som.geometry.graph.settings()["beta"]
            self._run.add_settings(settings | self.hparams)
        self._som, self._step = som, step

    def _is_due(self, step: int) -> bool:
        return step % self.every == 0 or self._is_drawn(step)

    def _is_drawn(self, step: int) -> bool:
        return self.pictures_every is not None and step % self.pictures_every == 0

    def _log(self, scalars: Mapping[str, float | Tensor], draw: bool, last: bool = False) -> None:
        assert self._som is not None
        scores = self._scores(self._som)
        others = {
            name: value for name, value in scalars.items() if name.removeprefix("quality/") not in scores
        }
        self._run.add_scalars("train", others, self._step)
        self._run.add_scalars("quality", scores, self._step)
        if draw or self._is_drawn(self._step):
            self._draw(self._som, final=last)

    @torch.no_grad()
    def _scores(self, som: Codebook, final: bool = False) -> dict[str, float | Tensor]:
        scores, tracker = dict(self._errors(som)), self._tracker
        scores |= self._probe.agreement(som, tracker)
        if tracker is not None:
            scores |= tracker.scores(som)
        if (subject := self._subject) is not None:
            scores["psnr"], valid = image_pictures.psnr(subject, som, exact=final), subject.scene.valid
            if self._labels is not None:
                found, truth = subject.paint(som).indices, self._labels
                if valid is not None:
                    found = found[valid]
                    truth = to_tensor(as_numbers("labels", truth), torch.int64, valid.device)[..., valid]
                for score in metrics.covering, metrics.rand_index, metrics.variation_of_information:
                    scores[score.__name__] = score(found, truth)
        return scores

    @torch.no_grad()
    def _draw(self, som: Codebook, final: bool = False) -> None:
        drawn = pictures.of_map(som, self._probe, quick=self._subject is not None)
        if self._subject is not None:
            drawn |= image_pictures.of_image(som, self._probe, self._subject, exact=final)
        self._run.add_images(drawn, self._step)
        self._drawn = self._step
