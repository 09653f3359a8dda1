"""Units that are linked in any way."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from ..ops import floyd_warshall
from .grid import Lattice


@dataclass(frozen=True, init=False, repr=False)
class Network(Lattice):
    """A lattice whose neighbours are given, and whose distances count links. It is drawn as one row.

    Args:
        count: The number of units.
        links: `(E, 2)`: each pair of neighbours once, sorted, with the lower unit first.

    Example:
        >>> star = Network(4, torch.tensor([[0, 1], [0, 2], [0, 3]]))
        >>> star.distances(torch.tensor(1)).tolist()
        [1.0, 0.0, 2.0, 2.0]
    """

    pairs: tuple[int, ...]  # each link as `lower * count + higher`

    def __init__(self, count: int, links: Tensor) -> None:
        super().__init__(count)
        self.__dict__.update(pairs=tuple((links[:, 0] * count + links[:, 1]).tolist()))

    def __repr__(self) -> str:
        return f"Network({len(self)} units, {len(self.pairs)} links)"

    def touching(self, a: Tensor, b: Tensor, diagonal: bool = False) -> Tensor:
        return torch.isin(a.minimum(b) * len(self) + a.maximum(b), self._pairs(a.device))

    def links(self, device: torch.device) -> Tensor:
        pairs = self._pairs(device)
        return torch.stack([pairs // len(self), pairs % len(self)], 1)

    def codes(self, device: torch.device) -> tuple[Tensor, Tensor]:
        units = torch.arange(len(self), device=device)
        return units * len(self), -units

    def smooth(self, values: Tensor, sigma: float) -> Tensor:
        return self.profile(sigma, values).view(len(self), -1) @ values

    def _lengths(self, device: torch.device) -> Tensor:
        return _hops(self, device)

    def _pairs(self, device: torch.device) -> Tensor:
        return torch.tensor(self.pairs, dtype=torch.int64, device=device)


@lru_cache(maxsize=1)
@torch.inference_mode(False)
def _hops(network: Network, device: torch.device) -> Tensor:
    steps = torch.full((len(network),) * 2, torch.inf, dtype=torch.float32, device=device)
    steps.view(-1).index_fill_(0, network._pairs(device), 1)
    return floyd_warshall(steps.minimum(steps.T)).flatten()
