"""The maps. Each joins a lattice, a geometry and an update rule to the one training loop."""

from .base import Map, Quantized
from .geodesic import GeodesicSOM
from .training import Callback, Progress

__all__ = ["Callback", "GeodesicSOM", "Map", "Progress", "Quantized"]
