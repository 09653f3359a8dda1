"""Making a label map's regions connected. It works on runs of equal labels, which are fewer than pixels."""

import torch
from torch import Tensor

from ...ops.linkage import components, contract
from ...ops.sums.cells import cell_sums, segment_argmin

_VALID_CONTACT = 1024  # A contact counts this many times more for each of its two sides that is not masked.


def connected(labels: Tensor, least_area: float, valid: Tensor | None = None) -> tuple[Tensor, int]:
    """Split labels `(B, H, W)` into 4-connected regions, and let each small one join a neighbour.

    Only `valid` pixels count toward an area, so every region has some.

    Returns:
        The regions, `(B, H, W)` int32, numbered across the batch in the order of their first pixels; and
        their number.
    """
    _, height, width = labels.shape
    if valid is not None:
        labels = labels.where(valid, -1 - labels)
    starts = torch.ones_like(labels, dtype=torch.bool, memory_format=torch.contiguous_format)
    torch.ne(labels[..., 1:], labels[..., :-1], out=starts[..., 1:])
    first = starts.flatten().nonzero()[:, 0]  # each run's first pixel
    run_of = starts.flatten().cumsum(0, dtype=torch.int32).sub_(1)  # each pixel's run
    lengths, run_label = first.diff(append=first.new_full((1,), labels.numel())), labels.flatten()[first]

    # Where two runs in adjacent rows overlap, the overlap begins at the first pixel of one of them.
    overlaps = torch.zeros_like(starts)
    torch.bitwise_or(starts[:, :-1], starts[:, 1:], out=overlaps[:, :-1])
    at = overlaps.flatten().nonzero()[:, 0]
    stacked = torch.stack([run_of[at], run_of[at + width]], 1).long()
    same = run_label[stacked[:, 0]] == run_label[stacked[:, 1]]
    region, count = components(stacked[same], len(first))

    follows = (first % width).nonzero()[:, 0]
    touching = torch.cat([stacked[~same], torch.stack([follows - 1, follows], 1)])
    contact = torch.ones_like(touching[:, 0])
    if valid is not None:
        contact = _VALID_CONTACT ** (run_label >= 0)[touching].sum(1)
    edges, contact = contract(touching, contact, region, count)
    area = cell_sums(lengths * (run_label >= 0), region, count)
    while (small := (area < least_area)[edges]).any():
        # A small region joins the neighbour that it touches most. Two large ones are thus never joined.
        ends, others, strength = edges[small], edges.flip(1)[small], contact[:, None].expand(-1, 2)[small]
        best = segment_argmin(-strength, ends, count)[ends.unique()]
        joined, count = components(torch.stack([ends[best], others[best]], 1), count)
        region, area = joined[region], cell_sums(area, joined, count)
        edges, contact = contract(edges, contact, joined, count)
    return region.int().index_select(0, run_of).view(-1, height, width), count
