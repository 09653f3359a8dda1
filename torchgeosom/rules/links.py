"""Links between units that follow from where the units lie."""

import torch
from torch import Tensor

from ..geometry import Geometry
from ..ops.linkage import spanning_tree


def hebbian_edges(geometry: Geometry, units: Tensor, x: Tensor) -> Tensor:
    """The pairs of units that are nearest to a row of `x` (Martinetz and Schulten 1991), `(E, 2)`."""
    count = len(units)
    low, high = geometry.search(units, min(2, count))(x).aminmax(dim=1)
    codes = (low * count + high)[low < high].unique()
    return torch.stack([codes // count, codes % count], 1)


def tree_edges(geometry: Geometry, units: Tensor) -> Tensor:
    """The units' minimum spanning tree, `(K - 1, 2)`."""
    return spanning_tree(geometry.distances(units, units))
