"""The training step of a `SOMLayer`: its start, and how it runs over ranks, compiled or checkpointed."""

import math
from collections import deque
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import torch
import torch.distributed as distributed
from torch import Tensor, nn
from torch.nn.functional import embedding

from ..data.cells import sum_terms
from ..data.distributed import SINGLE_PROCESS, Collectives, ProcessGroup
from ..data.randomness import Random
from ..geometry import Geometry
from ..lattice import Lattice
from ..ops.runtime import chunk_budget, is_exporting, no_autocast, product_dtype, widen
from ..ops.search.euclidean import RESOLVED
from ..ops.search.scores import top_k
from ..ops.sync import CPU
from ..rules.moving_average import EARLY_STEPS, MovingAverage
from ..saving import empty
from .codebook import Codebook
from .tokens import sort_by_swaps
from .tracing import is_traceable, traced_bmus

_REMEMBERED_CALLS = 8  # before one backward pass, under activation checkpointing; each keeps a codebook
_INITIALIZING_CALLS = 16  # a GPU cannot say without waiting whether an earlier batch had a valid row
_SORTING_ROUNDS = 100

# Each row's BMU and its code, or -1 and zeros for an invalid row, and the units before this call's update.
Assignment = tuple[Tensor, Tensor, Tensor]


class LearningCodebook(Codebook):
    """A codebook that takes a step of its rule whenever it assigns rows in `train()`."""

    mass: Tensor
    counts: Tensor
    idle: Tensor
    steps: Tensor
    template: Tensor  # (K,): the first channel of the default codebook, to tell whether it was replaced
    given: Tensor  # whether it had been replaced when the first batch came
    sync: bool
    group: ProcessGroup | None
    _calls: int  # since the buffers were last loaded or moved

    def __init__(
        self,
        lattice: Lattice,
        geometry: Geometry,
        rule: MovingAverage,
        dim: int,
        learnable: bool,
        seed: int | None,
    ) -> None:
        super().__init__(lattice, geometry)
        self.rule, self.dim, self.learnable, self.seed = (
            rule.configure(lattice, geometry),
            dim,
            learnable,
            seed,
        )
        weight = geometry.project(_template(lattice, dim, seed)).to(empty())
        self.weight = nn.Parameter(weight) if learnable else weight
        self.register_buffer("mass", weight.new_zeros(len(weight), 1))
        self.register_buffer("counts", weight.new_zeros(len(weight)))
        self.register_buffer("idle", weight.new_zeros(len(weight)))
        self.register_buffer("steps", torch.tensor(0))
        self.register_buffer("template", weight[:, 0].clone())
        self.register_buffer("given", torch.tensor(False))
        self._host_steps = 0  # `steps`, as far as the host can know it without waiting for a GPU
        self._buffers_changed()
        self._register()

    @property
    def age(self) -> Tensor:
        """The step of the rule's schedules. A codebook that was given starts at their end."""
        return self.steps.add(self.given, alpha=max(self.rule.anneal_steps, EARLY_STEPS))

    def _codes(self, units: Tensor) -> Tensor:
        """An optimizer moves units off the geometry's surface, such as the sphere of the cosine metric."""
        return self.geometry.project(units) if self.learnable else units

    def _assign(self, x: Tensor, valid: Tensor | None) -> Assignment:
        if not self.training:
            (x, valid, _), units = _finite(x, valid), self.weight.detach()
            return self._assigned(self._search(x, units), valid, units)
        if is_exporting():
            raise RuntimeError("a SOMLayer is exported frozen: call eval() first")
        if torch.compiler.is_compiling():
            return _compiled_step(x, valid, self._key, len(self.weight))
        return self._step(x, valid)

    def _search(self, x: Tensor, units: Tensor) -> Tensor:
        if is_traceable(self.geometry):
            return traced_bmus(self.geometry, x, units)
        with no_autocast():
            quick = self.training and self.geometry.is_linear
            if quick and (bmus := _quick_search(x, self._codes(units))) is not None:
                return bmus
            return self.geometry.search(units, 1)(x)[:, 0]

    def _assigned(self, bmus: Tensor, valid: Tensor | None, units: Tensor) -> Assignment:
        if valid is None:
            return bmus.clone(), self._codes(units).index_select(0, bmus), units.clone()
        index = bmus.where(valid, -1)
        return index, lookup(self._codes(units), index), units.clone()

    def _step(self, x: Tensor, valid: Tensor | None) -> Assignment:
        """Search, and learn from the batch."""
        with (
            torch.inference_mode(),
            no_autocast(),
        ):  # The first saves each small operation a third of its time.
            x, valid, fingerprint = _finite(x, valid)
            # A call within a backward pass is activation checkpointing's replay of an earlier call.
            if self._history and torch._C._current_graph_task_id() != -1:
                fingerprints, codebooks = map(torch.stack, zip(*self._history, strict=True))
                call = (fingerprints - fingerprint).abs().sum(1).argmin(keepdim=True)
                units = codebooks.index_select(0, call)[0]
                bmus = self._search(x, units)
            else:
                units, bmus = self._learn(x, valid)
                self._history.appendleft((fingerprint, units))
        return self._assigned(bmus, valid, units)

    def _learn(self, x: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor]:
        """Take a step of the rule. Return the units that were searched, and the BMUs among them."""
        ranks, starting = self._ranks(), self._calls < _INITIALIZING_CALLS
        frozen = self.learnable and not self.weight.requires_grad
        if starting:
            self._start(x, valid, ranks, frozen)
        if self._host_steps == EARLY_STEPS and not frozen:
            self._sort()
        self._calls, self._host_steps = self._calls + 1, self._host_steps + 1
        units = self.weight.detach().clone()
        bmus = self._search(x, units)
        new = self.rule.step(self, x, valid, bmus, self.age, ranks, not self.learnable)
        if frozen:
            del new["weight"]
        elif starting:
            new["weight"] = units.where(self.given & (self.steps == 0), new["weight"])
        self._write(new)
        return units, bmus

    def _write(self, values: dict[str, Tensor]) -> None:
        """Write in place, since a compiled graph holds the buffers. Autograd does not see `data` change."""
        for name, value in values.items():
            getattr(self, name).data.copy_(value)

    def _start(self, x: Tensor, valid: Tensor | None, ranks: Collectives, frozen: bool) -> None:
        """At the first batch, give the default codebook the mean and the spread of the rows.

        A given or frozen codebook keeps its place, and gets the mass of a long-running average.
        """
        x, units = widen(x), self.weight.detach()
        sums = ranks.all_reduce(sum_terms(torch.cat([x, x.square()], 1), valid, missing=False).sum(0))
        rows, (mean, square) = sums[-1], (sums[:-1] / sums[-1]).chunk(2)
        # Equal rows have no spread, and equal units might never separate.
        spread = (square - mean.square()).maximum(1e-6 * square.mean() + 1e-12).sqrt()
        given, first = (units[:, 0] != self.template).any() | frozen, (self.steps == 0) & (rows > 0)
        new = {
            "given": given,
            "weight": units.where(given, self.geometry.project(mean + spread * units)),
            "mass": given * rows / len(units) / (self.rule.forgotten(rows, len(units)) + 1e-20),
        }
        self._write({name: value.where(first, getattr(self, name)) for name, value in new.items()})

    def _sort(self) -> None:
        """Renumber the units once, which orders them better than a wide neighbourhood, and adds no error."""
        order = sort_by_swaps(self._codes(self.weight.detach()), self.lattice, _SORTING_ROUNDS, seed=0)
        late = self.steps > self._host_steps  # as when another rank's loaded state was broadcast to this one
        order = torch.arange(len(order), device=order.device).where(self.given | late, order)
        self._write({name: getattr(self, name)[order] for name in ("weight", "mass", "counts", "idle")})

    def _before_loading(self, state: dict[str, Any], prefix: str) -> None:
        super()._before_loading(state, prefix)
        if prefix + "steps" in state and prefix + "weight" in state:
            self._host_steps, weight = int(state[prefix + "steps"]), state[prefix + "weight"]
            if prefix + "template" not in state:  # Format 3 lacks these buffers, and never sorts.
                state[prefix + "template"] = weight[:, 0].clone()
                state[prefix + "idle"] = weight.new_zeros(len(weight))
                state[prefix + "given"] = weight.new_tensor(self._host_steps > 0, dtype=torch.bool)

    def _ranks(self) -> Collectives:
        if not (self.sync and distributed.is_available() and distributed.is_initialized()):
            return SINGLE_PROCESS
        return Collectives(self.group or distributed.group.WORLD)

    def _buffers_changed(self) -> None:
        self._calls = 0
        self._history: deque[tuple[Tensor, Tensor]] = deque(maxlen=_REMEMBERED_CALLS)

    def _register(self) -> None:
        self._key = str(next(_keys))
        _layers[self._key] = self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._register()


