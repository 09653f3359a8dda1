"""A map that learns inside a network."""

import math
from collections import deque
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
import torch.distributed as distributed
from torch import Tensor, nn
from torch.nn.functional import embedding, mse_loss

from .. import checks
from ..data.cells import sum_terms
from ..data.distributed import SINGLE_PROCESS, Collectives, ProcessGroup
from ..data.randomness import Random
from ..geometry.metrics import Metric, as_geometry, metric_name
from ..lattice import Lattice, Neighborhood, Periodic, Shape, Topology
from ..ops import cell_sums
from ..ops.paths.adjacency import neighbor_lists
from ..ops.runtime import is_exporting, no_autocast, widen
from ..ops.sync import CPU
from ..rules.moving_average import MovingAverage
from ..rules.schedules import Schedule
from ..saving import empty
from .codebook import Codebook
from .presets import as_lattice, lattice_settings
from .tracing import exportable, is_traceable, traced_bmus

_REMEMBERED_CALLS = 8  # before one backward pass, under activation checkpointing; each keeps a codebook
_INITIALIZING_CALLS = 16  # a GPU cannot say without waiting whether an earlier batch had a valid row


class LayerOutput(NamedTuple):
    """What calling a `SOMLayer` returns."""

    quantized: Tensor  # of the input's shape and dtype: each vector's BMU, with the input's gradient
    index: Tensor  # type: ignore[assignment]  # the input's shape without its channels: that unit's index
    loss: Tensor  # a scalar to add to the network's loss


_output = exportable(LayerOutput)


