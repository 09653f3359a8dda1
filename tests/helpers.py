"""Helpers that several test files share."""

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn.functional import interpolate
from torch.utils._python_dispatch import TorchDispatchMode


class LargestTensor(TorchDispatchMode):
    """The size of the largest tensor that is made, as against viewed."""

    numel = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and not function.is_view:
            self.numel = max(self.numel, result.numel())
        return result


def events(folder):
    return EventAccumulator(str(folder), size_guidance={"images": 0}).Reload()


def ramp(first, last, height=32, width=256):
    ends = torch.tensor([first, last]).T[:, None].float()
    return interpolate(ends, width, mode="linear", align_corners=True).round().byte().repeat(1, height, 1)


def soft_disc(size=48):
    radius = (torch.cartesian_prod(*[torch.linspace(-1, 1, size)] * 2).norm(dim=1)).view(1, size, size)
    return torch.cat(
        [ramp((250, 0, 0), (0, 90, 250), size, size), ((0.9 - radius) * 600).clamp(0, 255).byte()]
    )
