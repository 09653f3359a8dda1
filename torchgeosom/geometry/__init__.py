"""How far apart two points are, and which way leads from one to the other."""

from .graph import GeodesicGraph
from .parzen import SmoothParzen
from .segments import log_segment_length

__all__ = ["GeodesicGraph", "SmoothParzen", "log_segment_length"]
