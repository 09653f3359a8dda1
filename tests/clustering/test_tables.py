"""Scaling, discrete columns and overlapping groups: what narrow tables need."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score as agreement
from sklearn.metrics import silhouette_score

from torchgeosom import GeodesicClustering, cluster, load, save
from torchgeosom.cli.cluster_job import findings
from torchgeosom.clustering.overlap import _silhouette

pytestmark = pytest.mark.usefixtures("on_device")

Y = np.arange(450) % 3


def customers(random):
    centres = np.array([(25, 100), (45, 900), (65, 400)])
    return pd.DataFrame(centres[Y] + random.normal(size=(450, 2)) * [3, 50], columns=["age", "spend"])


def overlapping(random, distance=3):
    x = random.normal(size=(450, 6)) + distance * np.eye(3).repeat(2, 1)[Y] / 2
    return pd.DataFrame(x * 10.0 ** np.arange(6)).add_prefix("measure ")


def count(x):
    return int(cluster(x).max()) + 1


UNRELATED = {
    "category": lambda random, rows: random.choice(["north", "south", "east", "west"], rows),
    "many categories": lambda random, rows: [f"shop {shop}" for shop in random.integers(30, size=rows)],
    "flag": lambda random, rows: random.random(rows) < 0.3,
    "code": lambda random, rows: random.integers(4, size=rows),
    "price list": lambda random, rows: random.choice([1, 2, 5, 10, 20, 50, 100, 200, 500, 999], rows),
    "mostly zero": lambda random, rows: (random.random(rows) < 0.3) * random.normal(100, 10, rows),
    "constant": lambda _, rows: np.full(rows, 7.5),
    "rounding errors": lambda random, rows: random.dirichlet([1] * 5, rows).astype("float32").sum(1),
}


@pytest.mark.parametrize("extra", UNRELATED.values(), ids=UNRELATED)
@settings(max_examples=3, derandomize=True)
@given(st.integers(0, 999), st.sampled_from([customers, overlapping]), st.sampled_from([None, 3]))
def test_labels_survive_an_unrelated_column(extra, seed, make, clusters):
    frame = make(random := np.random.default_rng(seed))
    labels = cluster(frame, clusters)
    frame.insert(seed % 3, "extra", extra(random, len(frame)))
    assert torch.equal(cluster(frame, clusters), labels)


@settings(max_examples=6, derandomize=True)
@given(
    st.integers(0, 999), st.sampled_from(["V{}", "sensor_{}", "{}"]), st.sampled_from(["auto", "standard"])
)
def test_labels_survive_renaming_the_columns(seed, pattern, scale):
    random = np.random.default_rng(seed)
    x = random.normal(size=(450, 18)) + 4 * np.eye(3).repeat(6, 1)[Y]
    x[:, -2:] = random.normal(0, 1e4, (450, 2))
    frame = pd.DataFrame(x, columns=["x", "y", "lat", "lon", *"abcdefghijklmn"])
    labels = cluster(frame, scale=scale)
    assert agreement(Y, labels) > 0.97
    assert torch.equal(cluster(frame.set_axis(map(pattern.format, range(18)), axis=1), scale=scale), labels)
    assert torch.equal(cluster(x, scale=scale), labels)


def test_numbered_columns_are_scaled_beside_a_named_one():
    random = np.random.default_rng(0)
    x = random.normal(size=(450, 16)) + 4 * np.eye(3).repeat(6, 1)[Y, :16]
    x[:, -2:] = random.normal(0, 1e4, (450, 2))
    assert agreement(Y, cluster(pd.DataFrame(x).add_prefix("V").assign(age=random.normal(50, 9, 450)))) > 0.97


def test_a_price_does_not_hide_groups_among_numbered_columns_and_a_category():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(450, 18)) + 3 * Y[:, None])
    frame[18], frame[19] = random.normal(2e4, 4e3, 450), random.choice(["gas", "diesel"], 450)
    assert agreement(Y, cluster(frame, 3)) > 0.97


def test_columns_named_like_coordinates_can_have_different_units():
    x = np.random.default_rng(0).normal(size=(450, 3)) * [1, 300, 1] + 10 * np.eye(3)[Y] * [1, 0, 1]
    assert agreement(Y, cluster(pd.DataFrame(x, columns=["x", "y", "k"]))) > 0.97


def test_standard_scales_every_column():
    x = np.random.default_rng(0).normal(size=(300, 20)) * np.linspace(1, 3, 20)
    model = GeodesicClustering(scale="standard").fit(pd.DataFrame(x).add_prefix("pixel_"))
    np.testing.assert_allclose(model.preprocessor.scale, x.std(0), rtol=1e-4)


ONE_UNIT = {
    "pixels": lambda _: load_digits().data[:600],
    "embedding": lambda random: random.normal(size=(300, 128)) * np.linspace(0.5, 1.5, 128),
    "coordinates": lambda random: random.normal(size=(450, 2)) + np.array([(0, 0), (30, 5), (60, 0)])[Y],
}


@pytest.mark.parametrize("make", ONE_UNIT.values(), ids=ONE_UNIT)
def test_columns_of_one_unit_keep_their_proportions(make):
    x = make(np.random.default_rng(0))
    for rows in (
        x,
        pd.DataFrame(x, columns=[f"{'ab'[index % 2] * (1 + index)}" for index in range(x.shape[1])]),
    ):
        assert not GeodesicClustering(1).fit(rows).preprocessor.standardized


@pytest.mark.parametrize("features", [5, 12])
def test_columns_that_are_wide_because_of_their_clusters_stay_wide(features):
    x, y = np.random.default_rng(1).normal(size=(1000, features)), np.arange(1000) % 25
    x[:, :2] += 10 * np.stack(np.divmod(y, 5), 1)
    assert agreement(y, cluster(x)) > 0.97


@pytest.mark.parametrize("usual", ["constant", "mostly zero", "rounding errors"])
def test_a_column_that_is_left_out_still_shows_an_anomaly(usual, tmp_path):
    frame = customers(random := np.random.default_rng(0)).assign(errors=UNRELATED[usual](random, 450))
    save(GeodesicClustering().fit(frame), tmp_path / "model.pt")
    model = load(tmp_path / "model.pt")
    threshold = model.anomaly_threshold(frame)
    assert (model.anomaly_score(frame.assign(errors=1e6)) > threshold).all()
    assert threshold == pytest.approx(
        GeodesicClustering().fit(frame[["age", "spend"]]).anomaly_threshold(frame)
    )


def test_several_unrelated_categories_or_a_flag_with_gaps_add_no_clusters():
    frame = customers(random := np.random.default_rng(0))
    several = frame.assign(
        **{name: random.choice(list("abc"), 450) for name in ("channel", "region", "plan")}
    )
    gaps = frame.assign(member=random.choice([0, 1, np.nan], 450, p=[0.45, 0.45, 0.1]))
    for x in several, pd.get_dummies(several).to_numpy(float), gaps:
        assert agreement(Y, cluster(x)) == 1


@pytest.mark.parametrize("extra", ["flag", "category", None])
def test_a_small_blob_is_one_cluster(extra):
    random, split = np.random.default_rng(0), 0
    for features in 8 * [1, 2, 3, 4, 6, 10]:
        frame = pd.DataFrame(random.normal(size=(50, features)) @ random.normal(size=(features, features)))
        split += count(frame.assign(extra=UNRELATED[extra](random, 50)) if extra else frame) > 1
    assert split <= 1


NO_GROUPS = {
    "uniform": lambda random: random.random((800, 5)),
    "skewed and correlated": lambda random: np.exp(
        random.normal(size=(800, 5)) / 3 + random.normal(size=(800, 1)) / 3
    ),
    "counts": lambda random: random.poisson(1.5, (800, 3)),
    "ratings": lambda random: random.integers(1, 6, (800, 2)),
}


@pytest.mark.parametrize("make", NO_GROUPS.values(), ids=NO_GROUPS)
def test_a_shape_that_is_not_gaussian_is_still_one_cluster(make):
    assert count(make(np.random.default_rng(0))) == 1


def test_a_category_splits_the_data_where_the_numbers_agree():
    random, y = np.random.default_rng(0), Y % 2
    frame = pd.DataFrame(random.normal(size=(450, 3)) + 1.2 * y[:, None], columns=["a", "b", "c"])
    assert agreement(y, cluster(frame.assign(kind=np.array(["wild", "farmed"])[y]))) > 0.9


def test_categories_alone_are_clustered():
    random, names = np.random.default_rng(0), np.array(list("abcdefghij"))
    assert count(pd.DataFrame({"kind": names[np.arange(450) % 10]})) == 10
    answers = np.where(random.random((450, 8)) < 0.8, Y[:, None], random.integers(3, size=(450, 8)))
    assert agreement(Y, cluster(pd.DataFrame(names[answers]))) > 0.9


def test_many_columns_of_categories_are_clustered_though_a_few_rows_are_nearly_equal():
    random = np.random.default_rng(0)
    answers = np.where(random.random((450, 40)) < 0.3, Y[:, None], random.integers(4, size=(450, 40)))
    answers[:36, :35] = answers[np.arange(36) % 3, :35]
    assert agreement(Y, cluster(pd.DataFrame(np.array(list("ACGT"))[answers]), 3)) > 0.8


def test_the_combinations_of_independent_categories_are_not_each_a_cluster():
    levels = [list("abcd"[:size]) for size in (4, 4, 4, 3, 3, 3)]
    assert count(pd.MultiIndex.from_product(levels).to_frame(index=False)) <= 10


def test_a_category_of_many_values_does_not_keep_a_price_from_being_scaled():
    frame = customers(random := np.random.default_rng(0))
    frame["shop"] = [f"shop {shop}" for shop in 15 * Y + random.integers(15, size=450)]
    assert GeodesicClustering(1).fit(frame[["spend", "shop"]]).preprocessor.standardized


@pytest.mark.parametrize("scale", ["auto", "none"])
def test_rows_of_no_weight_set_no_scale(scale):
    frame = customers(np.random.default_rng(0)).assign(plan=np.array(list("abc"))[Y])
    both = pd.concat([frame, frame.assign(age=1e3 * frame.age, spend=1e3 * frame.spend)])
    weighted = GeodesicClustering(scale=scale).fit(both, sample_weight=np.repeat([1, 0], 450))
    plain = GeodesicClustering(scale=scale).fit(frame)
    torch.testing.assert_close(weighted.transform(frame), plain.transform(frame))


@pytest.mark.parametrize("seed", range(3))
def test_groups_that_overlap_are_found_as_well_as_by_k_means_with_the_count(seed):
    frame = overlapping(np.random.default_rng(seed))
    peer = KMeans(3, n_init=5, random_state=0).fit_predict(frame / frame.std())
    assert agreement(Y, labels := cluster(frame)) > agreement(Y, peer) - 0.07
    assert labels.max() == 2


def test_a_rare_group_is_not_traded_for_even_halves():
    y = np.arange(1500) % 50 == 0
    x = np.random.default_rng(0).normal(size=(1500, 8)) + 2.1 * y[:, None]
    assert agreement(y, cluster(x)) > 0.9


def test_the_silhouette_is_scikit_learns():
    x, labels = (
        torch.randn(60, 3).double(),
        torch.arange(60).clamp(max=58).remainder(3).index_fill(0, torch.tensor(9), 3),
    )
    assert _silhouette(torch.cdist(x, x), labels) == pytest.approx(silhouette_score(x.cpu(), labels.cpu()))


def test_the_command_says_that_there_is_one_cluster_and_names_a_count():
    x = np.random.default_rng(0).normal(size=(500, 2)) * [3, 1]
    line = findings(GeodesicClustering().fit(x))[-1]
    assert line.startswith("one cluster")
    assert "-k 2 " in line
    for model in GeodesicClustering(1).fit(x), GeodesicClustering().fit(customers(np.random.default_rng(0))):
        assert "one cluster" not in " ".join(findings(model))


def labelled(path):
    with np.load(path) as file:
        return pd.DataFrame(file["x"].astype("float32")).add_prefix("column "), file["y"]


def test_public_tables_have_few_clusters_that_follow_their_classes(data):
    scores = []
    for frame, y in map(labelled, sorted(data.glob("tables/*.npz"))):
        found, classes = cluster(frame), len(set(y))
        assert found.max() < 4 * classes
        scores.append([agreement(y, cluster(frame, classes)), agreement(y, found)])
    assert (np.mean(scores, 0) >= [0.43, 0.37]).all()
    penguins = pd.read_csv(data / "tables/penguins.csv")
    assert agreement(penguins.pop("species"), cluster(penguins)) > 0.8


def test_a_random_category_leaves_a_public_table_alone(data):
    frame, _ = labelled(data / "real/wireless.npz")
    wider = frame.assign(extra=UNRELATED["category"](np.random.default_rng(0), len(frame)))
    assert torch.equal(cluster(wider), cluster(frame))


def test_a_given_count_does_as_well_as_a_cut_on_a_ring_around_two_blobs(data):
    x, y = (np.loadtxt(data / f"clustering/sipu/pathbased.{part}.gz") for part in ("data", "labels0"))
    assert agreement(y, cluster(x, 3)) > agreement(y, GeodesicClustering().fit(x).cut(3).predict(x)) - 0.03


def test_a_given_count_does_as_well_as_a_cut_on_blood_cells(data):
    cells = pd.read_parquet(data / "fields/cells.parquet")
    gate = cells.pop("gate").to_numpy()
    gated, model = gate != "Unlabeled", GeodesicClustering().fit(cells)
    for clusters in 10, 12:
        given_score, cut_score = (
            agreement(gate[gated], labels.numpy()[gated])
            for labels in (cluster(cells, clusters), model.cut(clusters).predict(cells))
        )
        assert given_score > max(0.9, cut_score - 0.03)
