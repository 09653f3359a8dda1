"""The choice between a Triton kernel and its torch form."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import torch
from torch import Tensor


@dataclass
class KernelDispatch:
    """A kernel for float32 CUDA tensors, which is tried against its torch form on first use on each device.

    Args:
        module: Its module in this package. Importing that imports Triton.
        name: Its function there.
        agrees: Given the function and a device, whether it gives the torch form's results.
    """

    module: str
    name: str
    agrees: Callable[[Callable[..., Any], torch.device], bool]
    _tried: dict[torch.device, Callable[..., Any] | None] = field(default_factory=dict)

    def kernel_for(self, *tensors: Tensor) -> Callable[..., Any] | None:
        """The kernel, if it should run on these."""
        if not all(one.is_cuda and one.dtype == torch.float32 and one.numel() for one in tensors):
            return None
        return self.checked(tensors[0].device)

    def checked(self, device: torch.device) -> Callable[..., Any] | None:
        if device not in self._tried:
            self._tried[device] = None  # so that the check's own calls take the torch form
            try:
                kernel = getattr(import_module(f"{__package__}.{self.module}"), self.name)
                fault = None if self.agrees(kernel, device) else "it disagrees with the torch form"
            except Exception as error:  # no Triton, no compiler, or a card that is too old
                fault = f"{type(error).__name__}: {error}"
            if fault:
                warnings.warn(
                    f"the {self.name} kernel is off, and slower torch code runs: {fault}", stacklevel=1
                )
            else:
                self._tried[device] = kernel
        return self._tried[device]


def integer_matrix(rows: int, columns: int, device: torch.device) -> Tensor:
    """A fixed, irregular float32 table with many ties, on which both forms are exact."""
    return (torch.arange(rows * columns, device=device).square() % 1009 % 13).float().view(rows, columns)
