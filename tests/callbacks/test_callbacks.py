import io
from functools import partial

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

from helpers import events
from torchgeosom import (
    SOM,
    Callback,
    Checkpoint,
    GeodesicSOM,
    ProgressBar,
    TensorBoardLogger,
    load,
    metrics,
    quantize,
    segment,
)
from torchgeosom.analysis import plot_graph
from torchgeosom.image import read_frames, read_image, sample_photograph
from torchgeosom.maps import Map


class StopAt(Callback):
    def __init__(self, epoch):
        self.epoch = epoch

    def on_epoch_end(self, progress):
        progress.stop |= progress.epoch == self.epoch


@pytest.mark.parametrize("channels", [1, 3])
def test_a_segmentation_run(shaded_balls, tmp_path, channels):
    image = shaded_balls(size=50)[0][:channels]
    result = segment(image, (2, 2), callbacks=[TensorBoardLogger(tmp_path)], epochs=3, sigma=(1, 0.5))
    run = events(tmp_path)
    curve = run.Scalars("quality/psnr")
    assert [point.step for point in curve] == [0, 1, 2, 3]
    assert curve[-1].value == pytest.approx(metrics.psnr(image, result.image).item())
    for tag in "image/original_and_result", "image/palette", "map/graph":
        assert [picture.step for picture in run.Images(tag)] == [0, 3]
    assert b"| shape | (2, 2) |" in run.Tensors("settings/text_summary")[0].tensor_proto.string_val[0]
    assert torch.equal(result.image, segment(image, (2, 2), epochs=3, sigma=(1, 0.5)).image)


def test_without_a_logger_the_pixels_are_labelled_once(shaded_balls, monkeypatch):
    calls, predict = [], Map.predict
    monkeypatch.setattr(Map, "predict", lambda som, x: calls.append(som) or predict(som, x))
    segment(shaded_balls(size=50)[0], callbacks=[ProgressBar(disable=True)])
    assert len(calls) == 1


def test_runs_do_not_mix_and_a_stopped_one_is_drawn(moons, shaded_balls, tmp_path):
    logger = TensorBoardLogger(tmp_path / "run", every=2)
    segment(shaded_balls(size=30)[0], callbacks=[logger])
    GeodesicSOM((2, 4)).fit(moons[0], callbacks=[logger, StopAt(5)])
    assert logger.folder == tmp_path / "run-2"
    run = events(logger.folder)
    errors = [
        f"{group}/{kind}_error" for group in ("final", "quality") for kind in ("quantization", "topographic")
    ]
    assert sorted(run.Tags()["scalars"]) == [*errors, "train/sigma"]
    assert [point.step for point in run.Scalars("train/sigma")] == [2, 4, 5]
    assert [picture.step for picture in run.Images("map/graph")] == [0, 5]


def test_callbacks_are_closed_after_an_interrupt(moons):
    class Interrupt(Callback):
        ended = False

        def on_epoch_end(self, progress):
            raise KeyboardInterrupt

        def on_fit_end(self, progress):
            self.ended = True

    som, callback = GeodesicSOM(2), Interrupt()
    with pytest.raises(KeyboardInterrupt):
        som.fit(moons[0], callbacks=[callback])
    assert callback.ended
    assert len(som.predict(moons[0]).unique()) == 2


def test_a_flat_run_logs_its_errors_and_its_codebook(moons, tmp_path):
    som = SOM((4, 5), topology="hex", epochs=3).fit(moons[0], callbacks=[TensorBoardLogger(tmp_path)])
    run = events(tmp_path)
    assert run.Scalars("quality/quantization_error")[-1].value == pytest.approx(
        som.quantization_error(moons[0])
    )
    assert run.Scalars("quality/topographic_error")[-1].value == pytest.approx(
        som.topographic_error(moons[0])
    )
    assert [picture.step for picture in run.Images("map/u_matrix")] == [0, 3]
    assert "codebook" in (tmp_path / "projector_config.pbtxt").read_text()
    assert np.allclose(np.loadtxt(tmp_path / "00003/codebook/tensors.tsv"), som.weight)


