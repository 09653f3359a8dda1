"""Helpers that several test files share."""

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn.functional import interpolate
from torch.utils._python_dispatch import TorchDispatchMode

from torchgeosom import Lattice, Map, geometry, rules
from torchgeosom.data.coreset import Coreset
from torchgeosom.data.sampling import subsample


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


def side_of(x):
    """Side data from which its row can be told."""
    return {"double": 2 * x[:, 0], "pair": torch.cat([-x, x + 1], 1)}


class ChecksSideData(rules.Rule):
    """Asserts that each way of reading rows brings their side data. Its unit counts the rows that it read."""

    def start(self, som, data, random):
        som.weight = torch.zeros(1, 1)
        coreset = Coreset(data, som.geometry.project, 500, random.fork("pool"))
        for rows in data, subsample(data, 100, random), coreset.draw(50, random).rows:
            for part, x in rows:
                side, expected = rows.side_of(part), side_of(x)
                assert torch.equal(side["double"][:, 0], expected["double"])
                assert torch.equal(side["pair"], expected["pair"])
                som.weight += len(x) * (rows is data)
        data.group.all_reduce(som.weight)
        return lambda epoch: None


def checking_map():
    return Map(Lattice(1), geometry.Euclidean(), ChecksSideData(epochs=1))
