from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits, load_iris, make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score as agreement
from torch.testing import assert_close

from torchgeosom import GeodesicClustering, load, save

pytestmark = pytest.mark.usefixtures("on_device")

SETS = {
    "digits": lambda: load_digits(return_X_y=True),
    "iris": lambda: load_iris(return_X_y=True),
    "many rows": lambda: make_blobs(30_000, centers=[[0, 0], [5, 0], [0, 30], [30, 0]], random_state=0),
}


@pytest.mark.parametrize("make", SETS.values(), ids=SETS)
def test_cuts_are_nested_and_the_map_and_the_probabilities_agree_with_predict(make, tmp_path):
    x, y = make()
    model = GeodesicClustering(y.max() + 1).fit(x[::2])
    save(model, tmp_path / "model.pt")
    cuts = [load(tmp_path / "model.pt").to(model.device).cut(count) for count in (1, 2, model.count, 12, 30)]
    assert torch.equal(cuts[2].predict(x), model.predict(x))
    assert agreement(y, model.predict(x)) > 0.7
    for coarse, fine in pairwise(cuts):
        pairs = torch.stack([coarse.predict(x), fine.predict(x)])
        assert pairs.unique(dim=1).shape[1] == fine.count
    for cut in cuts:
        labels, shares = cut.predict(x), cut.predict_proba(x)
        assert torch.equal(cut.som.predict(cut.transform(x)), labels)
        assert torch.equal(shares.argmax(1), labels)
        assert shares.shape == (len(x), cut.count)
        assert_close(shares.sum(1), torch.ones(len(x)))


def test_a_cut_leaves_the_model_alone_and_joins_the_nearest_clusters():
    x, y = make_blobs(400, centers=[[0, 0], [12, 0], [0, 90], [12, 90]], random_state=0)
    model = GeodesicClustering(noise=True).fit(x)
    labels = model.cut(2).predict(x).numpy()
    assert agreement((y // 2)[labels >= 0], labels[labels >= 0]) == 1
    assert (model.count, model.n_clusters) == (4, None)
    with pytest.raises(ValueError, match="count must be"):
        model.cut(401)


def test_doubtful_rows_are_the_ones_that_are_wrong():
    x, y = make_blobs(3000, centers=[[0, 0], [4, 0]], random_state=0)
    model = GeodesicClustering(2).fit(x)
    sure = model.predict_proba(x).amax(1).numpy() > 0.9
    assert np.abs(x[~sure, 0] - 2).max() < 1.5
    assert agreement(y[sure], model.predict(x[sure])) > agreement(y, model.predict(x)) + 0.02


def test_the_model_says_what_placed_the_borders():
    assert GeodesicClustering(2).fit(make_moons(500, noise=0.05, random_state=0)[0]).method == "graph"
    assert GeodesicClustering(3).fit(load_iris().data).method == "gaussian"


def test_a_model_of_format_2_has_probabilities_but_no_hierarchy():
    saved = Path(__file__).parents[1] / "saved"
    model, x = load(saved / "clustering-2.pt"), torch.load(saved / "answers.pt")["x"]
    labels = model.predict(x)
    assert torch.equal(model.predict_proba(x).argmax(1)[labels >= 0], labels[labels >= 0])
    with pytest.raises(RuntimeError, match="fit it again"):
        model.cut(2)
