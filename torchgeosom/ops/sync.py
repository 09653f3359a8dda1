"""Ways for a step not to wait for a GPU.

Looking at a result costs a CPU nothing, and lets it skip work. A GPU would have to finish its queue first, so
it does the work anyway, and masks what was not wanted. One piece of code serves both through these.
"""

from collections import deque
from typing import Any

import torch
from torch import Tensor

CPU = torch.device("cpu")

_LARGE = 1 << 24
_on_their_way: deque[Any] = deque(maxlen=2)  # the events that end the latest large copies


def any_without_sync(mask: Tensor) -> bool:
    """False if `mask` is known to hold nowhere."""
    return not mask.is_cpu or bool(mask.any() if mask.ndim else mask)


def nonzero_without_sync(mask: Tensor, at_most: int | None = None) -> Tensor:
    """The places where `mask` `(N,)` perhaps holds, given that it holds in `at_most` of them."""
    if mask.is_cpu:
        return mask.nonzero()[:, 0]
    if at_most is None:
        return torch.arange(len(mask), device=mask.device)
    return mask.byte().argsort(descending=True, stable=True)[:at_most]


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`. To a GPU it goes through pinned memory, while the host goes on."""
    if not (device.type == "cuda" and tensor.is_cpu):
        return tensor.to(device)
    if (large := tensor.nbytes >= _LARGE) and len(_on_their_way) == 2:
        _on_their_way[0].synchronize()  # or a host that runs ahead would pin all of the data
    # Always a copy: the caller may refill its own tensor before the card has read it.
    staged = torch.empty(tensor.shape, dtype=tensor.dtype, device=CPU, pin_memory=True).copy_(tensor)
    sent = staged.to(device, non_blocking=True)
    if large:
        _on_their_way.append(torch.cuda.current_stream(device).record_event())
    return sent
