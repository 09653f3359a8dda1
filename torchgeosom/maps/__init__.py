"""`Map`, which trains a lattice, a geometry and a rule together, and its presets."""

from .embedding import EmbeddingSOM, embed
from .geodesic import GeodesicSOM
from .ghsom import GHSOM
from .graph_presets import DynamicSOM, GrowingSOM, NeuralGas
from .gtm import GTM
from .layer import LayerOutput, SOMLayer
from .map import Map
from .presets import SOM, MedianSOM
from .residual import ResidualSOMLayer
from .tokens import order_codebook, soft_targets
from .training import Callback, Progress
from .units import Quantized, TakeQuantized

__all__ = [
    "GHSOM",
    "GTM",
    "SOM",
    "Callback",
    "DynamicSOM",
    "EmbeddingSOM",
    "GeodesicSOM",
    "GrowingSOM",
    "LayerOutput",
    "Map",
    "MedianSOM",
    "NeuralGas",
    "Progress",
    "Quantized",
    "ResidualSOMLayer",
    "SOMLayer",
    "TakeQuantized",
    "embed",
    "order_codebook",
    "soft_targets",
]
