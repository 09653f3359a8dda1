"""The cost of merging two adjacent regions: `weights . cues + offset`.

It is a logistic regression, so the cost is about the log-odds that people would keep the regions apart.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...ops.sums.cells import cell_sums
from ...ops.sync import constant
from .graph import COLORS, TEXTONS, RegionGraph

_HISTOGRAMS = [COLORS, TEXTONS, TEXTONS]
_MEANS = 7  # area, CIELAB, position and gradient

CUES = (
    "smaller area",
    "larger area",
    "border length",
    "share of perimeter",
    "distance from centre",
    "gradient in rougher region",
    "lightness",
    "hue",
    "colour histogram",
    "fine texture",
    "texture",
    "fine gradient on border",
    "saliency on border",
    "coarse saliency on border",
    "weakness of border",
)
FEATURE_CUES = "features on border", "features"

# A weight for each cue, then an offset that puts the best cut at 0, from scripts/fit_region_weights.py.
WEIGHTS = (0.7, 0.22, -0.47, 0.21, -0.95, -0.38, -0.46, 0.28, 1.09, 0.55, 0.66, 0.74, 0.01, 0.8, -0.43, 4.34)
WEIGHTS_WITH_FEATURES = (
    0.58, 0.03, -0.14, 0.11, -0.69, -0.39, -0.39, 0.27, 0.98, 0.48, 0.55, 0.68, 0.17, 0.63, -0.43, 0.52, 1.61,
    3.97,
)  # fmt: skip


@dataclass
class LinearCost:
    """A weighted sum of the cues, and an offset."""

    weights: tuple[float, ...]

    def __call__(self, graph: RegionGraph) -> Tensor:
        weights = constant(self.weights, graph.edges.device)
        return cues(graph).mul_(weights[:-1, None]).sum(0).add_(weights[-1])


def cues(graph: RegionGraph) -> Tensor:
    """The `CUES` of each edge, then any `FEATURE_CUES`: `(15 or 17, E)`. Most are logarithms."""
    (a, b), length = graph.edges.T.contiguous(), graph.borders[:, 0]
    area = graph.regions[:, :1]
    means, histograms, features = (graph.regions / area).tensor_split([_MEANS, _MEANS + sum(_HISTOGRAMS)], 1)
    _, lightness, red, yellow, y, x, gradient = means.T.contiguous()
    chroma = red.hypot(yellow).add_(5)  # the 5 damps the hue of near-greys, which is mostly noise
    perimeter = cell_sums(length.repeat(2), torch.cat([a, b]), len(area))
    hue = red / chroma, yellow / chroma
    table = torch.stack([area[:, 0], perimeter, y.hypot(x), gradient, lightness, *hue])
    first, second = (table.gather(1, end.expand(len(table), -1)) for end in (a, b))
    low, high, step = first.minimum(second), first.maximum(second), first - second

    roots = histograms.sqrt()  # the Euclidean distance between these is the Hellinger distance
    differences = roots.index_select(0, a).sub_(roots.index_select(0, b)).split(_HISTOGRAMS, 1)
    on_border = graph.borders[:, 1:].T / length
    logged = [
        low[0],
        high[0],
        length,
        length / low[1],
        first[2].where(first[0] < second[0], second[2]).exp_(),
        high[3] + 1,
        step[4].abs() + 3,
        step[5].hypot(step[6]) + 0.05,
        *(difference.norm(dim=1) + 0.1 for difference in differences),
        on_border[0] + 0.5,
        *(on_border[1:] + 0.1),
    ]
    if features.shape[1]:
        logged.append(features.index_select(0, a).sub_(features.index_select(0, b)).norm(dim=1) + 0.1)
    return torch.stack(logged).log_()
