"""The data boundary: rows of any array type, checked and streamed to a device in chunks."""

import math
import secrets
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import checks
from .ops.runtime import chunks

ArrayLike = Any  # a tensor, or whatever `numpy.asarray` takes: arrays, memory maps, lists, data frames


class Random:
    """A local source of randomness. It draws on the CPU, so a seed means the same on every device."""

    def __init__(self, seed: int | None, device: torch.device) -> None:
        seed = secrets.randbits(63) if seed is None else checks.count("seed", seed, minimum=0)
        self._generator = torch.Generator("cpu").manual_seed(seed % 2**64)
        self.device = device

    def seed(self) -> int:
        """A seed for another source."""
        return int(torch.randint(2**62, (), generator=self._generator, device="cpu"))

    def uniform(self, *shape: int) -> Tensor:
        """float64 in [0, 1)."""
        return torch.rand(shape, generator=self._generator, dtype=torch.float64, device="cpu").to(self.device)

    def strata(self, *shape: int) -> Tensor:
        """As `uniform`, with one value from each equal part of [0, 1) in a row, so that draws vary less."""
        return (self.uniform(*shape) + torch.arange(shape[-1], device=self.device)) / shape[-1]

    def exponential(self, count: int) -> Tensor:
        """Waiting times of rate 1. Divided by weights and sorted, they give a draw without replacement."""
        return -(-self.uniform(count)).log1p().clamp(max=-1e-12)

    def normal(self, *shape: int, dtype: torch.dtype) -> Tensor:
        return torch.randn(shape, generator=self._generator, dtype=dtype, device="cpu").to(self.device)

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self._generator, device="cpu").to(self.device)

    def choice(self, weight: Tensor, count: int) -> Tensor:
        """Draw `(*, count)` indices in proportion to `weight` `(*, N)`, with replacement, in rising order."""
        total = weight.double().cumsum(-1)
        at = self.strata(*weight.shape[:-1], count)
        return torch.searchsorted(total, at * total[..., -1:], right=True).clamp_(max=weight.shape[-1] - 1)


