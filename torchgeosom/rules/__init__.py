"""Update rules: how units move, given the map's geometry and its lattice."""

from .base import Epoch, Rule
from .batch import Batch
from .growing import Growing
from .median import Median
from .medoid import Medoid
from .neural_gas import BatchNeuralGas
from .online import Online

__all__ = ["Batch", "BatchNeuralGas", "Epoch", "Growing", "Median", "Medoid", "Online", "Rule"]
