"""Tensor primitives that are independent of any model."""

from .floyd_warshall import floyd_warshall
from .medians.by_cell import cell_medians
from .paths.minplus import min_plus
from .paths.recovery import shortest_paths
from .search.euclidean import nearest
from .sums.cells import cell_sums

__all__ = ["cell_medians", "cell_sums", "floyd_warshall", "min_plus", "nearest", "shortest_paths"]
