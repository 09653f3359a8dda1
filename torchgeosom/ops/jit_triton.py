"""How the kernels are compiled."""

import inspect
from collections.abc import Callable
from typing import Any

import triton


def jit(aligned: tuple[str, ...] = ()) -> Callable[[Callable[..., None]], Any]:
    """`triton.jit` that compiles once for each set of constants and dtypes.

    Triton would otherwise compile again for a size of 1 or a multiple of 16, and for a pointer's alignment.
    The variant that was checked on first use would then not be the one that runs.

    Args:
        aligned: The pointers that the caller always aligns to 16 bytes, so that loads can be vectorized.
    """

    def compile_once(function: Callable[..., None]) -> Any:
        names = inspect.signature(function).parameters
        varying = [name for name in names if not name.isupper() and name not in aligned]
        return triton.jit(function, do_not_specialize=varying, do_not_specialize_on_alignment=varying)

    return compile_once
