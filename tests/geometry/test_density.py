import numpy as np
import pytest
import torch
from scipy import special, stats
from torch.testing import assert_close

from torchgeosom import SmoothParzen
from torchgeosom.geometry import cmeans


def covariances(density):
    directions, noise = density.directions.double(), density.noise.double()
    along = directions.mT @ (density.variances[..., None] * directions)
    return along + noise[:, None, None] * torch.eye(directions.shape[2])


def gaussians(density):
    pairs = zip(density.means.double(), covariances(density), strict=True)
    return [stats.multivariate_normal(mean.numpy(), covariance.numpy()) for mean, covariance in pairs]


def blobs(rows, features):
    return torch.randn(rows, features) * torch.rand(features).add(0.2) + 4 * torch.randint(3, (rows, 1))


@pytest.mark.parametrize(("features", "alpha"), [(1, 0.1), (3, 0.1), (5, 0.95), (20, 0.9)])
def test_fit_follows_the_published_steps(monkeypatch, features, alpha):
    """The steps, one at a time in NumPy, from centres that are held on the first six samples."""
    monkeypatch.setattr(
        "torchgeosom.geometry.geodesic.density.fuzzy_c_means", lambda x, *_: (x[:6] + x[6:12]) / 2
    )
    x = blobs(120, features).double().numpy()
    density = SmoothParzen(6, alpha=alpha, gamma=0.14).double().fit(x)

    windows = x[np.linalg.norm(x[:, None] - x, axis=2).argsort(1)[:, :10]]
    local = np.stack([np.atleast_2d(np.cov(window.T, bias=True)) for window in windows])
    membership = 1 / np.square(x[:, None] - (x[:6] + x[6:12]) / 2).sum(2)
    membership /= membership.sum(1, keepdims=True)
    for component, w in enumerate((membership / membership.sum(0)).T):
        mean = w @ windows.mean(1)
        offsets = windows.mean(1) - mean
        values, vectors = np.linalg.eigh(np.tensordot(w, local + offsets[:, :, None] * offsets[:, None], 1))
        values, vectors = values[::-1], vectors[:, ::-1]
        kept = np.searchsorted(values.cumsum(), alpha * values.sum()) + 1
        expected = (vectors * values)[:, :kept] @ vectors[:, :kept].T + 0.14 * values[kept - 1] * np.eye(
            features
        )
        np.testing.assert_allclose(density.means[component], mean, atol=1e-7)
        np.testing.assert_allclose(covariances(density)[component], expected, atol=1e-7)
    assert_close(density.weights, torch.full((6,), 1 / 6).double())


def test_fuzzy_c_means_reaches_bezdeks_fixed_point():
    x = blobs(200, 2).double()
    centres = cmeans.fuzzy_c_means(x, torch.ones(200).double(), x[:3] + 0.1, 2, 300)
    membership = torch.cdist(x, centres) ** -2
    pull = (membership / membership.sum(1, keepdim=True)).square()
    assert_close(centres, pull.T @ x / pull.sum(0)[:, None], atol=2e-3, rtol=0)


@pytest.mark.parametrize(("rows", "features"), [(300, 2), (12, 20)])
def test_hard_components_are_their_cells_weighted_gaussians(rows, features):
    near, far, weight = torch.randn(rows, features), torch.randn(rows, features) + 30, torch.rand(2 * rows)
    density = SmoothParzen(2, window=1, alpha=1, gamma=0, fuzziness=1, equal_weights=False)
    density.fit(torch.cat([near, far]), sample_weight=weight)
    for component, x, w in zip(density.means[:, 0].argsort(), (near, far), weight.chunk(2), strict=True):
        assert_close(density.weights[component], w.sum() / weight.sum())
        expected = torch.cov(x.T.double(), correction=0, aweights=w.double())
        assert_close(covariances(density)[component], expected, atol=5e-3, rtol=0)


@pytest.mark.parametrize("features", [1, 3, 12, 13, 60])
@pytest.mark.parametrize("offset", [0, 1000])
def test_log_prob_equals_scipy(features, offset):
    density = SmoothParzen(8, alpha=0.8, equal_weights=False).fit(blobs(400, features) + offset)
    x = torch.cat([blobs(50, features), 30 * torch.randn(5, features)]) + offset
    each = np.stack([gaussian.logpdf(x.double().numpy()) for gaussian in gaussians(density)], 1)
    expected = special.logsumexp(each, b=density.weights.numpy(), axis=1)
    np.testing.assert_allclose(density.log_prob(x), expected, rtol=1e-4, atol=5e-3)
    assert density.anll(x).item() == pytest.approx(-expected.mean(), rel=1e-4)


def test_narrow_distant_components_keep_their_precision():
    x = torch.cat([torch.randn(200, 2), torch.randn(200, 2) + 500])
    density = SmoothParzen(4, fuzziness=1).fit(x)
    expected = np.log(np.mean([gaussian.pdf(x.numpy()) for gaussian in gaussians(density)], 0))
    np.testing.assert_allclose(density.log_prob(x), expected, atol=5e-3)


def test_integrates_to_one(moons):
    axis = torch.linspace(-4, 5, 600)
    density = SmoothParzen(50).fit(moons[0]).log_prob(torch.cartesian_prod(axis, axis)).exp()
    assert (density.sum() * (axis[1] - axis[0]) ** 2).item() == pytest.approx(1, abs=1e-3)


def test_samples_have_the_mixtures_moments():
    density = SmoothParzen(5, alpha=0.9, equal_weights=False).fit(blobs(300, 3))
    weights, means = density.weights.double(), density.means.double()
    between = torch.cov(means.T, correction=0, aweights=weights)
    drawn = density.sample(200_000, seed=1).double()
    assert_close(drawn.mean(0), weights @ means, atol=0.02, rtol=0)
    assert_close(
        torch.cov(drawn.T), between + torch.tensordot(weights, covariances(density), 1), atol=0.05, rtol=0
    )
    assert torch.equal(density.sample(9, seed=1), density.sample(9, seed=1))
    assert not torch.equal(density.sample(9), density.sample(9))


def test_likeliest_neighbors_score_highest_under_the_own_gaussian():
    density = SmoothParzen(30).fit(blobs(400, 3))
    scores = torch.from_numpy(np.stack([gaussian.logpdf(density.means) for gaussian in gaussians(density)]))
    assert torch.equal(density.likeliest_neighbors(8), scores.fill_diagonal_(-torch.inf).topk(8).indices)


def test_calling_it_is_differentiable():
    density = SmoothParzen(5).double().fit(blobs(100, 2))
    assert torch.autograd.gradcheck(density, blobs(4, 2).double().requires_grad_())


def test_inference_mode_leaves_it_differentiable():
    density, x = SmoothParzen(5).double().fit(blobs(100, 2)), blobs(4, 2).double()
    with torch.inference_mode():
        density.log_prob(x)
    assert torch.autograd.gradcheck(density, x.requires_grad_())
