"""Error diffusion, after Floyd and Steinberg (1976)."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...ops.runtime import product_dtype
from ...ops.search import top_k


@torch.inference_mode()
def diffuse(pixels: Tensor, nearest: Tensor, palette: Tensor, strength: float) -> Tensor:
    """Choose palette entries so that the local mean of the 8-bit values is preserved.

    A pixel needs the errors of its neighbours to the left and above, so all pixels on a line of slope two
    can be done at once, in every image of the batch: W + 2H steps in all.

    A transparent pixel, or one that exactly matches its nearest entry, keeps that entry and passes no error.

    Args:
        pixels: `(B, C, H, W)` uint8, RGB or RGBA.
        nearest: `(B, H, W)`: the entries without dithering.
        palette: `(B, K, C)` uint8.
        strength: The fraction of each error that is passed on.

    Returns:
        The entries, `(B, H, W)` int16.
    """
    sets, channels, height, width = pixels.shape
    entries = _premultiplied(palette.mT)
    score_matrix = torch.cat([entries, entries.square().sum(1, keepdim=True) / -2], 1)
    if channels == 4:  # penalize translucent entries for opaque pixels
        score_matrix = torch.cat([score_matrix, -1e7 * (palette.mT[:, 3:] < 255)], 1)
    score_matrix = score_matrix.mT.contiguous().to(product_dtype(score_matrix.dtype, score_matrix.device))
    # Keep errors that the palette cannot correct from accumulating: clamp colours to its bounding box, and
    # each diffused error to the spacing of the palette around the chosen entry.
    low, high = entries.aminmax(dim=2, keepdim=True)
    entries = torch.cat([entries, _error_limits(entries)], 1)

    ditherable = torch.zeros_like(nearest, dtype=torch.bool)
    for plane, values in zip(pixels.unbind(1), palette.unbind(2), strict=True):
        ditherable |= plane != values.gather(1, nearest.flatten(1)).view_as(plane)
    if channels == 4:
        ditherable &= pixels[:, 3] > 0

    # Padding each row by two pixels gives a line of slope two a constant stride of `width`.
    pixels, ditherable, found = (
        pad(values, (0, 2)).flatten(-2) for values in (pixels, ditherable[:, None], nearest[:, None].short())
    )
    line = entries.new_ones(sets, score_matrix.shape[2], height)
    errors = list(entries.new_zeros(4, sets, channels, height + 1))  # into this line, and the next three
    for step in range(width + 2 * height - 2):
        top, bottom = max(0, (step - width + 2) // 2), min(height, step // 2 + 1)
        current, *later = errors
        if top < bottom:
            at = slice(step + top * width, step + (bottom - 1) * width + 1, width)
            source, query = pixels[..., at], line[..., top:bottom]
            wanted = query[:, :channels]
            torch.add(_premultiplied(source).clamp_(low, high), current[..., top:bottom], out=wanted)
            if channels == 4:
                query[:, -1] = source[:, 3] == 255
            best = top_k(torch.bmm(score_matrix, query.to(score_matrix.dtype)), 1)[1]
            chosen = best.where(ditherable[..., at], found[..., at])
            found[..., at] = chosen
            entry = entries.gather(2, chosen.expand(-1, channels + 1, -1))
            limit = entry[:, -1:].mul_(ditherable[..., at])
            error = wanted.sub_(entry[:, :-1]).clamp_(-limit, limit)
            later[0][..., top:bottom].add_(error, alpha=strength * 7 / 16)
            for target, share in zip(later, (3, 5, 1), strict=True):
                target[..., top + 1 : bottom + 1].add_(error, alpha=strength * share / 16)
        errors = [*later, current.zero_()]
    return found.view(sets, height, width + 2)[..., :width]


def _error_limits(entries: Tensor) -> Tensor:
    """How much error each of `(B, C, K)` entries may pass on, `(B, 1, K)`."""
    steps = torch.stack([torch.cdist(values.T, values.T, p=torch.inf) for values in entries])
    steps = steps.where(steps > 0, torch.inf).topk(min(3, steps.shape[2]), largest=False).values
    steps = steps.nan_to_num_(posinf=0).amax(2)[:, None]
    levels = entries.sort(2).values.contiguous()
    higher = torch.searchsorted(levels, entries.contiguous(), right=True).clamp_(max=levels.shape[2] - 1)
    lower = torch.searchsorted(levels, entries.contiguous()).sub_(1).clamp_(min=0)
    above, below = levels.gather(2, higher), levels.gather(2, lower)  # each channel's adjacent levels
    level_steps = torch.maximum(above - entries, entries - below).amax(1, keepdim=True)
    return torch.maximum(0.75 * steps, level_steps / 2)


def _premultiplied(planes: Tensor) -> Tensor:
    """`(B, C, N)` uint8 as floats about mid-grey, with the colours scaled by alpha."""
    values = planes - 127.5
    if planes.shape[1] == 4:
        values[:, :3] *= planes[:, 3:] / 255
    return values.float()
