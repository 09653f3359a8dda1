import copy

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_iris, load_wine, make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score as agreement

from torchgeosom import GeodesicClustering, GeodesicSOM, analysis, cluster, load, save
from torchgeosom.clustering import plot_clusters

pytestmark = pytest.mark.usefixtures("on_device")


def spirals(random):
    turn, y = 2 + 8 * random.random(1500) ** 0.5, np.arange(1500) % 2
    angle = turn + np.pi * y
    return np.stack([turn * np.cos(angle), turn * np.sin(angle)], 1) + 0.2 * random.normal(size=(1500, 2)), y


def embedded(random, features=200):
    x, y = make_moons(1500, noise=0.05, random_state=1)
    basis = np.linalg.qr(random.normal(size=(features, 2)))[0]
    return x @ basis.T + 0.005 * random.normal(size=(1500, features)), y


def repeated(random):
    x, y = make_circles(600, noise=0.04, factor=0.5, random_state=1)
    rows = random.integers(600, size=6000)
    return np.column_stack([x[rows], np.full(6000, 7.0)]), y[rows]


def blobs(change):
    def make(random):
        x, y = make_blobs(600, centers=[[0, 0], [20, 0], [0, 20]], random_state=0)
        return change(x, random), y

    return make


def heaped(_):
    x, y = make_blobs(600, centers=[[100, 100], [110, 100], [100, 110]], random_state=0)
    return np.concatenate([x, np.zeros((200, 2))]), np.concatenate([y, np.full(200, 3)])


SHAPES = {
    "flags": blobs(lambda x, random: np.column_stack([x, random.integers(2, size=(600, 2))])),
    "idle columns": blobs(lambda x, random: np.column_stack([x, random.normal(size=(600, 48))])),
    "a rounded column": blobs(lambda x, _: np.column_stack([x[:, 0].round(), x[:, 1]])),
    "whole numbers": blobs(lambda x, _: x.round()),
    "a column in other units": blobs(lambda x, random: np.column_stack([x, 1e4 * random.normal(size=600)])),
    "a heap of zeros": heaped,
    "three points, often": lambda _: (np.eye(3).repeat(50, 0), np.arange(3).repeat(50)),
    "fifteen rows": lambda _: make_blobs(15, centers=[[0, 0], [30, 0], [0, 30]], random_state=0),
    "moons": lambda _: make_moons(1000, noise=0.06, random_state=1),
    "spirals": spirals,
    "unequal sizes": lambda _: make_blobs(
        [3000, 300, 30], centers=[[0, 0], [12, 0], [0, 12]], random_state=1
    ),
    "unequal densities": lambda _: make_blobs(
        900, centers=[[0, 0], [3, 0], [30, 0]], cluster_std=[0.1, 0.3, 5], random_state=1
    ),
    "many": lambda _: make_blobs(3000, 8, centers=30, random_state=1),
    "embeddings": lambda _: make_blobs(1200, 400, centers=20, cluster_std=8, random_state=1),
    "moons in 200-D": embedded,
    "repeated rows and a constant column": repeated,
    "one column": lambda _: make_blobs(600, centers=[[0], [10], [25]], random_state=1),
    "more rows than are sampled": lambda _: make_moons(60_000, noise=0.06, random_state=1),
}


