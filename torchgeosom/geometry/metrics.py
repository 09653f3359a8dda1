"""From a preset's `metric` argument to its geometry."""

from collections.abc import Callable

from torch import Tensor

from .. import checks
from .base import Geometry
from .cosine import Correlation, Cosine
from .dtw import DTW
from .euclidean import Euclidean
from .function import Function
from .learning import LearningMetric
from .manhattan import Manhattan

Metric = str | Geometry | Callable[[Tensor, Tensor], Tensor]

METRICS: dict[str, type[Geometry]] = {
    "euclidean": Euclidean,
    "cosine": Cosine,
    "correlation": Correlation,
    "manhattan": Manhattan,
    "dtw": DTW,
    "learning": LearningMetric,
}
_NAMES = {kind: name for name, kind in METRICS.items()}


def as_geometry(metric: Metric, missing: bool = False) -> Geometry:
    if isinstance(metric, type):
        raise TypeError(f"metric must be an instance, such as {metric.__name__}(), got the class")
    if isinstance(metric, Geometry):
        geometry = metric
    elif callable(metric):
        geometry = Function(metric, missing)
    elif checks.choice("metric", metric, *METRICS) in ("euclidean", "manhattan"):
        geometry = METRICS[metric](missing)
    else:
        geometry = METRICS[metric]()
    if missing and not geometry.missing:
        raise ValueError(f"missing=True has no meaning with metric={metric!r}, which needs complete rows")
    return geometry


def metric_name(geometry: Geometry) -> str | None:
    """The name from which `as_geometry` builds an equal geometry, if there is one."""
    name = _NAMES.get(type(geometry))
    if name is None or as_geometry(name, geometry.missing).settings() != geometry.settings():
        return None
    return name
