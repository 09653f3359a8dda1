"""Mapping each colour to its nearest palette entry."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...ops.search import Frame, Search
from .spaces import Space


@torch.inference_mode()
def remap(colors: Tensor, sizes: list[int], palettes: Sequence[Tensor], space: Space) -> Tensor:
    """For uint8 colours `(U, C)`, in sets of these sizes, the nearest entry of each set's palette, `(U,)`.

    Exact matches are always found. Fully opaque and fully transparent colours take an entry of the same
    alpha, if there is one.
    """
    if colors.shape[1] == 3:  # all sets are converted at once
        entries = space.points(torch.cat(list(palettes))).split([len(palette) for palette in palettes])
        points, frame = space.points(colors).split(sizes), Frame.at_origin(entries[0], extent=128)
        found = [Search(codebook, frame=frame)(rows) for rows, codebook in zip(points, entries, strict=True)]
    else:
        found = [_keeping_alpha(*pair, space) for pair in zip(colors.split(sizes), palettes, strict=True)]
    return (found[0] if len(found) == 1 else torch.cat(found))[:, 0]


def _keeping_alpha(colors: Tensor, palette: Tensor, space: Space) -> Tensor:
    found = torch.empty(len(colors), 1, dtype=torch.int64, device=colors.device)
    remaining = torch.ones(len(colors), dtype=torch.bool, device=colors.device)
    for alpha in 0, 255:
        selected, allowed = colors[:, 3] == alpha, (palette[:, 3] == alpha).nonzero()[:, 0]
        if len(allowed) and selected.any():
            search = Search(space.points(palette[allowed, :3]))
            found[selected] = allowed[search(space.points(colors[selected, :3]))]
            remaining &= ~selected
    found[remaining] = Search(space.points(palette))(space.points(colors[remaining]))
    return found
