import io

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from tensorboard.plugins.hparams import metadata

from helpers import events
from torchgeosom import (
    SOM,
    Checkpoint,
    EmbeddingSOM,
    MedianSOM,
    ProgressBar,
    SOMLayer,
    StopOnCDbw,
    TensorBoardLogger,
    TrackCDbw,
    load,
)
from torchgeosom.analysis import plot_graph, plot_positions, regions, score_regions

X, Y = make_blobs(400, 6, centers=4, cluster_std=4, random_state=0)


def steps(log, tag):
    return [event.step for event in log.Scalars(tag)]


def test_hparams_hold_the_maps_settings_and_the_users(tmp_path):
    SOM((3, 4), epochs=2).fit(X, callbacks=[TensorBoardLogger(tmp_path, hparams={"data": "blobs"})])
    content = events(tmp_path).PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    values = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (values["shape"].string_value, values["epochs"].number_value) == ("(3, 4)", 2)
    assert values["data"].string_value == "blobs"
    assert len(list(tmp_path.rglob("*tfevents*"))) == 1


@pytest.mark.parametrize("order", [1, -1])
def test_both_cdbws_are_logged_in_any_order_and_the_final_ones_are_the_kept_maps(order, tmp_path):
    stop = StopOnCDbw(patience=2)
    som = MedianSOM((5, 5), warmup=1).fit(X, callbacks=[TensorBoardLogger(tmp_path), stop][::order])
    log = events(tmp_path)
    assert stop.best_epoch < max(stop.history)
    expected = [score for score, _ in stop.history.values()]
    assert [event.value for event in log.Scalars("quality/cdbw")] == pytest.approx(expected)
    for tag, variant in ("final/cdbw", "wu-chow"), ("final/cdbw_halkidi", "halkidi"):
        assert log.Scalars(tag)[0].value == pytest.approx(score_regions(som, X, variant=variant).cdbw)


@pytest.mark.parametrize("held_out", [False, True])
def test_ari_and_nmi_equal_scikit_learns(held_out, tmp_path):
    rows = slice(300, None) if held_out else slice(300)
    logger = TensorBoardLogger(tmp_path, x=X[rows] if held_out else None, labels=np.array([*"abcd"])[Y[rows]])
    som = SOM((4, 4)).fit(X[:300], callbacks=[logger])
    found, log = regions(som, 4, X[rows]).labels[som.predict(X[rows])], events(tmp_path)
    assert log.Scalars("final/ari")[0].value == pytest.approx(adjusted_rand_score(Y[rows], found))
    assert log.Scalars("final/nmi")[0].value == pytest.approx(normalized_mutual_info_score(Y[rows], found))


def test_labels_of_another_length_are_refused(tmp_path):
    with pytest.raises(ValueError, match="10 labels do not match"):
        SOM(3).fit(X, callbacks=[TensorBoardLogger(tmp_path, labels=Y[:10])])


def test_a_stream_is_one_run(tmp_path):
    som, bar, tracker = SOM((3, 3)), ProgressBar(file=io.StringIO()), TrackCDbw()
    checkpoint = Checkpoint(tmp_path / "map.pt", every=3)
    with TensorBoardLogger(tmp_path / "run", every=2) as logger:
        for batch in np.split(X, 8):
            som.partial_fit(batch, callbacks=[logger, bar, tracker, checkpoint])
        assert steps(events(tmp_path / "run"), "quality/cdbw") == [0, 2, 4, 6, 8]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["map.pt", "run"]
    assert [image.step for image in events(tmp_path / "run").Images("map/hits")] == [0, 8]
    assert (list(tracker.history), bar._bar.n, load(tmp_path / "map.pt").batches) == ([*range(9)], 8, 6)


def test_half_life_halves_the_past():
    som = SOM(1).partial_fit(torch.zeros(100, 1)).partial_fit(torch.ones(50, 1), half_life=50)
    assert som.weight.item() == pytest.approx(0.5)


def test_a_layer_is_logged_by_step(tmp_path):
    layer, mask = SOMLayer((3, 3), 4, channel_dim=1), torch.arange(6).expand(20, 6) < 4
    with TensorBoardLogger(tmp_path, every=5, pictures_every=10) as logger:
        for step in range(1, 13):
            layer(z := torch.randn(20, 4, 6), mask)
            logger.log_layer(layer, z, step, mask)
            logger.writer.add_scalar("mine", 1, step)
            if step == 10:
                expected = layer.quantization_error(z[..., :4].mT), layer.perplexity().item()
    log = events(tmp_path)
    assert steps(log, "train/sigma") == [1, 5, 10]
    logged = (log.Scalars(tag)[-1].value for tag in ("quality/quantization_error", "train/perplexity"))
    assert tuple(logged) == pytest.approx(expected)
    assert [image.step for image in log.Images("map/u_matrix")] == [1, 10, 12]
    assert len(log.Scalars("mine")) == layer.steps == 12


def test_wide_rows_are_drawn_in_their_principal_axes():
    ax = plot_graph(SOM((3, 3)).fit(X), X, ax=Figure().subplots())
    drawn = np.asarray(ax.collections[0].get_offsets())
    assert np.allclose(abs(drawn - drawn.mean(0)), abs(PCA(2).fit_transform(X)), atol=1e-4)


@pytest.mark.parametrize("embedded", [False, True])
def test_the_projector_gets_the_rows_with_their_own_labels(embedded, tmp_path):
    names, som = np.array(["a\tb", "c\nd", "e", "f"]), EmbeddingSOM(40, dim=3) if embedded else SOM((3, 3))
    som.fit(X, callbacks=[TensorBoardLogger(tmp_path, labels=names[Y])])
    (folder,) = tmp_path.glob("*/rows")
    rows, lines = np.loadtxt(folder / "tensors.tsv"), (folder / "metadata.tsv").read_text().splitlines()
    index = np.linalg.norm(rows[:, None] - X, axis=2).argmin(1)
    assert sorted(index) == list(range(len(X)))
    facts = zip(np.array(["a b", "c d", "e", "f"])[Y[index]], som.predict(X[index]).tolist(), strict=True)
    assert lines == ["label\tunit", *(f"{label}\t{unit}" for label, unit in facts)]
    assert "map/positions" in events(tmp_path).Tags()["images"]
    if embedded:
        assert np.allclose(
            np.loadtxt(folder.parent / "positions/tensors.tsv"), som.positions(rows).cpu(), atol=1e-3
        )


def test_points_lie_at_their_positions_in_their_classes_colours():
    som = SOM((3, 4)).fit(X)
    ax = plot_positions(som, X, Y + 5, ax=Figure().subplots())
    assert np.allclose(ax.collections[0].get_offsets(), som.positions(X).flip(1).cpu())
    swatches = np.array([patch.get_facecolor() for patch in ax.get_legend().get_patches()])
    assert np.allclose(ax.collections[0].get_facecolors(), swatches[Y])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [*"5678"]
