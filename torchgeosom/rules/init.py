"""Initial positions of the units."""

import torch
from torch import Tensor

from .. import checks
from ..data.arrays import Array, ArrayLike, as_numbers
from ..data.randomness import Random
from ..data.samples import Samples, column_means
from ..data.sampling import sample_rows, weighted_sample
from ..geometry import Geometry
from ..lattice import Lattice
from ..ops.sync import CPU

Init = str | Array

_PCA_ROWS = 2048


def checked_init(init: ArrayLike) -> Init:
    return checks.choice("init", init, "pca", "sample") if isinstance(init, str) else as_numbers("init", init)


def initial_units(init: Init, lattice: Lattice, geometry: Geometry, data: Samples, random: Random) -> Tensor:
    """`(K, D)` units: on the data's principal axes, at random rows, or a copy of those given.

    A column that has no value in any row is NaN.
    """
    means = column_means(data).to(data.dtype) if geometry.missing else None
    if not isinstance(init, str):
        with data.group.propagate_errors():
            return _given(init, lattice, data)

    def complete(x: Tensor) -> Tensor:
        return geometry.project(x if means is None else x.where(~x.isnan(), means.nan_to_num()))

    if init == "sample":
        x = sample_rows(data, len(lattice), random)
        units = complete(x[random.permutation(len(x))])
    else:
        x, weight = weighted_sample(data, _PCA_ROWS, random)
        units = geometry.initial_units(complete(x), weight, _standardized_points(lattice, x.dtype), random)
    return units if means is None else units.masked_fill(means.isnan(), torch.nan)


def _given(init: Array, lattice: Lattice, data: Samples) -> Tensor:
    expected = [(len(lattice), data.features), (*lattice.shape, data.features)]
    if (shape := tuple(init.shape)) not in expected:
        raise ValueError(f"init must have shape {expected[0]}, a row for each unit, got {shape}")
    like = torch.empty(0, dtype=data.dtype, device=data.device)
    return Samples(init, like, features=data.features, name="init", missing=data.missing).whole()


def _standardized_points(lattice: Lattice, dtype: torch.dtype) -> Tensor:
    """The units' coordinates on the CPU, with mean 0 and variance 1 along each axis that has any spread."""
    points = lattice.embedding(CPU).to(dtype)
    deviation, centre = torch.std_mean(points, 0, correction=0)
    return ((points - centre) / deviation).where(deviation > 1e-4 * deviation.max(), 0)
