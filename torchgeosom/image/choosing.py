"""Choosing palettes for histograms, and giving each colour its nearest entry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from ..maps import Callback, GeodesicSOM, GrowingSOM, Map, MedianSOM
from ..maps.palette import PaletteSOM
from ..ops import cell_sums, nearest
from ..ops.runtime import chunks
from ..ops.search import Search
from ..rules.splitting import EPOCHS, SplittingRule
from .histogram import Histogram, summarize
from .spaces import Space

Method = Literal["batch", "geodesic", "median", "growing"]
Watchers = Callable[[Callable[[Map], Tensor]], Sequence[Callback]]  # given how to read a map's palette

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

    @torch.inference_mode()
    def choose(
        self, histograms: Sequence[Histogram], count: int, watchers: Watchers | None = None
    ) -> list[Tensor]:
        """One palette for each histogram. Those of one kind are trained together."""
        palettes = {place: self._exact(one, count) for place, one in enumerate(histograms)}
        groups: dict[tuple[int, ...], dict[int, _Bins]] = {}
        for place, palette in palettes.items():
            if palette is None:
                bins = self._bins(histograms[place], count)
                groups.setdefault(bins.fixed.shape, {})[place] = bins
        for group in groups.values():
            if self.method == "batch" and watchers is None:
                trained = self._train_together(list(group.values()), count)
            else:
                trained = [self._train(bins, count, watchers) for bins in group.values()]
            palettes.update(zip(group, trained, strict=True))
        return [palette for palette in palettes.values() if palette is not None]

    def _pins(self, channels: int, device: torch.device) -> Tensor:
        return self.pinned[:, :channels].to(device)

    def _exact(self, histogram: Histogram, count: int) -> Tensor | None:
        colors = histogram.colors
        if len(colors) > count and colors.shape[1] == 4 and (colors[:, 3] > 0).sum() < count:
            colors = (colors * (colors[:, 3:] > 0)).unique(dim=0)  # clear pixels may differ unseen
        if len(colors) > count:
            return None
        pins = self._pins(colors.shape[1], colors.device)
        colors = colors[(colors[:, None] != pins).any(2).all(1)]
        if len(pins) + len(colors) > count:
            return None
        return torch.cat([pins, colors[self.space.points(colors).sum(1).argsort(stable=True)]])

    def _bins(self, histogram: Histogram, count: int) -> _Bins:
        colors, weight = histogram.sampled()
        fixed = self._pins(colors.shape[1], colors.device)
        if colors.shape[1] == 4 and (clear := colors[:, 3] == 0).any():
            weight = weight * ~clear if not clear.all() else weight
            fixed = fixed if (fixed[:, 3] == 0).any() else pad(fixed, (0, 0, 0, 1))
            if len(fixed) + int(not fixed[:, 3].eq(255).any()) > count:
                raise ValueError(f"{count} colours are too few for clear pixels, opaque ones and the pinned")
        means, weight, opaque = summarize(colors, weight, 1024 + 12 * count)
        # Rounding hides the last bit, in which a power can differ with the number of threads.
        points = self.space.points(means).mul_(256).round_().div_(256)
        return _Bins(self._for_training(points, opaque), weight, opaque, fixed)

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
        return [
            self._finish(units[len(bins.fixed) :], bins)
            for units, bins in zip(rule.units, group, strict=True)
        ]

    def _train(self, bins: _Bins, count: int, watchers: Watchers | None) -> Tensor:
        free = count - len(bins.fixed)
        if not free:
            return bins.fixed

        def palette(som: Map) -> Tensor:
            return self._finish(som.weight[-free:], bins)

        with torch.device(bins.points.device):
            if self.method == "batch":
                som: Map = PaletteSOM(count, self._anchors(bins), self.space.perceptual)
            elif self.method == "geodesic":
                som = GeodesicSOM(free, beta=0.25, power=2, vertices=max(192, 4 * free), seed=self.seed)
            else:
                som = (MedianSOM if self.method == "median" else GrowingSOM)(free, seed=self.seed)
        return palette(som.float().fit(bins.points, bins.weight, watchers(palette) if watchers else ()))

    def _finish(self, units: Tensor, bins: _Bins) -> Tensor:
        points = units.clone()
        points[:, 0] /= self._stretch
        colors = self.space.colors(points)
        if colors.shape[1] == 4 and len(colors) and bins.opaque.any():
            # An entry is made opaque if opaque pixels are most of its weight, and one is in any case.
            cells = nearest(bins.points, units)[:, 0]
            shares = torch.stack([1 - bins.opaque, bins.opaque], 1)
            votes = cell_sums(shares * bins.weight[:, None], cells, len(units))
            solid = votes[:, 1] > votes[:, 0]
            solid[votes[:, 1].argmax()] = True
            colors[:, 3].masked_fill_(solid, 255)
        return torch.cat([bins.fixed, colors])


@torch.inference_mode()
def remap(colors: Tensor, palette: Tensor, space: Space) -> Tensor:
    """The nearest entry of `palette` to each of `colors` `(U, C)`, both uint8.

    A colour that the palette holds takes that entry. An opaque colour takes an opaque entry, and a clear
    one a clear entry, if there is any.
    """
    entries = space.points(palette)
    if colors.shape[1] == 3:
        search = Search(entries)
        found = torch.empty(len(colors), dtype=torch.int64, device=colors.device)
        for rows in chunks(len(colors), 8, colors.device):
            found[rows] = search(space.points(colors[rows]))[:, 0]
        return found
    found = nearest(space.points(colors), entries)[:, 0]
    for alpha in 0, 255:
        these, allowed = (colors[:, 3] == alpha).nonzero()[:, 0], (palette[:, 3] == alpha).nonzero()[:, 0]
        if len(these) and len(allowed):
            found[these] = allowed[remap(colors[these, :3], palette[allowed, :3], space)]
    return found
