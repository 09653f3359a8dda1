"""Choosing palettes for histograms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from ... import checks
from ...choices import Method
from ...maps import Callback, GeodesicSOM, GrowingSOM, Map, MedianSOM
from ...maps.palette import PaletteSOM
from ...ops import cell_sums, nearest
from ...ops.sync import to_device
from ...rules.splitting import EPOCHS, SplittingRule
from ..histogram import Histogram
from ..io.palettes import Colors, as_rgba
from .bins import summarize
from .spaces import Space

Watchers = Callable[[Callable[[Map], Tensor]], Sequence[Callback]]  # given how to read a map's palette

MAX_COLORS = 4096
_LIGHTNESS = 1.3  # steps of lightness show as contours and carry the detail, so they count for more
_OPAQUE_GAP = 15.0


class _Bins(NamedTuple):
    """What a palette is trained on."""

    points: Tensor
    weight: Tensor
    opaque: Tensor
    fixed: Tensor  # the entries that are not trained, `(P, C)` uint8


@dataclass(frozen=True)
class Chooser:
    """Chooses uint8 palettes, `(K, 3)` or `(K, 4)` as the histogram's colours are.

    A palette starts with the pinned colours, then has a clear entry if any pixel is clear, and the rest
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
        self, histograms: Sequence[Histogram], count: int, watchers: Watchers | None = None
    ) -> list[Tensor]:
        """One palette for each set of each histogram. Those of one kind are trained together."""
        palettes: list[Tensor | None] = []
        groups: dict[tuple[int, ...], dict[int, _Bins]] = {}
        for histogram in histograms:
            exact = [self._exact(colors, count) for colors in histogram.colors.split(histogram.sizes)]
            for place, bins in self._bins(histogram, count, [palette is None for palette in exact]).items():
                groups.setdefault(bins.fixed.shape, {})[len(palettes) + place] = bins
            palettes += exact
        for group in groups.values():
            if self.method == "batch" and watchers is None:
                trained = self._train_together(list(group.values()), count)
            else:
                trained = [self._train(bins, count, watchers) for bins in group.values()]
            for place, palette in zip(group, trained, strict=True):
                palettes[place] = palette
        return [palette for palette in palettes if palette is not None]

    def _pins(self, like: Tensor) -> Tensor:
        return to_device(self.pinned[:, : like.shape[1]], like.device)

    def _exact(self, colors: Tensor, count: int) -> Tensor | None:
        if len(colors) > count and colors.shape[1] == 4 and (colors[:, 3] > 0).sum() < count:
            colors = (colors * (colors[:, 3:] > 0)).unique(dim=0)  # clear pixels may differ unseen
        if len(colors) > count:
            return None
        pins = self._pins(colors)
        colors = colors[(colors[:, None] != pins).any(2).all(1)]
        if len(pins) + len(colors) > count:
            return None
        return torch.cat([pins, colors[self.space.points(colors).sum(1).argsort(stable=True)]])

    def _bins(self, histogram: Histogram, count: int, wanted: list[bool]) -> dict[int, _Bins]:
        """Those of the wanted sets, by their places."""
        if not any(wanted):
            return {}
        colors, weight, sizes = histogram.sampled()
        fixed = [self._pins(colors)] * len(sizes)
        if colors.shape[1] == 4:  # clear pixels get an entry of their own, and train no other
            weight = weight.clone()
            for place, (alpha, own) in enumerate(
                zip(colors[:, 3].split(sizes), weight.split(sizes), strict=True)
            ):
                if wanted[place] and (clear := alpha == 0).any():
                    own *= ~clear | clear.all()
                    fixed[place] = _with_a_clear_entry(fixed[place], count)
        bins = summarize(colors, weight, sizes, 1024 + 12 * count)
        # Rounding hides the last bit, in which a power can differ with the number of threads.
        points = self._for_training(self.space.points(bins.means).mul_(256).round_().div_(256), bins.opaque)
        sets = zip(
            *(field.split(bins.sizes) for field in (points, bins.weight, bins.opaque)), fixed, strict=True
        )
        return {place: _Bins(*fields) for place, fields in enumerate(sets) if wanted[place]}

    def _for_training(self, points: Tensor, opaque: Tensor) -> Tensor:
        """Stretch lightness, and set opaque colours apart, since they will take opaque entries alone."""
        points[:, 0] *= self._stretch
        points[:, 3:] += _OPAQUE_GAP * opaque[:, None]
        return points

    def _anchors(self, bins: _Bins) -> Tensor:
        return self._for_training(self.space.points(bins.fixed), (bins.fixed[:, -1] == 255).float())

    @property
    def _stretch(self) -> float:
        return _LIGHTNESS if self.space.perceptual else 1.0

    def _train_together(self, group: list[_Bins], count: int) -> list[Tensor]:
        points, weight = (pad_sequence([bins[field] for bins in group], batch_first=True) for field in (0, 1))
        rule = SplittingRule(points, weight, count, self._anchors(group[0]), self.space.perceptual)
        for epoch in range(EPOCHS):
            rule.step(epoch)
        return self._finish(rule.units[:, len(group[0].fixed) :], group)

    def _train(self, bins: _Bins, count: int, watchers: Watchers | None) -> Tensor:
        free = count - len(bins.fixed)
        if not free:
            return bins.fixed

        def palette(som: Map) -> Tensor:
            return self._finish(som.weight[None, -free:], [bins])[0]

        with torch.device(bins.points.device):
            if self.method == "batch":
                som: Map = PaletteSOM(count, self._anchors(bins), self.space.perceptual)
            elif self.method == "geodesic":
                som = GeodesicSOM(free, beta=0.25, power=2, vertices=max(192, 4 * free), seed=self.seed)
            else:
                som = (MedianSOM if self.method == "median" else GrowingSOM)(free, seed=self.seed)
        weight = _levelled(bins.weight, free) if self.method == "growing" else bins.weight
        return palette(som.float().fit(bins.points, weight, watchers(palette) if watchers else ()))

    def _finish(self, units: Tensor, group: list[_Bins]) -> list[Tensor]:
        """The palettes of trained units, `(B, K, D)`."""
        points = units.flatten(0, 1).clone()
        points[:, 0] /= self._stretch
        palettes = self.space.colors(points).view_as(units)
        for colors, own, bins in zip(palettes, units, group, strict=True):
            if colors.shape[1] == 4 and len(colors) and bins.opaque.any():
                # An entry is made opaque if opaque pixels are most of its weight, and one is in any case.
                shares = torch.stack([1 - bins.opaque, bins.opaque], 1) * bins.weight[:, None]
                votes = cell_sums(shares, nearest(bins.points, own)[:, 0], len(own))
                solid = votes[:, 1] > votes[:, 0]
                solid[votes[:, 1].argmax()] = True
                colors[:, 3].masked_fill_(solid, 255)
        return list(torch.cat([group[0].fixed.expand(len(group), -1, -1), palettes], 1))


def _levelled(weight: Tensor, count: int) -> Tensor:
    """Cut bins down to about an entry's share, or a flat background would take all of the draws."""
    for _ in range(4):
        weight = weight.clamp(max=weight.sum() / min(count, len(weight)))
    return weight


def _with_a_clear_entry(fixed: Tensor, count: int) -> Tensor:
    fixed = fixed if (fixed[:, 3] == 0).any() else pad(fixed, (0, 0, 0, 1))
    if len(fixed) + int(not fixed[:, 3].eq(255).any()) > count:
        raise ValueError(f"{count} colours are too few for clear pixels, opaque ones and the pinned")
    return fixed
