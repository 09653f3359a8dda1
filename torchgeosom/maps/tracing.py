"""The BMU search under `torch.compile` and `torch.export`, which cannot trace its chunks and branches."""

import torch
from torch import Tensor

from ..data.samples import Samples
from ..geometry import Correlation, Cosine, Euclidean, Geometry, Manhattan
from ..geometry.metrics import as_geometry
from ..ops.runtime import no_autocast

_FLAT = {Euclidean: "euclidean", Cosine: "cosine", Correlation: "correlation", Manhattan: "manhattan"}


def is_traceable(geometry: Geometry) -> bool:
    """Whether a graph is being traced, and can hold this geometry's search."""
    return torch.compiler.is_compiling() and type(geometry) in _FLAT


def traced_bmus(geometry: Geometry, x: Tensor, units: Tensor) -> Tensor:
    return _bmus(x.detach(), units.detach(), _FLAT[type(geometry)], geometry.missing)


@torch.library.custom_op("torchgeosom::bmus", mutates_args=())
def _bmus(x: Tensor, units: Tensor, metric: str, missing: bool) -> Tensor:
    """The search as one opaque operator, which keeps its speed and its bounded memory in a compiled graph."""
    data = Samples(x, units, features=units.shape[1], missing=missing)
    with no_autocast():
        search = as_geometry(metric, missing).search(units, 1)
        return data.map(lambda rows: search(rows)[:, 0], torch.int64)


@_bmus.register_fake
def _(x: Tensor, units: Tensor, metric: str, missing: bool) -> Tensor:
    return units.new_empty(x.shape[:-1], dtype=torch.int64)
