"""Self-organizing maps for PyTorch, with geodesics that follow the data's density."""

from . import analysis, metrics, ops
from .callbacks import Callback, Checkpoint, ProgressBar, TensorBoardLogger
from .geometry import GeodesicGraph, SmoothParzen
from .image import read_image, segment, write_image
from .lattice import Lattice
from .maps import SOM, GeodesicSOM, load, save

__all__ = [
    "SOM",
    "Callback",
    "Checkpoint",
    "GeodesicGraph",
    "GeodesicSOM",
    "Lattice",
    "ProgressBar",
    "SmoothParzen",
    "TensorBoardLogger",
    "analysis",
    "load",
    "metrics",
    "ops",
    "read_image",
    "save",
    "segment",
    "write_image",
]
