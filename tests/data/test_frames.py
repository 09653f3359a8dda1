from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn.metrics import adjusted_rand_score as agreement
from torch.testing import assert_close
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler

from torchgeosom import (
    SOM,
    GeodesicClustering,
    GeodesicSOM,
    GrowingSOM,
    MedianSOM,
    NeuralGas,
    TensorBoardLogger,
    TrackCDbw,
    analysis,
    cluster,
    load,
    save,
)
from torchgeosom.sklearn import GeodesicClusterer, SOMClassifier

Y = np.arange(600) % 3
MODELS = [
    partial(SOM, (3, 3), standardize=True),
    partial(SOM, (3, 3), standardize=False),
    partial(MedianSOM, (3, 3), standardize=True),
    partial(GeodesicSOM, 3, standardize=True),
    partial(GrowingSOM, 5, standardize=True),
    partial(NeuralGas, 5, standardize=True),
    GeodesicClustering,
]


def people(seed=0):
    centres = np.array([(30, 4e4, 2, 1.7), (55, 4e4, 2, 1.7), (42, 9e4, 2, 1.7)])
    x = centres[Y] + np.random.default_rng(seed).normal(size=(600, 4)) * [2, 4000, 1, 0.08]
    return pd.DataFrame(x, columns=["age", "income", "visits", "height"])


def extras():
    random = np.random.default_rng(1)
    return {
        "flag": random.random(600) < 0.5,
        "year": random.integers(2000, 2020, 600),
        "money": np.where(random.random(600) < 0.5, 0, random.lognormal(6, 1, 600)),
        "town": random.choice(["Oslo", "Lima", "Pune", None], 600),
        "day": pd.Timestamp(2024, 1, 1) + pd.to_timedelta(random.integers(365, size=600), "D"),
    }


@pytest.mark.parametrize("make", MODELS)
def test_columns_are_matched_by_name_in_any_library_and_after_saving(make, tmp_path):
    frame = people().assign(town=extras()["town"], flag=extras()["flag"])
    model = make().fit(frame)
    save(model, tmp_path / "model.pt")
    other = frame[frame.columns[::-1]].assign(unrelated="x")
    for rows in other, pl.from_pandas(other), pyarrow.table(other), other.astype({"town": "category"}):
        assert torch.equal(load(tmp_path / "model.pt").predict(rows), model.predict(frame))
    with pytest.warns(UserWarning, match="'town' has categories.*'Graz'"):
        assert model.predict(frame.assign(town="Graz")).shape == (600,)
    with pytest.raises(ValueError, match=r"lacks columns.*: income"):
        model.predict(frame.drop(columns="income"))
    with pytest.raises(TypeError, match="positional"):
        make().fit(frame, Y)


@settings(max_examples=15)
@given(
    st.integers(0, 99), st.permutations(range(4)), st.integers(-6, 6), st.sampled_from([-9999, 9999999, 1e12])
)
def test_clusters_survive_a_unit_an_order_and_a_wild_cell(seed, order, power, wild):
    frame = people(seed)
    labels = cluster(frame)
    assert agreement(Y, labels) > 0.85  # now and then, a group is counted as two
    changed = frame.iloc[:, order].copy()
    changed.iloc[:, 0] = changed.iloc[:, 0] * 2.54 * 10.0**power + 32 * 10.0**power
    assert agreement(labels, cluster(changed)) > 0.99
    frame.iloc[5, order[0]] = wild
    for x in frame, frame.to_numpy():
        assert agreement(np.delete(Y, 5), np.delete(cluster(x, 3).numpy(), 5)) > 0.97


@pytest.mark.parametrize("name", extras())
def test_an_unrelated_column_leaves_the_groups_apart(name):
    assert agreement(Y, cluster(people().assign(**{name: extras()[name]}), 3)) > 0.97


def test_a_stray_row_takes_no_cluster():
    x = people().to_numpy(copy=True)
    x[0, 1] *= 10
    assert agreement(Y[1:], cluster(x, 3)[1:]) > 0.97


@pytest.mark.parametrize("metre", [1, 100])
@pytest.mark.parametrize("named", [False, True])
def test_height_tells_the_groups_in_any_unit(metre, named):
    random = np.random.default_rng(0)
    height = metre * (1.6 + 0.24 * (Y % 2) + 0.03 * random.normal(size=600))
    frame = pd.DataFrame({"height": height, "weight": random.normal(75, 10, 600)})
    assert agreement(Y % 2, cluster(frame if named else frame.to_numpy(), 2)) > 0.99


