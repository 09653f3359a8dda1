import numpy as np
import pytest
import torch
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, spearmanr

from helpers import events
from torchgeosom import GTM, Callback, Map, TensorBoardLogger, geometry, lattice, rules

pytestmark = pytest.mark.usefixtures("on_device")


@pytest.fixture
def sheet():
    latent = torch.rand(1500, 2) * torch.tensor([3.0, 1.0])
    x = torch.cat([latent, latent[:, :1].sin(), latent[:, 1:].square()], 1)
    return x + 0.05 * torch.randn_like(x) + 100, latent


class Likelihoods(Callback):
    def __init__(self, x):
        self.x, self.values, self.reported = x, [], []

    def on_epoch_end(self, progress):
        self.values.append(progress.som.log_likelihood(self.x))
        self.reported.append(float(progress.scalars["log_likelihood"]))


@pytest.mark.parametrize("shape", [12, (6, 8), lattice.Sphere(42)], ids=str)
def test_the_likelihood_never_falls(sheet, shape):
    GTM(shape, epochs=30).fit(sheet[0], callbacks=[seen := Likelihoods(sheet[0])])
    assert np.diff(seen.values).min() > -1e-4
    assert seen.values[-1] > seen.values[0] + 0.3
    assert seen.reported[1:] == pytest.approx(seen.values[:-1], abs=1e-3)


def test_the_density_and_posteriors_are_scipys(sheet):
    x, gtm = sheet[0][:200], GTM((4, 5)).fit(sheet[0])
    terms = np.stack(
        [multivariate_normal(w, float(gtm.variance)).logpdf(x.numpy()) for w in gtm.weight.numpy()], 1
    )
    np.testing.assert_allclose(gtm.log_prob(x), logsumexp(terms, 1) - np.log(20), atol=1e-4)
    np.testing.assert_allclose(gtm.responsibilities(x), softmax(terms, 1), atol=1e-5)
    np.testing.assert_allclose(
        gtm.positions(x), softmax(terms, 1) @ np.array(list(np.ndindex(4, 5))), atol=1e-4
    )


def test_it_finds_a_sheets_coordinates_and_its_noise(sheet):
    x, latent = sheet
    gtm = GTM((24, 12)).fit(x)
    positions = gtm.positions(x).numpy()
    assert min(abs(spearmanr(positions[:, axis], latent[:, axis].numpy())[0]) for axis in (0, 1)) > 0.95
    assert gtm.variance.sqrt().item() == pytest.approx(0.05, rel=0.2)


def test_one_unit_is_the_closed_form_gaussian(sheet):
    x, weight = sheet[0].double(), torch.rand(1500).double()
    gtm = GTM(1).double().fit(x, sample_weight=weight)
    mean = weight @ x / weight.sum()
    torch.testing.assert_close(gtm.weight[0], mean)
    torch.testing.assert_close(gtm.variance, weight @ (x - mean).square().mean(1) / weight.sum())
    assert gtm.converged


def test_tight_clusters_keep_their_precision():
    x = torch.tensor([[0.0, 0], [0, 1000], [1000, 0], [1000, 1000]]).repeat(200, 1) + 0.1 * torch.randn(
        800, 2
    )
    assert GTM((2, 2)).fit(x).variance.sqrt().item() == pytest.approx(0.1, rel=0.1)


def test_a_run_logs_its_likelihood(sheet, tmp_path):
    GTM((3, 3), epochs=4).fit(sheet[0], callbacks=[TensorBoardLogger(tmp_path)])
    assert [one.step for one in events(tmp_path).Scalars("train/log_likelihood")] == [1, 2, 3, 4]


def test_another_geometry_is_refused():
    with pytest.raises(ValueError, match="Cosine geometry: it is defined for Euclidean"):
        Map(lattice.Grid(4), geometry.Cosine(), rules.Generative())
