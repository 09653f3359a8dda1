"""Self-organizing maps for PyTorch, with geodesics that follow the data's density."""

from . import analysis, metrics, ops
from .callbacks import Callback, ProgressBar, TensorBoardLogger
from .geometry import GeodesicGraph, SmoothParzen
from .image import read_image, segment, write_image
from .lattice import Lattice
from .maps import GeodesicSOM

__all__ = [
    "Callback",
    "GeodesicGraph",
    "GeodesicSOM",
    "Lattice",
    "ProgressBar",
    "SmoothParzen",
    "TensorBoardLogger",
    "analysis",
    "metrics",
    "ops",
    "read_image",
    "segment",
    "write_image",
]
