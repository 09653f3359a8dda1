import itertools

import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from torch.testing import assert_close

from torchgeosom import Callback, GeodesicSOM

pytestmark = pytest.mark.usefixtures("on_device")


class History(Callback):
    def on_fit_start(self, progress):
        self.weights, self.scalars = [progress.som.weight], []

    def on_epoch_end(self, progress):
        self.weights.append(progress.som.weight)
        self.scalars.append(progress.scalars)


def history(som, x):
    som.fit(x, callbacks=[record := History()])
    return record


def vertex_of(som, weight):
    return (weight[:, None] == som.graph.vertices).all(2).int().argmax(1)


@pytest.mark.parametrize("seed", range(4))
def test_two_units_take_a_moon_each(moons, seed):
    x, labels = moons
    assert adjusted_rand_score(labels, GeodesicSOM(2, seed=seed).fit_predict(x)) > 0.99


@pytest.mark.parametrize("features", [2, 10, 100])
def test_blobs_of_unequal_size_in_any_dimension(features):
    labels = torch.arange(3).repeat_interleave(torch.tensor([3000, 500, 40]))
    x = torch.randn(len(labels), features) + 30 * labels[:, None] / features**0.25
    assert adjusted_rand_score(labels, GeodesicSOM(3).fit_predict(x)) > 0.99


@pytest.mark.parametrize("mode", ["batch", "online"])
def test_the_bmu_is_the_unit_at_the_least_geodesic_distance(moons, mode):
    som = GeodesicSOM(12, mode=mode, vertices=60).fit(moons[0])
    x = moons[0][:500] + 0.05 * torch.randn(500, 2)
    distances = som.graph.log_distance(x[:, None], som.weight)
    assert_close(distances.gather(1, som.predict(x)[:, None])[:, 0], distances.amin(1), atol=5e-3, rtol=0)


def test_a_remote_point_goes_to_the_unit_on_its_side():
    som = GeodesicSOM(2).fit(torch.randn(2000, 2) + torch.tensor([[-8, 0], [8, 0]]).repeat(1000, 1))
    assert som.predict([[-1e4, 0], [1e4, 0]]).tolist() == som.weight[:, 0].argsort().tolist()


@pytest.mark.parametrize(("shape", "sigma", "power"), [(5, 0, 0.5), (4, 0.5, 1), ((2, 3), 0.4, 2)])
def test_a_batch_epoch_equals_brute_force(shape, sigma, power):
    som = GeodesicSOM(shape, sigma=sigma, power=power, epochs=1, vertices=80)
    before, after = (vertex_of(som, weight) for weight in history(som, torch.rand(3000, 2)).weights)
    distances, mass = som.graph.distances.double(), som.density.weights.double()
    bmus = distances[:, before].argmin(1)
    for unit, vertex in enumerate(after):
        steps = som.lattice.distances(torch.tensor(unit))[bmus]
        h = (-(steps**2) / (2 * sigma**2)).exp() if sigma else steps == 0
        assert vertex == ((h * mass) @ distances**power).argmin()


def test_batch_epochs_lower_the_loss_and_stop_when_still():
    x = torch.rand(3000, 2)
    som = GeodesicSOM(6, init=x[x.sum(1) < 0.4][:6], epochs=50)
    weights = history(som, x).weights[1:]
    losses = [som.density.weights @ som.graph.distances[:, vertex_of(som, w)].amin(1).sqrt() for w in weights]
    assert 2 < len(weights) < 50
    assert losses == sorted(losses, reverse=True)
    assert torch.equal(weights[-1], weights[-2])


def test_a_chain_runs_along_a_spiral():
    turn = 2 + 9 * torch.rand(4000)
    x = turn[:, None] * torch.stack([turn.cos(), turn.sin()], 1) + 0.2 * torch.randn(4000, 2)
    steps = GeodesicSOM(15).fit(x).weight.norm(dim=1).diff()
    assert (steps > 0).all() or (steps < 0).all()


@pytest.mark.parametrize(
    "settings", [{}, {"topology": "hex"}, {"mode": "online", "sigma": (2, 0.5), "epochs": 4}]
)
def test_a_sheet_unfolds(settings):
    som = GeodesicSOM((5, 6), **settings).fit(torch.rand(5000, 2))
    apart = som.lattice.distances(torch.arange(30))
    assert torch.corrcoef(torch.stack([apart, torch.cdist(som.weight, som.weight)]).flatten(1))[0, 1] > 0.8
    assert len(som.weight.unique(dim=0)) == 30


def test_the_online_rule_equals_its_steps_taken_one_by_one():
    """With three rows to present, some one of their six orders must give the map."""
    x = torch.tensor([[0.0, 0], [1, 0.2], [2, 1.1]])
    start = torch.tensor([[0.2, 0.1], [1.7, 0.8]])
    som = GeodesicSOM(2, mode="online", init=start, beta=1e-6, sigma=(0.9, 0.5), present="samples").fit(x)
    results = []
    for order in itertools.permutations(x):
        weight = start.clone()
        rates, sigmas = [1, 0.625, 0.25, 0.6, 0.425, 0.25], [1e-9] * 3 + [0.9, 0.7, 0.5]
        for point, rate, sigma in zip(order * 2, rates, sigmas, strict=True):
            steps = torch.arange(2) - som.graph.distance(weight, point).argmin()
            weight = som.graph.interpolate(weight, point, rate * (-(steps**2) / (2 * sigma**2)).exp())
        results.append((weight - som.weight).abs().max())
    assert sorted(results)[0] < 1e-4 < sorted(results)[1]


def test_an_online_unit_never_leaves_its_moon(moons):
    x, labels = moons
    for seed in range(3):
        som = GeodesicSOM(1, mode="online", vertices=60, epochs=3, seed=seed)
        for weight in history(som, x[labels == 0]).weights:
            assert abs(weight.norm() - 1) < 0.15  # the moon's mean is at 0.64


def test_what_the_online_rule_presents_and_when_it_stops(moons):
    def steps(**settings):
        som = GeodesicSOM(8, mode="online", vertices=20, samples=70, **settings)
        return history(som, moons[0]).scalars[-1]["steps"]

    assert steps() == 40
    assert steps(present="samples") == 140
    assert steps(epochs=50, tolerance=1e9) == 21  # the competitive phase is never cut short
    assert 21 <= steps(epochs=50, tolerance=1e-4) < 1000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mode": "fast"}, "'batch' or 'online', got 'fast'"),
        ({"tolerance": 1e-4}, "tolerance has no meaning with mode='batch'"),
        ({"mode": "online", "power": 1}, "power has no meaning"),
        ({"beta": -1}, "beta must be .* got -1"),
        ({"sigma": (1, 2, 3)}, "a number or a pair"),
        ({"vertices": 10**6}, "from 1 to 40000"),
        ({"init": torch.zeros(3, 2)}, r"init must have shape \(4, 2\)"),
        ({"init": torch.full((4, 2), torch.nan)}, "init must be finite"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        GeodesicSOM(4, **settings).fit(torch.rand(20, 2))


def test_a_sheet_with_more_units_than_rows_gives_each_row_its_own():
    assert len(GeodesicSOM((13, 13)).fit_predict(torch.randn(150, 4)).unique()) == 150
