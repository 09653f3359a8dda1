"""The map behind `quantize`'s default method."""

from typing import Any, Self

from torch import Tensor

from ..data.randomness import Random
from ..data.samples import Samples
from ..geometry.flat import Euclidean
from ..lattice import Lattice
from ..rules.rule import Rule
from ..rules.splitting import EPOCHS, SplittingRule
from .base import Map


class PaletteSOM(Map):
    """`SplittingRule` for one set of weighted points, as a map that callbacks can watch."""

    def __init__(self, count: int, pinned: Tensor, robust: bool) -> None:
        super().__init__(Lattice(count), Euclidean(), EPOCHS, None, 0)
        self._settings = pinned, robust

    @classmethod
    def _unfitted(cls, state: dict[str, Any]) -> Self:
        """A checkpoint opens as the chain that it held."""
        return cls(len(state["weight"]), state["weight"][:0], robust=False)

    def _prepare(self, data: Samples, random: Random, start: Tensor | None) -> Rule:
        assert data.weight is not None
        points = data.whole()
        weight = (data.weight * data.weight_scale).to(points)
        return SplittingRule(points[None], weight[None], len(self.lattice), *self._settings)
