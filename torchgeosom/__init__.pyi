from . import analysis, callbacks, clustering, geometry, image, lattice, maps, metrics, ops, rules
from .callbacks import Callback, Checkpoint, ProgressBar, StopOnCDbw, TensorBoardLogger, TrackCDbw
from .clustering import GeodesicClustering, cluster
from .explorer import explore
from .geometry import GeodesicGraph, SmoothParzen
from .image import ColorLayout, ColorQuantizer, quantize, read_image, segment, write_image
from .lattice import Lattice
from .maps import (
    GHSOM,
    GTM,
    SOM,
    DynamicSOM,
    EmbeddingSOM,
    GeodesicSOM,
    GrowingSOM,
    Map,
    MedianSOM,
    NeuralGas,
    SOMLayer,
    TakeQuantized,
    embed,
)
from .saving import load, save
from .spreading import LabelSpreader, spread_labels

__all__ = [
    "GHSOM",
    "GTM",
    "SOM",
    "Callback",
    "Checkpoint",
    "ColorLayout",
    "ColorQuantizer",
    "DynamicSOM",
    "EmbeddingSOM",
    "GeodesicClustering",
    "GeodesicGraph",
    "GeodesicSOM",
    "GrowingSOM",
    "LabelSpreader",
    "Lattice",
    "Map",
    "MedianSOM",
    "NeuralGas",
    "ProgressBar",
    "SOMLayer",
    "SmoothParzen",
    "StopOnCDbw",
    "TakeQuantized",
    "TensorBoardLogger",
    "TrackCDbw",
    "analysis",
    "callbacks",
    "cluster",
    "clustering",
    "embed",
    "explore",
    "geometry",
    "image",
    "lattice",
    "load",
    "maps",
    "metrics",
    "ops",
    "quantize",
    "read_image",
    "rules",
    "save",
    "segment",
    "spread_labels",
    "write_image",
]
