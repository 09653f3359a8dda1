"""Running the jobs of `torchgeosom quantize`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import image as images
from .. import metrics
from ..callbacks import TensorBoardLogger
from ..choices import SpaceName
from ..files import atomic
from ..image.color import on_white_and_black
from ..image.io.indexed import encode_indexed
from ..image.io.workers import in_threads, in_workers
from .common import counted, echo, report, warn, with_cpu_fallback
from .quantize_plan import PIPE, Job


class _Quantized(NamedTuple):
    indices: Tensor
    palette: Tensor
    psnr: float
    source: images.Frames


class _Encoded(NamedTuple):
    content: bytes
    palette: list[list[int]]
    psnr: float


@dataclass(frozen=True)
class Work:
    settings: dict[str, Any]  # keyword arguments that select the palette
    space: SpaceName
    dither: float
    ordered: bool
    device: torch.device
    logdir: Path | None

    def with_shared_palette(self, jobs: list[Job]) -> "Work":
        """A copy that uses one palette, fitted to all readable inputs."""

        def readable() -> Iterator[Tensor]:
            for job in jobs:
                with suppress(images.ImageError):  # `run` reports it later
                    yield _read(job).images

        def fit_on(device: torch.device) -> Tensor:
            quantizer = images.ColorQuantizer(**self.settings, space=self.space).to(device)
            quantizer.fit(readable(), [TensorBoardLogger(self.logdir)] if self.logdir else None)
            return quantizer.palette.cpu()

        palette = with_cpu_fallback(fit_on, self.device, "the shared palette")
        return replace(self, settings={"palette": palette})

    def run(self, jobs: list[Job], skip_if_larger: bool, force: bool) -> Iterator[list[list[int]]]:
        """Run the jobs and report on each. Yields the palettes of those that succeed."""
        target_psnr = self.settings.get("psnr")
        if self.device.type == "cpu":
            results = in_workers(partial(_all_stages, self), jobs, parallel=len(jobs) > 3)
        else:  # threads decode and encode, while this one feeds the GPU
            decoded = in_threads(partial(_attempt, _read), jobs)
            quantized = map(partial(_attempt, self.quantize), jobs, decoded)
            results = in_threads(partial(_attempt, _encode), jobs, quantized)
        for job, encoded in zip(jobs, results, strict=True):
            if isinstance(encoded, str):
                warn(f"error: {encoded}")
                continue
            if target_psnr and encoded.psnr < target_psnr - 0.01 and not self.dither:
                colors = self.settings["colors"]
                warn(f"note: {job.source} does not reach {target_psnr:g} dB with {colors} colours")
            try:
                echo(_write(job, encoded, skip_if_larger, force), err=job.target == PIPE)
                yield encoded.palette
            except (OSError, ValueError) as error:
                report(error)

    def quantize(self, job: Job, frames: images.Frames) -> _Quantized:
        return with_cpu_fallback(partial(self._quantize_on, job, frames), self.device, job.source)

    def _quantize_on(self, job: Job, frames: images.Frames, device: torch.device) -> _Quantized:
        original = frames.images.to(device)
        callbacks = [TensorBoardLogger(self.logdir / job.source.stem)] if self.logdir else None
        # An animation needs one of a file's 256 entries to mark the pixels that do not change.
        spare = len(original) > 1 and self.settings.get("colors") == 256
        settings: dict[str, Any] = {"space": self.space, "dither": self.dither, "ordered": self.ordered}
        result = images.quantize(
            original, **self.settings | settings, shared=True, spare_entry=spare, callbacks=callbacks
        )
        used = max(int(result.indices.max()) + 1, len(self.settings.get("pinned", ())))
        palette = result.palette[0, : None if "palette" in self.settings else used]
        before, after = (on_white_and_black(image.transpose(0, 1)) for image in (original, result.image))
        return _Quantized(
            result.indices.byte().cpu(), palette.cpu(), float(metrics.psnr(before, after)), frames
        )


def _read(job: Job) -> images.Frames:
    frames = images.read_frames(job.source if job.content is None else job.content)
    if job.kind == "GIF" and frames.images.shape[1] == 4:  # GIF has no partial transparency
        frames.images[:, 3] = (frames.images[:, 3] > 127) * 255
    return frames


def _encode(job: Job, result: _Quantized) -> _Encoded:
    content = encode_indexed(result.indices, result.palette, job.kind, result.source)
    return _Encoded(content, result.palette.tolist(), result.psnr)


def _attempt(stage: Callable[..., Any], job: Job, *previous: Any) -> Any:
    """Run one stage of a job. If it or an earlier stage fails, the result is the error message."""
    if previous and isinstance(previous[0], str):
        return previous[0]
    try:
        return stage(job, *previous)
    except images.ImageError as error:
        return str(error)
    except (OSError, ValueError) as error:
        return f"{job.source}: {error}"


def _all_stages(work: Work, job: Job) -> _Encoded | str:
    return _attempt(_encode, job, _attempt(work.quantize, job, _attempt(_read, job)))


def _write(job: Job, encoded: _Encoded, skip_if_larger: bool, force: bool) -> str:
    """Write the result, and return its summary line."""
    before = job.source.stat().st_size if job.content is None else len(job.content)
    skipped = skip_if_larger and len(encoded.content) > before
    if job.target == PIPE:  # a pipe always gets an image: the original, if skipped
        sys.stdout.buffer.write((job.content or job.source.read_bytes()) if skipped else encoded.content)
    elif not skipped:
        with atomic(job.target, force) as draft:
            draft.write_bytes(encoded.content)
    sizes = f"{before:,} -> {len(encoded.content):,} bytes"
    summary = f"{counted(len(encoded.palette), 'colour')}, PSNR {encoded.psnr:.2f} dB, {sizes}"
    return f"{job.source}: {summary}, so skipped" if skipped else f"{job.target}: {summary}"
