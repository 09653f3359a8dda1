"""Neighbour lists, padded to one length so that they make a tensor."""

import torch
from torch import Tensor


def neighbor_lists(source: Tensor, target: Tensor, padding: Tensor) -> Tensor:
    """Gather edges, sorted by `source`, into one row of targets for each source.

    Row i is filled up with `padding[i]`, and there is at least one column.
    """
    degree = torch.bincount(source, minlength=len(padding))
    slot = torch.arange(len(source), device=source.device) - (degree.cumsum(0) - degree)[source]
    lists = padding[:, None].repeat(1, max(1, int(degree.max())))
    lists[source, slot] = target
    return lists
