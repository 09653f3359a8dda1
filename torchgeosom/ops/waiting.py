"""Ways for a step not to wait for a GPU.

Looking at a result costs a CPU nothing, and lets it skip work. A GPU would have to finish its queue first, so
it does the work anyway, and masks what was not wanted. One piece of code serves both through these.
"""

import torch
from torch import Tensor

HOST = torch.device("cpu")


def perhaps(mask: Tensor) -> bool:
    """False if `mask` is known to hold nowhere."""
    return not mask.is_cpu or bool(mask.any() if mask.ndim else mask)


def candidates(mask: Tensor, at_most: int | None = None) -> Tensor:
    """The places where `mask` `(N,)` perhaps holds, given that it holds in `at_most` of them."""
    if mask.is_cpu:
        return mask.nonzero()[:, 0]
    if at_most is None:
        return torch.arange(len(mask), device=mask.device)
    return mask.byte().argsort(descending=True, stable=True)[:at_most]


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`. To a GPU it goes through pinned memory, while the host goes on."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
