"""Rows are encoded once, rows without a value are left out, and labels reach the geometry."""

import numpy as np
import pandas as pd
import torch

from torchgeosom import SOM, GeodesicClustering
from torchgeosom.analysis.drawing import new_figure
from torchgeosom.clustering import plot_clusters
from torchgeosom.sklearn import SOMTransformer


def test_blank_rows_do_not_change_the_anomaly_threshold():
    x = torch.rand(200, 3)
    som = SOM((3, 3), missing=True).fit(x)
    assert som.anomaly_threshold(torch.cat([x, torch.full((50, 3), torch.nan)])) == som.anomaly_threshold(x)


def test_the_plot_of_a_frame_with_categories_shows_the_clustered_coordinates():
    random = np.random.default_rng(0)
    group = random.integers(2, size=300)
    a, b = 20 * random.normal(size=(2, 300))
    frame = pd.DataFrame({"a": a, "b": b + 30 * group, "c": np.array(["x", "y"])[group]})
    model = GeodesicClustering(2, scale="none").fit(frame)
    drawn = plot_clusters(model, frame, ax=new_figure(4, 4).subplots()).collections[0].get_offsets()
    variances = np.linalg.eigvalsh(np.cov(model.transform(frame).numpy().T, bias=True))
    np.testing.assert_allclose(drawn.var(0), variances[::-1][:2], rtol=1e-3)


def test_fit_predict_gives_a_learning_metric_its_labels():
    x = np.random.default_rng(0).random((100, 2))
    y, transformer = x[:, 0] > 0.5, SOMTransformer(2, metric="learning")
    assert np.array_equal(transformer.fit_predict(x, y), transformer.fit(x, y).predict(x))
