"""The preset that is a probability density."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .. import rules
from ..data.arrays import ArrayLike
from ..geometry import Euclidean
from ..lattice import Lattice, Periodic, Shape, Topology
from ..ops.runtime import no_autocast_no_compile
from ..ops.sums.isotropic import posteriors, row_term, with_ones
from ..tables.encoder import FeatureWeight
from .presets import Preset, as_lattice


class GTM(Preset):
    """The generative topographic mapping: a map that is also a probability density.

    It is the mixture `p(x) = mean_k N(x; w_k, variance I)`, whose means are the units, and lie on a smooth
    surface ([Bishop et al. 1998](https://doi.org/10.1162/089976698300017953)).

    Args:
        options: As for `rules.Generative`: `epochs`, `basis`, `width`, `regularization`, `tolerance` and
            `subsample`.
        shape, topology, periodic, init, standardize, feature_weight, seed: As for `SOM`.

    Attributes:
        variance: The variance that all Gaussians share, in every feature.

    Example:
        >>> import torch
        >>> line = torch.linspace(0, 1, 200)[:, None] * torch.ones(3) + 0.01 * torch.randn(200, 3)
        >>> gtm = GTM(20).fit(line)
        >>> gtm.positions(line).shape, bool(gtm.log_prob(line).min() > gtm.log_prob([[1.0, 0, 0]]))
        (torch.Size([200, 2]), True)
    """

    variance: Tensor
    structural = "shape", "topology", "periodic"

    def __init__(
        self,
        shape: Shape | Lattice,
        *,
        topology: Topology = "rect",
        periodic: Periodic = False,
        init: ArrayLike = "pca",
        standardize: bool | None = None,
        feature_weight: FeatureWeight | None = None,
        seed: int | None = 0,
        **options: Any,
    ) -> None:
        lattice, rule = as_lattice(shape, topology, periodic, "gaussian"), rules.Generative(**options)
        super().__init__(
            lattice,
            Euclidean(),
            rule,
            init=init,
            standardize=standardize,
            feature_weight=feature_weight,
            seed=seed,
        )

    def log_prob(self, x: ArrayLike) -> Tensor:
        """Each row's log density, `(*,)`. With `standardize`, it is that of the standardized row."""
        return self._from_posteriors(x, lambda shares, log_density: log_density)

    def log_likelihood(self, x: ArrayLike) -> float:
        """The mean of `log_prob`."""
        return float(self.log_prob(x).double().mean())

    def responsibilities(self, x: ArrayLike) -> Tensor:
        """The posterior probability that each unit generated each row, `(*, K)`."""
        return self._from_posteriors(x, lambda shares, log_density: shares, len(self.weight))

    def positions(self, x: ArrayLike) -> Tensor:
        """Each row's posterior mean `(y, x)` on the lattice, `(*, 2)`.

        Unlike the BMU's position, it varies smoothly with the row.
        """
        places = self.lattice.positions(self.variance.double())
        return self._from_posteriors(x, lambda shares, log_density: shares @ places, 2)

    @no_autocast_no_compile
    def _from_posteriors(self, x: ArrayLike, read: Callable[[Tensor, Tensor], Tensor], *width: int) -> Tensor:
        data, variance = self._samples(x), self.variance.double().clamp(min=1e-100)
        centre = self.weight.double().mean(0)
        means = self.weight - centre

        def of_chunk(chunk: Tensor) -> Tensor:
            rows = chunk - centre
            common = row_term(rows.square().sum(1), means, variance)
            found = chunk.new_empty(len(chunk), *width)
            for part, shares, log_density in posteriors(with_ones(rows), means, variance):
                found[part] = read(shares, log_density + common[part])
            return found

        return data.map(of_chunk, data.dtype, *width)
