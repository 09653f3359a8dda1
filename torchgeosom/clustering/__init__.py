"""Clustering by density geodesics, with nothing to tune."""

from .model import GeodesicClustering, cluster
from .plots import plot_clusters

__all__ = ["GeodesicClustering", "cluster", "plot_clusters"]
