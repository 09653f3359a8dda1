"""Helpers shared by the commands: device selection, output and error handling."""

import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch
import typer

from ..callbacks import Callback, ProgressBar, TensorBoardLogger
from ..ops.dispatch import KernelWarning

Result = TypeVar("Result")

MAX_PIXELS = 250_000_000
SOME_FAILED = 3  # exit status when only some files failed; 1 is an error, and 2 is bad usage

_OUT_OF_MEMORY = re.compile("out of memory|ALLOC_FAILED")


def choose_device(name: str | None) -> torch.device:
    """The named device. By default CUDA if it works, otherwise the CPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if name != "cpu" else []
    if gpus and (problem := _problem_with(name if name in gpus else "cuda")):
        if name is not None:
            raise ValueError(f"device {name!r} cannot be used: {problem}")
        warn(f"note: the GPU cannot be used, so the CPU is used: {problem}")
        gpus = []
    available = ["cuda", *gpus, "cpu"] if gpus else ["cpu"]
    if name is not None and name not in available:
        raise ValueError(f"device {name!r} is not available; this machine has {', '.join(available)}")
    return torch.device(name or available[0])


def _problem_with(device: str) -> str | None:
    """A GPU is counted even if its driver or its architecture is too old for this build of torch."""
    try:
        torch.ones(1, device=device).add_(1).item()
    except (RuntimeError, AssertionError) as error:
        return str(error).splitlines()[0]
    return None


def with_cpu_fallback(work: Callable[[torch.device], Result], device: torch.device, name: object) -> Result:
    """`work(device)`. If the GPU runs out of memory on the input `name`, say so, and use the CPU."""
    try:
        return work(device)
    except RuntimeError as error:
        # torch's allocator raises OutOfMemoryError. The driver and cuBLAS only say so in their messages.
        out_of_memory = isinstance(error, torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error))
        if device.type == "cpu" or not out_of_memory:
            raise
    warn(f"note: the GPU ran out of memory on {name}, so the CPU is used")
    return work(torch.device("cpu"))


def training_callbacks(logdir: Path | None) -> list[Callback]:
    """A progress bar, shown only on a terminal, and a TensorBoard logger if `logdir` is given."""
    return [ProgressBar(disable=None, leave=False), *([TensorBoardLogger(logdir)] if logdir else [])]


def progress_bar(total: int, description: str, unit: str) -> Any:
    """A tqdm bar, shown only on a terminal."""
    from tqdm import tqdm

    return tqdm(total=total, desc=description, unit=unit, disable=None, leave=False)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def echo(message: str, err: bool = False) -> None:
    """Print `message` as one line, escaping any bytes of a file name that are not UTF-8."""
    typer.echo(" ".join(message.splitlines()).encode(errors="backslashreplace").decode(), err=err)


def warn(message: str) -> None:
    echo(message, err=True)


def report(error: Exception) -> None:
    from_check_free = isinstance(error, FileExistsError) and not error.errno
    warn(f"error: {error}; pass --force to overwrite it" if from_check_free else f"error: {error}")


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn user errors into one line on standard error and exit status 1."""
    try:
        yield
    except (OSError, ValueError) as error:
        report(error)
        raise typer.Exit(1) from None


@contextmanager
def quiet_decoders() -> Iterator[None]:
    """Decode images of up to `MAX_PIXELS`, and silence every warning except a `KernelWarning`."""
    from PIL import Image

    previous, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2  # Pillow raises at twice this
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("always", KernelWarning)
            yield
    finally:
        logging.disable(logging.NOTSET)
        Image.MAX_IMAGE_PIXELS = previous
