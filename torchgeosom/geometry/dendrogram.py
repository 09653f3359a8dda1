"""Distance in a hierarchy of clusters."""

import torch
from torch import Tensor

from ..ops.search.euclidean import Search
from ..saving import empty
from .base import Query, Support
from .vertices import NearestVertex


class Dendrogram(NearestVertex):
    """The height at which two points' nearest leaves join in a tree, which is their cophenetic distance.

    With one unit in each cluster of a cut, a row's best-matching unit (BMU) is that of its cluster.

    Attributes:
        leaves: `(V, D)`, in an order that keeps every cluster together.
        heights: `(V,)`: the rank, from 1, of the merge that joins each leaf to the one before it.
    """

    leaves: Tensor
    heights: Tensor

    def __init__(self) -> None:
        super().__init__()
        self._buffers.update(leaves=empty(), heights=torch.empty(0, dtype=torch.int64))

    def cut(self, count: int) -> Tensor:
        """Each leaf's cluster, `(V,)`, numbered in the leaves' order, once the top merges are undone."""
        return (self.heights > len(self.leaves) - count).cumsum(0)

    def leaf_units(self, units: Tensor) -> Tensor:
        """Each leaf's BMU, `(V,)`."""
        return self._from_vertices(self._locator()(units)[:, 0]).argmin(1)

    def _support(self) -> Support:
        every = torch.arange(len(self.leaves), device=self.leaves.device)
        mass = self.leaves.new_full(every.shape, 1 / len(every))
        return Support(self.leaves, mass, self._from_vertices(every).to(mass), self._locator())

    def _locator(self) -> Query:
        return Search(self.leaves)

    def _from_vertices(self, targets: Tensor) -> Tensor:
        later = torch.arange(len(self.leaves), device=targets.device) > targets[:, None]
        onward = self.heights.where(later, 0).cummax(1).values
        back = self.heights.where(~later, 0).flip(1).cummax(1).values.flip(1)
        return onward.maximum(torch.nn.functional.pad(back[:, 1:], (0, 1))).T
