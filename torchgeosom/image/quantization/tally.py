"""The colours that a palette is chosen for: how many pixels each has, and how smooth their areas are."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..histogram import Histogram

_SAMPLED_PIXELS = 250_000  # a larger sample gives a better palette, and a slower fit
_LARGE_PIXELS = 2_000_000  # larger images are sampled
# An image with fewer colours is not sampled. It is probably a drawing, whose rare colours matter.
_SAMPLED_COLORS = 50_000

_FLAT = 16  # the smoothness of a pixel that equals its neighbours
_MASKING_STEP = 8  # the difference from its neighbours, in levels, at which a pixel counts half


class Tally(NamedTuple):
    """The distinct colours of one or more sets of pixels, set by set."""

    colors: Tensor  # (U, 3) or (U, 4) uint8
    counts: Tensor  # (U,) float64
    smoothness: Tensor  # (U,) float64: the sum over a colour's pixels of their smoothness, from 1 to 16
    sizes: list[int]  # the colours in each set

    @staticmethod
    def of(images: Tensor, histogram: Histogram, sample: bool) -> "Tally":
        """The tally of uint8 images `(B, C, H, W)` with this histogram, or of a sample of their pixels."""
        green, width = images[:, 1].flatten(1), images.shape[3]
        area, padded = green.shape[1], torch.cat([green, green[:, -width:]], 1)
        planes = [padded[:, offset : offset + area] for offset in (0, 1, width)]
        colorful = len(histogram.sizes) == 1 and histogram.sizes[0] >= _SAMPLED_COLORS
        if sample and colorful and green.numel() > _LARGE_PIXELS:
            position = _spread_positions(green.numel(), images.device)
            image, pixel = position // area, position % area
            histogram = Histogram(images.flatten(2)[image, :, pixel].T)
            planes = [plane[image, pixel] for plane in planes]
        smoothness = histogram.sums(_smoothness(*planes))
        return Tally(histogram.colors, histogram.counts, smoothness, histogram.sizes)

    @staticmethod
    def merged(tallies: list["Tally"]) -> "Tally":
        """Add up tallies that each have one set, and the same channels."""
        colors, counts, smoothness = map(torch.cat, zip(*(tally[:3] for tally in tallies), strict=True))
        histogram = Histogram(colors.T)
        return Tally(histogram.colors, histogram.sums(counts), histogram.sums(smoothness), histogram.sizes)

    def flat_colors(self) -> list[Tensor]:
        """Each set's colours that fill flat areas, such as a background or a bar of a chart.

        A band of a gradient is flat too, but it is left out, because similar colours are about as common.
        """
        found = []
        for colors, counts, smoothness in zip(*(field.split(self.sizes) for field in self[:3]), strict=True):
            least = (counts.sum() / 512).clamp(min=32)
            common = (counts >= least / 8).nonzero()[:, 0]
            colors, counts, smoothness = colors[common], counts[common], smoothness[common]
            flat = ((counts >= least) & (smoothness > 0.8 * _FLAT * counts)).nonzero()[:, 0]
            near = (colors[flat, None].short() - colors).abs_().amax(2) <= 3
            found.append(colors[flat[(near * counts).sum(1) < 1.25 * counts[flat]]])
        return found


def _spread_positions(pixels: int, device: torch.device) -> Tensor:
    part = torch.arange(_SAMPLED_PIXELS, device=device)
    jitter = part * 40_503 & 0xFFFF  # by the golden ratio, which avoids aliasing with stripes
    return ((part << 16) + jitter) * (pixels >> 8) // (_SAMPLED_PIXELS << 8)


def _smoothness(here: Tensor, right: Tensor, below: Tensor) -> Tensor:
    """`16 / (1 + g / 8)`, where g is a pixel's summed difference from the pixels to its right and below.

    Texture hides an error that a smooth area shows as a band, so smooth pixels count for more.
    """
    steps = [here.maximum(other).sub_(here.minimum(other)).clamp_(max=123) for other in (right, below)]
    masking = steps[0].add_(steps[1]).add_(_MASKING_STEP).flatten().float()
    return masking.reciprocal_().mul_(_FLAT * _MASKING_STEP).round_().int()
