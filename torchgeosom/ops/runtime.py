"""How tensor work is run: in chunks of bounded size, and in full precision."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

P = ParamSpec("P")
R = TypeVar("R")

NARROW = 16  # with fewer columns than this, torch is quicker down the columns than along the rows


def chunk_budget(device: torch.device) -> int:
    """The numbers in a temporary: few enough for a CPU's cache, and many enough to fill a GPU."""
    return 1 << (20 if device.type == "cpu" else 26)


def chunks(rows: int, width: int, device: torch.device) -> Iterator[slice]:
    """Cut `rows` into slices whose temporaries, `width` numbers a row, stay within the budget.

    Write a loop's results into a tensor made beforehand: small ones that pile up between the temporaries
    fragment the heap, and the process then grows as if nothing were chunked.
    """
    step = max(1, chunk_budget(device) // max(1, width))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """float64 stays; integers and half precision are computed in float32."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def product_dtype(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """The dtype for a product whose terms cancel: float64 if the caller lets float32 products drop digits."""
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return torch.float64 if backend.matmul.fp32_precision in ("tf32", "bf16") else working_dtype(dtype)


def to_working_dtype(x: Tensor) -> Tensor:
    """`x` without its gradient, in its working dtype."""
    return x.detach().to(working_dtype(x.dtype))


@contextmanager
def no_autocast() -> Iterator[None]:
    with ExitStack() as stack:
        for device in "cpu", "cuda":
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        yield


def no_autocast_no_compile(function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` without autocast, and keep `torch.compile` out of its chunked, in-place work."""
    uncompiled: list[Callable[P, R]] = []

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        if not uncompiled and "torch._dynamo" in sys.modules:  # which is slow to import, and else idle
            uncompiled.append(torch.compiler.disable(function))
        with no_autocast():
            return (uncompiled or [function])[0](*args, **kwargs)

    return wrapper
