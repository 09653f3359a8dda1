from functools import partial

import pandas as pd
import pytest
import torch
from sklearn.datasets import load_wine
from torch.testing import assert_close

from helpers import events
from torchgeosom import GHSOM, SOM, MedianSOM, NeuralGas, TensorBoardLogger, load, save
from torchgeosom.geometry import LearningMetric

pytestmark = pytest.mark.usefixtures("on_device")


def accuracy(som, x, y):
    return (som.fit(x[::2], labels=y[::2]).classify(x[1::2]) == y[1::2]).float().mean()


def test_two_gaussian_classes_have_the_closed_form():
    """With means at -1 and 1, the log-odds are 2 x, and a length is twice the change in `arcsin sqrt p`."""
    y = torch.arange(8000) % 2
    x = torch.randn(8000, 3) + (2 * y - 1)[:, None] * torch.tensor([1.0, 0, 0])
    metric = SOM(2, metric=LearningMetric(locality=0)).fit(x, labels=y).geometry
    points = torch.tensor([[-1.0, 0, 0], [0, 0, 0], [0.5, 0, 0], [0.5, 1, -1]])
    angle = 2 * (2 * points[:, 0]).sigmoid().sqrt().asin()
    assert_close(metric.distances(points, points), (angle[:, None] - angle).abs(), atol=0.1, rtol=0)
    assert_close(metric.paired(points, points.flip(0)), metric.distances(points, points.flip(0)).diagonal())


@pytest.mark.parametrize(
    "make", [partial(SOM, (6, 6)), partial(MedianSOM, (4, 4)), partial(NeuralGas, 20), GHSOM]
)
def test_noise_columns_stop_mattering_in_any_map(make):
    x = torch.randn(2400, 12)
    y = (x[:, 0] * x[:, 1] > 0).long()  # no line parts these classes
    assert accuracy(make(metric="learning"), x, y) > max(0.88, accuracy(make(), x, y) + 0.15)


def test_a_real_table_in_its_own_units_with_noise():
    x, y = map(torch.tensor, load_wine(return_X_y=True))
    x = torch.cat([x, 300 * torch.randn(len(x), 10)], 1)
    assert accuracy(SOM((4, 4), metric="learning"), x, y) > 0.9 > 0.7 > accuracy(SOM((4, 4)), x, y)


def test_a_frame_with_named_classes_is_logged_paused_saved_and_resumed(tmp_path):
    frame = pd.DataFrame(torch.randn(200, 3).numpy(), columns=list("abc"))
    names = (frame["a"] > 0).map({True: "high", False: "low"})
    make = partial(SOM, 6, metric="learning", standardize=True)
    save(
        make().fit(frame, labels=names, until=3, callbacks=[TensorBoardLogger(tmp_path)]), tmp_path / "map.pt"
    )
    whole = make().fit(frame, labels=names)
    assert torch.equal(load(tmp_path / "map.pt").to(whole.device).resume(frame).weight, whole.weight)
    assert (whole.classify(frame[["c", "b", "a"]]) == names).mean() > 0.9
    assert len(events(tmp_path).Scalars("quality/quantization_error")) == 4


@pytest.mark.parametrize("rows", [1, 30])
def test_one_class_and_a_constant_column_give_no_nan(rows):
    x = torch.randn(rows, 3).index_fill(1, torch.tensor(1), 5)
    assert SOM(3, metric="learning").fit(x, labels=[7] * rows).distances(x).isfinite().all()


def test_it_needs_labels():
    with pytest.raises(ValueError, match="labels=y"):
        SOM(3, metric="learning").fit(torch.rand(9, 2))


def test_the_search_by_chords_finds_the_shortest_arc():
    x = torch.randn(4000, 4)
    som = SOM(3, metric="learning", epochs=0, init="sample").fit(x, labels=x.argmax(1))
    assert (som.predict(x) != som.distances(x).argmin(1)).sum() <= 1  # a near tie
