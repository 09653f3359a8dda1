"""Choosing the fewest colours that reach a PSNR goal."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ...data.randomness import resolve_seed
from ...ops.runtime import widen
from ..color import on_white_and_black, to_float
from .choosing import Chooser, Observers
from .remapping import remap
from .tally import Tally

# A single colour that fills more of the image than this is taken for a background.
_BACKGROUND_SHARE = 0.25


def fewest_colors(
    chooser: Chooser, tally: Tally, most: int, psnr: float, observers: Observers | None
) -> Tensor:
    """A palette that reaches `psnr`, where one colour fewer would not. It has at most `most` colours.

    The count is found by bisection on a log scale. Callbacks observe a repeat of the chosen count's run.
    """
    chooser = replace(chooser, seed=resolve_seed(chooser.seed))
    original = on_white_and_black(to_float(tally.colors.T))
    allowed = _subject_pixels(tally) * 10 ** (-psnr / 10)
    tried: dict[int, Tensor] = {}

    def reaches(count: int) -> bool:
        palette = tried[count] = chooser.choose(tally, count)[0]
        shown = palette[remap(tally.colors, tally.sizes, [palette], chooser.space)]
        errors = (original - on_white_and_black(to_float(shown.T))).square().mean(0)
        return bool(widen(errors) @ tally.counts <= allowed)

    too_few, enough = max(0, len(chooser.pinned) + 2 * (tally.colors.shape[1] == 4) - 1), most
    if not reaches(most):
        too_few = most
    while enough - too_few > 1:
        count = min(max(too_few + 1, round(math.sqrt(max(1, too_few) * enough))), enough - 1)
        too_few, enough = (too_few, count) if reaches(count) else (count, enough)
    return chooser.choose(tally, enough, observers)[0] if observers else tried[enough]


def _subject_pixels(tally: Tally) -> Tensor:
    """The number of pixels to average the squared error over. Counting a background would dilute it."""
    total = tally.counts.sum()
    empty = (tally.counts > _BACKGROUND_SHARE * total) | (tally.colors[:, 3:] == 0).any(1)
    return torch.where(empty.all(), total, tally.counts @ widen(~empty))
