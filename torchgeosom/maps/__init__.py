"""The maps. Each joins a lattice, a geometry and an update rule to the one training loop."""

from .base import Map
from .codebook import Quantized, TakeQuantized
from .geodesic import GeodesicSOM
from .growing import GrowingSOM
from .median import MedianSOM
from .som import SOM
from .training import Callback, Progress

__all__ = [
    "SOM",
    "Callback",
    "GeodesicSOM",
    "GrowingSOM",
    "Map",
    "MedianSOM",
    "Progress",
    "Quantized",
    "TakeQuantized",
]
