"""The state of a map in training, which the training loop, streams and callbacks work on."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from .. import checks
from ..data.arrays import ArrayLike
from ..data.randomness import Random, resolve_seed
from ..data.samples import Samples
from ..geometry import Geometry
from ..lattice import Lattice
from ..ops.runtime import wide_dtype
from ..rules import Rule
from ..rules.init import checked_init
from ..tables.encoder import FeatureWeight, checked_weights
from .codebook import Codebook

ANOMALY_SHARE = 0.1
SIDE_PREFIX = "remembered_"  # Buffers with this prefix hold the side data of the reservoir's rows.


class Trainable(Codebook):
    """A codebook with a rule, and the buffers of a run. The rule may declare more. `Map` has the arguments.

    Attributes:
        epoch: How many epochs of the schedule are done. A batch of a stream can be a fraction of one.
        converged: Whether training ended before the schedule did, so that nothing is left to resume.
        wins: `(K,)`: the steps that each unit has won, if the rule counts them. Otherwise it is empty.
        mass: The weight of the data behind each unit, if the rule measures it.
        cell_mass: The relative weight of each unit's own rows in a batch rule's last epoch. Other rules leave
            it empty.
        batches: How many batches `partial_fit` has learnt from.
        seen: The weight of all the rows learnt from.
        reservoir: A sample of a stream's rows, which together stand for `reservoir_weight`.
        anomaly_share: The default `share` of `anomaly_score`. It is 0 in a map that was saved before 0.4.0.
        since_ordering: `(2,)`: the weight of all the rows that have arrived since the map was last ordered,
            and the weight of those among them that lay away from the map.
    """

    epoch: Tensor
    converged: Tensor
    run_seed: Tensor
    wins: Tensor
    mass: Tensor
    batches: Tensor
    seen: Tensor
    reservoir: Tensor
    reservoir_weight: Tensor
    since_ordering: Tensor
    structural: ClassVar[tuple[str, ...]] = "lattice", "geometry"

    def __init__(
        self,
        lattice: Lattice,
        geometry: Geometry,
        rule: Rule,
        *,
        init: ArrayLike | None = None,
        standardize: bool | None = None,
        feature_weight: FeatureWeight | None = None,
        seed: int | None = 0,
    ) -> None:
        for part, kind in (lattice, Lattice), (geometry, Geometry), (rule, Rule):
            if not isinstance(part, kind):
                raise TypeError(f"{kind.__name__.lower()} must be a {kind.__name__} object, got {part!r}")
        if rule.defined_for not in (None, type(geometry)):
            raise ValueError(
                f"{type(rule).__name__} has no meaning with a {type(geometry).__name__} geometry: "
                f"it is defined for {rule.defined_for.__name__} alone"
            )
        super().__init__(lattice, geometry)
        self.rule = rule.configure(lattice, geometry)
        self.init = None if init is None else checked_init(init)
        self.standardize = None if standardize is None else checks.flag("standardize", standardize)
        self.feature_weight = None if feature_weight is None else checked_weights(feature_weight)
        self.seed = checks.seed(seed)
        self._buffers.update(self._untrained_buffers())

    @property
    def epochs(self) -> int:
        """The length of the schedule."""
        return self.rule.epochs

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments. Initial units that were given as numbers are left out."""
        parts = {"lattice": self._lattice, "geometry": self.geometry, "rule": self.rule}
        init = self.init if isinstance(self.init, str) else None
        scaling = {"standardize": self.standardize, "feature_weight": self.feature_weight}
        return parts | {"init": init} | scaling | {"seed": self.seed}

    def _untrained_buffers(self) -> dict[str, Tensor]:
        wide = wide_dtype(torch.get_default_device())
        return {
            "epoch": torch.zeros((), dtype=wide),
            "converged": torch.zeros((), dtype=torch.bool),
            "run_seed": torch.zeros((), dtype=torch.int64),
            "wins": torch.zeros(0, dtype=torch.int64),
            "mass": torch.zeros(1, 1, dtype=wide),
            "cell_mass": torch.zeros(0),
            "batches": torch.zeros((), dtype=torch.int64),
            "seen": torch.zeros((), dtype=wide),
            "reservoir": torch.zeros(0),
            "reservoir_weight": torch.zeros((), dtype=wide),
            "anomaly_share": torch.full((), ANOMALY_SHARE),
            "since_ordering": torch.zeros(2, dtype=wide),
        } | self.rule.buffers()

    def _reset(self, data: Samples) -> Random:
        """Forget any earlier run, and return the randomness of a new one, which all ranks share."""
        self._set_side_buffers({})
        with torch.device(self.device):
            self._buffers.update(self._untrained_buffers())
        self.weight = self.weight.new_empty(len(self._lattice), 0)
        self._drop_answers()
        seed = data.group.all_gather_object(resolve_seed(self.seed))[0]
        self.run_seed.fill_(seed)
        return Random(seed, self.device)

    def _side_buffers(self) -> dict[str, Tensor]:
        """The side data of the reservoir's rows, by name."""
        buffers = self.named_buffers(recurse=False)
        return {
            name.removeprefix(SIDE_PREFIX): value for name, value in buffers if name.startswith(SIDE_PREFIX)
        }

    def _set_side_buffers(self, side: dict[str, Tensor]) -> None:
        for name in self._side_buffers():
            del self._buffers[SIDE_PREFIX + name]
        self._buffers.update({SIDE_PREFIX + name: values for name, values in side.items()})

    def _before_loading(self, state: dict[str, Any], prefix: str) -> None:
        super()._before_loading(state, prefix)
        names = [
            key.removeprefix(prefix + SIDE_PREFIX) for key in state if key.startswith(prefix + SIDE_PREFIX)
        ]
        self._set_side_buffers({name: self.weight.new_empty(0) for name in names})