def test_a_checkpoint_lets_a_broken_run_finish(moons, tmp_path):
    path = tmp_path / "map.pt"
    SOM((4, 5)).fit(moons[0], callbacks=[Checkpoint(path, every=3), StopAt(7)])
    assert load(path).epoch == 7
    assert torch.equal(load(path).resume(moons[0]).weight, SOM((4, 5)).fit(moons[0]).weight)
    with pytest.raises(FileExistsError):
        Checkpoint(path)


def test_the_progress_bar_counts_epochs(moons):
    screen = io.StringIO()
    GeodesicSOM((2, 4), epochs=7).fit(moons[0], callbacks=[ProgressBar(file=screen)])
    assert "7/7" in screen.getvalue()


def test_the_plot_holds_the_data_the_graph_and_the_lattice(moons):
    som, ax = GeodesicSOM((2, 3)).fit(moons[0]), Figure().subplots()
    assert plot_graph(som, moons[0], ax=ax) is ax
    points, edges, links, units = ax.collections
    assert len(points.get_offsets()) == len(moons[0])
    assert (len(edges.get_segments()), len(links.get_segments())) == (len(som.graph.edges), 7)
    assert units.get_offsets().tolist() == som.weight.tolist()


def test_a_refused_segmentation_leaves_the_logger_clean(moons, tmp_path):
    logger = TensorBoardLogger(tmp_path)
    with pytest.raises(ValueError, match="init"):
        segment(torch.rand(3, 4, 4), callbacks=[logger], init=[0])
    GeodesicSOM(2).fit(moons[0], callbacks=[logger])
    assert events(tmp_path).Tags()["images"] == ["map/u_matrix", "map/hits", "map/graph"]


@pytest.mark.parametrize("work", [partial(quantize, colors=9, pinned=["red"]), partial(segment, by="region")])
def test_callbacks_watch_the_map_that_makes_the_result(shaded_balls, tmp_path, work):
    class Watch(Callback):
        def on_image(self, image, repaint):
            self.repaint, self.epochs = repaint, []

        def on_epoch_end(self, progress):
            self.epochs.append(progress.epoch)
            self.som, self.rows = progress.som, progress.data.whole()
            self.weight = progress.data.weight
            progress.stop = progress.epoch == self.last

    image, whole, stopped = shaded_balls(size=60)[0], Watch(), Watch()
    whole.last, stopped.last = None, 2
    result = work(image, callbacks=[whole])
    assert torch.equal(result.image, work(image).image)
    assert torch.equal(whole.repaint(whole.som)[0], result.image)
    work(image, callbacks=[stopped, Checkpoint(tmp_path / "map.pt")])
    assert (whole.epochs, stopped.epochs) == ([1, 2, 3, 4], [1, 2])
    resumed = load(tmp_path / "map.pt").resume(whole.rows, sample_weight=whole.weight)
    assert not torch.equal(stopped.som.weight, whole.som.weight)
    torch.testing.assert_close(resumed.weight, whole.som.weight, atol=1e-2, rtol=0)


@pytest.mark.parametrize("work", [segment, partial(segment, by="region"), partial(quantize, colors=32)])
def test_a_large_image_is_sampled_and_its_result_is_unchanged(work, tmp_path):
    image = read_image(sample_photograph())
    result, run = work(image, callbacks=[TensorBoardLogger(tmp_path)]), events(tmp_path)
    assert torch.equal(result.image, work(image).image)
    expected, curve = metrics.psnr(image, result.image).item(), run.Scalars("quality/psnr")
    assert run.Scalars("final/psnr")[0].value == pytest.approx(expected, abs=0.1)
    assert len(curve) > 1
    assert curve[-1].value > expected - 0.6  # Superpixels are finer than the regions that they merge into.
    assert curve[-1].value < expected + 0.6 or getattr(work, "keywords", {}).get("by")
    (picture,) = run.Images("image/original_and_result")
    right = read_frames(picture.encoded_image_string).images[0][:, :, -256:]
    assert metrics.psnr(right, result.image[:, 1::2, 1::2]) > 24
