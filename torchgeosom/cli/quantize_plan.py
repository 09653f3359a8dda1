"""Resolving the input and output paths of `torchgeosom quantize`."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from ..image import find_images
from ..image.io.indexed import indexed_format

PIPE = Path("-")


class Job(NamedTuple):
    source: Path
    target: Path
    kind: str
    content: bytes | None = None  # the bytes read from standard input


def plan(
    sources: list[Path], output: Path | None, ext: str | None, kind: str | None, dither: float, force: bool
) -> tuple[list[Job], list[str]]:
    """Returns a job for each input that can be written, and an error message for each that cannot."""
    if ext and output and output.suffix and not output.is_dir():
        raise ValueError("--ext has no meaning when --output names a file")
    if len(sources) > 1 and sources[0].name.isdigit() and not sources[0].exists():
        raise ValueError(f"give the number of colours as -k {sources[0]}")
    if PIPE in sources or output == PIPE:
        if len(sources) > 1 or sources[0].is_dir():
            raise ValueError("standard input and output take only one image")
        output = output or PIPE
    single = len(sources) == 1 and not sources[0].is_dir()
    to_file = output is not None and not output.is_dir() and (output == PIPE or output.suffix[1:].isalpha())
    if to_file and kind and output and output != PIPE and indexed_format(output) != kind.upper():
        raise ValueError(f"--format {kind} does not match {output}")
    if to_file and not single:
        raise ValueError(f"cannot write several images to {output}: name a folder")

    inputs, failures = _find_inputs(sources, output, ext)
    jobs, taken = [], {path: source for path, (source, _) in inputs.items()}
    for resolved_source, (source, relative) in inputs.items():
        suffix = f".{kind or ('gif' if source.suffix.lower() == '.gif' else 'png')}"
        if output is None:
            target = source.parent / (source.stem + (ext or ("-fs8" if dither else "-or8") + suffix))
        else:
            target = output if to_file else output / relative.parent / (source.stem + (ext or suffix))
        if target == PIPE:
            jobs.append(Job(source, target, suffix[1:].upper()))
        elif (resolved := _real(target)) != resolved_source and resolved in taken:
            failures.append(f"cannot write {source} to {target}, which is taken by {taken[resolved]}")
        elif os.path.lexists(target) and not force:
            failures.append(f"{target} exists; pass --force to overwrite it")
        else:
            taken[resolved] = source
            jobs.append(Job(source, target, indexed_format(target)))
    if PIPE in sources:
        jobs = [job._replace(content=sys.stdin.buffer.read()) for job in jobs]
    return jobs, failures


def _find_inputs(
    sources: list[Path], output: Path | None, ext: str | None
) -> tuple[dict[Path, tuple[Path, Path]], list[str]]:
    """Each distinct file by its real path, as it was named and relative to its source; and any errors."""
    inputs: dict[Path, tuple[Path, Path]] = {}
    failures: list[str] = []
    endings = [end for end in ("-or8", "-fs8", (ext or "").rpartition(".")[0]) if end]
    for source in sources:
        if not source.is_dir():
            inputs.setdefault(_real(source), (source, Path(source.name)))
            continue
        listing = find_images(source)
        subfolder = _real(output) if output and _real(source) in _real(output).parents else None
        earlier = {path.parent / (path.stem + end) for path in listing.images for end in endings}
        for path in listing.images:  # skip the outputs of an earlier run
            if path.parent / path.stem not in earlier and subfolder not in _real(path).parents:
                inputs.setdefault(_real(path), (path, path.relative_to(source)))
        failures += listing.errors
    if not inputs and not failures:
        raise ValueError(f"there is no image in {sources[0]}")
    return inputs, failures


def _real(path: Path) -> Path:
    """Like `Path.resolve`, but it does not raise on a link that points to itself."""
    return Path(os.path.realpath(path))
