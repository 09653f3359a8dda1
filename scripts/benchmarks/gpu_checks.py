"""Quick checks that a GPU gives the CPU's results. They need nothing beyond the core's own dependencies."""

from collections.abc import Callable
from functools import partial

import torch

from torchgeosom import GTM, SOM, GeodesicSOM, Map, MedianSOM, NeuralGas
from torchgeosom.ops.dispatch import KernelDispatch, Variant
from torchgeosom.ops.paths import minplus
from torchgeosom.ops.search import euclidean as search
from torchgeosom.ops.sums import cells, gaussians

from .timing import Row, timed

VARIANTS: dict[str, tuple[KernelDispatch, Variant]] = {
    "search of colours": (search.KERNEL, (3, 1, False, 2)),
    "ranked search of colours": (search.KERNEL, (3, 2, False, 2)),
    "search on tensor cores": (search.KERNEL, (64, 1, False, 2)),
    "ranked search with missing values": (search.KERNEL, (34, 2, True, 2)),
    "Manhattan search": (search.KERNEL, (20, 1, False, 1)),
    "float64 sums": (cells.KERNEL, (torch.float64, torch.float64, torch.int64)),
    "float32 sums": (cells.KERNEL, (torch.float32, torch.float32, torch.int64)),
    "dense min-plus product": (minplus.KERNEL, (False,)),
    "sparse min-plus product": (minplus.KERNEL, (True,)),
    "mixture density": (gaussians.KERNEL, (3,)),
}
_MAPS: dict[str, tuple[Callable[[], Map], int]] = {  # each with its number of features
    "SOM": (partial(SOM, (10, 10)), 64),
    "online SOM": (partial(SOM, (4, 4), mode="online", epochs=1), 3),
    "MedianSOM": (partial(MedianSOM, (5, 5)), 3),
    "GeodesicSOM by density": (partial(GeodesicSOM, (5, 5)), 3),
    "GeodesicSOM by diffusion": (partial(GeodesicSOM, (5, 5)), 64),
    "NeuralGas": (partial(NeuralGas, 25), 3),
    "GTM": (partial(GTM, (5, 5)), 3),
}


def cases(device: str) -> dict[str, Callable[[], Row]]:
    """Each kernel against its torch form, and then each map against the CPU's. A mismatch raises."""
    kernels = {name: partial(_check_kernel, name, device) for name in VARIANTS}
    return {**kernels, **{name: partial(_check_map, name, device) for name in _MAPS}}


def _check_kernel(name: str, device: str) -> Row:
    dispatch, variant = VARIANTS[name]
    timing = timed(partial(dispatch.checked, torch.empty(0, device=device).device, variant), repeats=0)
    return Row(name, timing, note="builds, and equals its torch form")


def _check_map(name: str, device: str) -> Row:
    (make, features), generator = _MAPS[name], torch.Generator().manual_seed(0)
    noise, centres = (torch.randn(rows, features, generator=generator) for rows in (3000, 6))
    x = noise + 4 * centres.repeat(500, 1)
    timing = timed(partial(make().to(device).fit, x), repeats=1)
    ratio = timing.result.quantization_error(x) / make().fit(x).quantization_error(x)
    note = f"QE x{ratio:.3f} of the CPU's"
    if not abs(ratio - 1) < 0.05:
        raise RuntimeError(note)
    return Row(name, timing, note=note)
