"""Error diffusion (Floyd and Steinberg 1976), on thousands of short runs of pixels at once.

A pixel passes 7/16 of its error to the right, and 3/16, 5/16 and 1/16 to the three pixels below. So all
pixels with the same `x + 2 y` can be done together. Rows are cut into runs of equal length, each starting two
pixels left of the run above it. Step `t` does pixel `t` of every run, so there are only as many steps as one
run has pixels.

A run's first pixels need errors from the end of the run before it. A warm-up over the runs' ends supplies
estimates of them, so that no seam shows.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...ops.runtime import chunks, empty_large
from ...ops.search.scores import SLAB
from .mixer import Mixer, premultiplied

_RUNS = 16384  # more runs mean fewer steps, and more of the image spent on the warm-up
_SHORTEST_RUN = 64
_SHORTEST_COARSE_RUN = 256  # with few colours, errors take long to add up to a dot
_DAMPING = 0.85  # with more colours, passing on all of an error adds more noise than accuracy


def diffuse(pixels: Tensor, kept: Tensor, mixer: Mixer, strength: float) -> Tensor:
    """Choose palette entries so that the local mean of the 8-bit values is preserved.

    Args:
        pixels: `(B, C, H, W)` uint8, RGB or RGBA.
        kept: `(B, H, W)` int16: the entry of a pixel that is not dithered and passes no error; otherwise -1.
        mixer: One palette, or one for each image.
        strength: The fraction of each error that is passed on.

    Returns:
        The entries, `(B, H, W)` int16.
    """
    height, width = pixels.shape[2:]
    target = max(_SHORTEST_COARSE_RUN if mixer.coarse else _SHORTEST_RUN, height * width // _RUNS)
    across = max(1, round(width / target))
    length = max(-(-width // across), _SHORTEST_RUN // 2)
    stride = across * length + 2  # the length of a padded row
    runs = SLAB * -(-height * stride // (length * SLAB))

    def rows_of(flat: Tensor) -> Tensor:
        return flat[..., : height * stride].unflatten(-1, (height, stride))[..., :width]

    def by_step(planes: Tensor) -> Tensor:
        """`(B, C, H, W)` as `(B, C, length, runs)`, padded with zeros."""
        flat = empty_large((*planes.shape[:2], runs * length), planes.dtype, planes.device).zero_()
        rows_of(flat).copy_(planes)
        return _transposed(flat.unflatten(2, (runs, length)))

    found = by_step(kept[:, None])  # the padding keeps entry 0, and so passes no error
    _sweep(by_step(pixels), found, across, mixer, strength if mixer.coarse else _DAMPING * strength)
    return rows_of(_transposed(found).flatten(1))


def _transposed(planes: Tensor) -> Tensor:
    """A copy with the last two axes swapped. Copying in blocks that fit the cache is faster."""
    out = empty_large(planes.mT.shape, planes.dtype, planes.device)
    for block in chunks(planes.shape[2], 4 * planes[:, :, 0].numel(), planes.device):
        out[..., block] = planes[:, :, block].mT
    return out


def _sweep(pixels: Tensor, found: Tensor, across: int, mixer: Mixer, strength: float) -> None:
    """Fill in the -1s of `found` `(B, 1, length, runs)`. A run lies `across` runs after the one above it."""
    sets, channels, length, runs = pixels.shape
    table = torch.cat([mixer.entries, mixer.reach], 1).expand(sets, -1, -1)
    low, high = mixer.box
    query = mixer.new_query(sets, runs)
    wanted = query[:, :channels]
    # The errors of the last three steps, latest first. `across` zeros precede them, for the top row.
    errors = list(query.new_zeros(3, sets, channels, across + runs))
    # Each run starts from its own error. Otherwise the runs of a flat area would place their dots in a line.
    scatter = (torch.arange(runs, device=query.device).square() * 7919 % 1021) / 510 - 1
    errors[0][..., across:] = scatter * mixer.reach.amin(2, keepdim=True)
    for step in range(-min(length // 4, 128 if mixer.coarse else 16), length):
        if step == 0:  # the errors at a run's end go to the start of the next
            errors = [pad(error, (1, -1)) for error in errors]
        source, kept = pixels[:, :, step], found[:, :, step]
        color = premultiplied(source).clamp_(low, high)
        torch.add(color, errors[0][..., across:], alpha=strength * 7 / 16, out=wanted)
        for error, share in zip(errors, (3, 5, 1), strict=True):
            wanted.add_(error[..., :runs], alpha=strength * share / 16)
        if channels == 4:
            query[:, -1] = source[:, 3] == 255
        best, free = mixer.nearest(query), kept < 0
        entry = table.gather(2, best.expand(-1, channels + 1, -1))
        limit = entry[:, -1:].mul_(free)  # an error that the palette cannot correct must not add up
        errors = [errors[2], *errors[:2]]
        torch.clamp(wanted.sub_(entry[:, :-1]), -limit, limit, out=errors[0][..., across:])
        if step >= 0:
            torch.maximum(kept, best.short().add_(1).mul_(free).sub_(1), out=kept)
