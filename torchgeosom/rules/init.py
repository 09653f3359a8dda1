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
from ..ops.statistics import principal_axes
from ..ops.sync import CPU, to_device

Init = str | Array

_PCA_ROWS = 2048
_EXACT_PCA_FEATURES = 48  # with more, a randomized PCA is faster


def checked_init(init: ArrayLike) -> Init:
    return checks.choice("init", init, "pca", "sample") if isinstance(init, str) else as_numbers("init", init)


def initial_units(init: Init, lattice: Lattice, geometry: Geometry, data: Samples, random: Random) -> Tensor:
    """`(K, D)` units: on the data's principal axes, at random rows, or a copy of those given."""
    means = column_means(data).to(data.dtype) if geometry.missing else None
    if not isinstance(init, str):
        with data.group.propagate_errors():
            return _given(init, lattice, data)

    def complete(x: Tensor) -> Tensor:
        return geometry.project(x if means is None else x.where(~x.isnan(), means))

    if init == "sample":
        x = sample_rows(data, len(lattice), random)
        return complete(x[random.permutation(len(x))])
    x, weight = weighted_sample(data, _PCA_ROWS, random)
    return geometry.project(_linear(complete(x), weight, lattice, random))


def _given(init: Array, lattice: Lattice, data: Samples) -> Tensor:
    expected = [(len(lattice), data.features), (*lattice.shape, data.features)]
    if (shape := tuple(init.shape)) not in expected:
        raise ValueError(f"init must have shape {expected[0]}, a row for each unit, got {shape}")
    like = torch.empty(0, dtype=data.dtype, device=data.device)
    return Samples(init, like, features=data.features, name="init").whole()


def _linear(x: Tensor, weight: Tensor, lattice: Lattice, random: Random) -> Tensor:
    """Kohonen's linear initialization: the lattice laid on the principal axes, with the data's variances."""
    points = lattice.embedding(CPU).to(x.dtype)
    deviation, centre = torch.std_mean(points, 0, correction=0)
    coordinates = ((points - centre) / deviation).where(deviation > 1e-4 * deviation.max(), 0)
    mean, count = x[0] + weight @ (x - x[0]), coordinates.shape[1]
    sketch = random.normal(x.shape[1], count + 6, dtype=x.dtype) if x.shape[1] > _EXACT_PCA_FEATURES else None
    variances, axes = principal_axes((x - mean).mul_(weight.sqrt()[:, None]), sketch)
    # Units that start equal may never separate, so a lattice axis that the data lacks shears the first one.
    rank = max(1, int((variances[:count] > 1e-8 * variances[0]).sum()))
    for spare in range(rank, count):
        coordinates[:, 0] += 0.13**spare * coordinates[:, spare]
    return mean + to_device(coordinates[:, :rank], x.device) @ (axes * variances.sqrt()).T[:rank]
