"""Ways to watch a map as it trains. No map imports them."""

from ..maps import Callback, Progress
from .progress import ProgressBar
from .tensorboard import TensorBoardLogger

__all__ = ["Callback", "Progress", "ProgressBar", "TensorBoardLogger"]