def _template(lattice: Lattice, features: int, seed: int | None) -> Tensor:
    """The lattice on random axes, with mean 0 and variance 1, for the first batch to shift and scale."""
    random, points = Random(seed, CPU), lattice.embedding(CPU)
    units = (points - points.mean(0)) @ random.normal(points.shape[1], features, dtype=points.dtype)
    units += 0.1 * random.normal(*units.shape, dtype=units.dtype)  # so that no two units are equal
    return units / units.square().mean().sqrt()


def _quick_search(x: Tensor, units: Tensor) -> Tensor | None:
    """The BMUs from one table of scores, in half the time that the general search takes for a small batch.

    None if the batch is not small and on a CPU, or if its errors are too small for the dtype to resolve.
    """
    small = x.is_cpu and 0 < len(x) * len(units) <= chunk_budget(CPU) // 2
    if not small or product_dtype(x.dtype, CPU) != x.dtype:
        return None
    centre = units.mean(0)
    x, units = x - centre, units - centre
    scores, bmus = top_k(torch.addmm(units.square().sum(1, keepdim=True), units, x.T, beta=-0.5)[None], 1)
    return (
        bmus[0, 0] if 2 * scores.sum().item() < (1 - RESOLVED) * x.square().sum().item() < math.inf else None
    )


