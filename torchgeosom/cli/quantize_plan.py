"""Which files `torchgeosom quantize` reads, and where each one's result goes."""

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
    content: bytes | None = None  # of the standard input


def plan(
    sources: list[Path], output: Path | None, ext: str | None, kind: str | None, dither: float, force: bool
) -> tuple[list[Job], list[str]]:
    """Where each input goes, and a line for each that can go nowhere."""
    if ext and output and output.suffix and not output.is_dir():
        raise ValueError("--ext has no meaning when --output names a file")
    if len(sources) > 1 and sources[0].name.isdigit() and not sources[0].exists():
        raise ValueError(f"give the number of colours as -k {sources[0]}")
    if PIPE in sources or output == PIPE:
        if len(sources) > 1 or sources[0].is_dir():
            raise ValueError("a pipe carries one image")
        output = output or PIPE
    single = len(sources) == 1 and not sources[0].is_dir()
    to_file = output is not None and not output.is_dir() and (output == PIPE or output.suffix[1:].isalpha())
    if to_file and kind and output and output != PIPE and indexed_format(output) != kind.upper():
        raise ValueError(f"--format {kind} does not match {output}")
    if to_file and not single:
        raise ValueError(f"several images cannot all go to {output}: name a folder")

    inputs: dict[Path, tuple[Path, Path]] = {}
    failures: list[str] = []
    for source in sources:
        if not source.is_dir():
            inputs.setdefault(source.resolve(), (source, Path(source.name)))
            continue
        listing = find_images(source)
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
        if target == PIPE:
            jobs.append(Job(source, target, suffix[1:].upper()))
        elif (place := target.resolve()) != own and place in taken:
            failures.append(f"{source} cannot go to {target}, which is taken by {taken[place]}")
        elif target.exists() and not force:
            failures.append(f"{target} exists; pass --force to overwrite it")
        else:
            taken[place] = source
            jobs.append(Job(source, target, indexed_format(target)))
    return [
        job._replace(content=sys.stdin.buffer.read()) if job.source == PIPE else job for job in jobs
    ], failures
