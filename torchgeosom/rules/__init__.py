"""Update rules: how units move, given the map's geometry and its lattice."""

from .base import Epoch, Rule
from .batch import Batch
from .dynamic import DynamicGraph
from .generative import Generative
from .geodesic_online import GeodesicOnline
from .growing import Growing
from .hierarchical import Hierarchical
from .layout import Layout
from .median import Median
from .medoid import Medoid
from .moving_average import MovingAverage
from .neural_gas import BatchNeuralGas
from .online import Online

__all__ = [
    "Batch",
    "BatchNeuralGas",
    "DynamicGraph",
    "Epoch",
    "Generative",
    "GeodesicOnline",
    "Growing",
    "Hierarchical",
    "Layout",
    "Median",
    "Medoid",
    "MovingAverage",
    "Online",
    "Rule",
]
