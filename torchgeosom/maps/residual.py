"""Residual and grouped quantization, with a `SOMLayer` for each stage of each group."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import checks
from ..data.arrays import ArrayLike
from ..lattice import Lattice, Shape
from ..saving import Model
from .codebook import Codebook
from .layer import LayerOutput, SOMLayer, channels_last, layer_output


class ResidualSOMLayer(Model):
    """A vector quantizer in stages, each of which quantizes what the earlier ones left.

    With `r_1 = z`, stage s gives `q_s = layer_s(r_s)` and leaves `r_(s+1) = r_s - q_s`. The output is the sum
    of the `q_s`, as in SoundStream (Zeghidour et al. 2021). `loss` is the mean of the layers' losses.
    `index` ends with an axis of stages: it is `(*, stages)`, or `(*, groups, stages)` for several groups.

    Args:
        shape, dim, channel_dim: As for `SOMLayer`.
        stages: The number of stages.
        groups: The channels are split into this many equal groups, each with stages of its own.
        code_dim: Quantize a learnt linear projection to this many channels, and project the result back.
        dropout: The probability that, in `train()`, an item of the batch keeps a random number of leading
            stages only. Its other stages get the index -1. This trains the decoder for every bit rate.
        init: A codebook or a fitted map for each of `layers`.
        seed: The seed of the first layer. The next layers count on from it.
        settings: Further arguments of each `SOMLayer`. Several stages need the Euclidean metric.

    Attributes:
        layers: The `SOMLayer`s. Stage s of group g is `layers[g * stages + s]`.

    Example:
        >>> layer = ResidualSOMLayer((4, 4), dim=8, stages=3)
        >>> quantized, index, loss = layer(torch.randn(2, 50, 8))
        >>> index.shape, layer.decode(index[..., :2]).shape
        (torch.Size([2, 50, 3]), torch.Size([2, 50, 8]))
    """

    structural = "dim", "stages", "groups", "code_dim"

    def __init__(
        self,
        shape: Shape | Lattice,
        dim: int,
        channel_dim: int = -1,
        *,
        stages: int = 4,
        groups: int = 1,
        code_dim: int | None = None,
        dropout: float = 0.0,
        init: Sequence[ArrayLike | Codebook] | Tensor | None = None,
        seed: int | None = 0,
        **settings: Any,
    ) -> None:
        super().__init__()
        self.dim, self.channel_dim = (
            checks.count("dim", dim),
            checks.count("channel_dim", channel_dim, -64, 63),
        )
        self.stages, self.groups = (
            checks.count("stages", stages, 1, 1024),
            checks.count("groups", groups, 1, 1024),
        )
        self.code_dim = None if code_dim is None else checks.count("code_dim", code_dim)
        self.dropout, self.seed = checks.number("dropout", dropout, high=1), checks.seed(seed)
        width, count = code_dim or dim, stages * groups
        if width % groups:
            raise ValueError(f"groups must divide the code's {width} channels, got {groups}")
        if init is not None and (isinstance(init, Codebook) or len(init) != count):
            raise ValueError(f"init must hold {count} codebooks, one for each stage of each group")
        layers = [
            SOMLayer(shape, width // groups, init=codes, seed=None if seed is None else seed + n, **settings)
            for n, codes in enumerate([None] * count if init is None else init)
        ]
        if stages > 1 and layers[0].settings()["metric"] != "euclidean":
            raise ValueError("several stages need the Euclidean metric, since a residual has a length")
        self.layers: Any = nn.ModuleList(layers)
        # The projections have no bias, so that padding stays zero.
        self.project_in = None if code_dim is None else nn.Linear(dim, code_dim, bias=False)
        self.project_out = None if code_dim is None else nn.Linear(code_dim, dim, bias=False)

    @property
    def fitted(self) -> bool:
        return True

    def settings(self) -> dict[str, Any]:
        own = "dim", "channel_dim", "stages", "groups", "code_dim", "dropout", "seed"
        return self.layers[0].settings() | {name: getattr(self, name) for name in own}

    def forward(self, z: Tensor, mask: Tensor | None = None) -> LayerOutput:
        """Quantize `z`. The gradient passes straight through, and `mask` is as for `SOMLayer`."""
        x = channels_last(z, mask, self.dim, self.channel_dim).to(self.layers[0].weight.dtype)
        x = _project(x if mask is None else x.where(mask[..., None], 0), self.project_in)
        masks, indices, losses = self._stage_masks(x, mask), [], []
        parts: list[Tensor] = []
        for group, residual in enumerate(x.chunk(self.groups, -1)):
            for stage, kept in enumerate(masks):
                quantized, index, loss = self.layers[group * self.stages + stage](residual, kept)
                residual = residual - quantized.detach()
                # The first stage alone carries the gradient, which would otherwise grow with the stages.
                parts.append(parts.pop() + quantized.detach() if stage else quantized)
                indices.append(index)
                losses.append(loss)
        quantized = _project(torch.cat(parts, -1), self.project_out).to(z.dtype).movedim(-1, self.channel_dim)
        index = torch.stack(indices, -1)
        index = index.unflatten(-1, (self.groups, self.stages)) if self.groups > 1 else index
        return layer_output(quantized, index, torch.stack(losses).mean())

    def decode(self, index: Tensor) -> Tensor:
        """The vectors that `index` stands for. It may hold leading stages only, such as `index[..., :2]`."""
        tokens = index if self.groups > 1 or not index.ndim else index[..., None, :]
        if tokens.ndim < 2 or tokens.shape[-2] != self.groups or not 0 < tokens.shape[-1] <= self.stages:
            axes = f"{self.groups} groups and " * (self.groups > 1)
            raise ValueError(f"index must end with {axes}1 to {self.stages} stages, got {tuple(index.shape)}")
        parts: list[Any] = [
            sum(self.layers[group * self.stages + n].decode(one) for n, one in enumerate(stages.unbind(-1)))
            for group, stages in enumerate(tokens.unbind(-2))
        ]
        return _project(torch.cat(parts, -1), self.project_out).movedim(-1, self.channel_dim)

    def _stage_masks(self, x: Tensor, mask: Tensor | None) -> list[Tensor | None]:
        """The vectors that each stage takes. Every layer is always called, so that ranks stay in step."""
        if not (self.training and self.dropout):
            return [mask] * self.stages
        items = *x.shape[:-1][:1], *[1] * (x.ndim - 2)
        kept = torch.randint(1, self.stages + 1, items, device=x.device)
        kept = kept.where(torch.rand(items, device=x.device) < self.dropout, self.stages).expand(x.shape[:-1])
        return [kept > stage if mask is None else (kept > stage) & mask for stage in range(self.stages)]


def _project(x: Tensor, projection: nn.Linear | None) -> Tensor:
    """The result keeps the dtype of `x`, so that under autocast the residuals are still float32."""
    return x if projection is None else projection(x).to(x.dtype)
