"""k-medoids on a table of losses, where `loss[u, v]` is the cost of serving point u from point v."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..runtime import chunks
from ..sums.cells import add_to_cells, cell_sums
from ..sync import nonzero_without_sync


def update_medoids(loss: Tensor, medoids: Tensor, smooth: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """Assign each point to its nearest medoid, and move each medoid to minimise its cell's loss.

    `smooth` adds the losses of the neighbouring cells, by the map's neighbourhood function.
    """
    nearest = loss.gather(1, medoids.expand(len(loss), -1)).min(1).indices  # Indexing is five times slower.
    cost = cell_sums(loss, nearest, len(medoids))
    if smooth:
        cost = smooth(cost)
    # A medoid moves only if its loss falls. Otherwise, one whose cell is empty would jump to point 0.
    least, best = cost.min(1)
    best = medoids.where(cost.gather(1, medoids[:, None])[:, 0] <= least, best)
    return _separate(cost, best) if smooth else best


def _separate(cost: Tensor, best: Tensor) -> Tensor:
    """If several medoids chose one point, the first keeps it, and the others take their best free point.

    Medoids that shared a point would never separate. A GPU cannot stop early without a synchronization, so
    the number of rounds is limited. The limit is several times what the last epoch needs.
    """
    count = len(best)
    index = torch.arange(count, device=best.device)
    owner = index.new_full(cost.shape[1:], count).scatter_reduce_(0, best, index, "amin")
    for _ in range(8 + 2 * math.isqrt(count)):
        taken = owner < count
        displaced = (owner[best] != index) & ~taken.all()
        if not len(rows := nonzero_without_sync(displaced)):
            break
        choice = cost[rows].masked_fill_(taken, torch.inf).min(1).indices
        best[rows] = choice.where(displaced[rows], best[rows])
        owner.scatter_reduce_(0, best, index.where(displaced, count), "amin")
    return best


def pam_swap(loss: Tensor, medoids: Tensor) -> Tensor:
    """PAM's swap phase (Kaufman and Rousseeuw 1990): repeatedly make the swap that lowers the loss most.

    `update_medoids` cannot fix two medoids in one cluster and none in another, as each stays in its cell.
    """
    if len(medoids) == 1:
        return medoids
    medoids = medoids.clone()
    for _ in range(2 * len(medoids)):
        nearest_two, owners = loss[:, medoids].topk(2, largest=False)
        gain, cost = torch.zeros_like(loss[0]), loss.new_zeros(len(medoids), len(loss))
        for rows in chunks(len(loss), 4 * len(loss), loss.device):
            change = loss[rows] - nearest_two[rows, :1]
            gain -= change.clamp(max=0).sum(0)
            add_to_cells(cost, change.clamp_(min=0).clamp_(max=nearest_two[rows].diff()), owners[rows, 0])
        least, swap = cost.sub_(gain).flatten().min(0)
        if not least < -1e-5 * nearest_two[:, 0].sum():
            break
        medoids[swap // len(loss)] = swap % len(loss)
    return medoids
