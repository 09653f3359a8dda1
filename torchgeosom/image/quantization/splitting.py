"""Training a palette as a chain of units that grows by splitting, as in Linde, Buzo and Gray (1980)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...data.randomness import Random
from ...data.samples import Samples
from ...ops.runtime import product_dtype
from ...ops.search.scores import SLAB, as_slabs, nearest_in_slabs
from ...ops.sums.cells import plane_sums
from ...ops.sync import constant
from ...rules.base import MapState, Rule, Step

EPOCHS = 4
# The chain grows by this factor per round. It is under 2, so only the cells with larger errors split.
_GROWTH = 1.6
_OVERRELAXATION = 1.7  # overshooting the mean about halves the epochs that are needed
# The Gaussian neighbourhood of a chain of four units, with a sigma of 0.5.
_ORDERING = tuple(tuple(math.exp(-2 * (a - b) ** 2) for b in range(4)) for a in range(4))
_WEISZFELD_FLOOR = 0.5  # bounds the weight of a point that is very near its unit


@dataclass(kw_only=True)
class Splitting(Rule):
    """The update rule of a single map that trains as `SplittingChains` do, and takes their settings."""

    epochs: int = EPOCHS
    pinned: Sequence[Sequence[float]] = ()
    robust: bool = False

    def start(self, som: MapState, data: Samples, random: Random) -> Step:
        rows = data.whole()
        weight = torch.ones_like(rows[:, 0]) if data.weight is None else data.weight * data.weight_scale
        pinned = rows.new_tensor(self.pinned).view(-1, data.features)
        chains = SplittingChains(rows[None], weight.to(rows)[None], len(som.lattice), pinned, self.robust)
        som.weight = som.weight if som.fitted else chains.units[0]

        def step(epoch: int) -> None:
            chains.units = som.weight[None]
            chains.step(last=epoch == self.epochs - 1)
            som.weight = chains.units[0]

        return step


class SplittingChains:
    """Trains a chain of units for each of B sets of points, all in the same tensor operations.

    A chain of four is ordered by one batch step with a neighbourhood. It then grows to its length by
    splitting the cells with the largest errors, whose halves stay side by side in the chain. Each `step` is a
    Lloyd step that overshoots: `w += 1.7 (mean of the cell - w)`.

    Args:
        points: `(B, N, D)`, in few dimensions, within about 100 of the origin.
        weight: `(B, N)`. Zeros pad a set that has fewer points.
        count: The length of a chain.
        pinned: `(P, D)`: units that never move. They are the first P.
        robust: Minimize the sum of distances instead of their squares, by dividing each point's weight by
            its distance (Weiszfeld 1937).

    Attributes:
        units: `(B, count, D)`.
    """

    def __init__(self, points: Tensor, weight: Tensor, count: int, pinned: Tensor, robust: bool) -> None:
        self._robust, spare = robust, -points.shape[1] % (2 * SLAB)
        points, weight = pad(points, (0, 0, 0, spare)), pad(weight, (0, spare))
        planes = pad(points.mT, (0, 0, 0, 1), value=1)  # x, then 1
        slabs = as_slabs(planes).contiguous()
        self._slabs = slabs.to(product_dtype(slabs.dtype, slabs.device))
        self._planes, self._terms = planes[:, :-1], planes * weight[:, None]
        self._mass = self._terms[:, -1:]
        self._grow(points, pinned, count)
        self._pins = torch.arange(count, device=points.device)[:, None] < len(pinned)

    def _grow(self, points: Tensor, pinned: Tensor, count: int) -> None:
        sets, _, features = points.shape
        self.units = points.new_zeros(sets, 1, features)
        self._pins = torch.zeros(sets, 1, 1, dtype=torch.bool, device=points.device)
        if count - len(pinned) < 8:
            self._move(1)
        while self.units.shape[1] < min(4, (count - len(pinned)) // 4):
            self._split(2 * self.units.shape[1])
        if self.units.shape[1] == 4:
            self._move(1, ordering=True)
        self.units = torch.cat([pinned.expand(sets, -1, -1), self.units], 1)[:, :count]
        self._pins = pad(self._pins, (0, 0, len(pinned), 0), value=True)[:, :count]
        while (length := self.units.shape[1]) < count:
            stages = math.ceil(math.log(count / length, _GROWTH) - 0.01)
            self._split(max(length + 1, round(length * (count / length) ** (1 / max(1, stages)))))
            if self.units.shape[1] < count:
                self._move(_OVERRELAXATION)
        self.units = self.units.take_along_dim((~self._pins).argsort(dim=1, stable=True), 1)

    def step(self, last: bool) -> None:
        """One epoch. The last does not overshoot."""
        self._move(1 if last else _OVERRELAXATION, robust=self._robust)

    def _offsets(self, bmus: Tensor) -> Tensor:
        """Each point minus its best-matching unit (BMU), `(B, D, N)`."""
        return self._planes - self.units.mT.gather(2, bmus.expand_as(self._planes))

    def _sums(self, terms: Tensor, bmus: Tensor) -> Tensor:
        """`(B, F, N)` summed by cell, `(B, K, F)`."""
        return plane_sums(terms, bmus, self.units.shape[1]).mT

    def _move(self, relaxation: float, ordering: bool = False, robust: bool = False) -> None:
        bmus, terms = nearest_in_slabs(self.units, self._slabs), self._terms
        if robust:
            squares = self._offsets(bmus).square_().sum(1, keepdim=True)
            terms = terms / squares.add_(_WEISZFELD_FLOOR**2).sqrt_()
        sums = self._sums(terms, bmus)
        if ordering:
            sums = (constant(_ORDERING, sums.device)[:, :, None] * sums[:, None]).sum(2)
        means = sums[..., :-1] / sums[..., -1:]
        self.units = self.units.where(self._pins | means.isnan(), self.units.lerp(means, relaxation))

    def _split(self, count: int) -> None:
        """Lengthen the chains to `count`, moving the other units to their means on the way.

        A cell splits along its principal axis. With central moments m2 and m3 along that axis, the new units
        lie at `s ± sqrt(s^2 + 0.75 m2)` from its mean, where `s = m3 / (2 m2)`. With 1 for the 0.75, the two
        would match the cell's first three moments. So a small, remote group of points gets a unit to itself.
        """
        bmus, units = nearest_in_slabs(self.units, self._slabs), self.units
        sets, length, features = units.shape
        offsets = self._offsets(bmus)
        weighted = offsets * self._mass
        products = (weighted[:, :, None] * offsets[:, None]).flatten(1, 2)
        sums = self._sums(torch.cat([self._mass, weighted, products], 1), bmus)
        mass = sums[..., :1].clamp(min=1e-30)
        shift = (sums[..., 1 : 1 + features] / mass).masked_fill_(self._pins, 0)
        moments = (sums[..., 1 + features :] / mass).unflatten(2, (features, -1))
        covariance = moments - shift[..., None] * shift[:, :, None]
        axis, centres = _principal(covariance), units + shift
        ends = torch.cat([centres[:, :1], centres, centres[:, -1:]], 1)
        with_the_chain = (axis * (ends[:, 2:] - ends[:, :-2])).sum(2, keepdim=True) >= 0
        axis = axis.where(with_the_chain, -axis)

        frames = torch.cat([axis, (axis * shift).sum(2, keepdim=True)], 2).mT
        frames = frames.gather(2, bmus.expand(-1, features + 1, -1))
        along = (offsets * frames[:, :-1]).sum(1, keepdim=True).sub_(frames[:, -1:])
        squares = along.square().mul_(self._mass)
        gain, third = self._sums(torch.cat([squares, squares * along], 1), bmus).split(1, 2)
        skew = third / (2 * gain).clamp_(min=1e-30)
        half = (skew.square() + gain / mass * 0.75).sqrt_()
        # A pinned unit stays, and the new unit beside it goes to the side of the longer tail.
        far = centres.addcmul(skew + half.where(~self._pins, half.copysign(skew)), axis)
        pairs = torch.stack([centres.addcmul(skew - half, axis).where(~self._pins, units), far], 2)

        chosen = gain.argsort(dim=1, descending=True, stable=True)[:, : count - length]
        splits = torch.zeros_like(self._pins).scatter_(1, chosen, True)
        pairs = pairs.where(splits[..., None], centres[:, :, None])
        dropped = torch.cat([torch.zeros_like(splits), ~splits], 2).view(sets, -1, 1)
        kept = dropped.argsort(dim=1, stable=True)[:, :count]
        self.units = pairs.flatten(1, 2).take_along_dim(kept, 1)
        self._pins = pad(self._pins, (0, 1)).view(sets, -1, 1).gather(1, kept)


def _principal(covariance: Tensor) -> Tensor:
    """Approximate each small matrix's leading eigenvector by the longest column of its fourth power."""
    covariance = covariance / covariance.abs().amax((-2, -1), keepdim=True).clamp_(min=1e-30)
    for _ in range(2):
        covariance = covariance @ covariance
    longest = covariance.diagonal(dim1=-2, dim2=-1).argmax(-1)
    axis = covariance.gather(2, longest[..., None, None].expand(-1, -1, 1, covariance.shape[3]))[:, :, 0]
    return axis / torch.linalg.vector_norm(axis, dim=2, keepdim=True).clamp_(min=1e-30)
