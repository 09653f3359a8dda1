"""What `torchgeosom quantize` does to each file."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import typer
from torch import Tensor

from .. import image as images
from .. import metrics
from ..callbacks import TensorBoardLogger
from ..choices import SpaceName
from ..files import atomic
from ..image.color import over_both
from ..image.io.indexed import encode_indexed
from ..image.io.workers import in_workers
from .common import counted, explained, printable, warn
from .quantize_plan import PIPE, Job


class _Done(NamedTuple):
    content: bytes
    palette: list[list[int]]
    psnr: float


@dataclass(frozen=True)
class Work:
    choice: dict[str, Any]  # how a palette is chosen
    space: SpaceName
    dither: float
    device: torch.device
    logdir: Path | None

    def sharing(self, jobs: list[Job]) -> "Work":
        """This work with one palette, chosen for all the inputs that can be read."""

        def readable() -> Iterator[Tensor]:
            for job in jobs:
                with suppress(images.ImageError):  # it is reported when its turn comes
                    yield _read(job).images

        quantizer = images.ColorQuantizer(**self.choice, space=self.space).to(self.device)
        quantizer.fit(readable(), [TensorBoardLogger(self.logdir)] if self.logdir else None)
        return replace(self, choice={"palette": quantizer.palette.cpu()})

    def run(self, jobs: list[Job], skip_if_larger: bool, force: bool) -> Iterator[list[list[int]]]:
        """Do the jobs and report on each. Yields the palettes of those that succeed."""
        parallel, goal = self.device.type == "cpu" and len(jobs) > 3, self.choice.get("psnr")
        for job, done in zip(jobs, in_workers(partial(_attempt, self), jobs, parallel), strict=True):
            try:
                if isinstance(done, str):
                    raise ValueError(done)
                if goal and done.psnr < goal - 0.01 and not self.dither:
                    warn(
                        f"note: {job.source} does not reach {goal:g} dB with {self.choice['colors']} colours"
                    )
                typer.echo(_deliver(job, done, skip_if_larger, force), err=job.target == PIPE)
                yield done.palette
            except (OSError, ValueError) as error:
                warn(f"error: {explained(error)}")

    def do(self, job: Job) -> _Done:
        frames = _read(job)
        original = frames.images.to(self.device)
        callbacks = [TensorBoardLogger(self.logdir / job.source.stem)] if self.logdir else None
        result = images.quantize(
            original, **self.choice, space=self.space, dither=self.dither, shared=True, callbacks=callbacks
        )
        used = max(int(result.indices.max()) + 1, len(self.choice.get("pinned", ())))
        palette = result.palette[0, : None if "palette" in self.choice else used]
        psnr = metrics.psnr(*(over_both(one.transpose(0, 1)) for one in (original, result.image)))
        return _Done(encode_indexed(result.indices, palette, job.kind, frames), palette.tolist(), float(psnr))


def _read(job: Job) -> images.Frames:
    frames = images.read_frames(job.source if job.content is None else job.content)
    if job.kind == "GIF" and frames.images.shape[1] == 4:  # whose pixels are clear or opaque
        frames.images[:, 3] = (frames.images[:, 3] > 127) * 255
    return frames


def _attempt(work: Work, job: Job) -> _Done | str:
    try:
        return work.do(job)
    except images.ImageError as error:
        return str(error)
    except ValueError as error:
        return f"{job.source}: {error}"


def _deliver(job: Job, done: _Done, skip_if_larger: bool, force: bool) -> str:
    """Write the result, and say what it came to."""
    before = job.source.stat().st_size if job.content is None else len(job.content)
    skipped = skip_if_larger and len(done.content) > before
    if job.target == PIPE:  # whose reader needs an image in any case
        sys.stdout.buffer.write((job.content or job.source.read_bytes()) if skipped else done.content)
    elif not skipped:
        with atomic(job.target, force) as draft:
            draft.write_bytes(done.content)
    sizes = f"{before:,} -> {len(done.content):,} bytes" + ", so skipped" * skipped
    name = printable(str(job.source if skipped else job.target))
    return f"{name}: {counted(len(done.palette), 'colour')}, PSNR {done.psnr:.2f} dB, {sizes}"
