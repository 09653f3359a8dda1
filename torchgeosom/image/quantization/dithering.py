"""Dithering: which pixels are left alone, and the choice of method for the others."""

import torch
from torch import Tensor

from .canvas import Canvas
from .error_diffusion import diffuse
from .greys import GREY_SHARE, grey_shares, is_neutral, kept_neutral, tint
from .mixer import Mixer
from .ordered import ordered_dither
from .remapping import remap

# With a given palette, a flat area further than this many levels from its entry is dithered after all: on a
# black and white display, a grey bar must not turn black.
_FLAT_TOLERANCE = 4


@torch.inference_mode()
def dithered(canvas: Canvas, palettes: list[Tensor], strength: float, ordered: bool, given: bool) -> Tensor:
    """Choose each pixel's entry, `(B, H, W)`, so that small areas keep their mean colour.

    Transparent pixels, flat areas and colours that the palette holds take their nearest entry, and gain no
    noise. `palettes` has one for each of the canvas's sets. `given` says that the user supplied it.
    """
    histogram, flat = canvas.histogram, canvas.tally.flat_colors()
    if given:
        error = palettes[0][remap(flat[0], [len(flat[0])], palettes, canvas.space)].short() - flat[0]
        flat = [flat[0][(error.abs() <= _FLAT_TOLERANCE).all(1)]]
    plain = histogram.is_among([torch.cat(pair) for pair in zip(palettes, flat, strict=True)])
    plain |= (histogram.colors[:, 3:] == 0).any(1)
    sizes = torch.stack([own.sum() for own in plain.split(histogram.sizes)]).tolist()
    kept = torch.full_like(plain, -1, dtype=torch.int16)  # the entry of a colour that is not dithered
    kept[plain] = remap(histogram.colors[plain], sizes, palettes, canvas.space).short()

    def dither(kept: Tensor, palettes: Tensor) -> Tensor:
        if ordered:
            return ordered_dither(canvas, kept, palettes, strength)
        return diffuse(canvas.pixels, canvas.spread(kept, 2**15), Mixer.of(palettes), strength)

    grey = _greys(canvas, palettes[0], given) & ~plain
    found = dither(kept.masked_fill(grey, 0), torch.stack(palettes))
    if not grey.any():
        return found
    # The greys are dithered among the neutral entries, in a pass that skips all other pixels.
    neutral = is_neutral(palettes[0]).nonzero()[:, 0]
    among_neutral = dither(-grey.short(), palettes[0][neutral][None])
    return neutral.to(found.dtype)[among_neutral.long()].where(canvas.spread(grey, 2).bool(), found)


def _greys(canvas: Canvas, palette: Tensor, given: bool) -> Tensor:
    """Whether each of the canvas's colours must be dithered without a tint."""
    most_tint, keeps_greys = 0, canvas.space.keeps_greys
    if given and len(tints := tint(palette)[~is_neutral(palette) & (tint(palette) > 0)]):
        # A vivid palette can show a slight tint only as stray dots, so a noisy grey counts as grey too.
        most_tint = int(tints.min()) // 16
        keeps_greys = bool(grey_shares(canvas.pixels, most_tint).mean() > GREY_SHARE)
    if not keeps_greys:
        return torch.zeros_like(canvas.histogram.colors[:, 0], dtype=torch.bool)
    return kept_neutral(canvas.histogram.colors, palette, most_tint)


@torch.inference_mode()
def held_still(indices: Tensor, frames: Tensor) -> Tensor:
    """Give a pixel that has not changed since the previous frame the entry that it had there, in place."""
    for frame in range(1, len(frames)):
        still = (frames[frame] == frames[frame - 1]).all(0)
        indices[frame] = indices[frame - 1].where(still, indices[frame])
    return indices
