"""Dithering: which pixels are left alone, and the choice of method for the others."""

import torch
from torch import Tensor

from .canvas import Canvas
from .error_diffusion import diffuse
from .mixer import Mixer
from .ordered import ordered_dither
from .remapping import remap

# With a given palette, a flat area further than this many levels from its entry is dithered after all: on a
# black and white display, a grey bar must not turn black.
_FLAT_TOLERANCE = 4


@torch.inference_mode()
def dithered(canvas: Canvas, palettes: Tensor, strength: float, ordered: bool, given: bool) -> Tensor:
    """Each pixel's entry `(B, H, W)` of the canvas's `palettes` `(sets, K, C)`, keeping local means.

    Transparent pixels, flat areas and colours that the palette holds take their nearest entry, and gain no
    noise. `given` says that the palettes were not chosen for these images.
    """
    histogram, flat = canvas.histogram, canvas.tally.flat_colors()
    if given:
        error = palettes[0, remap(flat[0], [len(flat[0])], [palettes[0]], canvas.space)].short() - flat[0]
        flat = [flat[0][(error.abs() <= _FLAT_TOLERANCE).all(1)]]
    plain = histogram.holds([torch.cat(pair) for pair in zip(palettes, flat, strict=True)])
    plain |= (histogram.colors[:, 3:] == 0).any(1)
    sizes = torch.stack([own.sum() for own in plain.split(histogram.sizes)]).tolist()
    kept = torch.full_like(plain, -1, dtype=torch.int16)  # the entry of a colour that is not dithered
    kept[plain] = remap(histogram.colors[plain], sizes, list(palettes), canvas.space).short()
    if ordered:
        return ordered_dither(canvas, kept, palettes, strength)
    return diffuse(canvas.pixels, canvas.spread(kept, 2**15), Mixer.of(palettes), strength)


@torch.inference_mode()
def held_still(indices: Tensor, frames: Tensor) -> Tensor:
    """Give a pixel that has not changed since the previous frame the entry that it had there, in place."""
    for frame in range(1, len(frames)):
        still = (frames[frame] == frames[frame - 1]).all(0)
        indices[frame] = indices[frame - 1].where(still, indices[frame])
    return indices
