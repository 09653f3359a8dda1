"""Geometries: how far a row is from a unit, which way leads there, and where the centre of a cell is."""

from .base import Geometry
from .cosine import Correlation, Cosine
from .diffusion import Diffusion
from .dtw import DTW
from .euclidean import Euclidean
from .function import Function
from .geodesic.density import SmoothParzen
from .geodesic.graph import GeodesicGraph
from .geodesic.metric import Geodesic
from .geodesic.segments import log_segment_length
from .learning import LearningMetric
from .manhattan import Manhattan
from .principal import PrincipalAxes

__all__ = [
    "DTW",
    "Correlation",
    "Cosine",
    "Diffusion",
    "Euclidean",
    "Function",
    "Geodesic",
    "GeodesicGraph",
    "Geometry",
    "LearningMetric",
    "Manhattan",
    "PrincipalAxes",
    "SmoothParzen",
    "log_segment_length",
]
