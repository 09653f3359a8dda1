"""`torchgeosom quantize`. Where pngquant has an option for the same thing, it is spelt the same."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import torch
import typer
from torch import Tensor

from .. import image as images
from .. import metrics
from ..callbacks import TensorBoardLogger
from ..files import atomic
from ..image.choosing import Method
from ..image.color import over_both
from ..image.indexed import encode_indexed, indexed_format
from ..image.palettes import as_rgba, check_palette_target
from ..image.spaces import SpaceName
from ..image.workers import in_workers
from .common import (
    SOME_FAILED,
    Device,
    Force,
    Logdir,
    Seed,
    choose_device,
    counted,
    explained,
    plain_errors,
    printable,
    quiet_pillow,
    warn,
)

_PIPE = Path("-")


class _Job(NamedTuple):
    source: Path
    target: Path
    kind: str
    content: bytes | None = None  # of the standard input


class _Done(NamedTuple):
    content: bytes
    palette: list[list[int]]
    psnr: float


def quantize(
    sources: Annotated[
        list[Path], typer.Argument(metavar="IMAGE...", help="Files, folders, or - for the standard input.")
    ],
    colors: Annotated[int, typer.Option("--colors", "-k", min=1, max=256, help="The most colours.")] = 256,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="A file, a folder, or - for a pipe.", show_default="beside each input"
        ),
    ] = None,
    ext: Annotated[
        str | None,
        typer.Option(help="What replaces an input's suffix.", show_default="-or8.png; dithered, -fs8.png"),
    ] = None,
    kind: Annotated[
        Literal["png", "gif"] | None,
        typer.Option("--format", help="Where no name says.", show_default="gif for a GIF, else png"),
    ] = None,
    floyd: Annotated[
        float, typer.Option("--floyd", "--dither", min=0, max=1, help="The dithering's strength.")
    ] = 0,
    nofs: Annotated[bool, typer.Option("--nofs", help="Do not dither, which is the default.")] = False,
    psnr: Annotated[
        float | None, typer.Option(min=0, help="Use the fewest colours that reach these dB.")
    ] = None,
    pin: Annotated[
        list[str] | None, typer.Option(help="Keep this colour, such as ff0000. Repeat for more.")
    ] = None,
    given: Annotated[
        Path | None, typer.Option("--map", help="Use the palette of this image, .hex, .json or .gpl.")
    ] = None,
    shared: Annotated[bool, typer.Option("--shared", help="Choose one palette for all the inputs.")] = False,
    export: Annotated[Path | None, typer.Option(help="Save the palette too: .hex, .json or .gpl.")] = None,
    method: Annotated[Method, typer.Option(help="The map that chooses the palette.")] = "batch",
    space: Annotated[
        SpaceName, typer.Option(help="Where colours are compared; rgb is best for PSNR.")
    ] = "lab",
    skip_if_larger: Annotated[
        bool, typer.Option("--skip-if-larger", help="Write no file that is larger than its input.")
    ] = False,
    strip: Annotated[bool, typer.Option("--strip", help="Accepted: metadata is never copied.")] = False,
    device: Device = None,
    seed: Seed = 0,
    logdir: Logdir = None,
    force: Force = False,
) -> None:
    """Write images as indexed PNG or GIF. Exits with 3 if some of them failed, and 1 if all did."""
    with plain_errors(), quiet_pillow():
        dither = 0 if nofs else floyd
        jobs, failures = _plan(sources, output, ext, kind, dither, force)
        if given and (pin or psnr is not None or shared):
            raise ValueError("--map gives the whole palette, so --pin, --psnr and --shared cannot apply")
        if export:
            check_palette_target(export, overwrite=force)
            if len(jobs) > 1 and not (shared or given):
                raise ValueError("--export saves one palette: give one image, or --shared")
        choice = {"colors": colors, "pinned": as_rgba("--pin", pin or [], most=colors), "psnr": psnr}
        choice = {"palette": as_rgba("--map", images.read_palette(given), most=256)} if given else choice
        work = _Work(choice | {"method": method, "seed": seed}, space, dither, choose_device(device), logdir)
        work = work.sharing(jobs) if shared and jobs else work

        for failure in failures:
            warn(f"error: {failure}")
        failed, palette = len(failures), None
        parallel = work.device.type == "cpu" and len(jobs) > 3
        for job, done in zip(jobs, in_workers(partial(_attempt, work), jobs, parallel), strict=True):
            try:
                if isinstance(done, str):
                    raise ValueError(done)
                palette = done.palette
                if psnr and done.psnr < psnr - 0.01 and not (dither or shared):
                    warn(f"note: {job.source} does not reach {psnr:g} dB with {colors} colours")
                typer.echo(_deliver(job, done, skip_if_larger, force), err=job.target == _PIPE)
            except (OSError, ValueError) as error:
                failed += 1
                warn(f"error: {explained(error)}")
        if export and palette:
            images.write_palette(palette, export, overwrite=force)

    total = len(jobs) + len(failures)
    if total > 1:
        typer.echo(f"{counted(total - failed, 'file')} done" + f", {failed:,} failed" * bool(failed))
    raise typer.Exit(0 if not failed else 1 if failed == total else SOME_FAILED)


def _plan(
    sources: list[Path], output: Path | None, ext: str | None, kind: str | None, dither: float, force: bool
) -> tuple[list[_Job], list[str]]:
    """Where each input goes, and a line for each that can go nowhere."""
    if ext and output and output.suffix and not output.is_dir():
        raise ValueError("--ext has no meaning when --output names a file")
    if len(sources) > 1 and sources[0].name.isdigit() and not sources[0].exists():
        raise ValueError(f"give the number of colours as -k {sources[0]}")
    if _PIPE in sources or output == _PIPE:
        if len(sources) > 1 or sources[0].is_dir():
            raise ValueError("a pipe carries one image")
        output = output or _PIPE
    single = len(sources) == 1 and not sources[0].is_dir()
    to_file = output is not None and not output.is_dir() and (output == _PIPE or output.suffix[1:].isalpha())
    if to_file and kind and output and output != _PIPE and indexed_format(output) != kind.upper():
        raise ValueError(f"--format {kind} does not match {output}")
    if to_file and not single:
        raise ValueError(f"several images cannot all go to {output}: name a folder")

    inputs: dict[Path, tuple[Path, Path]] = {}
    failures: list[str] = []
    for source in sources:
        if not source.is_dir():
            inputs.setdefault(source.resolve(), (source, Path(source.name)))
            continue
        listing = images.find_images(source)
        inside = output is not None and source.resolve() in output.resolve().parents
        stems = {path.parent / path.stem for path in listing.images}
        endings = ["-or8", "-fs8", *filter(None, [(ext or "").rpartition(".")[0]])]
        for path in listing.images:  # but not the results of an earlier run
            earlier = any(
                path.stem.endswith(end) and path.parent / path.stem.removesuffix(end) in stems
                for end in endings
            )
            if not (earlier or (inside and output and output.resolve() in path.resolve().parents)):
                inputs.setdefault(path.resolve(), (path, path.relative_to(source)))
        failures += listing.errors
    if not inputs and not failures:
        raise ValueError(f"there is no image in {sources[0]}")

    jobs, taken = [], {path: source for path, (source, _) in inputs.items()}
    for own, (source, relative) in inputs.items():
        suffix = f".{kind or ('gif' if source.suffix.lower() == '.gif' else 'png')}"
        if output is None:
            target = source.parent / (source.stem + (ext or ("-fs8" if dither else "-or8") + suffix))
        else:
            target = output if to_file else output / relative.parent / (source.stem + (ext or suffix))
        if target == _PIPE:
            jobs.append(_Job(source, target, suffix[1:].upper()))
        elif (place := target.resolve()) != own and place in taken:
            failures.append(f"{source} cannot go to {target}, which is taken by {taken[place]}")
        elif target.exists() and not force:
            failures.append(f"{target} exists; pass --force to overwrite it")
        else:
            taken[place] = source
            jobs.append(_Job(source, target, indexed_format(target)))
    return [
        job._replace(content=sys.stdin.buffer.read()) if job.source == _PIPE else job for job in jobs
    ], failures


@dataclass(frozen=True)
class _Work:
    choice: dict[str, Any]  # how a palette is chosen
    space: SpaceName
    dither: float
    device: torch.device
    logdir: Path | None

    def sharing(self, jobs: list[_Job]) -> "_Work":
        """This work with one palette, chosen for all the inputs that can be read."""

        def readable() -> Iterator[Tensor]:
            for job in jobs:
                with suppress(images.ImageError):  # it is reported when its turn comes
                    yield _read(job).images

        quantizer = images.ColorQuantizer(**self.choice, space=self.space).to(self.device)
        quantizer.fit(readable(), [TensorBoardLogger(self.logdir)] if self.logdir else None)
        return replace(self, choice={"palette": quantizer.palette.cpu()})

    def do(self, job: _Job) -> _Done:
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


def _read(job: _Job) -> images.Frames:
    frames = images.read_frames(job.source if job.content is None else job.content)
    if job.kind == "GIF" and frames.images.shape[1] == 4:  # whose pixels are clear or opaque
        frames.images[:, 3] = (frames.images[:, 3] > 127) * 255
    return frames


def _attempt(work: _Work, job: _Job) -> _Done | str:
    try:
        return work.do(job)
    except images.ImageError as error:
        return str(error)
    except ValueError as error:
        return f"{job.source}: {error}"


def _deliver(job: _Job, done: _Done, skip_if_larger: bool, force: bool) -> str:
    """Write the result, and say what it came to."""
    before = job.source.stat().st_size if job.content is None else len(job.content)
    skipped = skip_if_larger and len(done.content) > before
    if job.target == _PIPE:  # whose reader needs an image in any case
        sys.stdout.buffer.write((job.content or job.source.read_bytes()) if skipped else done.content)
    elif not skipped:
        with atomic(job.target, force) as draft:
            draft.write_bytes(done.content)
    sizes = f"{before:,} -> {len(done.content):,} bytes" + ", so skipped" * skipped
    name = printable(str(job.source if skipped else job.target))
    return f"{name}: {counted(len(done.palette), 'colour')}, PSNR {done.psnr:.2f} dB, {sizes}"
