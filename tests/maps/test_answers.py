"""Statistics by unit, regression, anomalies, feature weights and errors."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.datasets import make_friedman1
from sklearn.ensemble import IsolationForest
from sklearn.metrics import adjusted_rand_score, r2_score, roc_auc_score
from sklearn.neighbors import KNeighborsRegressor
from torch.testing import assert_close

from torchgeosom import GTM, SOM, GeodesicSOM, MedianSOM, NeuralGas, analysis, load, save

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, of empty cells

STATISTICS = {
    "mean": np.nanmean,
    "median": np.nanmedian,
    "std": np.nanstd,
    "min": np.nanmin,
    "max": np.nanmax,
    0.3: lambda values, axis: np.nanquantile(values, 0.3, axis=axis),
    (0.1, 1): lambda values, axis: np.moveaxis(np.nanquantile(values, (0.1, 1), axis=axis), 0, -1),
}


def line_map(units=6):
    return SOM(units, init=torch.arange(float(units))[:, None], epochs=0).fit([[0.0]])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.sampled_from(list(STATISTICS)), st.sampled_from([(), (2,), (3, 4)]))
def test_each_statistic_is_numpys(seed, statistic, shape):
    random = np.random.default_rng(seed)
    units, values = random.choice([0, 1, 2, 4], 30), random.normal(size=(30, *shape)) + 1e6
    values[random.random(values.shape) < 0.2] = np.nan
    found = line_map().aggregate(units[:, None], values, statistic).numpy()
    for unit in np.unique(units):
        assert_close(found[unit], STATISTICS[statistic](values[units == unit], axis=0), equal_nan=True)
    assert np.isnan(found[[3, 5]]).all()


@pytest.mark.parametrize("statistic", ["mean", "median", "std", "min", "max", "sum", "count"])
def test_a_weight_counts_as_that_many_rows(statistic):
    x, values, weight = torch.rand(60, 1) * 5, torch.randn(60), torch.randint(4, (60,))
    repeated = (one.repeat_interleave(weight, 0) for one in (x, values))
    found = line_map().aggregate(x, values, statistic, sample_weight=weight)
    assert_close(found, line_map().aggregate(*repeated, statistic), equal_nan=True)


def test_histograms_and_hits_by_group():
    units, values, bins = torch.randint(6, (500,)), torch.randint(-1, 12, (500,)) / 10, [0, 0.25, 0.5, 1]
    expected = np.histogram2d(units, values, [np.arange(7), bins])[0]
    assert (line_map().aggregate(units[:, None], values, "histogram", bins=bins).numpy() == expected).all()
    samples = np.random.default_rng(0).choice(["b", "a", "c"], 500)
    assert (line_map().hits(units[:, None], by=samples).numpy() == pd.crosstab(samples, units).values).all()
    with pytest.raises(ValueError, match="bins"):
        line_map().aggregate(units[:, None], values, "histogram")
    with pytest.raises(ValueError, match="values must start with the rows' shape"):
        line_map().aggregate(units[:, None], values[1:])


def test_a_comparison_is_scipys_and_names_the_units_that_changed():
    before, after = (
        torch.randint(6, (3000, 1)),
        torch.cat([torch.randint(6, (2000, 1)), torch.full((150, 1), 4)]),
    )
    found, som = analysis.compare(line_map(), before, after), line_map()
    tables = [[[a, 3000 - a], [b, 2150 - b]] for a, b in zip(som.hits(before), som.hits(after), strict=True)]
    tails = [[stats.fisher_exact(table, side).pvalue for side in ("less", "greater")] for table in tables]
    expected = stats.false_discovery_control(np.minimum(1, 2 * np.min(tails, 1)))
    assert_close(found.q_value.numpy(), expected)
    assert found.changed[0] == 4 == found.log2_ratio.argmax()


def test_the_units_come_back_in_the_frames_own_columns():
    kind = np.repeat(["cheap", "dear"], 200)
    noise = np.random.default_rng(0).normal(size=(2, 400))
    frame = pd.DataFrame(
        {"price": 1000 + 9000 * (kind == "dear") + noise[0], "kind": kind, "size": noise[1] + 5}
    )
    units = SOM(2, sigma=0, feature_weight={"size": 0}).fit(frame).units_frame().sort_values("price")
    assert units.kind.tolist() == ["cheap", "dear"]
    assert_close(units[["price", "size"]].values, frame.groupby("kind").mean().values, rtol=1e-2, atol=0)


@pytest.mark.usefixtures("on_device")
@pytest.mark.parametrize("make", [SOM, GTM, MedianSOM, GeodesicSOM, lambda shape: NeuralGas(36)])
def test_any_map_regresses_better_than_the_nearest_rows_and_knows_its_error(make):
    x, y = make_friedman1(3000, 5, noise=1, random_state=0)
    found, deviations = make((6, 6)).fit(x[:2000], targets=y[:2000]).regress(x[2000:], return_std=True)
    nearest = KNeighborsRegressor(10).fit(x[:2000], y[:2000]).score(x[2000:], y[2000:])
    assert r2_score(y[2000:], found.cpu().numpy()) > nearest - 0.01
    assert 0.8 < ((found - torch.tensor(y[2000:])) / deviations).std() < 1.2


def test_several_targets_with_gaps_are_saved_and_dropped_by_further_training(tmp_path):
    x, slopes = torch.randn(600, 40), torch.randn(40, 2)
    y = (x @ slopes).masked_fill(torch.rand(600, 2) < 0.3, torch.nan)
    som = SOM((3, 3)).fit(x[:500], targets=y[:500])
    assert r2_score((x[500:] @ slopes).numpy(), som.regress(x[500:]).numpy()) > 0.6
    assert som.regress(x.view(20, 30, 40)).shape == (20, 30, 2)
    save(som, tmp_path / "map.pt")
    assert torch.equal(load(tmp_path / "map.pt").regress(x), som.regress(x))
    with pytest.raises(RuntimeError, match="no models"):
        som.partial_fit(x).regress(x)
    with pytest.raises(ValueError, match="targets must"):
        som.fit(x, targets=y[1:])


def test_outliers_among_the_targets_barely_move_the_line():
    x = torch.rand(2000, 1)
    y = (3 * x[:, 0] + 0.01 * torch.randn(2000)).where(torch.rand(2000) > 0.05, 30)
    assert (SOM(4).fit(x, targets=y).regress(x) - 3 * x[:, 0]).abs().median() < 0.2


def test_a_clump_of_anomalies_with_its_own_unit_scores_high():
    x = torch.cat([torch.randn(3000, 6), 6 + 0.2 * torch.randn(60, 6)])
    som, odd = SOM((8, 8), sigma=(2, 0.3)).fit(x), torch.arange(len(x)) >= 3000
    assert roc_auc_score(odd, som.anomaly_score(x)) > 0.99
    by_bmu = som.anomaly_score(x, share=0)
    assert roc_auc_score(odd, by_bmu) < 0.5
    assert_close(by_bmu, som.distances(x).amin(1))


def test_an_earlier_model_keeps_its_anomaly_scores(request):
    som, x = load(request.config.rootpath / "tests/saved/som-3.pt"), torch.randn(9, 2)
    assert_close(som.anomaly_score(x), som.distances(x).amin(1))
    assert (som.fit(x).anomaly_score(x, share=0.5) > som.distances(x).amin(1)).any()


def test_a_feature_weight_multiplies_its_column():
    x, weight = torch.randn(500, 3), torch.tensor([4, 1, 0.5])
    som = SOM((4, 4), feature_weight=weight).fit(x)
    assert torch.equal(som.predict(x), SOM((4, 4)).fit_predict(x * weight))
    assert_close(som.prototypes * weight, som.weight)
    for bad, message in ([1, 1], "3 weights"), ({"a": 1}, "names 'a'"), ([1, -1, 1], "at least 0"):
        with pytest.raises(ValueError, match=message):
            SOM(2, feature_weight=bad).fit(x)


def noisy(rows, features=6):
    truth = (torch.rand(rows, 2) @ torch.randn(2, features)).sin() * 4
    errors = 0.1 * 100 ** torch.rand(truth.shape)
    return truth, truth + errors * torch.randn(truth.shape), errors


@pytest.mark.usefixtures("on_device")
def test_errors_give_the_least_chi_square_and_inverse_variance_means():
    _, x, errors = noisy(3000)
    x[::7, 2] = errors[::7, 2] = torch.nan
    som = SOM((3, 3), sigma=0, epochs=60, missing=True, subsample=False).fit(x, errors=errors)
    bmus = som.predict(x, errors=errors)
    chi_square = ((x[:, None] - som.weight) / errors[:, None]).square().nansum(2)
    assert (bmus == chi_square.argmin(1)).float().mean() > 0.999
    own = bmus == 4
    assert_close(
        som.weight[4], (x / errors**2)[own].nansum(0) / (errors**-2)[own].nansum(0), atol=0.02, rtol=0
    )


@pytest.mark.parametrize("make", [lambda **more: SOM((6, 6), **more), lambda **more: NeuralGas(36, **more)])
@pytest.mark.parametrize("standardize", [False, True])
def test_with_errors_the_units_are_nearer_the_truth(make, standardize):
    truth, x, errors = noisy(20_000)
    plain, informed = (make(standardize=standardize).fit(x, errors=one).prototypes for one in (None, errors))
    assert torch.cdist(informed, truth).amin(1).mean() < 0.7 * torch.cdist(plain, truth).amin(1).mean()


def test_errors_are_refused_where_they_are_wrong_or_have_no_meaning():
    x = torch.randn(50, 3)
    for som, errors, message in [
        (SOM(3), x.abs().index_fill(0, torch.tensor(7), 0), "positive, got 0.0 in row 7"),
        (SOM(3), x.abs()[:, :2], "3 columns"),
        (SOM(3, metric="cosine"), x.abs(), "no meaning"),
        (SOM(3, mode="online"), x.abs(), "cannot learn from errors"),
    ]:
        with pytest.raises(ValueError, match=message):
            som.fit(x, errors=errors)
        assert not som.fitted


@pytest.mark.parametrize("lattice", [{}, {"topology": "hex"}, {"periodic": True}])
def test_positions_undo_a_linear_map_of_the_lattice(lattice):
    places = SOM((5, 6), **lattice).lattice.positions(torch.zeros(0))
    rotation, inside = torch.linalg.qr(torch.randn(4, 2)).Q, 1 + 2 * torch.rand(200, 2)
    som = SOM((5, 6), init=3 * places @ rotation.T, epochs=0, **lattice).fit(torch.zeros(1, 4))
    assert_close(som.positions(3 * inside @ rotation.T), inside, atol=0.08, rtol=0)


def test_the_anomaly_sets(data):
    scores = []
    for path in sorted((data / "anomalies").glob("*.npz")):
        x, y = (np.load(path)[name] for name in "xy")
        forest = -IsolationForest(random_state=0).fit(x).score_samples(x)
        scores.append([roc_auc_score(y, one) for one in (SOM((16, 16)).fit(x).anomaly_score(x), forest)])
    ours, theirs = np.mean(scores, 0)
    assert ours > theirs + 0.02


def test_regions_find_the_gates_of_the_cells(data):
    cells = pd.read_parquet(data / "fields/cells.parquet")
    gates = cells.pop("gate")
    som, gated = SOM((10, 10)).fit(cells), (gates != "Unlabeled").to_numpy()
    found = analysis.regions(som, 10, cells).labels[som.predict(cells)]
    assert adjusted_rand_score(gates[gated], found.numpy()[gated]) > 0.94


def test_regions_keep_a_large_group_whole_beside_rare_ones():
    y = torch.arange(4).repeat_interleave(torch.tensor([9000, 600, 300, 100]))
    x = torch.randn(len(y), 5) * torch.tensor([2.0, 1, 1, 1, 1]) + 12 * torch.eye(5)[1:][y]
    som = SOM((10, 10)).fit(x)
    for method in "auto", "average":
        assert (
            adjusted_rand_score(y, analysis.regions(som, 4, x, method=method).labels[som.predict(x)]) > 0.99
        )


def test_a_small_set_beside_a_large_one_shows_no_change_by_chance():
    som = SOM((12, 12)).fit(reference := torch.randn(10_000, 3))
    assert sum(len(analysis.compare(som, reference, torch.randn(50, 3)).changed) > 0 for _ in range(40)) <= 4


def test_regress_ignores_a_value_of_infinite_error_and_doubts_where_no_target_is_known():
    u = torch.rand(4000, 1)
    x, errors = u.repeat(1, 3) + 0.01 * torch.randn(4000, 3), torch.tensor([torch.inf, 0.01, 0.01])
    som = SOM(30).fit(x, targets=(6 * u[:, 0]).sin().where(u[:, 0] < 0.5, torch.nan))
    found, deviations = som.regress([[99, 0.25, 0.25], [99, 0.8, 0.8]], return_std=True, errors=errors)
    assert abs(found[0] - 0.997) < 0.03 > deviations[0]
    assert deviations[1] > 0.3


def test_huge_columns_and_stray_rows_do_not_spoil_a_regression():
    x = torch.rand(2000, 2).double()
    som, y = SOM((5, 5)).fit(x), torch.stack([(5 * x[:, 0]).sin(), 1e16 * (x[:, 1] > 0.5)], 1)
    som.fit_targets(x.index_fill(0, torch.tensor(0), -9999), y)
    assert r2_score(y[:, 0].numpy(), som.regress(x)[:, 0].numpy()) > 0.98


def test_a_column_of_weight_zero_never_decides():
    x = torch.randn(300, 2).double()
    with_ids = torch.cat([x, 1e12 * torch.rand(300, 1)], 1)
    som = SOM(4, feature_weight=[1, 1, 0]).fit(with_ids)
    assert torch.equal(som.predict(with_ids), SOM(4).fit_predict(x))
    assert (som.prototypes[:, 2] / 5e11 - 1).abs().max() < 0.3


def test_a_frames_errors_go_by_name():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=list("abc"))
    som, errors = SOM((4, 4)).fit(frame), pd.Series({"a": 0.1, "b": 1, "c": 10})
    assert torch.equal(som.predict(frame, errors=errors[::-1]), som.predict(frame, errors=errors.values))
    assert torch.equal(
        som.predict(frame, errors=0.1), SOM((4, 4)).fit(frame).predict(frame, errors=[0.1] * 3)
    )
    with pytest.raises(ValueError, match="another order"):
        som.predict(frame[list("cba")], errors=errors.values)


def test_groups_of_any_kind_and_no_rows():
    x, dose = torch.randint(6, (90, 1)), np.tile([0.5, 2.5, np.nan], 30)
    for by in dose, np.tile(np.array(["2020", "2021", "NaT"], "M8"), 30), [b"a", b"b", b""] * 30:
        assert line_map().hits(x, by=by).tolist() == [
            line_map().hits(x[start::3]).tolist() for start in (0, 1)
        ]
    for statistic in "mean", "median":
        assert line_map().aggregate(x[:0], dose[:0], statistic).isnan().all()
