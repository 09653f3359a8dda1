"""Helpers that avoid host-device synchronization.

On a CPU, reading a mask is free and lets the caller skip work. On a GPU it would synchronize, so these
functions give a conservative answer instead, and the caller masks the extra results.
"""

from collections import deque
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .runtime import has_float64, widen

CPU = torch.device("cpu")

_LARGE_BYTES = 1 << 24  # at most two copies of this many bytes are in flight, which bounds pinned memory
_in_flight: deque[Any] = deque(maxlen=2)  # their CUDA events


def any_without_sync(mask: Tensor) -> bool:
    """False only if `mask` is known to be all False. Always True on a GPU."""
    return not mask.is_cpu or bool(mask.any() if mask.ndim else mask)


def number_without_sync(scalar: Tensor) -> Any:
    """A float on a CPU, where arithmetic on it is many times faster; on a GPU, a float64 tensor."""
    return float(scalar) if scalar.is_cpu else widen(scalar)


def nonzero_without_sync(mask: Tensor) -> Tensor:
    """Indices that include every True entry of `mask` `(N,)`: exactly those on a CPU, and all on a GPU."""
    return mask.nonzero()[:, 0] if mask.is_cpu else torch.arange(len(mask), device=mask.device)


@cache
def constant(values: tuple[Any, ...], device: torch.device) -> Tensor:
    """A small float32 table, copied once to each device. It is shared, so it must not be changed."""
    with torch.inference_mode(False):
        return to_device(torch.tensor(values, dtype=torch.float32, device=CPU), device)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`, as float32 if need be. A copy to CUDA is asynchronous, through pinned memory."""
    if tensor.dtype == torch.float64 and not has_float64(device):
        tensor = tensor.float()
    if not (device.type == "cuda" and tensor.is_cpu):
        return tensor.to(device)
    if (large := tensor.nbytes >= _LARGE_BYTES) and len(_in_flight) == 2:
        _in_flight[0].synchronize()
    # Always stage a copy: the caller may overwrite its tensor before the GPU has read it.
    staged = torch.empty(tensor.shape, dtype=tensor.dtype, device=CPU, pin_memory=True).copy_(tensor)
    sent = staged.to(device, non_blocking=True)
    if large:
        _in_flight.append(torch.cuda.current_stream(device).record_event())
    return sent
