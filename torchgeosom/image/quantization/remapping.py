"""Mapping each colour to its nearest palette entry."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from ...ops.runtime import widen
from ...ops.search.euclidean import Frame, Search
from ...ops.search.scores import as_slabs, nearest_in_slabs
from .greys import is_neutral, kept_neutral
from .spaces import Space

_SMALL_SET = 4096  # A set with more colours than this is searched faster alone than in a batch.


@torch.inference_mode()
def remap(colors: Tensor, sizes: list[int], palettes: Sequence[Tensor], space: Space) -> Tensor:
    """The nearest entry, `(U,)`, for uint8 colours `(U, C)` in sets of these sizes, each with its palette.

    Exact matches are always found. Fully opaque and fully transparent colours take an entry of the same
    alpha, if there is one. If the space keeps greys, they take a neutral entry.
    """
    is_plain = colors.shape[1] == 3 and not space.keeps_greys
    if is_plain and len(sizes) > 1 and 0 < max(sizes) <= _SMALL_SET and len(set(map(len, palettes))) == 1:
        return _all_at_once(space.points(colors), sizes, space.points(torch.cat(list(palettes))))
    if is_plain:
        entries = space.points(torch.cat(list(palettes))).split([len(palette) for palette in palettes])
        points, frame = space.points(colors).split(sizes), Frame.at_origin(entries[0], extent=128)
        found = [Search(codebook, frame=frame)(rows) for rows, codebook in zip(points, entries, strict=True)]
    else:
        found = [_like_to_like(*pair, space) for pair in zip(colors.split(sizes), palettes, strict=True)]
    return torch.cat(found)[:, 0]


def _all_at_once(points: Tensor, sizes: list[int], entries: Tensor) -> Tensor:
    """Search many small sets, whose palettes have one length, as a batch. Near colours need float64."""
    table = pad_sequence(list(pad(widen(points), (0, 1), value=1).split(sizes)), batch_first=True)
    found = nearest_in_slabs(widen(entries).unflatten(0, (len(sizes), -1)), as_slabs(table.mT))[:, 0]
    return torch.cat([own[:size] for own, size in zip(found, sizes, strict=True)])


def _like_to_like(colors: Tensor, palette: Tensor, space: Space) -> Tensor:
    """Search each kind of colour among the entries of its own kind, and the rest among all entries."""
    kinds = [(is_neutral(palette), kept_neutral(colors, palette))] if space.keeps_greys else []
    for alpha in (0, 255) if colors.shape[1] == 4 else ():
        kinds.append((palette[:, 3] == alpha, colors[:, 3] == alpha))
    found = torch.empty(len(colors), 1, dtype=torch.int64, device=colors.device)
    remaining = torch.ones(len(colors), dtype=torch.bool, device=colors.device)
    for entries, members in kinds:
        allowed, selected = entries.nonzero()[:, 0], members & remaining
        if len(allowed) and selected.any():
            search = Search(space.points(palette[allowed, :3]))
            found[selected] = allowed[search(space.points(colors[selected, :3]))]
            remaining &= ~selected
    found[remaining] = Search(space.points(palette))(space.points(colors[remaining]))
    return found