class SOMLayer(Codebook):
    """A vector quantizer whose codes are ordered on a lattice.

    Each call replaces every vector by its best-matching unit (BMU). In `train()` it then moves each unit to
    a moving average of the vectors in its neighbourhood, summed over all ranks. In `eval()` it is frozen.
    Methods such as `predict` and `distances` take rows with their channels last.

    Args:
        shape: The length of a chain, `(rows, columns)`, or a lattice.
        dim: The input's channels.
        channel_dim: Their axis, such as 1 for `(B, C, H, W)`.
        sigma: The neighbourhood's standard deviation, first and last: from a quarter of the side to 0.3.
        anneal_steps: The training calls over which sigma falls.
        decay: The share of the past that a step keeps. By default about 40 rows per unit are kept, with a
            decay from 0.8 to 0.99.
        commitment: The weight of the mean squared distance from the input to its BMU in `loss`.
        learnable: Make `weight` a Parameter for the optimizer, as in SOM-VAE (Fortuin et al. 2019). `loss`
            then pulls the BMU and its adjacent units toward each vector, and sigma is unused.
        neighbor_weight: With `learnable`, the weight of each adjacent unit's pull against the BMU's.
        sync: Sum over the ranks once `torch.distributed` is initialized. Each must then make every call.
        group: The ranks to sum over, by default all. It is not saved.
        topology, periodic, neighborhood, metric, seed: As for `SOM`. The metric's centre must be a mean.

    Attributes:
        weight: The codebook, `(K, dim)`. The first training batch gives it its place and scale.
        steps: The training calls so far, without those that had no valid vector.

    Example:
        >>> layer = SOMLayer((4, 4), dim=3, channel_dim=1)
        >>> quantized, index, loss = layer(torch.randn(2, 3, 5, 5))
        >>> quantized.shape, index.shape
        (torch.Size([2, 3, 5, 5]), torch.Size([2, 5, 5]))
    """

    mass: Tensor
    counts: Tensor
    steps: Tensor
    neighbors: Tensor
    structural = "shape", "dim", "topology", "periodic", "metric"

    def __init__(
        self,
        shape: Shape | Lattice,
        dim: int,
        channel_dim: int = -1,
        *,
        sigma: Schedule | None = None,
        anneal_steps: int = 200,
        decay: float | None = None,
        commitment: float = 0.25,
        learnable: bool = False,
        neighbor_weight: float = 0.1,
        sync: bool = True,
        group: ProcessGroup | None = None,
        topology: Topology = "rect",
        periodic: Periodic = False,
        neighborhood: Neighborhood = "gaussian",
        metric: Metric = "euclidean",
        seed: int | None = 0,
    ) -> None:
        lattice, geometry = as_lattice(shape, topology, periodic, neighborhood), as_geometry(metric)
        super().__init__(lattice, geometry)
        self.dim = checks.count("dim", dim)
        self.channel_dim = checks.count("channel_dim", channel_dim, -64, 63)
        self.commitment = checks.number("commitment", commitment)
        self.neighbor_weight = checks.number("neighbor_weight", neighbor_weight)
        self.learnable, self.sync = checks.flag("learnable", learnable), checks.flag("sync", sync)
        self.group, self.seed = group, checks.seed(seed)
        rule = MovingAverage(sigma=sigma, anneal_steps=anneal_steps, decay=decay)
        self.rule = rule.configure(lattice, geometry)
        weight = geometry.project(_template(lattice, self.dim, self.seed)).to(empty())
        self.weight = nn.Parameter(weight) if learnable else weight
        self.register_buffer("mass", weight.new_zeros(len(weight), 1))
        self.register_buffer("counts", weight.new_zeros(len(weight)))
        self.register_buffer("steps", torch.tensor(0))
        if learnable:
            self.register_buffer("neighbors", _adjacent_units(lattice).to(self.device), persistent=False)
        self._buffers_changed()
        self._register()

    def settings(self) -> dict[str, Any]:
        own = "dim", "channel_dim", "commitment", "learnable", "neighbor_weight", "sync", "seed"
        return (
            lattice_settings(self._lattice)
            | {name: getattr(self, name) for name in own}
            | {name: getattr(self.rule, name) for name in ("sigma", "anneal_steps", "decay")}
            | {"metric": metric_name(self.geometry) or self.geometry}
        )

    def forward(self, z: Tensor, mask: Tensor | None = None) -> LayerOutput:  # type: ignore[override]
        """Quantize `z`.

        Args:
            z: Floating-point vectors along `channel_dim`.
            mask: Bool, of the shape of `index`: False for padding, which gets zeros and the index -1, and
                counts in neither the loss nor the update. A vector that is not finite gets -1 too, and
                passes NaN on, but moves no unit.
        """
        vectors = self._channels_last(z, mask)
        x = vectors.reshape(-1, self.dim).to(self.weight.dtype)
        valid = None if mask is None else mask.reshape(-1)
        x = self.geometry.project(x if valid is None else x.where(valid[:, None], 0))
        index, codes = self._assign(x.detach(), valid)
        quantized = (codes + (x - x.detach())).to(z.dtype).reshape(vectors.shape)
        loss = self._loss(x, index, codes, 1 / (self.dim * _at_least_one(x, valid)))
        return _output(quantized.movedim(-1, self.channel_dim), index.reshape(vectors.shape[:-1]), loss)

    def decode(self, index: Tensor) -> Tensor:
        """The units at `index`, with their channels at `channel_dim`. The index -1 gives zeros."""
        return _lookup(self._codes(self.weight), index).movedim(-1, self.channel_dim)

    def usage(self, index: Tensor | None = None) -> Tensor:
        """The share of the units that `index` holds; by default, that recent training batches used."""
        return (self._counts(index) >= 0.5).float().mean()

    def perplexity(self, index: Tensor | None = None) -> Tensor:
        """The exponential of the entropy of those units: from 1, to K if all are used equally."""
        counts = self._counts(index)
        return torch.special.entr(counts / counts.sum().clamp(min=1e-30)).sum().exp()

    def _codes(self, units: Tensor) -> Tensor:
        """An optimizer moves units off the geometry's surface, such as the sphere of the cosine metric."""
        return self.geometry.project(units) if self.learnable else units

    def _counts(self, index: Tensor | None) -> Tensor:
        if index is None:
            return self.counts
        index = index.flatten()
        return cell_sums((index >= 0).long(), index.clamp(min=0), len(self.weight)).to(self.counts.dtype)

    def _channels_last(self, z: Tensor, mask: Tensor | None) -> Tensor:
        if not (isinstance(z, Tensor) and z.is_floating_point()):
            raise TypeError(f"z must be a floating-point tensor, got {getattr(z, 'dtype', type(z).__name__)}")
        if not -z.ndim <= self.channel_dim < z.ndim or z.shape[self.channel_dim] != self.dim:
            raise ValueError(
                f"z must have {self.dim} channels at channel_dim={self.channel_dim}, got {tuple(z.shape)}"
            )
        z = z.movedim(self.channel_dim, -1)
        if mask is not None and (mask.dtype != torch.bool or mask.shape != z.shape[:-1]):
            raise ValueError(
                f"mask must be bool of shape {tuple(z.shape[:-1])}, got {mask.dtype} of {tuple(mask.shape)}"
            )
        return z

    def _loss(self, x: Tensor, index: Tensor, codes: Tensor, scale: Any) -> Tensor:
        """The loss, summed over the rows and channels, times `scale`."""
        loss = mse_loss(x, codes, reduction="sum") * (scale * self.commitment)
        if not self.learnable:
            return loss
        pulled = torch.cat([index[:, None], self.neighbors[index]], 1)  # the BMU, then its adjacent units
        differences = self.geometry.project(_lookup(self.weight, pulled)) - x.detach()[:, None]
        pulls = differences.square().sum(2).where((pulled >= 0) & (index[:, None] >= 0), 0)
        return loss + scale * (pulls[:, 0].sum() + self.neighbor_weight * pulls[:, 1:].sum())

    def _assign(self, x: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each row's BMU and its value before this call's update: -1 and zeros for an invalid row."""
        if not self.training:
            (x, valid, _), units = _finite(x, valid), self.weight.detach()
            return self._assigned(self._search(x, units), valid, units)
        if is_exporting():
            raise RuntimeError("a SOMLayer is exported frozen: call eval() first")
        if torch.compiler.is_compiling():
            return _compiled_step(x, valid, self._key)
        return self._step(x, valid)

    def _search(self, x: Tensor, units: Tensor) -> Tensor:
        if is_traceable(self.geometry):
            return traced_bmus(self.geometry, x, units)
        with no_autocast():
            return self.geometry.search(units, 1)(x)[:, 0]

    def _assigned(self, bmus: Tensor, valid: Tensor | None, units: Tensor) -> tuple[Tensor, Tensor]:
        if valid is None:
            return bmus.clone(), self._codes(units).index_select(0, bmus)
        index = bmus.where(valid, -1)
        return index, _lookup(self._codes(units), index)

    def _step(self, x: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor]:
        """Search, and learn from the batch."""
        ranks = self._ranks()
        with torch.inference_mode():  # which saves each small operation a third of its time
            x, valid, fingerprint = _finite(x, valid)
            # A call within a backward pass is activation checkpointing's replay of an earlier call.
            if self._history and torch._C._current_graph_task_id() != -1:
                fingerprints, codebooks = map(torch.stack, zip(*self._history, strict=True))
                call = (fingerprints - fingerprint).abs().sum(1).argmin(keepdim=True)
                units = codebooks.index_select(0, call)[0]
                bmus = self._search(x, units)
            else:
                if self._calls < _INITIALIZING_CALLS:
                    self._calls += 1
                    self._fit_scale(x, valid, ranks)
                units = self.weight.detach().clone()
                self._history.appendleft((fingerprint, units))
                bmus = self._search(x, units)
                for name, value in self.rule.step(self, x, valid, bmus, ranks, not self.learnable).items():
                    getattr(self, name).copy_(value)  # It is in place, as a compiled graph holds the buffers.
        return self._assigned(bmus, valid, units)

    def _fit_scale(self, x: Tensor, valid: Tensor | None, ranks: Collectives) -> None:
        """Give the units the mean and the spread of the rows, unless a batch has been learnt from."""
        x, units = widen(x), self.weight.detach()
        sums = ranks.all_reduce(sum_terms(torch.cat([x, x.square()], 1), valid, missing=False).sum(0))
        mean, square = (sums[:-1] / sums[-1]).chunk(2)
        # Equal rows have no spread, and equal units might never separate.
        spread = (square - mean.square()).maximum(1e-6 * square.mean() + 1e-12).sqrt()
        placed = self.geometry.project(mean + spread * units)
        # It is written through `data`, or autograd would refuse an earlier call's graph as changed.
        units.data.copy_(placed.where((self.steps == 0) & (sums[-1] > 0), units))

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


def _finite(x: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor | None, Tensor]:
    """Zero the rows that are not finite, and mark them invalid. The column sums identify the batch."""
    sums = x.sum(0)
    if x.is_cpu and not torch.compiler.is_compiling() and math.isfinite(sums.sum()):
        return x, valid, sums
    finite = (x - x).sum(1) == 0
    x = x.where(finite[:, None], 0)
    return x, finite if valid is None else finite & valid, x.sum(0)


def _adjacent_units(lattice: Lattice) -> Tensor:
    """A row for each unit, padded with -1."""
    links = lattice.links(CPU)
    source, target = torch.cat([links, links.flip(1)]).unbind(1)
    source, order = source.sort(stable=True)
    return neighbor_lists(source, target[order], source.new_full((len(lattice),), -1))


def _lookup(units: Tensor, index: Tensor) -> Tensor:
    return embedding(index.clamp(min=0), units).where(index[..., None] >= 0, 0)


def _at_least_one(x: Tensor, valid: Tensor | None) -> Tensor | int:
    """The number of valid rows, for a mean."""
    return max(1, x.shape[0]) if valid is None else valid.sum().clamp(min=1)


# A compiled graph holds a training step as one operator, which finds its layer by key. So the step runs the
# same code as without compiling, and can tell at run time whether it is being replayed. The layer's buffers
# are not its arguments: a checkpointed graph would save them for the backward pass, and find them changed.
_keys = count()
_layers: WeakValueDictionary[str, SOMLayer] = WeakValueDictionary()


@torch.library.custom_op("torchgeosom::layer_step", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _compiled_step(x: Tensor, valid: Tensor | None, key: str) -> tuple[Tensor, Tensor]:
    return _layers[key]._step(x, valid)


@_compiled_step.register_fake
def _(x: Tensor, valid: Tensor | None, key: str) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape[0], dtype=torch.int64), x.new_empty(x.shape)


torch.fx.has_side_effect(torch.ops.torchgeosom.layer_step.default)
