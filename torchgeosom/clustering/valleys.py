"""The valley of the density between the two groups of each split."""

import torch
from torch import Tensor

from ..ops import cell_medians, cell_sums

_POINTS = 13  # the density is taken at this many points between the two groups' medians
_WIDTH = 0.45  # the kernel's width, as a share of the spread within the groups
_ROWS = 1000  # the smaller group is thinned to about this many rows; more are steadier, but slower


def valley_depths(x: Tensor, mass: Tensor, places: list[int], splits: Tensor) -> Tensor:
    """For each split, `log(density in the valley / density at the lower peak beside it)`.

    The density is taken along the two groups' Fisher discriminant. Cell i is the rows from `places[i]` on.
    `splits` `(S, 3)` holds each split's start, middle and stop cell.
    """
    start, middle, stop = splits.new_tensor(places)[splits].T
    # List the rows of every split, one split after another. Large groups are thinned.
    step = 1 + (middle - start).minimum(stop - middle) // _ROWS
    counts = (stop - start) // step
    split = torch.repeat_interleave(counts)
    within = torch.arange(len(split), device=x.device) - (counts.cumsum(0) - counts)[split]
    row = start[split] + step[split] * within

    directions = _discriminants(x.double(), places, splits).to(x)
    position, weight = (x @ directions.T)[row, split] / _WIDTH, mass[row]
    group = 2 * split + (row >= middle[split])
    first, second = cell_medians(position[:, None], group, 2 * len(splits), norm=None).marginal.view(-1, 2).T
    densities = []
    for point in range(_POINTS):
        offsets = position - first.lerp(second, point / (_POINTS - 1))[split]
        kernel = offsets.square_().clamp_(max=99).div_(-2).exp_()
        densities.append(cell_sums(kernel * weight, split, len(splits)))
    density = torch.stack(densities, 1)
    rim = density.cummax(1).values.minimum(density.flip(1).cummax(1).values.flip(1))
    deepest = (rim.sqrt() - density.sqrt()).argmax(1, keepdim=True)
    return ((density + 1) / (rim + 1)).gather(1, deepest)[:, 0].log().clamp(min=-3)


def _discriminants(x: Tensor, places: list[int], splits: Tensor) -> Tensor:
    """Each split's regularized discriminant `(S, D)`, scaled for a variance of 1 within its groups."""
    cells = x.tensor_split(places[:-1])  # The first is empty, so that the running sums start at 0.
    sums = torch.stack([cell.sum(0) for cell in cells]).cumsum(0)
    squares = torch.stack([cell.T @ cell for cell in cells]).cumsum(0)
    sizes = splits.new_tensor(places)[splits].diff()[..., None]
    means = sums[splits].diff(dim=1) / sizes
    scatter = squares[splits[:, 2]] - squares[splits[:, 0]] - means.mT @ (means * sizes)
    ridge = 5 * scatter.diagonal(dim1=1, dim2=2).sum(1, keepdim=True) / sizes.sum(1) + 1e-12
    regularized = scatter + torch.diag_embed(ridge.expand(-1, x.shape[1]))
    direction = torch.linalg.solve_ex(regularized, means.diff(dim=1).mT).result
    variance = (direction.mT @ scatter @ direction)[:, 0] / sizes.sum(1)
    return direction[..., 0] / variance.clamp(min=1e-12).sqrt()
