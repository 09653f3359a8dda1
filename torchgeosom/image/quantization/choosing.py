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
from ...data.samples import Samples
from ...maps import SOM, Callback, GeodesicSOM, GrowingSOM, Map, MedianSOM, Progress
from ...maps.codebook import Codebook
from ...maps.training import train
from ...ops import cell_sums, nearest
from ...ops.sync import to_device
from ...rules import Epoch
from ..io.palettes import Colors, as_rgba
from .bins import Bins, capped, summarize
from .polishing import polish
from .spaces import Space
from .splitting import EPOCHS, SplittingChains
from .tally import Tally

# Gives a run's callbacks, from the function that reads a map's palette.
Observers = Callable[[Callable[[Codebook], Tensor]], Sequence[Callback]]

MAX_COLORS = 4096
_OPAQUE_OFFSET = 15.0  # keeps opaque colours apart from translucent ones, whose entries they may not use


@dataclass(frozen=True)
class Chooser:
    """Chooses uint8 palettes, `(K, 3)` or `(K, 4)` as the tally's colours are.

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
    def choose(
        self, tallies: Sequence[Tally], count: int, observers: Observers | None = None
    ) -> list[Tensor]:
        """One palette for each set of each tally. Those with the same fixed entries train as a batch."""
        observers = observers or (lambda palette_of: ())
        palettes: list[Tensor | None] = []
        groups: dict[torch.Size, tuple[Tensor, dict[int, Bins]]] = {}
        for tally in tallies:
            exact = [self._exact(colors, count) for colors in tally.colors.split(tally.sizes)]
            for index, fixed, bins in self._bins(tally, count, [palette is None for palette in exact]):
                groups.setdefault(fixed.shape, (fixed, {}))[1][len(palettes) + index] = bins
            palettes += exact
        for fixed, group in groups.values():
            if self.method == "batch":
                trained = self._train_chains(list(group.values()), fixed, count, observers)
            else:
                trained = [self._train_map(bins, fixed, count, observers) for bins in group.values()]
            for index, palette in zip(group, trained, strict=True):
                palettes[index] = palette
        return [palette for palette in palettes if palette is not None]

    def _pins(self, like: Tensor) -> Tensor:
        return to_device(self.pinned[:, : like.shape[1]], like.device)

    def _exact(self, colors: Tensor, count: int) -> Tensor | None:
        if len(colors) > count and colors.shape[1] == 4 and (colors[:, 3] > 0).sum() < count:
            colors = (colors * (colors[:, 3:] > 0)).unique(dim=0)  # transparent pixels count as one
        if len(colors) > count:
            return None
        pins = self._pins(colors)
        colors = colors[(colors[:, None] != pins).any(2).all(1)]
        if len(pins) + len(colors) > count:
            return None
        return torch.cat([pins, colors[self.space.points(colors).sum(1).argsort(stable=True)]])

    def _bins(self, tally: Tally, count: int, wanted: list[bool]) -> list[tuple[int, Tensor, Bins]]:
        """For each wanted set: its index, the uint8 entries that are not trained, and its bins."""
        if not any(wanted):
            return []
        colors, weight, sizes = tally.colors, tally.counts, tally.sizes
        if self.space.masked and self.method == "batch":
            weight = tally.smoothness
        fixed = [self._pins(colors)] * len(sizes)
        if colors.shape[1] == 4:  # transparent pixels get an entry of their own, and train no other
            weight = weight.clone()
            for index, (alpha, own) in enumerate(
                zip(colors[:, 3].split(sizes), weight.split(sizes), strict=True)
            ):
                if wanted[index] and (transparent := alpha == 0).any():
                    own *= ~transparent | transparent.all()
                    fixed[index] = _with_transparent_entry(fixed[index], count)
        sets = summarize(colors, weight, sizes, count, self._embed)
        return [(index, fixed[index], bins) for index, bins in enumerate(sets) if wanted[index]]

    def _embed(self, colors: Tensor, opaque: Tensor) -> Tensor:
        """Colours as the points that a map trains on."""
        # Rounding hides the last bit, in which a power can differ with the number of threads.
        points = self.space.points(colors).mul_(256).round_().div_(256)
        points[:, 0] *= self.space.lightness_weight
        points[:, 3:] += _OPAQUE_OFFSET * opaque[:, None]
        return points

    def _train_chains(
        self, group: list[Bins], fixed: Tensor, count: int, observers: Observers
    ) -> list[Tensor]:
        """Train all the group's palettes together. Callbacks see the first as a `SOM`."""
        points, weight = (pad_sequence([bins[field] for bins in group], batch_first=True) for field in (0, 1))
        pinned = self._embed(fixed, (fixed[:, -1] == 255).float())
        chains = SplittingChains(points, weight, count, pinned, self.space.robust)
        with torch.device(points.device):
            som = SOM(count, epochs=EPOCHS, sigma=0)
        som.weight = chains.units[0]

        def step(epoch: int) -> Epoch:
            chains.step(epoch)
            som.weight = chains.units[0]
            return Epoch(scalars={"sigma": 0.0})

        callbacks = observers(lambda som: self._finish(som.weight[None, len(fixed) :], fixed, group[:1])[0])
        train(step, Progress(som, Samples(group[0].points, points, group[0].weight), last=EPOCHS), callbacks)
        chains.units[0] = som.weight  # a callback may have restored an earlier epoch
        return self._finish(chains.units[:, len(fixed) :], fixed, group)

    def _train_map(self, bins: Bins, fixed: Tensor, count: int, observers: Observers) -> Tensor:
        free, weight = count - len(fixed), bins.weight
        if not free:
            return fixed

        def palette_of(som: Codebook) -> Tensor:
            return self._finish(som.weight[None], fixed, [bins])[0]

        with torch.device(weight.device):
            if self.method == "geodesic":
                som: Map = GeodesicSOM(free, beta=0.25, power=2, vertices=max(192, 4 * free), seed=self.seed)
            elif self.method == "median":
                som = MedianSOM(free, seed=self.seed)
            else:
                som, weight = GrowingSOM(free, seed=self.seed), capped(weight, min(free, len(weight)))
        return palette_of(som.float().fit(bins.points, sample_weight=weight, callbacks=observers(palette_of)))

    def _finish(self, units: Tensor, fixed: Tensor, group: list[Bins]) -> list[Tensor]:
        """The palettes of trained units, `(B, K, D)`."""
        points = units.flatten(0, 1).clone()
        points[:, 0] /= self.space.lightness_weight
        palettes = self.space.colors(points).view_as(units)
        for colors, own, bins in zip(palettes, units, group, strict=True):
            if colors.shape[1] == 4 and len(colors) and bins.opaque.any():
                # An entry is made opaque if opaque pixels are most of its weight, and at least one is.
                shares = torch.stack([1 - bins.opaque, bins.opaque], 1) * bins.weight[:, None]
                votes = cell_sums(shares, nearest(bins.points, own)[:, 0], len(own))
                opaque = votes[:, 1] > votes[:, 0]
                opaque[votes[:, 1].argmax()] = True
                colors[:, 3].masked_fill_(opaque, 255)
        palettes = torch.cat([fixed.expand(len(group), -1, -1), palettes], 1)
        return list(polish(palettes, len(fixed), group, self.space))


def _with_transparent_entry(fixed: Tensor, count: int) -> Tensor:
    fixed = fixed if (fixed[:, 3] == 0).any() else pad(fixed, (0, 0, 0, 1))
    if len(fixed) + int(not fixed[:, 3].eq(255).any()) > count:
        raise ValueError(
            f"{count} colours are too few for the transparent, the opaque and the pinned colours"
        )
    return fixed
