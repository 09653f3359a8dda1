"""Where the units start."""

import math

import torch
from torch import Tensor

from .. import checks
from ..data.arrays import Array, ArrayLike, as_numbers
from ..data.randomness import Random
from ..data.samples import Samples, column_means
from ..data.sampling import sample_rows, weighted_sample
from ..geometry.flat import Euclidean
from ..lattice import Lattice
from ..ops.statistics import principal_axes

Start = str | Array

_PCA_ROWS = 2048
_EXACT_FEATURES = 48


def checked_start(init: ArrayLike) -> Start:
    return checks.choice("init", init, "pca", "sample") if isinstance(init, str) else as_numbers("init", init)


def starting_units(init: Start, lattice: Lattice, metric: Euclidean, data: Samples, random: Random) -> Tensor:
    """`(K, D)` units: on the data's principal axes, at random rows, or a copy of those given."""
    means = column_means(data).to(data.dtype) if metric.missing else None
    if not isinstance(init, str):
        with data.group.propagate_errors():
            return _given(init, lattice, data)

    def complete(x: Tensor) -> Tensor:
        return metric.project(x if means is None else x.where(~x.isnan(), means))

    if init == "sample":
        x = sample_rows(data, len(lattice), random)
        return complete(x[random.permutation(len(x))])
    x, weight = weighted_sample(data, _PCA_ROWS, random)
    return metric.project(_linear(complete(x), weight, lattice, random))


def _given(init: Array, lattice: Lattice, data: Samples) -> Tensor:
    expected = [(len(lattice), data.features), (lattice.rows, lattice.columns, data.features)]
    if (shape := tuple(init.shape)) not in expected:
        raise ValueError(f"init must have shape {expected[0]}, a row for each unit, got {shape}")
    like = torch.empty(0, dtype=data.dtype, device=data.device)
    return Samples(init, like, features=data.features, name="init").whole()


def _linear(x: Tensor, weight: Tensor, lattice: Lattice, random: Random) -> Tensor:
    """Kohonen's linear start: the lattice, laid on the principal axes with the data's variance along each."""
    coordinates = _coordinates(lattice, x)
    mean = x[0] + weight @ (x - x[0])
    count = coordinates.shape[1]
    sketch = random.normal(x.shape[1], count + 6, dtype=x.dtype) if x.shape[1] > _EXACT_FEATURES else None
    variances, axes = principal_axes((x - mean).mul_(weight.sqrt()[:, None]), sketch)
    # Units that start equal never part, so what the data has no dimension for skews the first axis instead.
    rank = max(1, int((variances[:count] > 1e-8 * variances[0]).sum()))
    for spare in range(rank, count):
        coordinates[:, 0] += 0.13**spare * coordinates[:, spare]
    return mean + coordinates[:, :rank] @ (axes * variances.sqrt()).T[:rank]


def _coordinates(lattice: Lattice, like: Tensor) -> Tensor:
    """The lattice in space, widest axis first, with variance 1 along each. A closed axis is a circle."""
    y, x = lattice.positions(like).unbind(1)
    axes: list[tuple[float, Tensor]] = []
    for at, side, wraps in (y, lattice.rows, lattice.wraps[0]), (x, lattice.columns, lattice.wraps[1]):
        if wraps and side > 2:
            step = y[lattice.columns] if at is y else 1
            angle = at / step * (2 * math.pi / side)
            axes += [(side / math.pi, angle.cos()), (0.7 * side / math.pi, angle.sin())]
        elif side > 1:
            axes.append((side, at))
    if not axes:
        return like.new_zeros(1, 1)
    coordinates = torch.stack([at for _, at in sorted(axes, key=lambda axis: -axis[0])], 1)
    deviation, mean = torch.std_mean(coordinates, 0, correction=0)
    return (coordinates - mean) / deviation
