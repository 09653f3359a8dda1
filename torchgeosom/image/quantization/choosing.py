"""Choosing palettes for tallies of colours."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import get_args

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from ... import checks
from ...choices import Method
from ...geometry import Euclidean
from ...lattice import Grid
from ...maps import Callback, GeodesicSOM, GrowingSOM, Map, MedianSOM
from ...maps.codebook import Codebook
from ...ops import cell_sums, nearest
from ...ops.sync import to_device
from ..io.palettes import Colors, as_rgba
from ..results import LastResult
from .bins import Bins, capped, summarize
from .greys import as_grey, tint
from .polishing import polish
from .spaces import Space
from .splitting import EPOCHS, Splitting, SplittingChains
from .tally import Tally

# Reads a map's palette. Its flag asks for the final polish, without which it is much faster.
PaletteReader = Callable[[Codebook, bool], Tensor]
# Returns the callbacks for a map's training.
Observers = Callable[[PaletteReader], Sequence[Callback]]

MAX_COLORS = 4096
# An opaque colour must not get a translucent entry, and a grey must not get a tinted one. So in training,
# these offsets move such colours apart.
_OPAQUE_OFFSET = 15.0
_GREY_OFFSET = 30.0


@dataclass(frozen=True)
class Chooser:
    """Chooses uint8 palettes with the channels of a tally's colours: `(K, 3)` or `(K, 4)`.

    A palette starts with the pinned colours, then has a transparent entry if one is needed, and the rest
    follow the map's chain. If all the colours fit, it holds them exactly, and may be shorter than asked.
    """

    method: str
    space: Space
    pinned: Tensor  # (P, 4) uint8
    seed: int | None

    @staticmethod
    def checked(colors: int, method: str, space: str, pinned: Colors, seed: int | None) -> "Chooser":
        pins = as_rgba("pinned", pinned, most=checks.count("colors", colors, maximum=MAX_COLORS))
        return Chooser(checks.choice("method", method, *get_args(Method)), Space(space), pins, seed)

    @torch.inference_mode()
    def choose(self, tally: Tally, count: int, observers: Observers | None = None) -> list[Tensor]:
        """A palette for each set of the tally. Sets that have the same fixed entries train together."""
        colors = tally.colors.split(tally.sizes)
        pins = to_device(self.pinned[:, : tally.colors.shape[1]], tally.colors.device)
        exact = [self._exact(own, pins, count) for own in colors]
        palettes = {index: palette for index, palette in enumerate(exact) if palette is not None}
        untrained = [index for index in range(len(colors)) if index not in palettes]
        bins = self._bins(tally, count) if untrained else []
        has_transparent = [own.shape[1] == 4 and bool((own[:, 3] == 0).any()) for own in colors]
        for transparent in False, True:
            if group := [index for index in untrained if has_transparent[index] == transparent]:
                fixed = _with_transparent_entry(pins, count) if transparent else pins
                trained = self._train([bins[index] for index in group], fixed, count, observers)
                palettes.update(zip(group, trained, strict=True))
        return [palettes[index] for index in range(len(colors))]

    def _exact(self, colors: Tensor, pins: Tensor, count: int) -> Tensor | None:
        """The pins and then the colours themselves, or None if they are more than `count`."""
        if len(colors) > count and colors.shape[1] == 4 and (colors[:, 3] > 0).sum() < count:
            colors = (colors * (colors[:, 3:] > 0)).unique(dim=0)  # transparent pixels count as one
        if len(colors) > count:
            return None
        colors = colors[(colors[:, None] != pins).any(2).all(1)]
        if len(pins) + len(colors) > count:
            return None
        return torch.cat([pins, colors[self.space.points(colors).sum(1).argsort(stable=True)]])

    def _bins(self, tally: Tally, count: int) -> list[Bins]:
        weight = tally.smoothness if self.space.favours_smooth and self.method == "batch" else tally.counts
        if tally.colors.shape[1] == 4:  # transparent pixels get an entry of their own, and train no other
            visible = (tally.colors[:, 3] > 0).split(tally.sizes)
            weight = weight * torch.cat([own | ~own.any() for own in visible])
        return summarize(tally.colors, weight, tally.sizes, count, self._embed)

    def _embed(self, colors: Tensor, opaque: Tensor, grey: Tensor) -> Tensor:
        """The points that a map trains on, for colours whose opaque and grey shares are given."""
        # The last bit of a power can differ with the number of threads, so it is rounded away.
        points = self.space.points(colors).mul_(256).round_().div_(256)
        points[:, 0] *= self.space.lightness_weight
        points[:, 3:] += _OPAQUE_OFFSET * opaque[:, None]
        return torch.cat([points, _GREY_OFFSET * grey[:, None]], 1) if self.space.keeps_greys else points

    def _train(
        self, group: list[Bins], fixed: Tensor, count: int, observers: Observers | None
    ) -> list[Tensor]:
        if count == len(fixed):
            return [fixed] * len(group)
        pinned = self._embed(fixed, (fixed[:, -1] == 255).float(), (tint(fixed) == 0).float())
        if self.method != "batch" or observers:
            return [self._train_map(bins, fixed, pinned, count, observers) for bins in group]
        # Without callbacks there is no need for a map for each set, and all the chains train as one batch.
        points, weight = (pad_sequence([bins[field] for bins in group], batch_first=True) for field in (0, 1))
        chains = SplittingChains(points, weight, count, pinned, self.space.robust)
        for epoch in range(EPOCHS):
            chains.step(last=epoch == EPOCHS - 1)
        palettes = self._palettes(chains.units[:, len(fixed) :], fixed, group)
        return list(polish(palettes, len(fixed), group, self.space))

    def _train_map(
        self, bins: Bins, fixed: Tensor, pinned: Tensor, count: int, observers: Observers | None
    ) -> Tensor:
        free, weight = count - len(fixed), bins.weight

        def rounded(som: Codebook) -> Tensor:
            return self._palettes(som.weight[None, -free:], fixed, [bins])

        polished = LastResult(lambda som: polish(rounded(som), len(fixed), [bins], self.space))

        def palette_of(som: Codebook, final: bool = True) -> Tensor:
            return (polished if final else rounded)(som)[0]

        with torch.device(weight.device):
            if self.method == "batch":
                som = Map(
                    Grid(count), Euclidean(), Splitting(pinned=pinned.tolist(), robust=self.space.robust)
                )
            elif self.method == "geodesic":
                som = GeodesicSOM(free, beta=0.25, power=2, vertices=max(192, 4 * free), seed=self.seed)
            elif self.method == "median":
                som = MedianSOM(free, seed=self.seed)
            else:
                som, weight = GrowingSOM(free, seed=self.seed), capped(weight, min(free, len(weight)))
        callbacks = observers(palette_of) if observers else ()
        return palette_of(som.float().fit(bins.points, sample_weight=weight, callbacks=callbacks))

    def _palettes(self, units: Tensor, fixed: Tensor, group: list[Bins]) -> Tensor:
        """Turn trained units `(B, K, D)` back into colours, and put the fixed entries before them."""
        points = units[..., : fixed.shape[1]].flatten(0, 1).clone()
        points[:, 0] /= self.space.lightness_weight
        palettes = self.space.colors(points).unflatten(0, units.shape[:2])
        for colors, own, bins in zip(palettes, units, group, strict=True):
            if colors.shape[1] == 4 and bins.opaque.any():
                # An entry becomes opaque if most of its weight is opaque, and one entry always does.
                shares = torch.stack([1 - bins.opaque, bins.opaque], 1) * bins.weight[:, None]
                votes = cell_sums(shares, nearest(bins.points, own)[:, 0], len(own))
                opaque = votes[:, 1] > votes[:, 0]
                opaque[votes[:, 1].argmax()] = True
                colors[:, 3].masked_fill_(opaque, 255)
        if self.space.keeps_greys:  # an entry that mostly greys have trained becomes a pure grey
            palettes = as_grey(palettes).where(units[..., -1:] > _GREY_OFFSET / 2, palettes)
        return torch.cat([fixed.expand(len(group), -1, -1), palettes], 1)


def _with_transparent_entry(fixed: Tensor, count: int) -> Tensor:
    fixed = fixed if (fixed[:, 3] == 0).any() else pad(fixed, (0, 0, 0, 1))
    if len(fixed) + int(not fixed[:, 3].eq(255).any()) > count:
        raise ValueError(
            f"{count} colours are too few for the transparent, the opaque and the pinned colours"
        )
    return fixed
