"""Clustering on a graph of nearest rows, with nothing to tune."""

from .functional import cluster
from .model import GeodesicClustering
from .plots import plot_clusters

__all__ = ["GeodesicClustering", "cluster", "plot_clusters"]
