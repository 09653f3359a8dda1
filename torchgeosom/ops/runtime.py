"""How tensor work is run: in chunks of bounded size, and in full precision."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor

P = ParamSpec("P")
R = TypeVar("R")

NARROW = 16  # with fewer columns than this, a column-major layout vectorizes better
_HUGE_BYTES = 1 << 23


def chunk_budget(device: torch.device) -> int:
    """The maximum elements in a temporary: small enough for a CPU's cache, large enough to fill a GPU."""
    return 1 << (20 if device.type == "cpu" else 26)


def chunks(rows: int, width: int, device: torch.device) -> Iterator[slice]:
    """Split `rows` into slices whose temporaries, of `width` elements per row, stay within the budget.

    Write the loop's results into a preallocated tensor. Small results allocated between the temporaries
    fragment the heap, and memory use then grows as if nothing were chunked.
    """
    step = max(1, chunk_budget(device) // max(1, width))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def row_chunks(rows: int, features: int, device: torch.device) -> Iterator[slice]:
    """`chunks` for a search. It is slow on few rows, so on a CPU wide rows may exceed the budget fourfold."""
    width = min(features, max(128, features // 4)) if device.type == "cpu" else features
    return chunks(rows, max(4, width), device)


def empty_large(shape: int | tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """`torch.empty` for many megabytes. NumPy asks Linux for huge pages, which fault in much faster."""
    size = dtype.itemsize * (shape if isinstance(shape, int) else math.prod(shape))
    if device.type != "cpu" or size < _HUGE_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.empty(size, np.uint8)).view(dtype).view(shape)


def has_float64(device: torch.device) -> bool:
    """Whether the device supports float64. Apple's GPUs do not."""
    return device.type != "mps"


def wide_dtype(device: torch.device) -> torch.dtype:
    """The dtype for sums and for terms that cancel: float64, where the device has it."""
    return torch.float64 if has_float64(device) else torch.float32


def widen(x: Tensor) -> Tensor:
    return x.to(wide_dtype(x.device))


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """float64 stays; integers and half precision are computed in float32."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def product_dtype(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """The dtype for a matmul prone to cancellation: float64 if TF32 or BF16 matmuls are enabled."""
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return wide_dtype(device) if backend.matmul.fp32_precision in ("tf32", "bf16") else working_dtype(dtype)


def to_working_dtype(x: Tensor) -> Tensor:
    """`x` without its gradient, in its working dtype."""
    return x.detach().to(working_dtype(x.dtype))


def is_exporting() -> bool:
    """`torch.compiler.is_exporting`, which torch 2.11 takes to be True under `torch.compile` too."""
    return torch.compiler._is_exporting_flag


def no_autocast() -> AbstractContextManager[None]:
    enabled = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
    return _without_autocast(enabled) if enabled else nullcontext()


@contextmanager
def _without_autocast(devices: list[str]) -> Iterator[None]:
    with ExitStack() as stack:
        for device in devices:
            stack.enter_context(torch.autocast(device, enabled=False))
        yield


def no_autocast_no_compile(function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` without autocast, and keep `torch.compile` out of its chunked, in-place work."""
    uncompiled: Callable[P, R] | None = None

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        nonlocal uncompiled
        # Dynamo is slow to import, and nothing can be compiled without it.
        if uncompiled is None and "torch._dynamo" in sys.modules:
            uncompiled = torch.compiler.disable(function)
        with no_autocast():
            return (uncompiled or function)(*args, **kwargs)

    return wrapper
