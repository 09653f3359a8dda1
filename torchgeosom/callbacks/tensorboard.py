"""Logging to TensorBoard. All that is logged is computed here, so a run without a logger pays nothing."""

import os
from itertools import count
from pathlib import Path

from torch import Tensor

from .. import checks, metrics
from ..data.randomness import Random
from ..data.sampling import weighted_sample
from ..image.color import visible
from ..image.results import ImageCallback
from ..maps import Callback, GeodesicSOM, GrowingSOM, NeuralGas, Progress
from . import pictures

_PROBE_ROWS = 5000


class TensorBoardLogger(Callback):
    """Write a run for TensorBoard: the settings, the schedule, the errors, the U-matrix and the codebook.

    A geodesic or growing map adds a plot of its data, links and units. A run on an image adds the PSNR, the
    original beside the result, and the palette. Step 0 is the start. Errors are measured on 5,000 fixed rows.

    Args:
        logdir: The run's folder. If it holds a run already, `logdir-2`, `logdir-3` and so on are used, so
            that curves never mix.
        every: The epochs between measurements. The last epoch is always measured.
        pictures_every: The epochs between pictures. By default, the start and the end are drawn.

    Attributes:
        folder: Where the latest run went.
    """

    def __init__(
        self, logdir: str | os.PathLike[str], *, every: int = 1, pictures_every: int | None = None
    ) -> None:
        self.logdir = self.folder = Path(logdir)
        self.every = checks.count("every", every)
        self.pictures_every = (
            None if pictures_every is None else checks.count("pictures_every", pictures_every)
        )
        self._subject: ImageCallback | None = None

    def on_image(self, image: Tensor, repaint: ImageCallback) -> None:
        self._subject = repaint

    def on_fit_start(self, progress: Progress) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.folder = _unused(self.logdir)
        self._writer = SummaryWriter(str(self.folder))
        som, self._drawn = progress.som, -1
        self._probe = weighted_sample(progress.data, _PROBE_ROWS, Random(0, som.device))
        settings = {
            "map": type(som).__name__,
            **som.settings(),
            **({"beta": som.graph.settings()["beta"]} if isinstance(som, GeodesicSOM) else {}),
            "rows": len(progress.data),
            "device": som.device,
        }
        table = "".join(f"| {name} | {value} |\n" for name, value in settings.items())
        self._writer.add_text("settings", "| setting | value |\n| --- | --- |\n" + table, 0)
        self._log(progress, draw=True)

    def on_epoch_end(self, progress: Progress) -> None:
        last = progress.stop or progress.epoch == progress.last
        draw = last or bool(self.pictures_every and progress.epoch % self.pictures_every == 0)
        if draw or progress.epoch % self.every == 0:
            self._log(progress, draw)

    def on_fit_end(self, progress: Progress) -> None:
        try:
            if progress.stop and self._drawn != progress.epoch:  # a later callback ended the run
                self._log(progress, draw=True)
            self._project(progress)
        finally:
            self._subject = None
            self._writer.close()

    def _log(self, progress: Progress, draw: bool) -> None:
        som, step, writer = progress.som, progress.epoch, self._writer
        for name, value in progress.scalars.items():
            writer.add_scalar(name if "/" in name else f"train/{name}", value, step)
        writer.add_scalar("quality/quantization_error", som.quantization_error(*self._probe), step)
        writer.add_scalar("quality/topographic_error", som.topographic_error(*self._probe), step)
        if self._subject is not None:
            image, (result, palette) = self._subject.image, self._subject(som)
            writer.add_scalar("quality/psnr", metrics.psnr(visible(image), visible(result)), step)
            if draw:
                writer.add_image("image/original_and_result", pictures.side_by_side(image, result), step)
                writer.add_image("image/palette", pictures.swatches(palette, som.lattice), step)
        if draw:
            self._drawn = step
            writer.add_image("map/u_matrix", pictures.u_matrix(som, *self._probe), step)
            if isinstance(som, GeodesicSOM | GrowingSOM | NeuralGas) and progress.data.features > 1:
                cloud = pictures.cloud(som, self._probe[0], self._subject is not None and self._subject.luv)
                writer.add_image("map/graph", cloud, step)

    def _project(self, progress: Progress) -> None:
        """The units for the projector, with what they can be coloured by."""
        som = progress.som
        facts = zip(som.hits(*self._probe).tolist(), som.u_matrix().flatten().tolist(), strict=True)
        rows = [
            [unit, *divmod(unit, som.lattice.shape[1]), f"{share:.3g}", f"{height:.4g}"]
            for unit, (share, height) in enumerate(facts)
        ]
        header = ["unit", "row", "column", "share", "u_matrix"]
        self._writer.add_embedding(
            som.weight, rows, global_step=progress.epoch, tag="codebook", metadata_header=header
        )


def _unused(logdir: Path) -> Path:
    """`logdir`, or its lowest numbered sibling that holds no run."""
    logdir = logdir if logdir.name not in ("", "..") else logdir / "run"
    folders = (logdir.with_name(f"{logdir.name}-{n}") if n > 1 else logdir for n in count(1))
    return next(folder for folder in folders if not any(folder.glob("*tfevents*")))
