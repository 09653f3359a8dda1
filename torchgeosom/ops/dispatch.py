"""Dispatch between a Triton kernel and its torch form."""

import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

Kernel = Callable[..., Tensor]
Variant = tuple[Hashable, ...]  # the settings for which Triton compiles separate code, such as the row width

_reported: set[str] = set()  # the kernels and the problems that a warning has named


class KernelWarning(UserWarning):
    """A Triton kernel cannot be used, so its slower torch form runs."""


@dataclass
class KernelDispatch:
    """Runs a Triton kernel, once the variant in use has matched the torch form on that device.

    A variant that disagrees, or that fails to build or to launch, is switched off with one warning.

    Args:
        module: The kernel's module in this package. It is imported on first use, since it imports Triton.
        name: The function in that module.
        agrees: `agrees(kernel, device, *variant)` tells whether the kernel matches the torch form on a small
            example. It runs the torch form on the CPU, where no kernel is dispatched to.
    """

    module: str
    name: str
    agrees: Callable[..., bool]
    _kernels: dict[tuple[torch.device, Variant], Kernel | None] = field(default_factory=dict)

    def run(self, device: torch.device, variant: Variant, *arguments: Any) -> Tensor | None:
        """The kernel's result, or None if the caller must run the torch form."""
        try:
            kernel = self.checked(device, variant)
            return kernel(*arguments) if kernel else None
        except torch.OutOfMemoryError:
            raise  # The kernel is sound, and its torch form needs more memory still.
        except Exception as error:  # There is no Triton, no C compiler, or no support for this GPU.
            self._switch_off(device, variant, f"{type(error).__name__}: {error}")
            return None

    def checked(self, device: torch.device, variant: Variant) -> Kernel | None:
        """The kernel, or None if this variant is off. The first call checks it, and raises if that fails."""
        if (device, variant) not in self._kernels:
            kernel = getattr(import_module(f"{__package__}.{self.module}"), self.name)
            with torch.device("cpu"):
                if not self.agrees(kernel, device, *variant):
                    raise RuntimeError(f"{self.name} disagrees with its torch form")
            self._kernels[device, variant] = kernel
        return self._kernels[device, variant]

    def _switch_off(self, device: torch.device, variant: Variant, problem: str) -> None:
        self._kernels[device, variant] = None
        if _reported.isdisjoint((self.name, problem)):
            _reported.update((self.name, problem))
            message = f"the {self.name} kernel is off, and slower torch code runs: {problem}"
            warnings.warn(message, KernelWarning, stacklevel=1)


def suits_kernel(*tensors: Tensor) -> bool:
    """Whether all are float32, on a CUDA device, and not empty."""
    return all(x.is_cuda and x.dtype == torch.float32 and x.numel() for x in tensors)


def integer_matrix(rows: int, columns: int) -> Tensor:
    """A fixed, irregular float32 table with many ties, on which rounding cannot affect a comparison."""
    return (torch.arange(rows * columns).square() % 1009 % 13).float().view(rows, columns)
