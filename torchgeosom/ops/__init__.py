"""Tensor primitives that are independent of any model."""

from .cells import cell_sums
from .distances import floyd_warshall
from .medians import cell_medians
from .minplus import min_plus
from .paths import shortest_paths
from .search import nearest

__all__ = ["cell_medians", "cell_sums", "floyd_warshall", "min_plus", "nearest", "shortest_paths"]
