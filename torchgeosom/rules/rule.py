"""What the training loop asks of an update rule."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from ..data.randomness import Random
from ..data.samples import Samples
from ..geometry.flat import Euclidean
from ..lattice import Lattice


class Epoch(NamedTuple):
    """What one epoch of a rule gives. The loop reads any tensors, so that no epoch waits for them."""

    converged: bool | Tensor
    scalars: Mapping[str, float | Tensor]  # by-products, such as sigma: nothing is computed for their sake


class Rule(Protocol):
    """One run of an update rule. It holds whatever training needs and a fitted map does not.

    A rule that carries more than its units from epoch to epoch also has a `memory`: a dict of tensors, which
    the map keeps in buffers of those names, and fills in again when a run goes on.
    """

    @property
    def weight(self) -> Tensor:
        """The units as they stand, `(K, D)`."""

    def step(self, epoch: int) -> Epoch:
        """Run the epoch with this index, counted from 0."""


def memory_of(rule: Rule) -> Mapping[str, Tensor]:
    return getattr(rule, "memory", {})


@dataclass
class KohonenRule:
    """What the batch and the online rule of a flat map are both given."""

    lattice: Lattice
    metric: Euclidean
    data: Samples
    weight: Tensor
    sigma: tuple[float, float]
    epochs: int
    random: Random
