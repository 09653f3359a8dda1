"""What every map shares: its state, its checks, and its use once fitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from .. import checks
from ..lattice import Lattice
from ..ops.runtime import full_precision
from ..samples import ArrayLike, Random, Samples, as_numbers
from ..state import Fitted, empty
from .training import Callback, Rule, train


class Quantized(NamedTuple):
    """What calling a map returns."""

    quantized: Tensor  # (*, D): each input's winning unit, with the input's gradient
    index: Tensor  # type: ignore[assignment]  # (*,): that unit's number


class Map(Fitted, ABC):
    """A self-organizing map. A subclass supplies a search, which is its geometry, and a rule.

    Attributes:
        weight: The units, `(K, D)`, numbered `row * columns + column`.
        lattice: Where they live.
    """

    weight: Tensor

    def __init__(self, lattice: Lattice, epochs: int, seed: int | None) -> None:
        super().__init__(weight=empty(len(lattice), 0))
        self.lattice = lattice
        self.epochs = checks.count("epochs", epochs, minimum=0)
        self.seed = None if seed is None else checks.count("seed", seed, minimum=0)

    @abstractmethod
    def _prepare(self, data: Samples, random: Random) -> Rule:
        """Fit the geometry to `data`, and start a run of the rule."""

    @abstractmethod
    def _search(self) -> Callable[[Tensor], Tensor]:
        """A function that finds the winners of `(N, D)` rows among the units as they stand."""

    @torch.no_grad()
    @full_precision()
    def fit(
        self,
        x: ArrayLike,
        sample_weight: ArrayLike | None = None,
        callbacks: Iterable[Callback] | None = None,
    ) -> Self:
        """Train from the start.

        Args:
            x: `(N, D)`: a tensor on any device, an array, a memory map, a list or a data frame.
            sample_weight: `(N,)`, non-negative. A row of twice the weight is twice as likely to be drawn.
            callbacks: What watches the run, such as a `TensorBoardLogger`.
        """
        data = Samples.for_fit(x, self.weight, sample_weight)
        train(self, self._prepare(data, Random(self.seed, self.device)), data, list(callbacks or ()))
        return self

    @torch.no_grad()
    @full_precision()
    def predict(self, x: ArrayLike) -> Tensor:
        """The winning unit of each row of `x` `(*, D)`, as `(*,)` int64."""
        self._require_fit(self.weight)
        return Samples(x, self.weight, features=self.weight.shape[1]).map(self._search(), torch.int64)

    def fit_predict(
        self,
        x: ArrayLike,
        sample_weight: ArrayLike | None = None,
        callbacks: Iterable[Callback] | None = None,
    ) -> Tensor:
        """`fit`, then `predict` on the same rows."""
        return self.fit(x, sample_weight, callbacks).predict(x)

    def forward(self, x: ArrayLike) -> Quantized:
        """Replace each row of `x` `(*, D)` by its winner. The gradient passes straight through."""
        index = self.predict(x)
        quantized = self.weight[index]
        if isinstance(x, Tensor) and x.is_floating_point():
            x = x.to(self.device)
            quantized = quantized.to(x.dtype) + (x - x.detach())
        return Quantized(quantized, index)

    def settings(self) -> dict[str, Any]:
        """The settings by name, as plain values."""
        lattice = self.lattice
        shape = lattice.columns if lattice.rows == 1 else (lattice.rows, lattice.columns)
        layout = {"shape": shape, "topology": lattice.topology, "periodic": lattice.periodic}
        return layout | {"epochs": self.epochs, "seed": self.seed}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.settings().items() if value is not None)

    def _given_start(self, init: ArrayLike, data: Samples) -> Tensor:
        """Check a start that the user gave, `(K, D)` or `(rows, columns, D)`, and copy it."""
        lattice = self.lattice
        expected = [(len(lattice), data.features), (lattice.rows, lattice.columns, data.features)]
        if (shape := tuple(as_numbers("init", init).shape)) not in expected:
            raise ValueError(f"init must have shape {expected[0]}, a row for each unit, got {shape}")
        like = self.weight.new_empty(0, dtype=data.dtype)
        return Samples(init, like, features=data.features, name="init").whole()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        units = len(state_dict.get(prefix + "weight", self.weight))
        if units != len(self.lattice):
            raise RuntimeError(f"this map has {len(self.lattice)} units, but the saved one has {units}")
        super()._load_from_state_dict(state_dict, prefix, *args)
