"""A map that learns inside a network."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from .. import checks
from ..data.arrays import ArrayLike
from ..data.distributed import ProcessGroup
from ..geometry.metrics import Metric, as_geometry, metric_name
from ..lattice import Lattice, Neighborhood, Periodic, Shape, Topology
from ..ops import cell_sums
from ..ops.paths.adjacency import neighbor_lists
from ..ops.sync import CPU
from ..rules.moving_average import MovingAverage
from ..rules.schedules import Schedule
from .codebook import Codebook
from .layer_training import LearningCodebook, lookup
from .presets import as_lattice, lattice_settings
from .tokens import as_codes
from .tracing import exportable


class LayerOutput(NamedTuple):
    """What calling a `SOMLayer` returns."""

    quantized: Tensor  # of the input's shape and dtype: each vector's BMU, with the input's gradient
    index: Tensor  # type: ignore[assignment]  # the input's shape without its channels: that unit's index
    loss: Tensor  # a scalar to add to the network's loss


layer_output = exportable(LayerOutput)


class SOMLayer(LearningCodebook):
    """A vector quantizer whose codes are ordered on a lattice.

    Each call replaces every vector by its best-matching unit (BMU). In `train()` it then takes a step of
    `rules.MovingAverage`, summed over all ranks: each unit moves to an average of the vectors in its
    neighbourhood, and idle units are revived. After 200 steps the units are renumbered once, as
    `order_codebook` would. In `eval()` the layer is frozen. Methods such as `predict` and `distances` take
    rows with their channels last.

    Args:
        shape: The length of a chain, `(rows, columns)`, or a lattice.
        dim: The input's channels.
        channel_dim: Their axis, such as 1 for `(B, C, H, W)`.
        init: A codebook, `(K, dim)`, or a fitted map. It is copied, and is not saved apart from `weight`.
            Training refines it at the last sigma, and never renumbers it. The same holds for a codebook that
            is copied into `weight` before the first training call.
        sigma, anneal_steps, decay: As for `rules.MovingAverage`. A step is a training call.
        commitment: The weight of the mean squared distance from the input to its BMU in `loss`.
        learnable: Make `weight` a Parameter for the optimizer, as in SOM-VAE (Fortuin et al. 2019). `loss`
            then pulls the BMU and its adjacent units toward each vector, and sigma is unused. Idle
            units are still revived, unless `weight.requires_grad` is off.
        neighbor_weight: With `learnable`, the weight of each adjacent unit's pull against the BMU's.
        sync: Sum over the ranks once `torch.distributed` is initialized. Each must then make every call.
        group: The ranks to sum over, by default all. It is not saved.
        topology, periodic, neighborhood, metric, seed: As for `SOM`. The metric's centre must be a mean.

    Attributes:
        weight: The codebook, `(K, dim)`. Unless it was given, the first training batch places and scales it.
        steps: The training calls so far, without those that had no valid vector.

    Example:
        >>> layer = SOMLayer((4, 4), dim=3, channel_dim=1)
        >>> quantized, index, loss = layer(torch.randn(2, 3, 5, 5))
        >>> quantized.shape, index.shape
        (torch.Size([2, 3, 5, 5]), torch.Size([2, 5, 5]))
    """

    neighbors: Tensor
    structural = "shape", "dim", "topology", "periodic", "metric"

    def __init__(
        self,
        shape: Shape | Lattice,
        dim: int,
        channel_dim: int = -1,
        *,
        init: ArrayLike | Codebook | None = None,
        sigma: Schedule | None = None,
        anneal_steps: int = 50,
        decay: float | None = None,
        commitment: float = 0.25,
        learnable: bool = False,
        neighbor_weight: float = 0.003,
        sync: bool = True,
        group: ProcessGroup | None = None,
        topology: Topology = "rect",
        periodic: Periodic = False,
        neighborhood: Neighborhood = "gaussian",
        metric: Metric = "euclidean",
        seed: int | None = 0,
    ) -> None:
        lattice, geometry = as_lattice(shape, topology, periodic, neighborhood), as_geometry(metric)
        rule = MovingAverage(sigma=sigma, anneal_steps=anneal_steps, decay=decay)
        dim, learnable = checks.count("dim", dim), checks.flag("learnable", learnable)
        super().__init__(lattice, geometry, rule, dim, learnable, checks.seed(seed))
        self.channel_dim = checks.count("channel_dim", channel_dim, -64, 63)
        self.commitment = checks.number("commitment", commitment)
        self.neighbor_weight = checks.number("neighbor_weight", neighbor_weight)
        self.sync, self.group = checks.flag("sync", sync), group
        if init is not None:
            codes = as_codes("init", init, lattice)
            if codes.shape[1] != dim:
                raise ValueError(f"init must have dim={dim} channels, got {codes.shape[1]}")
            self.weight.detach().copy_(geometry.project(codes))
        if learnable:
            self.register_buffer("neighbors", _adjacent_units(lattice).to(self.device), persistent=False)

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
        vectors = channels_last(z, mask, self.dim, self.channel_dim)
        x = vectors.reshape(-1, self.dim).to(self.weight.dtype)
        valid = None if mask is None else mask.reshape(-1)
        x = self.geometry.project(x if valid is None else x.where(valid[:, None], 0))
        index, codes, units = self._assign(x.detach(), valid)
        quantized = (codes + (x - x.detach())).to(z.dtype).reshape(vectors.shape)
        loss = self._loss(x, index, codes, units, 1 / (self.dim * _at_least_one(x, valid)))
        return layer_output(quantized.movedim(-1, self.channel_dim), index.reshape(vectors.shape[:-1]), loss)

    def decode(self, index: Tensor) -> Tensor:
        """The units at `index`, with their channels at `channel_dim`. The index -1 gives zeros."""
        return lookup(self._codes(self.weight), index).movedim(-1, self.channel_dim)

    def usage(self, index: Tensor | None = None) -> Tensor:
        """The share of the units that `index` holds; by default, that recent training batches used."""
        return (self._counts(index) >= 0.5).float().mean()

    def perplexity(self, index: Tensor | None = None) -> Tensor:
        """The exponential of the entropy of those units: from 1, to K if all are used equally."""
        counts = self._counts(index)
        return torch.special.entr(counts / counts.sum().clamp(min=1e-30)).sum().exp()

    def _counts(self, index: Tensor | None) -> Tensor:
        if index is None:
            return self.counts
        index = index.flatten()
        return cell_sums((index >= 0).long(), index.clamp(min=0), len(self.weight)).to(self.counts.dtype)

    def _loss(self, x: Tensor, index: Tensor, codes: Tensor, units: Tensor, scale: Any) -> Tensor:
        """The loss, summed over the rows and channels, times `scale`."""
        loss = mse_loss(x, codes, reduction="sum") * (scale * self.commitment)
        if not self.learnable:
            return loss
        pulled = torch.cat([index[:, None], self.neighbors[index]], 1)  # the BMU, then its adjacent units
        units = units + (self.weight - self.weight.detach())  # as searched, since some may have been revived
        differences = self.geometry.project(lookup(units, pulled)) - x.detach()[:, None]
        pulls = differences.square().sum(2).where((pulled >= 0) & (index[:, None] >= 0), 0)
        return loss + scale * (pulls[:, 0].sum() + self.neighbor_weight * pulls[:, 1:].sum())


def channels_last(z: Tensor, mask: Tensor | None, dim: int, channel_dim: int) -> Tensor:
    """Check a layer's input, and move its channels to the last axis."""
    if not (isinstance(z, Tensor) and z.is_floating_point()):
        raise TypeError(f"z must be a floating-point tensor, got {getattr(z, 'dtype', type(z).__name__)}")
    if not -z.ndim <= channel_dim < z.ndim or z.shape[channel_dim] != dim:
        raise ValueError(f"z must have {dim} channels at channel_dim={channel_dim}, got {tuple(z.shape)}")
    z = z.movedim(channel_dim, -1)
    if mask is not None and (mask.dtype != torch.bool or mask.shape != z.shape[:-1]):
        raise ValueError(
            f"mask must be bool of shape {tuple(z.shape[:-1])}, got {mask.dtype} of {tuple(mask.shape)}"
        )
    return z


def _adjacent_units(lattice: Lattice) -> Tensor:
    """A row for each unit, padded with -1."""
    links = lattice.links(CPU)
    source, target = torch.cat([links, links.flip(1)]).unbind(1)
    source, order = source.sort(stable=True)
    return neighbor_lists(source, target[order], source.new_full((len(lattice),), -1))


def _at_least_one(x: Tensor, valid: Tensor | None) -> Tensor | int:
    """The number of valid rows, for a mean."""
    return max(1, x.shape[0]) if valid is None else valid.sum().clamp(min=1)
