"""Callbacks, which observe a map as it trains. No map imports them."""

from ..analysis.cdbw import StopOnCDbw, TrackCDbw
from ..maps import Callback, Progress
from .checkpoint import Checkpoint
from .progress import ProgressBar
from .tensorboard import TensorBoardLogger

__all__ = [
    "Callback",
    "Checkpoint",
    "Progress",
    "ProgressBar",
    "StopOnCDbw",
    "TensorBoardLogger",
    "TrackCDbw",
]
