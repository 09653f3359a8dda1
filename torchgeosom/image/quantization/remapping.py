"""Mapping each colour to its nearest palette entry."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from ...ops.runtime import widen
from ...ops.scores import as_slabs, nearest_in_slabs
from ...ops.search import Frame, Search
from .spaces import Space

_SMALL_SET = 4096  # colours; with more, a search of its own is quicker than a share of one for all


@torch.inference_mode()
def remap(colors: Tensor, sizes: list[int], palettes: Sequence[Tensor], space: Space) -> Tensor:
    """For uint8 colours `(U, C)`, in sets of these sizes, the nearest entry of each set's palette, `(U,)`.

    Exact matches are always found. Fully opaque and fully transparent colours take an entry of the same
    alpha, if there is one.
    """
    if colors.shape[1] == 3 and len(sizes) > 1 and 0 < max(sizes) <= _SMALL_SET:
        return _all_at_once(space.points(colors), sizes, space.points(torch.cat(list(palettes))))
    if colors.shape[1] == 3:  # all sets are converted at once
        entries = space.points(torch.cat(list(palettes))).split([len(palette) for palette in palettes])
        points, frame = space.points(colors).split(sizes), Frame.at_origin(entries[0], extent=128)
        found = [Search(codebook, frame=frame)(rows) for rows, codebook in zip(points, entries, strict=True)]
    else:
        found = [_keeping_alpha(*pair, space) for pair in zip(colors.split(sizes), palettes, strict=True)]
    return (found[0] if len(found) == 1 else torch.cat(found))[:, 0]


def _all_at_once(points: Tensor, sizes: list[int], entries: Tensor) -> Tensor:
    """One search for many small sets, whose palettes have one length.

    Near colours need float64 to tell apart.
    """
    table = pad_sequence(list(pad(widen(points), (0, 1), value=1).split(sizes)), batch_first=True)
    found = nearest_in_slabs(widen(entries).unflatten(0, (len(sizes), -1)), as_slabs(table.mT))[:, 0]
    return torch.cat([own[:size] for own, size in zip(found, sizes, strict=True)])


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