@pytest.mark.parametrize("seed", range(5))
def test_few_rows_of_many_columns_in_one_unit(seed):
    x = np.random.default_rng(seed).normal(size=(45, 200)) + 60 * np.eye(3, 200)[Y[:45]]
    assert (
        agreement(Y[:45], cluster(x, 3))
        == agreement(Y[:45], cluster(pd.DataFrame(x).add_prefix("px"), 3))
        == 1
    )


def test_gaps_and_names_are_used_or_named():
    frame = people().assign(
        spend=lambda frame: 3 * frame.income + 1e3 * frame.age, name=[f"p{n}" for n in range(600)]
    )
    frame.loc[::20, "income"] = np.nan
    with pytest.warns(UserWarning, match="free text: name"):
        model = GeodesicClustering().fit(frame)
    assert agreement(Y, model.predict(frame)) > 0.97
    frame = frame.drop(columns="name")
    with pytest.raises(ValueError, match="'income' must be finite, got nan in row 0"):
        SOM(3).fit(frame)
    filled = SOM((6, 6), missing=True, standardize=True).fit(frame).impute(frame).to_numpy()
    assert np.abs(filled[::20, 1] - people().income[::20]).mean() < 5000


def test_results_are_in_the_users_terms(tmp_path):
    frame, names = people(), np.array(["young", "old", "rich"])[Y]
    callbacks = [TensorBoardLogger(tmp_path, labels=names), TrackCDbw(3)]
    som = SOM((6, 6), standardize=True).fit(frame, callbacks=callbacks).label_units(frame, names)
    save(som, tmp_path / "som.pt")
    assert (load(tmp_path / "som.pt").classify(frame) == names).mean() > 0.97
    assert analysis.score_regions(som, frame, 3).cdbw == pytest.approx(callbacks[1].history[10][0])
    (ax,) = analysis.plot_components(som, ["income"], axes=[Figure().subplots()])
    assert ax.get_title() == "income"
    assert 3e4 < ax.collections[0].get_array().min() < ax.collections[0].get_array().max() < 1e5
    legend = analysis.plot_labels(som, ax=Figure().subplots()).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["old", "rich", "young"]
    table = analysis.profile(frame.assign(kind=names), Y)
    assert np.allclose(table[frame.columns], frame.groupby(Y).median())
    assert (table.kind.tolist(), table.rows.tolist()) == (["young", "old", "rich"], [200] * 3)


@pytest.mark.parametrize("make", [MODELS[0], GeodesicClustering])
def test_anomalies_pass_the_threshold_of_the_training_rows(make):
    model, new = make().fit(people()), people(1)
    new.loc[:9, "height"] = 2.5
    strange = model.anomaly_score(new) > model.anomaly_threshold(people())
    assert strange[:10].all()
    assert strange[10:].float().mean() < 0.04
    assert (model.anomaly_score(people()) > model.anomaly_threshold(people(), 0.05)).sum() == 30


def test_a_standardized_map_treats_tensors_and_arrays_alike_and_has_a_gradient():
    x = torch.tensor(people().to_numpy())
    som = SOM((3, 3), standardize=True).double().fit(x)
    assert_close(som.weight, SOM((3, 3), standardize=True).double().fit(x.numpy()).weight)
    assert ((som(x).quantized - x).abs().mean(0) < x.std(0)).all()
    assert torch.autograd.gradcheck(som.distances, x[:2].clone().requires_grad_())


def test_the_adapters_take_frames():
    frame = people().assign(town=extras()["town"])
    assert SOMClassifier(standardize=True).fit(frame, Y).score(frame[frame.columns[::-1]], Y) > 0.95
    assert agreement(Y, GeodesicClusterer(3).fit_predict(frame)) > 0.97


@pytest.mark.parametrize("sparse", [scipy.sparse.coo_array, lambda x: torch.tensor(x).to_sparse()])
def test_sparse_rows_give_the_dense_result(sparse):
    x = scipy.sparse.random(9000, 150, 0.03, random_state=0).toarray()
    som = SOM((3, 3), epochs=2).fit(sparse(x))
    assert torch.equal(som.weight, SOM((3, 3), epochs=2).fit(x).weight)
    assert torch.equal(som.predict(sparse(x)), som.predict(x))


def test_a_loader_that_reorders_or_skips_rows_is_refused():
    x = torch.randn(40, 2)
    som, shuffled = SOM(3).fit(x), BatchSampler(RandomSampler(x), 8, False)
    for loader in (
        DataLoader(x, 8, sampler=DistributedSampler(x, 2, 0)),
        DataLoader(x, batch_sampler=shuffled),
    ):
        with pytest.raises(ValueError, match="does not shuffle"):
            som.predict(loader)
    assert torch.equal(som.predict(DataLoader(x, 8)), som.predict(x))
