"""What the verbs' work shares: its device, what it reports, and how it fails."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import typer

from ..callbacks import Callback, ProgressBar, TensorBoardLogger

MAX_PIXELS = 250_000_000
SOME_FAILED = 3  # the exit status when the work is done but for some files; 1 is an error, and 2 bad usage


def choose_device(name: str | None) -> torch.device:
    """The device of that name, or else the best present."""
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cuda", *cards, "cpu"] if cards else ["cpu"]
    if name is not None and name not in present:
        raise ValueError(f"device {name!r} is not present; this machine has {', '.join(present)}")
    return torch.device(name or present[0])


def watchers(logdir: Path | None) -> list[Callback]:
    """A progress bar on a terminal, and a logger on request."""
    return [ProgressBar(disable=None, leave=False), *([TensorBoardLogger(logdir)] if logdir else [])]


def progress_bar(total: int, verb: str, unit: str) -> Any:
    """A bar that shows on a terminal alone."""
    from tqdm import tqdm

    return tqdm(total=total, desc=verb, unit=unit, disable=None, leave=False)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def warn(message: str) -> None:
    """One line on standard error."""
    typer.echo(printable(message), err=True)


def printable(text: str) -> str:
    """`text` on one line, with the bytes of a file name that are not UTF-8 spelt out."""
    return " ".join(text.splitlines()).encode(errors="backslashreplace").decode()


def explained(error: Exception) -> str:
    ours = isinstance(error, FileExistsError) and not error.errno
    return f"{error}; pass --force to overwrite it" if ours else str(error)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn what a user can get wrong into one line on standard error, and exit status 1."""
    try:
        yield
    except (OSError, ValueError) as error:
        warn(f"error: {explained(error)}")
        raise typer.Exit(1) from None


@contextmanager
def quiet_pillow() -> Iterator[None]:
    """Let Pillow decode up to `MAX_PIXELS`, and keep its warnings out of a one-line error."""
    from PIL import Image

    usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2  # it refuses at twice this
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = usual
