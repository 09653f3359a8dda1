"""Ordered dithering with blue noise: each pixel's entry depends on its own colour and position alone."""

from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...ops.runtime import chunks
from ...ops.search.scores import SLAB
from ...ops.sync import CPU, to_device
from .canvas import Canvas
from .mixer import Mixer, luma_of, premultiplied

_INGREDIENTS = 3  # a colour is mixed from this many entries; more match it better, but look noisier
_FINE_REACH = 0.7  # shortens the search in a large palette, where nearer entries give less noise
_TILE = 64


def ordered_dither(canvas: Canvas, kept: Tensor, palettes: Tensor, strength: float) -> Tensor:
    """Each pixel's entry, `(B, H, W)`. `kept` `(U,)` has the entry of a colour to leave alone, or else -1."""
    histogram, (height, width) = canvas.histogram, canvas.pixels.shape[2:]
    mixtures = [
        _mixtures(colors[part], mixer, strength)
        for colors, palette in zip(histogram.colors.split(histogram.sizes), palettes, strict=True)
        for mixer in [Mixer.of(palette[None])]
        for part in chunks(len(colors), 16, colors.device)
    ]
    entries, ends = (torch.cat(field, 1) for field in zip(*mixtures, strict=True))
    entries = entries.where(kept < 0, kept)
    noise = to_device(blue_noise(), kept.device).tile(height // _TILE + 1, width // _TILE + 1)
    found = canvas.spread(entries[0], palettes.shape[1])
    for entry, end in zip(entries[1:], ends, strict=True):
        past_end = noise[:height, :width] >= canvas.spread(end, 256)
        found += (canvas.spread(entry, palettes.shape[1]) - found) * past_end
    return found


def _mixtures(colors: Tensor, mixer: Mixer, strength: float) -> tuple[Tensor, Tensor]:
    """Write each of the colours `(N, C)` as a mixture of a few entries.

    The mixture starts as the nearest entry. Each round finds an entry on the far side of the colour, and
    mixes in the share of it that brings the mixture closest to the colour.

    Returns:
        The entries `(I, N)`, darkest first, and the thresholds `(I - 1, N)`, up to 255, between them.
    """
    count, channels = colors.shape
    planes = pad(colors.T, (0, -count % SLAB))[None]
    target, query = premultiplied(planes).clamp_(*mixer.box), mixer.new_query(1, planes.shape[2])
    if channels == 4:
        query[:, -1] = planes[:, 3] == 255

    def nearest(values: Tensor) -> tuple[Tensor, Tensor]:
        query[:, :channels] = values
        best = mixer.nearest(query)
        return best, mixer.entries.gather(2, best.expand_as(values))

    entries, mixed = nearest(target)
    reach, shares = mixer.reach.gather(2, entries), torch.ones_like(target[:, :1])
    reach *= 1 if mixer.coarse else _FINE_REACH
    target = mixed.lerp(target, strength)
    for _ in range(_INGREDIENTS - 1):
        residual = target - mixed
        size = residual.abs().amax(1, keepdim=True).clamp_(min=1e-3)
        best, color = nearest(target.addcmul(residual, reach / size))
        step = color - mixed
        share = (residual * step).sum(1, keepdim=True) / step.square().sum(1, keepdim=True).clamp_(min=1e-3)
        mixed.addcmul_(step, share.clamp_(0, 1))
        entries, shares = torch.cat([entries, best], 1), torch.cat([shares * (1 - share), share], 1)

    # With the entries in order of luma, the error in lightness is blue noise, as the thresholds are.
    luma_rank = luma_of(mixer.entries)[0, 0].argsort(stable=True).argsort()
    order = _small_argsort(luma_rank[entries[0]])
    ends = shares[0].gather(0, order).cumsum(0)[:-1].mul_(255).round_()
    return entries[0].gather(0, order)[:, :count].short(), ends[:, :count].byte()


def _small_argsort(keys: Tensor) -> Tensor:
    """`argsort(0)` of integers `(I, N)`. With so few rows, counting is several times as fast as sorting."""
    row = torch.arange(len(keys), device=keys.device)[:, None]
    keys = keys * len(keys) + row
    return torch.empty_like(keys).scatter_(0, (keys[:, None] > keys).sum(1), row.expand_as(keys))


@cache
def blue_noise() -> Tensor:
    """A tile of thresholds from 0 to 254. Dots are placed one by one in the largest void (Ulichney 1993)."""
    offset = torch.arange(_TILE, dtype=torch.float64, device=CPU)
    offset = offset.minimum(_TILE - offset).square()
    squares = offset[:, None] + offset
    # The wide term spreads the first few dots, which lie too far apart for the Gaussian to reach.
    repulsion = ((-squares / (2 * 1.5**2)).exp() + 0.02 / (1 + squares)).tile(2, 2)
    generator = torch.Generator(CPU).manual_seed(0)
    energy = 0.01 * torch.rand(_TILE, _TILE, dtype=torch.float64, generator=generator, device=CPU)
    order = []
    for _ in range(_TILE**2):
        order.append(int(energy.argmin()))
        y, x = divmod(order[-1], _TILE)
        energy += repulsion[_TILE - y : 2 * _TILE - y, _TILE - x : 2 * _TILE - x]
        energy[y, x] = torch.inf
    return (torch.tensor(order, device=CPU).argsort() * 255 // _TILE**2).byte().view(_TILE, _TILE)
