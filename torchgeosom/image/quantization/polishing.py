"""The final pass over 8-bit palettes: flat colours become exact, greys stay grey, and every entry is used."""

import torch
from torch import Tensor

from ...ops.sums.cells import cell_sums, segment_argmin
from .bins import Bins
from .greys import as_grey, is_neutral, tint
from .remapping import remap
from .spaces import Space

_MOST_REFILLS = 16  # a refilled entry can take another's last colour, so refilling is repeated


def polish(palettes: Tensor, fixed: int, group: list[Bins], space: Space) -> Tensor:
    """Correct what rounding to 8 bits spoils in palettes `(B, K, C)`, each trained on its bins.

    The first `fixed` entries stay. Each bin is represented by a colour that the image really has, so an entry
    that a bin selects is selected by a pixel too.
    """
    sets, count, channels = palettes.shape
    sizes = [len(bins.weight) for bins in group]
    _, weight, _, colors, own_weight = (torch.cat(field) for field in zip(*group, strict=True))
    entries = palettes.flatten(0, 1)
    offsets = torch.arange(0, len(entries), count, device=entries.device)
    first_cell = torch.cat([offset.expand(size) for offset, size in zip(offsets, sizes, strict=True)])
    free = torch.arange(len(entries), device=entries.device) % count >= fixed

    def cells_of(entries: Tensor) -> Tensor:
        return remap(colors, sizes, entries.split(count), space) + first_cell

    cells = cells_of(entries)
    changed = _snapped(entries, cells, colors, weight, own_weight).where(free[:, None], entries)
    for refills in range(_MOST_REFILLS):
        if not torch.equal(changed, entries):
            entries, cells = changed, cells_of(changed)
        elif refills:
            break
        mass = cell_sums(weight, cells, len(entries))
        unused = (free & (mass == 0)).view(sets, count)
        if channels == 4:  # keep one opaque entry even if no bin selects it, since opaque pixels need it
            opaque_mass = mass.where(entries[:, 3] == 255, -1).view(sets, count)
            most, kept = opaque_mass.max(1, keepdim=True)
            unused.scatter_(1, kept, unused.gather(1, kept) & (most < 0))
        if not unused.any():
            break
        error = weight * (space.points(colors) - space.points(entries)[cells]).square_().sum(1)
        changed = _refilled(entries, unused, cells, colors, error)
    if space.keeps_greys:  # greys may use every neutral entry, so none should keep a slight tint
        entries = as_grey(entries).where((free & is_neutral(entries))[:, None], entries)
    return entries.view_as(palettes)


def _snapped(entries: Tensor, cells: Tensor, colors: Tensor, weight: Tensor, own_weight: Tensor) -> Tensor:
    """If one colour has over half of a cell's weight, the entry takes it. If greys do, it becomes grey."""
    mass, grey_mass = (cell_sums(own, cells, len(entries)) for own in (weight, weight * (tint(colors) == 0)))
    entries = as_grey(entries).where((2 * grey_mass > mass)[:, None], entries)

    heaviest = segment_argmin(-own_weight, cells, len(entries))
    dominant = (mass > 0) & (2 * own_weight[heaviest] > mass)
    dominant &= ((colors[heaviest, 3:] == 255) == (entries[:, 3:] == 255)).all(1)
    return colors[heaviest].where(dominant[:, None], entries)


def _refilled(entries: Tensor, unused: Tensor, cells: Tensor, colors: Tensor, error: Tensor) -> Tensor:
    """Move the `unused` entries `(B, K)` to the colours with the largest errors, one from each cell."""
    worst = segment_argmin(-error, cells, len(entries))
    in_cell = cells[worst] == torch.arange(len(entries), device=cells.device)  # an empty cell has no colour
    gain, order = (error[worst] * in_cell).view_as(unused).sort(dim=1, descending=True, stable=True)
    turn = (unused.cumsum(1) - 1).clamp_(min=0)
    chosen = worst.view_as(unused).gather(1, order.gather(1, turn))
    return colors[chosen.flatten()].where((unused & (gain.gather(1, turn) > 0)).view(-1, 1), entries)
