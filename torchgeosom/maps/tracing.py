"""What a map does differently under `torch.compile` and `torch.export`, which cannot trace its search."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ..data.samples import Samples
from ..geometry import Correlation, Cosine, Euclidean, Geometry, Manhattan
from ..geometry.metrics import as_geometry
from ..ops.runtime import is_exporting, no_autocast, widen

Output = TypeVar("Output", bound=tuple[Tensor, ...])

_FLAT = {Euclidean: "euclidean", Cosine: "cosine", Correlation: "correlation", Manhattan: "manhattan"}


def is_traceable(geometry: Geometry) -> bool:
    """Whether a graph is being traced, and can hold this geometry's search."""
    return torch.compiler.is_compiling() and type(geometry) in _FLAT


def traced_bmus(geometry: Geometry, x: Tensor, units: Tensor) -> Tensor:
    x, units = x.detach(), units.detach()
    if not is_exporting():
        return _bmus(x, units, _FLAT[type(geometry)], geometry.missing)
    # Standard operators alone, which run without this package. In float64, runtimes agree on near ties.
    distances = geometry.distances(widen(x.reshape(-1, x.shape[-1])), widen(units))
    return distances.argmin(1).reshape(x.shape[:-1])


def exportable(kind: type[Output]) -> Callable[..., Output]:
    """A constructor of the named tuple `kind`, whose results an exported program returns as plain tuples.

    A saved program names the types of its outputs, and could not be loaded without the package of one.
    """
    fields = {name: property(itemgetter(place)) for place, name in enumerate(kind._fields)}  # type: ignore[attr-defined]
    stand_in: Any = type(kind.__name__, (tuple,), fields)
    pytree.register_pytree_node(
        stand_in,
        lambda items: (list(items), None),
        lambda items, _: tuple(items),
        serialized_type_name="builtins.tuple",
        flatten_with_keys_fn=pytree.SUPPORTED_NODES[tuple].flatten_with_keys_fn,
    )
    pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE["builtins.tuple"] = tuple  # which registering replaced
    return lambda *items: stand_in(items) if is_exporting() else kind(*items)


# The search validates its rows, which synchronizes, so `mode="reduce-overhead"` must not capture it.
@torch.library.custom_op("torchgeosom::bmus", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _bmus(x: Tensor, units: Tensor, metric: str, missing: bool) -> Tensor:
    """The search as one opaque operator, which keeps its speed and its bounded memory in a compiled graph."""
    data = Samples(x, units, features=units.shape[1], missing=missing)
    with no_autocast():
        search = as_geometry(metric, missing).search(units, 1)
        return data.map(lambda rows: search(rows)[:, 0], torch.int64)


@_bmus.register_fake
def _(x: Tensor, units: Tensor, metric: str, missing: bool) -> Tensor:
    return units.new_empty(x.shape[:-1], dtype=torch.int64)
