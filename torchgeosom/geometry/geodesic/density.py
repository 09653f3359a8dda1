"""Smooth Parzen windows: the density that geodesics follow."""

from collections.abc import Iterator
from typing import Self

import torch
from torch import Tensor

from ... import checks
from ...data.arrays import ArrayLike
from ...data.inputs import training_samples
from ...data.randomness import Random
from ...data.samples import Samples
from ...data.sampling import weighted_sample
from ...ops import nearest
from ...ops.runtime import chunks, no_autocast_no_compile
from ...ops.statistics import median
from ...ops.sums.cells import cumsum
from ...ops.sums.gaussians import Gaussians
from ...saving import Model, empty
from ..cmeans import draw_seeds, fuzzy_c_means, k_means
from .pooling import Members, component_axes, fuzzy_members, hard_members

_VARIANCE_FLOOR = 1e-6  # as a fraction of the data's squared scale
_MAX_RANK = 32  # eigenvectors per component: more fit high-dimensional data better, and evaluate slower


def default_samples(components: int) -> int:
    """Enough rows to give each component a covariance, and to include a class that is 0.1% of the data."""
    return max(8192, 16 * components)


class SmoothParzen(Model):
    """A Gaussian mixture by Smooth Parzen windows (López-Rubio and Ortiz-de-Lazcano-Lobato 2008).

    This is the density of Díaz Ramos (2010, section 3.1): `p(x) = sum_m weight_m N(x; mean_m, C_m)`, with
    `C_m = U_m diag(variances_m) U_m^T + noise_m I`. Each sample's window, which is its nearest samples, has a
    mean and a covariance. Fuzzy c-means pools them into components. Each component keeps its leading
    eigenvectors U, and adds isotropic noise.

    Args:
        components: The number of Gaussians. Data with fewer distinct rows gets fewer.
        window: The samples in a window, including the central one.
        alpha: The fraction of a covariance's trace that the kept eigenvalues explain. At most 32 are kept.
        gamma: The noise variance, as a multiple of the last eigenvalue kept.
        fuzziness: The exponent of c-means. 1 is k-means. With many features, 2 draws the centres of a
            cluster together, and a value nearer to 1 keeps them apart.
        blur: More noise, as a multiple of the squared distance to the nearest components, per feature.
        equal_weights: Weigh the components equally, as published. False weighs them by their mass.
        iterations: The maximum number of c-means iterations.
        samples: The maximum number of rows to fit on; larger data is subsampled. By default 16 per
            component, and at least 8,192.
        seed: Seeds `fit`. None is a new seed each time.

    Attributes:
        means: `(M, D)`.
        weights: `(M,)`, of sum 1.
        directions: `(M, R, D)`, each component's principal axes.
        variances: `(M, R)`, the eigenvalues kept, and zero for the rest.
        noise: `(M,)`, the variance added in every direction.

    Example:
        >>> density = SmoothParzen(20).fit(torch.linspace(-1, 1, 500)[:, None])
        >>> inside, outside = density.log_prob([[0.0], [3.0]])
        >>> bool(inside > outside), density.sample(5).shape
        (True, torch.Size([5, 1]))
    """

    means: Tensor
    weights: Tensor
    directions: Tensor
    variances: Tensor
    noise: Tensor

    def __init__(
        self,
        components: int = 200,
        *,
        window: int = 10,
        alpha: float = 0.1,
        gamma: float = 0.14,
        fuzziness: float = 2.0,
        blur: float = 0.0,
        equal_weights: bool = True,
        iterations: int = 30,
        samples: int | None = None,
        seed: int | None = 0,
    ) -> None:
        super().__init__(means=empty(), weights=empty(), directions=empty(), variances=empty(), noise=empty())
        self.components = checks.count("components", components)
        self.window = checks.count("window", window)
        self.alpha = checks.number("alpha", alpha, high=1)
        self.gamma = checks.number("gamma", gamma)
        self.fuzziness = checks.number("fuzziness", fuzziness, low=1)
        self.blur = checks.number("blur", blur)
        self.equal_weights = checks.flag("equal_weights", equal_weights)
        self.iterations = checks.count("iterations", iterations, minimum=0)
        self.samples = default_samples(components) if samples is None else checks.count("samples", samples)
        self.seed = checks.seed(seed)
        self._gaussians: Gaussians | None = None

    @no_autocast_no_compile
    def fit(self, x: ArrayLike, *, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to `x` `(N, D)`, with optional non-negative weights `(N,)`."""
        random = Random(self.seed, self.device)
        x, weight = weighted_sample(training_samples(x, self.means, sample_weight), self.samples, random)
        features = x.shape[1]
        centre = median(x)
        x = x - centre
        radii = x.square().mean(1).sqrt()
        scale = radii[radii > 0].nanmedian().nan_to_num(1)  # a median, so that outliers do not inflate it
        x = x / scale

        rank = min(features, _MAX_RANK)
        blocks = self._pool(x, weight, random)
        mass, means, trace, values, directions = component_axes(blocks, min(self.components, len(x)), rank)
        below_alpha = cumsum(values) < self.alpha * trace[:, None]
        kept = below_alpha.sum(1, keepdim=True).clamp_(max=rank - 1) + 1
        noise = self.gamma * values.gather(1, kept - 1)[:, 0]
        if self.blur and len(means) > 1:
            others = means[nearest(means, means, min(4, len(means)))[:, 1:]]
            noise += self.blur * (others - means[:, None]).square().mean((1, 2))
        rank = int(kept.max())
        values = values[:, :rank] * (torch.arange(rank, device=x.device) < kept)

        self.means = means * scale + centre
        self.weights = torch.full_like(mass, 1 / len(mass)) if self.equal_weights else mass / mass.sum()
        self.directions = directions[:, :rank].clone(memory_format=torch.contiguous_format)
        self.variances = values * scale.square()
        self.noise = noise.clamp(min=_VARIANCE_FLOOR) * scale.square()
        self._buffers_changed()
        return self

    def forward(self, x: Tensor) -> Tensor:
        """The log-density at `x` `(*, D)` on this device: `log_prob` unchecked, and differentiable."""
        if self._gaussians is None:
            self._require_fit(self.means)
            parts = self.weights, self.means, self.directions, self.variances, self.noise
            with torch.inference_mode(False):  # keep later calls differentiable
                self._gaussians = Gaussians(*parts)
        return self._gaussians.log_mixture(x.reshape(-1, x.shape[-1])).view(x.shape[:-1])

    def log_prob(self, x: ArrayLike) -> Tensor:
        """The log-density at `x` `(*, D)`, as `(*,)`."""
        self._require_fit(self.means)
        return Samples(x, self.means, features=self.means.shape[1]).map(self, self.means.dtype)

    def anll(self, x: ArrayLike) -> Tensor:
        """The average negative log-likelihood of `x` `(*, D)`. Lower is better."""
        return -self.log_prob(x).mean()

    @no_autocast_no_compile
    def sample(self, count: int, seed: int | None = None) -> Tensor:
        """Draw `(count, D)` points. Without a seed, each call draws new ones."""
        self._require_fit(self.means)
        random = Random(seed, self.device)
        component = random.choice(self.weights, checks.count("count", count, 0))[random.permutation(count)]
        _, rank, features = self.directions.shape
        out = random.normal(count, features, dtype=self.means.dtype)
        for rows in chunks(count, rank * features, self.device):
            chosen = component[rows]
            along = random.normal(len(chosen), 1, rank, dtype=out.dtype) * self.variances[chosen, None].sqrt()
            out[rows] *= self.noise[chosen, None].sqrt()
            out[rows] += self.means[chosen] + (along @ self.directions[chosen])[:, 0]
        return out

    @no_autocast_no_compile
    def likeliest_neighbors(self, count: int) -> Tensor:
        """For each component, the `count` others whose means score highest under its own Gaussian."""
        self._require_fit(self.means)
        size, features = self.means.shape
        found = torch.empty(size, min(count, size - 1), dtype=torch.int64, device=self.device)
        shrink = self.variances / (self.variances + self.noise[:, None])
        for rows in chunks(size, size * features, self.device):
            offsets = self.means - self.means[rows, None]
            along = (offsets @ self.directions[rows].mT).square() * shrink[rows, None]
            mahalanobis = offsets.square().sum(2) - along.sum(2)  # times the row's noise
            mahalanobis.diagonal(rows.start).fill_(torch.inf)
            found[rows] = mahalanobis.topk(found.shape[1], largest=False).indices
        return found

    @property
    def fitted(self) -> bool:
        return self.means.numel() > 0

    def _pool(self, x: Tensor, weight: Tensor, random: Random) -> Iterator[Members]:
        if self.window == 1:
            windows = torch.arange(len(x), device=x.device)[:, None]
        else:
            windows = nearest(x, x, min(self.window, len(x)))
        # Equal weights describe the data only if the components are spread as the data is.
        centres = draw_seeds(x, weight, self.components, random, spread=not self.equal_weights)
        if self.fuzziness == 1:
            return hard_members(x, weight, windows, k_means(x, weight, centres, self.iterations))
        centres = fuzzy_c_means(x, weight, centres, self.fuzziness, self.iterations)
        return fuzzy_members(x, weight, windows, centres, self.fuzziness)

    def _buffers_changed(self) -> None:
        self._gaussians = None
