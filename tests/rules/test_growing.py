import math
from itertools import combinations
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.sparse.csgraph import shortest_path
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from torchgeosom import GrowingSOM, StopOnCDbw, TensorBoardLogger, analysis, load, quantize, save
from torchgeosom.rules import growing

pytestmark = pytest.mark.usefixtures("on_device")


def larfsom(rows, units, threshold, most):
    """The published steps, on lists and sets."""
    units, wins, links = list(units), [0, 0], {(0, 1)}

    def length(pair):
        return math.dist(units[pair[0]], units[pair[1]])

    for row in rows:
        first, second = sorted(range(len(units)), key=lambda unit: math.dist(row, units[unit]))[:2]
        links.add((min(first, second), max(first, second)))
        wins[first] += 1
        if (
            math.exp(-math.dist(row, units[first])) / length((first, second)) < threshold
            and len(units) < most
        ):
            units.append(row)
            wins.append(0)
            *shortest, longest = sorted(combinations(sorted([first, second, len(units) - 1]), 2), key=length)
            links = (links | set(shortest)) - {longest}
        else:
            units[first] = units[first] + 0.35 * 0.05 ** (min(wins[first], 100) / 100) * (row - units[first])
    return np.array(units), wins, sorted(links)


@given(st.integers(1, 4), st.floats(0, 9), st.integers(2, 30), st.integers(1, 300))
def test_the_rule_is_the_published_one(features, threshold, most, rows):
    torch.manual_seed(rows)
    x, start = torch.rand(rows + 2, features, dtype=torch.float64).split([rows, 2])
    with patch.object(growing, "shuffled", lambda *_: [x]):
        som = GrowingSOM(most, threshold, scale=1, init=start, epochs=1).double().fit(x)
    units, wins, links = larfsom(x.numpy(), start.numpy(), threshold, most)
    assert_close(som.weight, torch.tensor(units))
    assert som.wins.tolist() == wins
    assert list(map(tuple, som.edges.tolist())) == links


@pytest.mark.parametrize("units", [1, 2, 7, 60])
@pytest.mark.parametrize("features", [1, 3, 40])
def test_a_cap_alone_is_reached(units, features):
    assert len(GrowingSOM(units).fit(torch.randn(700, features)).weight) == units


def test_a_higher_threshold_gives_more_units_at_any_scale():
    x = torch.rand(1000, 3)
    sizes = [
        [len(GrowingSOM(threshold=level).fit(x * scale).weight) for level in (0, 2, 4)] for scale in (1, 256)
    ]
    assert sizes[0] == sizes[1]
    assert 2 == sizes[0][0] < sizes[0][1] < sizes[0][2]
    assert len(GrowingSOM(5, threshold=4).fit(x).weight) == 5


def test_it_stops_once_nothing_grows_or_moves():
    x = torch.tensor([[0.0], [1.0]]).repeat(50, 1) + 0.001 * torch.randn(100, 1)
    assert GrowingSOM(2, epochs=50).fit(x).wins.sum() <= 200
    assert GrowingSOM(2, epochs=5, tolerance=0).fit(x).wins.sum() == 500


def test_the_links_are_the_lattice(tmp_path):
    x = torch.rand(1500, 2)
    save(GrowingSOM(20).fit(x), tmp_path / "map.pt")
    som, linked = load(tmp_path / "map.pt").to(x.device), np.zeros((20, 20))
    linked[*som.edges.numpy().T] = 1
    hops = torch.tensor(shortest_path(linked, directed=False)).float()
    assert hops.isfinite().all()  # so no unit is ever left without a link, to be dropped
    assert torch.equal(som.lattice.distances(torch.arange(20)), hops)
    assert_close(som.lattice.smooth(som.weight, 2.0), (-(hops**2) / 8).exp() @ som.weight)
    first, second = som.best_units(x + 0.3).T
    assert som.topographic_error(x + 0.3) == pytest.approx((hops[first, second] > 1).float().mean().item())
    apart = torch.cdist(som.weight, som.weight) * (hops == 1)
    assert_close(som.u_matrix()[0], apart.sum(1) / (hops == 1).sum(1))


def test_its_regions_plots_and_log(tmp_path):
    truth = torch.arange(900) % 3
    x = torch.randn(900, 2) + 15 * torch.eye(3)[truth, :2]
    som = GrowingSOM(24).fit(x, callbacks=[logger := TensorBoardLogger(tmp_path)])
    labels = analysis.regions(som, 3, x).labels[som.predict(x)]
    assert len((3 * labels + truth).unique()) == 3
    drawn = analysis.plot_graph(som, x, ax=Figure().subplots()).collections[1]
    assert np.allclose(drawn.get_segments(), som.weight[som.edges].numpy())
    assert any(logger.folder.glob("*tfevents*"))


@pytest.mark.parametrize("size", [1, 100])
def test_a_stream_grows_a_map_as_good_as_a_fits(size):
    x, som = 50 * torch.randn(2000, 2), GrowingSOM(10)
    for batch in x.split(size)[:1500]:
        som.partial_fit(batch)
    assert len(som.weight) == 10
    assert som.quantization_error(x) < 1.15 * GrowingSOM(10).fit(x).quantization_error(x)


@pytest.mark.parametrize(
    "settings",
    [{"units": 0}, {"units": 5000}, {"threshold": -1}, {"decay": 2}, {"scale": 0}, {"init": [1.0, 2.0]}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must"):
        GrowingSOM(**settings)


def test_stopping_at_the_best_epoch_keeps_that_epochs_links():
    x, stop = torch.rand(300, 3), StopOnCDbw(patience=1)
    som = GrowingSOM(epochs=6).fit(x, callbacks=[stop])
    best = GrowingSOM(epochs=6).fit(x, until=stop.best_epoch)
    assert len(best.weight) < len(GrowingSOM(epochs=6).fit(x, until=stop.best_epoch + 1).weight)
    assert torch.equal(som.u_matrix(), best.u_matrix())


def test_a_heavy_row_or_a_flat_background_does_not_stunt_it():
    x, weight = torch.rand(60, 3), torch.ones(60).index_fill(0, torch.tensor(0), 5000)
    assert len(GrowingSOM(12).fit(x, sample_weight=weight).weight) == 12
    image = torch.ones(3, 400, 400)
    image[:, :20, :20] = torch.rand(3, 20, 20)
    assert len(quantize(image, 64, "growing").indices.unique()) > 55


def test_a_run_with_alpha_is_logged(tmp_path):
    quantize(torch.rand(4, 9, 9), 4, "growing", callbacks=[TensorBoardLogger(tmp_path)])
    assert "map/graph" in EventAccumulator(str(tmp_path)).Reload().Tags()["images"]
