"""The jobs that follow the data: labels from a few, trajectories, and paths in many features."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import spearmanr
from sklearn.datasets import load_digits, make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from torch.testing import assert_close

from torchgeosom import SOM, GeodesicSOM, LabelSpreader, analysis, spread_labels
from torchgeosom.geometry.neighbors import Memberships, NeighborGraph

X, Y = load_digits(return_X_y=True)


def few(y, count, seed=0):
    random = np.random.default_rng(seed)
    known = np.concatenate([random.choice(np.flatnonzero(y == one), count, False) for one in np.unique(y)])
    return np.where(np.isin(np.arange(len(y)), known), y, -1)


def test_the_graph_is_its_formula():
    x, vertices, weight = torch.randn(200, 3).double(), torch.randn(12, 3).double(), torch.rand(200).double()
    rows = Memberships.of(x, vertices)
    z = torch.zeros(200, 12).double().scatter(1, *rows)
    graph, links = NeighborGraph(rows, weight, 12), z.T @ (weight[:, None] * z)
    assert_close(graph.dense(), links)
    walk = torch.eye(12) - 0.8 * links / links.sum(1, keepdim=True)
    assert_close(graph.smooth(vertices, 0.8), 0.2 * torch.linalg.solve(walk, vertices), atol=0.02, rtol=0)


@pytest.mark.usefixtures("on_device")
def test_three_labels_a_digit_beat_a_linear_model_and_are_kept():
    y = few(Y, 3)
    found = spread_labels(torch.tensor(X), y).cpu().numpy()
    linear = LogisticRegression(max_iter=999).fit(X[y >= 0], y[y >= 0]).score(X, Y)
    assert (found == Y).mean() > max(0.88, linear + 0.08)
    assert (found == y)[y >= 0].all()


@pytest.mark.parametrize("gap", [-1, None, np.nan])
def test_any_kind_of_gap_and_new_rows(gap):
    x, y = make_moons(1200, noise=0.05, random_state=0)
    frame, names = pd.DataFrame(x, columns=["a", "b"]), np.array(["up", "down"], object)
    model = LabelSpreader().fit(frame[:900], np.where(few(y[:900], 1) < 0, gap, names[y[:900]]))
    assert (model.predict(frame[900:]) == names[y[900:]]).mean() > 0.98
    shares = model.predict_proba(frame)
    assert_close(shares.sum(1), torch.ones(1200))
    assert (model.classes[shares.argmax(1)] == model.predict(frame)).all()


def test_suggested_rows_find_the_classes_that_have_no_label():
    y = np.where(Y < 5, few(Y, 2), -1)
    suggested = LabelSpreader().fit(X, y).suggest(X, 10)
    assert len(suggested.unique()) == 10
    assert len(set(Y[suggested]) - set(range(5))) >= 4


def test_a_maps_empty_units_take_their_labels_along_the_data():
    x, y = make_moons(2000, noise=0.05, random_state=0)
    som = SOM((12, 12), sigma=(3, 0.3)).fit(x, labels=np.where(few(y, 1) < 0, np.nan, y))
    assert (som.classify(x).numpy() == y).mean() > 0.97


def spiral(features, noise=0.05):
    angle = (torch.linspace(1, 16, 3000).sqrt() * 3.5)[torch.randperm(3000)]
    curve = torch.stack([angle.cos(), angle.sin()], 1) * angle[:, None] / 3
    x = curve @ torch.linalg.qr(torch.randn(features, 2)).Q.T
    return x + noise * torch.randn(x.shape), angle


@pytest.mark.parametrize("features", [2, 50])
def test_distance_and_pseudotime_order_a_spiral(features):
    x, angle = spiral(features)
    som, root = GeodesicSOM((8, 8)).fit(x), x[angle.argmin()]
    found = analysis.trajectory(som, x, root)
    assert spearmanr(som.graph.distance(root, x), angle).statistic > 0.98
    assert spearmanr(found.pseudotime, angle).statistic > 0.99
    assert found.parents == [-1]
    far = 1000 * torch.randn(features)
    assert som.graph.distance(root, far) > 10 * som.graph.distance(root, x).max()
    assert som.distances(far).min() > 10 * som.distances(x).amin(1).max()


@pytest.mark.parametrize("features", [2, 50])
def test_an_even_walk_has_equal_steps_and_stays_near_the_data(features):
    x, angle = spiral(features)
    graph = GeodesicSOM((8, 8)).fit(x).graph
    walk = graph.interpolate(x[angle.argmin()], x[angle.argmax()], torch.linspace(0, 1, 41), pace="even")
    steps = walk.diff(dim=0).norm(dim=1)
    assert steps.max() < (1.1 if features == 2 else 1.5) * steps.mean()  # A noisy path zigzags
    assert torch.cdist(walk, x).amin(1).max() < 0.6


def test_a_fork_gives_three_branches_that_a_plot_shows():
    arm, along = torch.arange(3).repeat(800), torch.rand(2400)
    x = torch.eye(20)[arm] * along[:, None] + 0.01 * torch.randn(2400, 20)
    stray = torch.full((1, 20), 2.0)
    found = analysis.trajectory(GeodesicSOM((6, 6)).fit(torch.cat([x, stray])), x, root=torch.eye(20)[0])
    assert found.parents == [-1, 0, 0]
    assert adjusted_rand_score(arm[along > 0.25], found.branch[along > 0.25]) > 0.99
    assert_close(found.pseudotime, (1 + along).where(arm > 0, 1 - along), atol=0.25, rtol=0)
    assert len(analysis.plot_trajectory(found, arm).get_legend().get_texts()) == 3
