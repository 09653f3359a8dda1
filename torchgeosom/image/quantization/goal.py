"""One palette for a tally, with the fewest colours that reach a PSNR goal."""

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

# A single colour with more of the pixels is a background, and no part of the subject.
_BACKGROUND_SHARE = 0.25


def choose_for_goal(
    chooser: Chooser, tally: Tally, most: int, psnr: float | None, observers: Observers | None
) -> Tensor:
    """A palette of `most` colours, or of the fewest that reach `psnr`. Callbacks observe the final run."""
    count = most
    if psnr is not None:
        chooser = replace(chooser, seed=resolve_seed(chooser.seed))  # so that the final run repeats a trial
        count, palette = _fewest(chooser, tally, most, psnr)
        if observers is None:
            return palette
    return chooser.choose([tally], count, observers)[0]


def _fewest(chooser: Chooser, tally: Tally, most: int, psnr: float) -> tuple[int, Tensor]:
    """A count that reaches `psnr` where one fewer does not, or else `most`; and its palette."""
    original, allowed = on_white_and_black(to_float(tally.colors.T)), _subject(tally) * 10 ** (-psnr / 10)
    tried: dict[int, Tensor] = {}

    def reaches(count: int) -> bool:
        palette = tried[count] = chooser.choose([tally], count)[0]
        shown = palette[remap(tally.colors, tally.sizes, [palette], chooser.space)]
        errors = (original - on_white_and_black(to_float(shown.T))).square().mean(0)
        return bool(widen(errors) @ tally.counts <= allowed)

    too_few, enough = max(0, len(chooser.pinned) + 2 * (tally.colors.shape[1] == 4) - 1), most
    if not reaches(most):
        return most, tried[most]
    while enough - too_few > 1:
        count = min(max(too_few + 1, round(math.sqrt(max(1, too_few) * enough))), enough - 1)
        too_few, enough = (too_few, count) if reaches(count) else (count, enough)
    return enough, tried[enough]


def _subject(tally: Tally) -> Tensor:
    """The pixels that the squared error is averaged over. An empty canvas around them would dilute it."""
    total = tally.counts.sum()
    empty = (tally.counts > _BACKGROUND_SHARE * total) | (tally.colors[:, 3:] == 0).any(1)
    return torch.where(empty.all(), total, tally.counts @ widen(~empty))