def _finite(x: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor | None, Tensor]:
    """Zero the rows that are not finite, and mark them invalid. The column sums identify the batch."""
    sums = x.sum(0)
    if x.is_cpu and not torch.compiler.is_compiling() and math.isfinite(sums.sum()):
        return x, valid, sums
    finite = (x - x).sum(1) == 0
    x = x.where(finite[:, None], 0)
    return x, finite if valid is None else finite & valid, x.sum(0)


def lookup(units: Tensor, index: Tensor) -> Tensor:
    return embedding(index.clamp(min=0), units).where(index[..., None] >= 0, 0)


# A compiled graph holds a training step as one operator, which finds its layer by key. So the step runs the
# same code as without compiling, and can tell at run time whether it is being replayed. The layer's buffers
# are not its arguments: a checkpointed graph would save them for the backward pass, and find them changed.
_keys = count()
_layers: WeakValueDictionary[str, LearningCodebook] = WeakValueDictionary()


@torch.library.custom_op("torchgeosom::layer_step", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _compiled_step(x: Tensor, valid: Tensor | None, key: str, units: int) -> Assignment:
    return _layers[key]._step(x, valid)


@_compiled_step.register_fake
def _(x: Tensor, valid: Tensor | None, key: str, units: int) -> Assignment:
    return x.new_empty(x.shape[0], dtype=torch.int64), x.new_empty(x.shape), x.new_empty(units, x.shape[1])


torch.fx.has_side_effect(torch.ops.torchgeosom.layer_step.default)