class Samples:
    """`(N, D)` rows that stay where the caller keeps them, and are read in the dtype and device of `like`.

    Args:
        x: The rows. They are never changed.
        like: A buffer of the model that reads them.
        weight: One non-negative weight a row, or None for equal weights.
        features: The D that a fitted model expects. With it, `x` may have any leading shape.
        name: What error messages call the rows.
    """

    def __init__(
        self,
        x: ArrayLike,
        like: Tensor,
        weight: ArrayLike | None = None,
        features: int | None = None,
        name: str = "x",
    ) -> None:
        array = as_numbers(name, x)
        shape = tuple(array.shape)
        if features is None and (len(shape) != 2 or 0 in shape):
            raise ValueError(
                f"{name} must have shape (N, D) with at least one row and one column, got {shape}"
            )
        if features is not None and shape[-1:] != (features,):
            raise ValueError(f"{name} must have shape (*, {features}), as in fit, got {shape}")
        self._rows = array.reshape(math.prod(shape[:-1]), shape[-1])
        self._name = name
        self.leading_shape, self.features = shape[:-1], shape[-1]
        self.dtype, self.device = like.dtype, like.device
        self.weight = None if weight is None else self._checked_weight(weight)

    @classmethod
    def for_fit(cls, x: ArrayLike, like: Tensor, weight: ArrayLike | None) -> "Samples":
        """Check every row now, so that bad data is refused before a model changes.

        The dtype becomes float64 for data that float32 would flatten, such as timestamps, or whose squares
        it could not hold.
        """
        samples = cls(x, like, weight)
        precise = samples._rows.itemsize > 4
        samples.dtype = torch.float64 if precise else like.dtype
        size = max(float(chunk.abs().amax()) for _, chunk in samples)
        probe = samples.take(torch.arange(0, len(samples), -(-len(samples) // 1024), device=samples.device))
        spread = float((probe - probe[0]).abs().amax())
        flattened = precise and 0 < spread < 1e-4 * float(probe[0].abs().amax())
        samples.dtype = torch.float64 if flattened or size > 1e12 or 0 < size < 1e-12 else like.dtype
        return samples

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield the rows in chunks, each with its place, and refuse any that is not finite."""
        for rows in chunks(len(self), self.features, self.device):
            chunk = to_tensor(self._rows[rows], self.dtype, self.device)
            if not chunk.sum().isfinite():  # a cheap sign, which an overflow gives too
                for row, column in (~chunk.isfinite()).nonzero()[:1].tolist():
                    row, value = rows.start + row, self._rows[rows.start + row, column].item()
                    raise ValueError(f"{self._name} must be finite in {self.dtype}, got {value} in row {row}")
            yield rows, chunk

    def map(self, function: Callable[[Tensor], Tensor], dtype: torch.dtype) -> Tensor:
        """Apply `function`, which gives one value a row, chunk by chunk."""
        out = torch.empty(len(self), dtype=dtype, device=self.device)
        for rows, chunk in self:
            out[rows] = function(chunk)
        return out.view(self.leading_shape)

    def whole(self) -> Tensor:
        """A copy of all the rows."""
        out = torch.empty(len(self), self.features, dtype=self.dtype, device=self.device)
        for rows, chunk in self:
            out[rows] = chunk
        return out

    def take(self, index: Tensor) -> Tensor:
        """The rows at `index`."""
        rows = self._rows
        picked = rows[index.to(rows.device)] if isinstance(rows, Tensor) else rows[index.cpu().numpy()]
        return to_tensor(picked, self.dtype, self.device)

    def draw(self, count: int, random: Random) -> Tensor:
        """`count` rows at random, in proportion to their weights and in the order that they stand in."""
        if self.weight is None:
            return self.take((random.strata(count) * len(self)).long().clamp_(max=len(self) - 1))
        return self.take(random.choice(self.weight, count))

    def subset(self, count: int, random: Random) -> tuple[Tensor, Tensor]:
        """At most `count` rows, with positive weights of sum 1, that stand for the whole."""
        if self.weight is None and len(self) <= count:
            x = self.whole()
        elif self.weight is not None and self.weight.count_nonzero() <= count:
            index = self.weight.nonzero()[:, 0]
            return self.take(index), (self.weight[index] / self.weight.sum()).to(self.dtype)
        else:
            x = self.draw(count, random)
        return x, x.new_full((len(x),), 1 / len(x))

    def _checked_weight(self, weight: ArrayLike) -> Tensor:
        weight = to_tensor(as_numbers("sample_weight", weight), torch.float64, self.device)
        if weight.shape != (len(self),):
            raise ValueError(f"sample_weight must have shape ({len(self)},), got {tuple(weight.shape)}")
        low, high = map(float, weight.aminmax())
        if not (low >= 0 and 0 < high < torch.inf):
            raise ValueError(
                f"sample_weight must be finite, non-negative and not all zero, got {low} to {high}"
            )
        return weight / high


def as_numbers(name: str, x: ArrayLike) -> Tensor | np.ndarray[Any, Any]:
    """`x` as a tensor or an array of real numbers, copied only if it is neither."""
    array = x.detach() if isinstance(x, Tensor) else np.asarray(x)
    if isinstance(array, np.ndarray) and array.dtype == object:  # a data frame of mixed column types
        try:
            return array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must hold real numbers: {error}") from None
    if array.is_complex() if isinstance(array, Tensor) else array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got {array.dtype}")
    return array


def to_tensor(array: Tensor | np.ndarray[Any, Any], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Convert and move. An array is copied, since torch takes no read-only or reversed one."""
    if isinstance(array, np.ndarray):
        array = torch.from_numpy(np.array(array, dtype=array.dtype.newbyteorder("="), order="C"))
    return array.to(device, dtype)
