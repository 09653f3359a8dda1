"""Error diffusion, after Floyd and Steinberg (1976)."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...ops.runtime import product_dtype
from ...ops.search import top_k


@torch.inference_mode()
def diffuse(pixels: Tensor, nearest: Tensor, palette: Tensor, strength: float) -> Tensor:
    """Choose palette entries so that the mean of the 8-bit values is kept from place to place.

    A pixel needs the errors of its neighbours to the left and above, so all pixels on a line of slope two
    can be done at once, in every image of the batch: W + 2H steps in all.

    A pixel that is clear, or that its nearest entry matches exactly, keeps that entry and stops the error.

    Args:
        pixels: `(B, C, H, W)` uint8, RGB or RGBA.
        nearest: `(B, H, W)`: the entries without dithering.
        palette: `(B, K, C)` uint8.
        strength: The share of each error that is passed on.

    Returns:
        The entries, `(B, H, W)` int16.
    """
    sets, channels, height, width = pixels.shape
    entries = _premultiplied(palette.mT)
    right = torch.cat([entries, entries.square().sum(1, keepdim=True) / -2], 1)
    if channels == 4:  # an opaque pixel is kept from translucent entries
        right = torch.cat([right, -1e7 * (palette.mT[:, 3:] < 255)], 1)
    right = right.mT.contiguous().to(product_dtype(right.dtype, right.device))
    # No error that the palette could never pay off may pile up: colours are held to the box around it, and
    # what a pixel passes on to the size of the steps around its entry.
    low, high = entries.aminmax(dim=2, keepdim=True)
    entries = torch.cat([entries, _error_limits(entries)], 1)

    free = torch.zeros_like(nearest, dtype=torch.bool)
    for plane, values in zip(pixels.unbind(1), palette.unbind(2), strict=True):
        free |= plane != values.gather(1, nearest.flatten(1)).view_as(plane)
    if channels == 4:
        free &= pixels[:, 3] > 0

    # With rows two longer, a line of slope two has a stride of the width, whatever that is.
    pixels, free, found = (
        pad(one, (0, 2)).flatten(-2) for one in (pixels, free[:, None], nearest[:, None].short())
    )
    line = entries.new_ones(sets, right.shape[2], height)
    carried = list(entries.new_zeros(4, sets, channels, height + 1))  # into this line, and the next three
    for step in range(width + 2 * height - 2):
        top, bottom = max(0, (step - width + 2) // 2), min(height, step // 2 + 1)
        now, *later = carried
        if top < bottom:
            at = slice(step + top * width, step + (bottom - 1) * width + 1, width)
            source, left = pixels[..., at], line[..., top:bottom]
            wanted = left[:, :channels]
            torch.add(_premultiplied(source).clamp_(low, high), now[..., top:bottom], out=wanted)
            if channels == 4:
                left[:, -1] = source[:, 3] == 255
            chosen = top_k(torch.bmm(right, left.to(right.dtype)), 1)[1].where(free[..., at], found[..., at])
            found[..., at] = chosen
            entry = entries.gather(2, chosen.expand(-1, channels + 1, -1))
            limit = entry[:, -1:].mul_(free[..., at])
            error = wanted.sub_(entry[:, :-1]).clamp_(-limit, limit)
            later[0][..., top:bottom].add_(error, alpha=strength * 7 / 16)
            for target, share in zip(later, (3, 5, 1), strict=True):
                target[..., top + 1 : bottom + 1].add_(error, alpha=strength * share / 16)
        carried = [*later, now.zero_()]
    return found.view(sets, height, width + 2)[..., :width]


def _error_limits(entries: Tensor) -> Tensor:
    """How much error each of `(B, C, K)` entries may pass on, `(B, 1, K)`."""
    steps = torch.stack([torch.cdist(one.T, one.T, p=torch.inf) for one in entries])
    steps = steps.where(steps > 0, torch.inf).topk(min(3, steps.shape[2]), largest=False).values
    steps = steps.nan_to_num_(posinf=0).amax(2)[:, None]
    levels = entries.sort(2).values.contiguous()
    above = levels.gather(
        2, torch.searchsorted(levels, entries.contiguous(), right=True).clamp_(max=levels.shape[2] - 1)
    )
    below = levels.gather(2, torch.searchsorted(levels, entries.contiguous()).sub_(1).clamp_(min=0))
    leaps = torch.maximum(above - entries, entries - below).amax(1, keepdim=True)  # to a channel's next level
    return torch.maximum(0.75 * steps, leaps / 2)


def _premultiplied(planes: Tensor) -> Tensor:
    """`(B, C, N)` uint8 as floats about mid-grey, with the colours scaled by alpha."""
    values = planes - 127.5
    if planes.shape[1] == 4:
        values[:, :3] *= planes[:, 3:] / 255
    return values.float()
