"""Cubes, masks, and rows without a value."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import adjusted_rand_score as agreement

from torchgeosom import GeodesicClustering, cluster, load, save

pytestmark = pytest.mark.usefixtures("on_device")

Y = np.arange(600).reshape(20, 30) % 30 // 10
CUBE = np.random.default_rng(0).normal(size=(20, 30, 4)) + 12 * np.eye(3, 4)[Y]
LAND = np.random.default_rng(1).random((20, 30)) < 0.4


def test_a_cube_gets_the_labels_of_its_rows_in_its_own_shape():
    weight = 1 + Y
    flat = cluster(CUBE.reshape(-1, 4), sample_weight=weight.ravel())
    assert torch.equal(cluster(CUBE, sample_weight=weight), flat.view(20, 30))
    assert agreement(Y.ravel(), flat) == 1


def labelled(x):
    return pytest.importorskip("xarray").DataArray(x, dims=["lat", "lon", "band"])


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("wrap", [np.ma.masked_invalid, labelled, np.asarray])
def test_a_pixel_without_values_is_in_no_cluster(wrap, noise, tmp_path):
    x = np.where(LAND[..., None], np.nan, CUBE)
    x[::3, ::4, 3] = np.nan
    model = GeodesicClustering(noise=noise, missing=wrap is np.asarray)
    labels = model.fit_predict(wrap(x)).numpy()
    assert (labels[LAND] == -1).all()
    assert agreement(Y[~LAND], labels[~LAND]) > (0.95 if noise else 0.999)
    assert model.count == 3
    save(model, tmp_path / "model.pt")
    assert (load(tmp_path / "model.pt").predict(wrap(x)).numpy() == labels).all()


def test_a_plain_array_with_nan_is_refused_unless_gaps_are_asked_for():
    with pytest.raises(ValueError, match="finite"):
        cluster(np.where(LAND[..., None], np.nan, CUBE))


@pytest.mark.parametrize("columns", [[0, 1, 2], [0, 1, 2, "kind"], ["kind"]])
def test_blank_rows_of_a_frame_are_in_no_cluster(columns):
    y, blank = Y.ravel(), LAND.ravel()
    frame = pd.DataFrame(CUBE.reshape(-1, 4)).assign(kind=np.array(["ash", "elm", "oak"])[y])[columns]
    frame.loc[blank] = None
    model = GeodesicClustering().fit(frame)
    labels = model.predict(frame).numpy()
    assert (labels[blank] == -1).all()
    assert (model.count, agreement(y[~blank], labels[~blank])) == (3, 1)
