"""The generative topographic mapping (GTM) of Bishop, Svensén and Williams (1998)."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import torch
from torch import Tensor

from .. import checks
from ..data.coreset import Coreset
from ..data.randomness import Random
from ..data.samples import Samples, WeightedRows, column_means
from ..data.sampling import weighted_sample
from ..geometry import Euclidean, Geometry
from ..lattice import Lattice
from ..ops.runtime import product_dtype
from ..ops.sums.isotropic import posteriors, row_term, with_ones
from ..ops.sync import CPU, to_device
from .base import Epoch, MapState, Rule, Step

_ROWS_PER_UNIT, _LEAST_ROWS = 10, 2500  # These set the size of the sample that the epochs read.
_LAST_STEPS, _LAST_ROWS = 6, 8  # the steps that end a run, and their rows as a multiple of that sample
_RESIDENT_VALUES = 1 << 24  # data of up to this size is centred once, and not at every epoch
_FLOAT32_VARIANCE = 1e-3  # Below this share of the data's variance, the responsibilities need float64.
# The variance stays above this share of the data's. Units on repeated rows would shrink it to 0.
_LEAST_VARIANCE = 1e-10
# The first variance is the squared error divided by at most this many axes. A wide start anneals the fit.
_START_AXES = 4


@dataclass(kw_only=True)
class Generative(Rule):
    """Fit a Gaussian at each unit by expectation maximization (EM), keeping the units a smooth surface.

    This is the GTM of [Bishop et al. (1998)](https://doi.org/10.1162/089976698300017953). The density is
    `p(x) = mean_k N(x; W phi(k), variance I)`, where `phi(k)` holds the values of radial basis functions at
    unit k's place on the lattice. An epoch is one step of EM, which never lowers the likelihood of the rows
    that it reads.

    Args:
        basis: The number of basis functions: by default a quarter of the units, from 4 to 100. Fewer give a
            stiffer surface.
        width: Their standard deviation, in units of their spacing.
        regularization: The precision of the prior on their weights, for data of variance 1.
        tolerance: Stop when an epoch raises the mean log-likelihood by less.
        subsample: Let the epochs read a sample of 10 rows per unit, and end with six steps on eight times as
            many. False reads all the rows in every epoch.

    Example:
        >>> from torchgeosom import Map, geometry, lattice
        >>> som = Map(lattice.Grid((3, 3)), geometry.Euclidean(), Generative(epochs=5))
        >>> bool(som.fit(torch.rand(100, 2)).variance < 0.1)
        True
    """

    epochs: int = 100
    basis: int | None = None
    width: float = 1.0
    regularization: float = 1e-3
    tolerance: float = 1e-4
    subsample: bool = True

    defined_for = Euclidean

    def configure(self, lattice: Lattice, geometry: Geometry) -> Self:
        if geometry.missing:
            raise ValueError("missing=True has no meaning for a Gaussian, which needs complete rows")
        checks.number("width", self.width, low=0.01)
        checks.number("regularization", self.regularization)
        checks.flag("subsample", self.subsample)
        checks.number("tolerance", self.tolerance)
        basis = min(len(lattice), max(4, min(len(lattice) // 4, 100))) if self.basis is None else self.basis
        return replace(self, basis=checks.count("basis", basis, maximum=len(lattice)))

    def buffers(self) -> dict[str, Tensor]:
        return {"variance": torch.ones((), dtype=torch.float64), "score": torch.full((), -torch.inf).double()}

    def initialize(self, som: MapState, data: Samples, random: Random) -> None:
        if not som.fitted:
            super().initialize(som, data, random)
            x, weight = weighted_sample(data, 1024, random.fork("variance"))
            errors = som.geometry.error(x, som.weight[som.geometry.search(som.weight, 1)(x)[:, 0]]).double()
            spacing = som.geometry.paired(*som.weight[som.lattice.links(data.device)].unbind(1)).double()
            variance = weight.double() @ errors.square() / min(data.features, _START_AXES)
            som.variance = variance.maximum(spacing.square().mean().nan_to_num() / 4).clamp(min=1e-100)

    def start(self, som: MapState, data: Samples, random: Random) -> Step:
        self.initialize(som, data, random)
        basis, size = to_device(self._basis(som.lattice), data.device), _ROWS_PER_UNIT * len(som.weight)
        size = max(size, _LEAST_ROWS)
        if not (self.subsample and data.random_access and len(data) > 2 * size):
            return self._steps(som, data, basis, data.total_weight)
        coreset = Coreset(data, som.geometry.project, _LAST_ROWS * size, random.fork("pool"))
        early, last = (
            self._steps(som, coreset.draw(rows, random.fork("draw")).rows, basis, data.total_weight)
            for rows in (size, _LAST_ROWS * size)
        )

        def step(epoch: int) -> Epoch:
            outcome = early(epoch)
            if outcome.converged or epoch == self.epochs - 1:
                for _ in range(_LAST_STEPS):
                    outcome = outcome._replace(scalars=last(epoch).scalars)
            return outcome

        return step

    def _steps(
        self, som: MapState, data: Samples, basis: Tensor, total_weight: float
    ) -> Callable[[int], Epoch]:
        """A function that takes one step of EM on `data`, which stands for rows of this `total_weight`."""
        mean = column_means(data)
        spread = _spread(data, mean)
        scale, read = spread.sqrt(), _reader(data, mean, spread.sqrt())

        def step(epoch: int) -> Epoch:
            units, variance = (som.weight - mean) / scale, (som.variance / spread).clamp(min=_LEAST_VARIANCE)
            exact = variance < _FLOAT32_VARIANCE
            rows = read(torch.float64 if exact else product_dtype(data.dtype, data.device))
            sums, mass, score = _expectation(rows, units, variance, data)
            score += row_term(score.new_tensor(data.features), units, variance) - data.features * scale.log()

            ridge = torch.eye(basis.shape[1], dtype=basis.dtype, device=basis.device)
            ridge *= self.regularization * variance / total_weight + 1e-12
            units = basis @ torch.linalg.solve_ex(basis.T @ (mass * basis) + ridge, basis.T @ sums).result
            residual = 1 + (units * (mass * units - 2 * sums)).sum() / data.features
            converged = (score - som.score).abs() < self.tolerance
            som.weight = (mean + scale * units).to(data.dtype)
            som.variance, som.score, som.mass = residual.clamp(min=_LEAST_VARIANCE) * spread, score, mass
            return Epoch(converged, {"log_likelihood": score, "variance": som.variance})

        return step

    def recall(self, som: MapState, count: int, random: Random) -> Tensor:
        units = super().recall(som, count, random)
        return units + som.variance.sqrt() * random.normal(*units.shape, dtype=units.dtype)

    def _basis(self, lattice: Lattice) -> Tensor:
        """`(K, basis + 1)`: Gaussians about units that are spread over the lattice, and a constant."""
        distances = lattice.distances(torch.tensor([0], device=CPU))
        for _ in range((self.basis or 1) - 1):
            distances = torch.cat([distances, lattice.distances(distances.amin(0).argmax()[None])])
        spacing = 1.5 * distances.amin(0).max().clamp(min=0.5, max=1e6)
        return with_ones((distances.T.double() / (self.width * spacing)).square().div(-2).exp())


def _spread(data: Samples, mean: Tensor) -> Tensor:
    """The features' mean variance."""
    sums = mean.new_zeros(2)
    for x, weight in data.weighted():
        weight = mean.new_ones(len(x)) if weight is None else weight
        sums += torch.stack([weight @ (x - mean).square().mean(1), weight.sum()])
    total, mass = data.group.all_reduce(sums)
    return (total / mass).clamp(min=1e-100)


def _reader(data: Samples, mean: Tensor, scale: Tensor) -> Callable[[torch.dtype], Iterable[WeightedRows]]:
    """A function that gives the chunks of the data with mean 0 and variance 1, in a dtype."""

    def read(dtype: torch.dtype) -> Iterable[WeightedRows]:
        return ((with_ones(((x - mean) / scale).to(dtype)), weight) for x, weight in data.weighted())

    small = data.random_access and len(data) * data.features <= _RESIDENT_VALUES
    return cache(lambda dtype: list(read(dtype))) if small else read


def _expectation(
    chunks: Iterable[WeightedRows], units: Tensor, variance: Tensor, data: Samples
) -> tuple[Tensor, Tensor, Tensor]:
    """The E step: the rows' means of `responsibility * x`, of the responsibility, and of the log density."""
    sums, score = units.new_zeros(len(units), units.shape[1] + 1), units.new_zeros(())
    for rows, weight in chunks:
        for part, shares, log_density in posteriors(rows, units, variance):
            sums += shares.T @ (
                rows[part] if weight is None else rows[part] * weight[part, None].to(rows.dtype)
            )
            score += (
                log_density.sum(dtype=torch.float64)
                if weight is None
                else weight[part] @ log_density.double()
            )
    total = data.group.all_reduce(sums)[:, -1].sum()
    return sums[:, :-1] / total, sums[:, -1:] / total, data.group.all_reduce(score) / total
