"""What a map asks of its update rule."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from torch import Tensor

from .. import checks
from ..data.randomness import Random
from ..data.samples import Samples
from ..geometry import Geometry
from ..lattice import Lattice
from ..parts import Configurable
from .init import Init, initial_units


class MapState(Protocol):
    """A `Map` as a rule sees it. The rule assigns new tensors to the buffers, its own and the map's."""

    geometry: Geometry
    init: Init | None
    weight: Tensor

    def __getattr__(self, buffer: str) -> Any: ...

    def __setattr__(self, buffer: str, value: Any) -> None: ...

    @property
    def lattice(self) -> Lattice: ...

    @property
    def fitted(self) -> bool: ...


class Epoch(NamedTuple):
    """The outcome of an epoch. Values may be tensors, so that a rule need not synchronize with a GPU."""

    converged: bool | Tensor = False
    scalars: Mapping[str, float | Tensor] = {}  # for logging, such as sigma


Step = Callable[[int], Epoch | None]  # runs the epoch with this index, counted from 0


@dataclass(kw_only=True)
class Rule(Configurable):
    """The settings and the steps of a way to train a map. It holds no state, which is all in the map.

    A subclass defines `update`, which serves both `fit` and `partial_fit`. Override `start` too if something
    must be prepared once per run. If a rule defines only `start`, `partial_fit` retrains the map on a sample
    of the stream's rows.

    Args:
        epochs: The length of the schedule.

    Example:
        >>> from torchgeosom import Map, geometry, lattice
        >>> class ToMaximum(Rule):
        ...     def update(self, som, data, start, stop, random):
        ...         som.weight = som.weight.maximum(data.whole().amax(0))
        >>> Map(lattice.Grid(1), geometry.Euclidean(), ToMaximum()).fit([[1.0], [5.0]]).weight.tolist()
        [[5.0]]
    """

    epochs: int = 10

    default_init: ClassVar[str] = "pca"
    # whether `update` weighs a new batch against earlier ones by the map's `mass`
    uses_mass: ClassVar[bool] = False
    refines: ClassVar[bool] = True  # whether repeating its last epoch adapts trained units to new rows
    takes_errors: ClassVar[bool] = False  # whether it weighs each value by its standard deviation
    defined_for: ClassVar[type[Geometry] | None] = None  # If this is set, the map refuses any other geometry.

    def __post_init__(self) -> None:
        self.epochs = checks.count("epochs", self.epochs, minimum=0)

    @property
    def streams(self) -> bool:
        """Whether it can learn from one batch at a time."""
        return type(self).update is not Rule.update

    def configure(self, lattice: Lattice, geometry: Geometry) -> Self:
        """This rule with the defaults that suit the other two parts. Raise if it has no meaning with them."""
        return self

    def buffers(self) -> dict[str, Tensor]:
        """Further buffers for the map to keep and save, with their values before training.

        A buffer named `edges`, `(E, 2)`, replaces the map's lattice by that graph.
        """
        return {}

    def initialize(self, som: MapState, data: Samples, random: Random) -> None:
        """Place the units, unless the map has them already."""
        if not som.fitted:
            init = self.default_init if som.init is None else som.init
            som.weight = initial_units(init, som.lattice, som.geometry, data, random.fork("start"))

    def start(self, som: MapState, data: Samples, random: Random) -> Step:
        """Begin or resume a run on `data`. An epoch draws from `random.fork(epoch)`, so resuming is exact."""
        self.initialize(som, data, random)
        return lambda epoch: self.update(som, data, epoch, epoch + 1, random.fork(epoch))

    def update(self, som: MapState, data: Samples, start: float, stop: float, random: Random) -> Epoch | None:
        """Learn from one pass over `data`, while the schedule advances from epoch `start` to `stop`."""
        raise NotImplementedError(f"{type(self).__name__} must define update or start")

    def recall(self, som: MapState, count: int, random: Random) -> Tensor:
        """Generate `count` rows that resemble the data of an earlier `fit`, for a stream that follows it."""
        support = som.geometry.support
        if support is None:
            rows = som.weight[random.choice(som.mass.mean(1).expand(len(som.weight)) + 1e-30, count)]
        elif support.sample is None:
            rows = support.points[random.choice(support.mass, count)]
        else:
            rows = support.sample(count, random.seed())
        return rows[random.permutation(count)]

    def batch_epochs(self, som: MapState, data: Samples) -> float:
        """How far a batch of a stream advances the schedule: one epoch if it has two rows per unit."""
        return min(1, len(data) / (2 * len(som.lattice)))
