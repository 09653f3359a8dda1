"""One Gaussian for each cluster, for clusters that no valley parts."""

import torch
from torch import Tensor

from ..ops.gaussians import expand_quadratic
from ..ops.runtime import chunks
from ..state import Fitted, empty

_STEPS = 25
_SETTLED = 1e-3  # in the mean log-likelihood


class Mixture(Fitted):
    """Gaussians with full covariances, each drawn toward the pooled one, so that a small cluster has one too.

    Attributes:
        coefficients: `(K, 1 + D + D^2)` float64: each one's log-density as a quadratic in the row.
    """

    coefficients: Tensor

    def __init__(self) -> None:
        super().__init__(coefficients=empty().double())

    def fit(self, x: Tensor, weight: Tensor, labels: Tensor, count: int) -> "Mixture":
        """Expectation-maximisation from a partition, of rows with weights of sum 1."""
        terms, features = _terms(x), x.shape[1]
        shares = torch.nn.functional.one_hot(labels, count).to(terms)
        weight, prior, likelihood = weight.to(terms), (features + 2) / len(x), -torch.inf
        weighted = terms * weight[:, None]
        for _ in range(_STEPS):
            mass, sums, squares = (shares.T @ weighted).split([1, features, features**2], 1)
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
            total = (shares := scores.sub_(best).clamp_(min=-40).exp_()).sum(1, keepdim=True)
            shares /= total
            previous, likelihood = likelihood, float(weight @ (total.log() + best)[:, 0])
            if likelihood - previous < _SETTLED:
                break
        return self

    def forward(self, x: Tensor) -> Tensor:
        """Each row's likeliest Gaussian."""
        found = torch.empty(len(x), dtype=torch.int64, device=x.device)
        for rows in chunks(len(x), 2 * max(self.coefficients.shape), x.device):
            found[rows] = (_terms(x[rows]) @ self.coefficients.double().T).max(1).indices
        return found


def _terms(x: Tensor) -> Tensor:
    x = x.double()
    return torch.cat([torch.ones_like(x[:, :1]), x, (x[:, :, None] * x[:, None]).flatten(1)], 1)
