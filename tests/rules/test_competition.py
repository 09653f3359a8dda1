"""Frequency-sensitive competition and the narrowing neighbourhood, in both geometries."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from torchgeosom import SOM, GeodesicSOM

pytestmark = pytest.mark.usefixtures("on_device")


@pytest.mark.parametrize("narrowing", [False, True])
@pytest.mark.parametrize("frequency_sensitive", [False, True])
def test_each_step_is_the_stated_one(frequency_sensitive, narrowing):
    x, start = torch.randn(60, 2) ** 3, torch.randn(5, 2)
    options = {"frequency_sensitive": frequency_sensitive, "narrowing": narrowing}
    som = SOM(5, mode="online", sigma=0.9, learning_rate=0.3, init=start, **options)
    units, counts = start.numpy().astype(float), np.ones(5)
    for row in x.numpy():
        som.partial_fit(row[None])
        winner = (np.linalg.norm(row - units, axis=1) * counts**frequency_sensitive).argmin()
        sigma = 0.9 * min(1, counts.mean() / counts[winner]) ** narrowing
        units += 0.3 * np.exp(-((np.arange(5) - winner) ** 2) / (2 * sigma**2))[:, None] * (row - units)
        counts[winner] += 1
    assert_close(som.weight, torch.tensor(units).float())
    assert som.wins.tolist() == (counts - 1).tolist() * any(options.values())


@pytest.mark.parametrize(
    "make",
    [partial(SOM, epochs=1), partial(GeodesicSOM, vertices=60, beta=0.005)],
    ids=["euclidean", "geodesic"],
)
def test_units_that_start_far_away_get_their_share(make):
    x, start = torch.rand(600, 2), torch.tensor([[0.5, 0.5], [2, 2], [2, -1]])
    make = partial(make, 3, mode="online", sigma=0, init=start)
    assert make().fit(x).hits(x).min() < 30
    fair = make(frequency_sensitive=True).fit(x)
    assert fair.hits(x).min() > 100
    assert fair.wins.sum() == (600 if isinstance(fair, SOM) else 120)


def test_narrowing_spares_a_frequent_geodesic_bmus_neighbours():
    x, start = torch.randn(600, 2), torch.tensor([[0.0, 0], [4, 0], [4, 1]])
    make = partial(GeodesicSOM, 3, mode="online", vertices=30, sigma=0.3, beta=0.3, init=start)
    plain, narrowed = (make(narrowing=flag).fit(x).weight[1] - start[1] for flag in (False, True))
    assert narrowed.norm() < 0.1 * plain.norm()


@pytest.mark.parametrize("kind", [SOM, GeodesicSOM])
@pytest.mark.parametrize("option", ["frequency_sensitive", "narrowing"])
def test_the_batch_rules_refuse_them(kind, option):
    with pytest.raises(ValueError, match=f"{option} has no meaning"):
        kind(3, **{option: True})


def test_a_geodesic_rate_of_zero_moves_nothing():
    make = partial(GeodesicSOM, 3, mode="online", vertices=10, learning_rate=0)
    assert torch.equal(make().fit(x := torch.randn(99, 2)).weight, make(epochs=1).fit(x).weight)
