"""How tensor work is run: in chunks of bounded size, and in full precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def chunks(rows: int, width: int, device: torch.device) -> Iterator[slice]:
    """Cut `rows` into slices whose temporaries, `width` numbers a row, stay within a fixed budget.

    On a CPU the budget keeps a temporary in cache. On a GPU it is large enough to fill the card.
    Write a loop's results into a tensor made beforehand: small ones that pile up between the temporaries
    fragment the heap, and the process then grows as if nothing were chunked.
    """
    budget = 1 << (20 if device.type == "cpu" else 26)
    step = max(1, budget // max(1, width))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """float64 stays; integers and half precision are computed in float32."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def product_dtype(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """The dtype for a product whose terms cancel: float64 if the caller lets float32 products drop digits."""
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return torch.float64 if backend.matmul.fp32_precision in ("tf32", "bf16") else working_dtype(dtype)


def widen(x: Tensor) -> Tensor:
    """`x` without its gradient, in its working dtype."""
    return x.detach().to(working_dtype(x.dtype))


@contextmanager
def full_precision() -> Iterator[None]:
    """Switch autocast off. Works as a decorator too."""
    with torch.autocast("cpu", enabled=False):
        if torch.is_autocast_enabled("cuda"):
            with torch.autocast("cuda", enabled=False):
                yield
        else:
            yield
