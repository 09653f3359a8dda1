"""`Map`, which trains a lattice, a geometry and a rule together, and its presets."""

from .codebook import Quantized, TakeQuantized
from .geodesic import GeodesicSOM
from .layer import LayerOutput, SOMLayer
from .map import Map
from .presets import SOM, GrowingSOM, MedianSOM, NeuralGas
from .training import Callback, Progress

__all__ = [
    "SOM",
    "Callback",
    "GeodesicSOM",
    "GrowingSOM",
    "LayerOutput",
    "Map",
    "MedianSOM",
    "NeuralGas",
    "Progress",
    "Quantized",
    "SOMLayer",
    "TakeQuantized",
]