@pytest.mark.parametrize("make", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("given", [True, False])
def test_finds_the_clusters(make, given):
    x, y = make(np.random.default_rng(0))
    labels = cluster(x, y.max() + 1 if given else None)
    assert agreement(y, labels) > 0.97
    assert labels.max() == y.max()


def test_tables_of_overlapping_classes_and_mixed_units():
    for x, y in load_iris(return_X_y=True), load_wine(return_X_y=True):
        assert agreement(y, cluster(x, 3)) > 0.7
    assert agreement(y, cluster(x, 3, scale="none")) < 0.7


@pytest.mark.parametrize("features", [2, 10])
def test_one_blob_is_one_cluster(features):
    assert not cluster(torch.randn(1000, features)).any()


@pytest.mark.parametrize("rows", [1, 2, 3, 7])
def test_few_distinct_rows(rows):
    x = torch.randn(rows, 5)
    assert sorted(cluster(x, rows).tolist()) == list(range(rows))
    assert cluster(x.repeat(9, 1), 8).unique().tolist() == list(range(rows))
    assert len(cluster(x, noise=True)) == rows
    with pytest.raises(ValueError, match="n_clusters"):
        cluster(x, rows + 1)


def test_noise_is_marked_on_request():
    x, y = make_moons(2000, noise=0.04, random_state=0)
    strays = np.random.default_rng(0).uniform(-2, 3, (100, 2))
    strays = strays[torch.cdist(torch.tensor(strays), torch.tensor(x)).amin(1) > 0.25]
    labels = cluster(np.concatenate([x, strays]), 2, noise=True)
    assert (labels[2000:] == -1).float().mean() > 0.9
    assert agreement(y, labels[:2000]) > 0.88
    assert cluster(np.concatenate([x, strays]), 2).min() == 0


@pytest.mark.parametrize(("rows", "features"), [(1500, 2), (1500, 12), (24_000, 3)])
def test_noise_is_what_a_search_for_every_row_finds(rows, features):
    random = np.random.default_rng(0)
    x, new = (random.standard_t(3, (n, features)) + 30 * random.integers(2, size=(n, 1)) for n in (rows, 600))
    model = GeodesicClustering(2, noise=True).fit(x)
    detector, points = model.detector, model.transform(new)
    distances, near = torch.cdist(points.double(), detector.points.double()).topk(24, largest=False)
    density = detector.mass[near].sum(1).log() - features * distances[:, 1:].square().mean(1).log() / 2
    expected = density < detector.thresholds[model.som.predict(points)]
    assert expected.sum() > 3
    assert ((model.predict(new) < 0) != expected).sum() <= 1


def test_sample_weights_change_the_clustering():
    x, y = make_blobs(600, centers=[[0, 0], [10, 0], [30, 0]], random_state=0)
    labels = cluster(x, 2, sample_weight=np.array([1, 5, 0])[y])
    assert [labels[y == one].unique().tolist() for one in range(3)] == [[1], [0], [0]]


@pytest.mark.parametrize("name", ["moons", "embeddings"])
def test_the_model_labels_new_rows_and_is_saved_whole(name, tmp_path):
    x, y = SHAPES[name](None)
    x = torch.tensor(x) + 1e9
    model, fresh = GeodesicClustering(noise=True), GeodesicClustering(noise=True)
    with torch.device("meta"), torch.autocast("cpu", dtype=torch.bfloat16):
        labels = model.fit(x[::2]).predict(x[1::2])
    assert agreement(y[1::2][labels >= 0], labels[labels >= 0]) > 0.97
    assert (labels < 0).float().mean() < 0.1
    save(model, tmp_path / "model.pt")
    fresh.load_state_dict(model.state_dict())
    for other in (
        load(tmp_path / "model.pt").to(model.device),
        fresh,
        copy.deepcopy(model).half(),
        GeodesicClustering(noise=True).fit(x[::2]),
    ):
        assert torch.equal(other(x[1::2]), labels)


def test_the_u_matrix_is_geodesic(moons):
    som = GeodesicSOM((5, 6)).fit(moons[0])
    links, lengths = som.links()
    a, b = som.weight[links].unbind(1)
    torch.testing.assert_close(
        lengths.log() + som.graph.log_unit, som.graph.log_distance(a, b), atol=1e-3, rtol=0
    )
    moon = moons[1][torch.cdist(som.weight, moons[0]).argmin(1)]
    across = moon[links[:, 0]] != moon[links[:, 1]]
    assert lengths[across].min() > lengths[~across].max()


def test_plots(moons):
    x, (left, right) = moons[0], Figure().subplots(1, 2)
    som = GeodesicSOM(2).fit(x)
    line = analysis.plot_geodesic(som, x, x[0], x[1], ax=left).lines[0]
    assert line.get_xydata().tolist() == som.graph.path(x[0], x[1]).tolist()
    colors = plot_clusters(model := GeodesicClustering(2).fit(x), x, ax=right).collections[0].get_facecolors()
    assert agreement(colors[:, 0].astype(str), model(x)) == 1
