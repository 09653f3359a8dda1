"""Randomness that leaves the global generator alone."""

import copy
import secrets
import zlib

import torch
from torch import Tensor

from .. import checks
from ..ops.runtime import widen
from ..ops.sums.cells import cumsum
from ..ops.sync import CPU, to_device


def resolve_seed(seed: int | None) -> int:
    """`seed` reduced to int64, or a new one for None."""
    seed = checks.seed(seed)
    return secrets.randbits(63) if seed is None else seed % 2**63


class Random:
    """A local source of randomness. It draws on the CPU, so a seed means the same on every device."""

    def __init__(self, seed: int | None, device: torch.device) -> None:
        self._seed = resolve_seed(seed)
        self._generator = torch.Generator("cpu").manual_seed(self._seed)
        self.device = device

    def fork(self, key: int | str) -> "Random":
        """An independent source that depends on the seed and `key` alone, so a resumed run draws the same."""
        return Random(zlib.crc32(f"{self._seed} {key}".encode()), self.device)

    def on_cpu(self) -> "Random":
        """This same source, with its draws left on the CPU."""
        view = copy.copy(self)
        view.device = CPU
        return view

    def seed(self) -> int:
        """A seed for another source."""
        return int(torch.randint(2**62, (), generator=self._generator, device="cpu"))

    def uniform(self, *shape: int) -> Tensor:
        """float64 in [0, 1)."""
        return to_device(
            torch.rand(shape, generator=self._generator, dtype=torch.float64, device=CPU), self.device
        )

    def stratified(self, *shape: int) -> Tensor:
        """As `uniform`, but stratified: of n values along the last axis, the i-th is in [i/n, (i+1)/n)."""
        return (self.uniform(*shape) + torch.arange(shape[-1], device=self.device)) / shape[-1]

    def exponential(self, count: int) -> Tensor:
        """Exponential variates. Divided by weights and sorted, they give a sample without replacement."""
        return -(-self.uniform(count)).log1p().clamp(max=-1e-12)

    def normal(self, *shape: int, dtype: torch.dtype) -> Tensor:
        return to_device(torch.randn(shape, generator=self._generator, dtype=dtype, device=CPU), self.device)

    def permutation(self, count: int) -> Tensor:
        return to_device(torch.randperm(count, generator=self._generator, device=CPU), self.device)

    def choice(self, weight: Tensor, count: int) -> Tensor:
        """Draw `(*, count)` indices in proportion to `weight` `(*, N)`, with replacement, ascending."""
        return quantile_indices(weight, self.stratified(*weight.shape[:-1], count))


def quantile_indices(weight: Tensor, marks: Tensor) -> Tensor:
    """The indices at which the cumulative share of `weight` `(*, N)` passes `marks` `(*, M)` in [0, 1)."""
    total = cumsum(widen(weight))
    return torch.searchsorted(total, marks * total[..., -1:], right=True).clamp_(max=weight.shape[-1] - 1)
