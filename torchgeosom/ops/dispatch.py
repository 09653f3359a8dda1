"""Dispatch between a Triton kernel and its torch implementation."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import torch
from torch import Tensor


@dataclass
class KernelDispatch:
    """A kernel for float32 CUDA tensors, validated against the torch version on first use on each device.

    Args:
        module: The kernel's module in this package. It is imported lazily, since it imports Triton.
        name: The function in that module.
        agrees: Given the function and a device, whether its results match the torch version's.
    """

    module: str
    name: str
    agrees: Callable[[Callable[..., Any], torch.device], bool]
    _tried: dict[torch.device, Callable[..., Any] | None] = field(default_factory=dict)

    def kernel_for(self, *tensors: Tensor) -> Callable[..., Any] | None:
        """The kernel, or None if the torch version must handle these tensors."""
        if not all(x.is_cuda and x.dtype == torch.float32 and x.numel() for x in tensors):
            return None
        return self.checked(tensors[0].device)

    def checked(self, device: torch.device) -> Callable[..., Any] | None:
        if device not in self._tried:
            self._tried[device] = None  # so that the check's own calls use the torch version
            try:
                kernel = getattr(import_module(f"{__package__}.{self.module}"), self.name)
                problem = None if self.agrees(kernel, device) else "it disagrees with the torch version"
            except Exception as error:  # no Triton, no compiler, or a GPU that is too old
                problem = f"{type(error).__name__}: {error}"
            if problem:
                warnings.warn(
                    f"the {self.name} kernel is off, and slower torch code runs: {problem}", stacklevel=1
                )
            else:
                self._tried[device] = kernel
        return self._tried[device]


def integer_matrix(rows: int, columns: int, device: torch.device) -> Tensor:
    """A fixed, irregular float32 table with many ties, on which both versions are exact."""
    return (torch.arange(rows * columns, device=device).square() % 1009 % 13).float().view(rows, columns)
