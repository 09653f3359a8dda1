"""Gaussian mixtures, for overlapping clusters with no density valley between them."""

import torch
from torch import Tensor

from ..ops.runtime import chunks
from ..ops.sums.gaussians import expand_quadratic
from ..saving import Fitted, empty

_MAX_STEPS = 25
_TOLERANCE = 1e-3  # stop when the mean log-likelihood improves by less
_SHARED_STEPS = 15
_SPHERICAL = 0.3  # how far a shared covariance is shrunk toward a sphere, at which it would be k-means


class Mixture(Fitted):
    """Gaussians with full covariances, shrunk toward the pooled covariance so that small clusters are stable.

    Attributes:
        coefficients: `(K, 1 + D + D^2)` float64: each log-density's constant, linear and quadratic terms.
        likelihood: The mean log-likelihood that `fit` reached, up to a constant.
    """

    coefficients: Tensor
    likelihood: float

    def __init__(self) -> None:
        super().__init__(coefficients=empty().double())

    def fit(self, x: Tensor, weight: Tensor, labels: Tensor, count: int) -> "Mixture":
        """Run expectation-maximization, starting from `labels`. The weights sum to 1."""
        terms, features = _monomials(x), x.shape[1]
        posterior = torch.nn.functional.one_hot(labels, count).to(terms)
        weight, prior, likelihood = weight.to(terms), (features + 2) / len(x), -torch.inf
        weighted = terms * weight[:, None]
        for _ in range(_MAX_STEPS):
            mass, sums, squares = (posterior.T @ weighted).split([1, features, features**2], 1)
            means = sums / mass.clamp_(min=1e-300)
            scatter = squares.unflatten(1, (features, -1)) - sums[:, :, None] * means[:, None]
            pooled = scatter.sum(0)
            pooled.diagonal().add_(1e-3 * pooled.diagonal().mean() + 1e-10)
            covariances = (scatter + prior * pooled) / (mass[..., None] + prior)
            form = covariances.inverse() / -2
            linear, constant = expand_quadratic(form, means, covariances.logdet() / -2)
            self.coefficients = torch.cat([mass.log() + constant, linear, form.flatten(1)], 1)
            scores = terms @ self.coefficients.T
            best = scores.amax(1, keepdim=True)
            total = (posterior := scores.sub_(best).clamp_(min=-40).exp_()).sum(1, keepdim=True)
            posterior /= total
            previous, likelihood = likelihood, float(weight @ (total.log() + best)[:, 0])
            if likelihood - previous < _TOLERANCE:
                break
        self.likelihood = likelihood
        return self

    def forward(self, x: Tensor) -> Tensor:
        """Each row's most probable component."""
        found = torch.empty(len(x), dtype=torch.int64, device=x.device)
        for rows in chunks(len(x), 2 * max(self.coefficients.shape), x.device):
            found[rows] = (_monomials(x[rows]) @ self.coefficients.double().T).max(1).indices
        return found


def shared_covariance_labels(x: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    """Label the rows `x` by Gaussians with one covariance, which are fitted starting from `labels`."""
    x, weight = x.double(), weight.double()[:, None]
    posterior, squares = torch.nn.functional.one_hot(labels).to(x), x.T @ (x * weight)
    for _ in range(_SHARED_STEPS):
        mass = (posterior * weight).sum(0) + 1e-12
        means = x.T @ (posterior * weight) / mass
        covariance = squares - (means * mass) @ means.T
        sphere = _SPHERICAL * covariance.diagonal().mean() + 1e-10
        covariance.mul_(1 - _SPHERICAL).diagonal().add_(sphere)
        linear = torch.linalg.solve(covariance, means)
        constant = mass.log() - (means * linear).sum(0) / 2
        posterior = (x @ linear + constant).softmax(1)
    return posterior.argmax(1)


def _monomials(x: Tensor) -> Tensor:
    x = x.double()
    return torch.cat([torch.ones_like(x[:, :1]), x, (x[:, :, None] * x[:, None]).flatten(1)], 1)
