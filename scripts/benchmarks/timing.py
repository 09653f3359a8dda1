"""Measuring time and memory, and a row of the table."""

import multiprocessing
import platform
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import distributions
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import torch

PACKAGES = (
    "torch",
    "triton",
    "fastersom",
    "genieclust",
    "imagequant",
    "minisom",
    "scipy",
    "scikit-learn",
    "vector-quantize-pytorch",
)


class Timing(NamedTuple):
    first: float  # seconds, for the first call on this input
    typical: float  # the median of the calls after it
    result: Any


class Row(NamedTuple):
    case: str
    ours: Timing | None
    peer: str = ""
    theirs: Timing | None = None
    note: str = ""

    def __str__(self) -> str:
        ours = f"{self.ours.typical:.3f} ({self.ours.first:.3f})" if self.ours else ""
        theirs = f"{self.theirs.typical:.3f}" if self.theirs else ""
        lead = self.theirs.typical / self.ours.typical if self.ours and self.theirs else 0
        ratio = f"{lead:.{1 if lead >= 0.1 else 3}f}x" if lead else ""
        return f"| {' | '.join([self.case, ours, self.peer, theirs, ratio, self.note])} |"


def heading(device: str) -> str:
    """The machine and the versions, and the head of the table."""
    machine = torch.cuda.get_device_name(device) if "cuda" in device else platform.machine()
    installed = {one.name.lower(): one.version for one in distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    columns = "| case | seconds (first call) | peer | its seconds | ratio | note |"
    return f"{machine}, {torch.get_num_threads()} threads; {versions}\n\n{columns}\n{'| --- ' * 6}|"


def timed(call: Callable[[], Any], repeats: int) -> Timing:
    seconds = []
    time.sleep(0.2)  # let the threads of the last library stop spinning
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = call()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return Timing(seconds[0], median(seconds[1:] or seconds), result)


def peak_memory(call: Callable[[], Any]) -> str:
    """The peak resident size of a new process that makes this call, the import of torch included."""
    if sys.platform != "linux":
        return "memory not measured"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return f"peak {pool.submit(_peak_after, call).result():.2f} GiB"


def _peak_after(call: Callable[[], Any]) -> float:
    call()
    status = Path("/proc/self/status").read_text()  # getrusage would count the parent's peak too
    return int(status.split("VmHWM:")[1].split()[0]) / 2**20
