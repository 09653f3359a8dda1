"""`SOM`'s rules against plain NumPy, and what subsampling and streaming must keep."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import nan_euclidean_distances
from torch.testing import assert_close
from torch.utils.data import DataLoader, IterableDataset

from torchgeosom import SOM, load, save

pytestmark = pytest.mark.usefixtures("on_device")

METRICS = ["euclidean", "cosine", "manhattan"]


def gaussian(rows, columns, sigma):
    at = np.stack(np.divmod(np.arange(rows * columns), columns), 1)
    return np.exp(-cdist(at, at, "sqeuclidean") / (2 * sigma**2))


def weighted_median(values, weights):
    order = values.argsort()
    total = weights[order].cumsum()
    ends = [np.searchsorted(total, total[-1] * (0.5 + margin)) for margin in (-1e-9, 1e-9)]
    return values[order[ends]].mean()


def textbook(x, start, shape, sigmas, metric="euclidean", weight=1):
    x, units = x.double().numpy(), start.double().numpy()
    x = x / np.linalg.norm(x, axis=1, keepdims=True) if metric == "cosine" else x
    for sigma in sigmas:
        table = cdist(x, units, metric.replace("manhattan", "cityblock"))
        table = nan_euclidean_distances(x, units) if np.isnan(x).any() else table
        h = gaussian(*shape, sigma)[:, table.argmin(1)] * np.asarray(weight)
        if metric == "manhattan":
            units = np.array([[weighted_median(column, row) for column in x.T] for row in h])
        else:
            units = h @ np.nan_to_num(x) / (h @ ~np.isnan(x))
        units = units / np.linalg.norm(units, axis=1, keepdims=True) if metric == "cosine" else units
    return torch.tensor(units)


def blobs(rows, centres, features=4, spread=10):
    labels = torch.arange(rows) * centres // rows
    return torch.randn(rows, features) + spread * torch.randn(centres, features)[labels], labels


@given(st.integers(1, 5), st.integers(1, 6), st.integers(2, 20), st.sampled_from(METRICS), st.booleans())
def test_the_batch_rule_is_the_textbooks(rows, columns, features, metric, weighted):
    torch.manual_seed(features)
    x, start = torch.randn(120, features).double(), torch.randn(rows * columns, features).double()
    weight = torch.rand(120) if weighted else None
    som = SOM((rows, columns), epochs=3, sigma=(2, 0.5), metric=metric, init=start, subsample=False).double()
    expected = textbook(x, start, (rows, columns), [2, 1, 0.5], metric, 1 if weight is None else weight)
    assert_close(som.fit(x, sample_weight=weight).weight, expected)


def test_so_it_is_over_many_chunks_and_for_units_far_from_any_hit():
    x, start = blobs(300_000, 2)[0], torch.cat([torch.randn(2, 4), torch.full((18, 4), 99.0)])
    som = SOM(20, epochs=1, sigma=1, init=start, subsample=False).fit(x)
    assert_close(som.weight, textbook(x, start, (1, 20), [1]).float(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("count", [1, 2, 7, 10])
def test_a_lone_manhattan_unit_is_numpys_median(count):
    x = torch.randint(5, (count, 6)).float()
    assert SOM(1, metric="manhattan").fit(x).weight[0].tolist() == np.median(x, 0).tolist()


def test_an_online_step_is_the_textbooks():
    x, units = torch.randn(40, 3), torch.randn(12, 3)
    som = SOM((3, 4), mode="online", sigma=0.8, learning_rate=0.3, init=units)
    h = torch.tensor(gaussian(3, 4, 0.8)).float()
    for row in x:
        som.partial_fit(row[None])
        units = units + 0.3 * h[(row - units).norm(dim=1).argmin(), :, None] * (row - units)
    assert_close(som.weight, units)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("neighborhood", ["gaussian", "cut_gaussian", "bubble", "triangular"])
def test_both_rules_order_a_sheet_equally_well(metric, neighborhood):
    x = torch.cat([torch.rand(500, 2) - 0.5, torch.ones(500, 1)], 1)
    settings = {"metric": metric, "neighborhood": neighborhood, "topology": "hex", "init": "sample"}
    batch, online = (
        SOM((6, 6), mode=mode, sigma=(3, 0.7), **settings).fit(x) for mode in ("batch", "online")
    )
    assert max(batch.topographic_error(x), online.topographic_error(x)) < 0.2
    assert 0.7 < online.quantization_error(x) / batch.quantization_error(x) < 1.3


def test_the_online_manhattan_rule_finds_the_median_and_not_the_mean():
    x = torch.rand(1500, 2) ** 4
    assert_close(
        SOM(1, mode="online", metric="manhattan").fit(x).weight[0], x.median(0).values, atol=0.03, rtol=0
    )


@pytest.mark.parametrize("mode", ["batch", "online"])
def test_weights_count_as_repeats(mode):
    x, weight = torch.tensor([[0.0], [1.0]]).repeat(200, 1), torch.tensor([1, 3]).repeat(200)
    assert SOM(1, mode=mode).fit(x, sample_weight=weight).weight.item() == pytest.approx(0.75, abs=0.08)


def test_the_linear_start_lies_on_the_principal_axes():
    axes = torch.linalg.qr(torch.randn(60, 60)).Q[:2]
    x = 5 + torch.randn(2000, 2) * torch.tensor([9, 3]) @ axes + 0.01 * torch.randn(2000, 60)
    sheet = SOM((4, 8), epochs=0).fit(x).weight.view(4, 8, 60)
    for step, axis in zip([sheet[0, 1] - sheet[0, 0], sheet[1, 0] - sheet[0, 0]], axes, strict=True):
        assert (step @ axis / step.norm()).abs() > 0.99
    assert_close(sheet.flatten(0, 1).T.cov(correction=0), x.T.cov(correction=0), atol=0.01, rtol=0.01)


def test_a_ring_and_a_cylinder_close_around_their_data():
    angle, height = 2 * torch.pi * torch.rand(3000), 4 * torch.rand(3000)
    x = torch.stack([angle.cos(), angle.sin(), height], 1)
    assert SOM(20, periodic=True).fit(x[:, :2]).topographic_error(x[:, :2]) == 0
    assert SOM((8, 12), periodic=(False, True)).fit(x).topographic_error(x, diagonal=True) < 0.01


def test_missing_values_are_left_out_of_the_rule():
    x, start = torch.randn(200, 5), torch.randn(6, 5)
    x[:, 1:][torch.rand(200, 4) < 0.3] = torch.nan
    som = SOM((2, 3), epochs=2, sigma=(1, 0.5), missing=True, init=start).fit(x)
    assert_close(som.weight, textbook(x, start, (2, 3), [1, 0.5]).float())
    assert_close(som.distances(x), torch.tensor(nan_euclidean_distances(x, som.weight)))


@pytest.mark.parametrize("settings", [{}, {"mode": "online", "epochs": 3}, {"metric": "manhattan"}], ids=str)
def test_imputation_recovers_what_was_hidden(settings):
    whole = blobs(10_000 if "mode" not in settings else 900, 3, features=6)[0]
    x = whole.clone()
    x[:, 2:][torch.rand(len(x), 4) < 0.4] = torch.nan
    som = SOM((4, 4), missing=True, **settings).fit(x)
    filled = som.impute(x)
    assert torch.equal(filled[~x.isnan()], whole[~x.isnan()])
    assert (filled - whole)[x.isnan()].abs().mean() < 1.3
    assert torch.equal(som(x).quantized[x.isnan()], filled[x.isnan()])


def test_what_cannot_be_missing():
    x = torch.randn(9, 3)
    with pytest.raises(ValueError, match="at least one value"):
        SOM(2, missing=True).fit(x * torch.nan)
    with pytest.raises(ValueError, match="got inf in row 0"):
        SOM(2, missing=True).fit(x.index_fill(1, torch.tensor(1), torch.inf))


@pytest.mark.parametrize(
    ("features", "metric", "weighted"),
    [(5, "euclidean", False), (5, "euclidean", True), (200, "euclidean", False), (200, "cosine", False)],
)
def test_subsampling_keeps_the_quality_and_resumes(features, metric, weighted):
    x, labels = blobs(20_000, 30, features, spread=2)
    weight = (labels % 3) ** 3 if weighted else None
    quick, full = (
        SOM((12, 12), metric=metric, subsample=one).fit(x, sample_weight=weight) for one in (True, False)
    )
    assert quick.quantization_error(x, weight) < 1.03 * full.quantization_error(x, weight)
    assert (
        quick.topographic_error(x, weight, diagonal=True)
        < full.topographic_error(x, weight, diagonal=True) + 0.05
    )
    paused = SOM((12, 12), metric=metric).fit(x, sample_weight=weight, until=5)
    assert torch.equal(paused.resume(x, sample_weight=weight).weight, quick.weight)


@pytest.mark.parametrize(("features", "distance"), [(3, 100), (150, 400)])
@pytest.mark.parametrize("seed", range(3))
def test_subsampling_keeps_a_rare_distant_class(features, distance, seed):
    x = torch.randn(40_000, features)
    x[777::1000, -1] += distance
    quick, full = (SOM((16, 16), subsample=one, seed=seed).fit(x) for one in (True, False))
    assert quick.hits(x)[quick.predict(x[777::1000]).unique()].sum() == 40  # its units win nothing else
    assert quick(x[777]).quantized[-1] > 0.7 * full(x[777]).quantized[-1]


@pytest.mark.parametrize("mode", ["batch", "online"])
@pytest.mark.parametrize("size", [7, 500])
def test_a_stream_reaches_the_quality_of_a_fit(mode, size):
    x = blobs(7000, 12)[0][torch.randperm(7000)]
    som = SOM((8, 8), mode=mode)
    for batch in x.split(size):
        som.partial_fit(batch)
    assert som.quantization_error(x) < 1.15 * SOM((8, 8)).fit(x).quantization_error(x)


@pytest.mark.parametrize("mode", ["batch", "online"])
def test_a_stream_goes_on_where_it_was_and_remembers(mode, tmp_path):
    x = blobs(1500, 4)[0]
    som = SOM((6, 6), mode=mode, epochs=4).fit(x)
    before = som.quantization_error(x)
    save(som.partial_fit(x[:30]), tmp_path / "map.pt")
    assert som.quantization_error(x) < 1.03 * before
    assert torch.equal(
        load(tmp_path / "map.pt").to(x.device).partial_fit(x[-30:]).weight, som.partial_fit(x[-30:]).weight
    )


def test_a_streams_weights_keep_their_scale_between_batches():
    som = SOM(1).partial_fit([[0.0]], sample_weight=[1e6]).partial_fit([[1.0]], sample_weight=[1.0])
    assert som.weight.item() == pytest.approx(1e-6, rel=0.01)


def test_a_loader_that_runs_dry_is_refused():
    class Once(IterableDataset):
        rows = iter(torch.randn(99, 2))

        def __iter__(self):
            return self.rows

    with pytest.raises(ValueError, match="partial_fit"):
        SOM(2).fit(DataLoader(Once(), batch_size=9))


@pytest.mark.parametrize(("metric", "order"), [("euclidean", 2), ("manhattan", 1)])
def test_a_gap_hides_its_column_however_large(metric, order):
    units, x = torch.randn(5, 4) * torch.tensor([1e15, 1, 1, 1]), torch.randn(9, 4)
    x[:, 0], x[::2, 2] = torch.nan, torch.nan
    som = SOM(5, metric=metric, missing=True, init=units, epochs=0).fit(units)
    expected = (4 * ((x[:, None] - units).abs() ** order).nanmean(2)) ** (1 / order)
    assert_close(som.distances(x.requires_grad_()).float(), expected)
    assert torch.autograd.grad(som.distances(x).sum(), x)[0].isfinite().all()


def test_one_stray_row_does_not_take_over_the_subsample():
    x = torch.randn(20_000, 7)
    x[123] = -9999
    quick, full = (SOM((10, 10), subsample=one).fit_predict(x).unique() for one in (True, False))
    assert len(quick) > 0.7 * len(full)
