import re
import runpy
import sys
import time
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import check_gpu
from benchmarks import gpu, gpu_checks
from torchgeosom import GeodesicSOM, write_image

SCRIPTS = Path(__file__).parents[1] / "scripts"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path, shaded_balls):
    monkeypatch.chdir(tmp_path)
    for name in "mandrill", "peppers", "flowers", "sailboat", "pens", "yacht":
        write_image(shaded_balls(size=40)[0], f"data/{name}.png")

    def run(line):
        script, *arguments = line.split()
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(SCRIPTS / script), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_training_logs_a_run_for_each_setting_and_seed(run):
    assert "pens/batch-k3: PSNR" in run("train_segmentation.py data/pens.png --segments 3 4 --seeds 2")
    folders = sorted(path.parent.as_posix() for path in Path("runs").rglob("*tfevents*"))
    assert folders == [f"runs/pens/batch-k{k}/seed{seed}" for k in (3, 4) for seed in (0, 1)]


def test_a_sweep_over_maps_logs_cdbw_and_saves_each(run):
    x, names = torch.randn(90, 3) + 9 * torch.eye(3).repeat(30, 1), ["a", "b", "c"] * 30
    lines = [",".join([*map(str, row), name]) for row, name in zip(x.tolist(), names, strict=True)]
    Path("table.csv").write_text("\n".join(["u,v,w,kind", *lines]))
    run("train_map.py table.csv --labels kind --map som gas --side 4 --seeds 1 --clusters 3 --set epochs=4,5")
    folders = sorted(path.parent for path in Path("runs").rglob("map.pt"))
    assert [path.parent.name for path in folders] == [
        f"{kind}4-epochs={n}" for kind in ("gas", "som") for n in (4, 5)
    ]
    log = EventAccumulator(str(folders[-1])).Reload()
    assert log.Scalars("final/ari")[0].value == 1
    assert len(log.Scalars("quality/cdbw")) == 6


def test_a_map_trains_on_an_npz_file_and_is_scored_against_its_labels(run):
    y = np.arange(90) % 3
    np.savez("rows.npz", x=np.random.default_rng(0).normal(size=(90, 3)) + 20 * np.eye(3)[y], y=y)
    assert "ARI 1.000, NMI 1.000" in run("train_map.py rows.npz --side 4 --seeds 1 --clusters 3")
    with pytest.raises(SystemExit, match="no array 'kind'; it has x, y"):
        run("train_map.py rows.npz --labels kind")


@pytest.mark.parametrize("data", ["", "data"])
def test_maps_train_on_the_sample_and_on_a_folder(run, data):
    assert "CDbw" in run(f"train_map.py {data} --side 2 --seeds 1 --set epochs=1")


def test_the_autoencoder_learns_and_logs_its_pictures(run):
    report = run("train_autoencoder.py --steps 101 --side 6 --batch-size 8")
    assert float(re.findall(r"PSNR ([\d.]+)", report)[-1]) > 15
    tags = EventAccumulator("runs/autoencoder").Reload().Tags()
    assert {"image/reconstructions", "image/decoded_lattice"} <= set(tags["images"])
    assert {"quality/psnr", "train/usage"} <= set(tags["scalars"])


def test_the_autoencoder_takes_stages_and_a_number_of_codes(run):
    run("train_autoencoder.py data --steps 3 --codes 12 --stages 2 --batch-size 2")
    state = torch.load("runs/autoencoder/network.pt")
    assert [len(state[f"codebook.layers.{stage}.weight"]) for stage in (0, 1)] == [12, 12]


@pytest.fixture
def hurried(monkeypatch):
    """Cuts the published rule's graph and epochs down, where the tables' shape is all that is tested."""
    build, small = GeodesicSOM.__init__, {"vertices": 12, "samples": 60, "epochs": 2}
    monkeypatch.setattr(
        GeodesicSOM, "__init__", lambda som, shape, **given: build(som, shape, **given | small)
    )


def test_the_comparison_stands_beside_the_published_figures(run, hurried):
    rows = [line.split(" | ") for line in run("rerun_comparison.py pens --data data --seeds 1").splitlines()]
    flat, geodesic = (row for row in rows if row[0] == "| pens")
    assert (flat[3:7], geodesic[3]) == (["20.55", "21.68", "", "24.74"], "23.64")
    assert all(15 < float(cell.strip("| ")) < 45 for cell in flat[7:] + geodesic[4:])


def test_the_gpu_benchmark_judges_each_target():
    rows = [case() for case in gpu.cases(Namespace(device="cpu", repeats=1, data=None), shrink=50).values()]
    judged = [re.search(r"target (.*): (met|missed)$", row.note) for row in rows]
    assert [match[1] for match in judged if match and match[1] != "2x"] == [
        *("3x", "3x", "0.15 s", "1 s", "2 s", "1,000 MP/s", "500 images/s")
    ]
    assert re.search("target 2x|needs vector_quantize_pytorch", rows[4].note)  # it is in the bench extra


def test_without_its_peer_a_case_is_still_timed(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastersom", None)
    row = gpu.cases(Namespace(device="cpu", repeats=1, data=None), shrink=100)["SOM on 30x30"]()
    assert row.ours.typical > 0
    assert row.note == "the comparison needs fastersom"


def test_the_gpu_script_names_what_is_missing_and_goes_on_after_a_failure(capsys):
    def broken():
        raise RuntimeError("illegal address")

    maps = gpu_checks.cases("cpu")
    cases = {"absent": partial(__import__, "no_such_package"), "SOM": maps["SOM"]}
    assert check_gpu.run(cases)
    assert not check_gpu.run({"broken": broken} | cases)
    rows = capsys.readouterr().out.splitlines()
    assert "skipped: needs no_such_package" in rows[0]
    assert "failed: RuntimeError: illegal address" in rows[2]
    assert "x1.000" in rows[4]


def test_the_gpu_script_reports_the_suite_and_needs_a_gpu(run, monkeypatch, tmp_path):
    (tmp_path / "kornia.py").write_text("raise ModuleNotFoundError(\"No module named 'kornia'\")")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k test_images_and_clusters")
    row = check_gpu.suite(["tests/test_device.py"], "cpu", time.monotonic() + 100)
    assert re.fullmatch("1 skipped.*; some need kornia", row.note)
    with pytest.raises(RuntimeError, match="unfinished"):
        check_gpu.suite(["tests"], "cpu", time.monotonic())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="1"):
        run("check_gpu.py")


def test_the_tables_and_the_sweeps_are_whole(run, hurried):
    report = run("rerun_thesis.py --data data --seeds 1")
    rows = [line for line in report.splitlines() if line.startswith("|")]
    assert len(rows) == (2 + 16) + 3 * (2 + 4)
    assert "nan" not in report


def test_the_clustering_experiment_runs_on_a_users_copy(run):
    for thing in range(4):
        for angle in range(0, 100, 5):
            write_image((0.3 * torch.rand(3, 8, 8) + 0.2 * thing), f"coil/obj{thing}__{angle}.png")
    report = run("rerun_ovmmsom.py --data coil --sides 4 --seeds 3 --blends 0.2 0.35 --logged 1")
    rows = [line.split(" | ") for line in report.splitlines() if "±" in line]
    assert [row[1] for row in rows[:4]] == ["BL-SOM", "MMSOM", "VMSOM", "OVMMSOM"]
    assert rows[3][3:] == rows[5][1:]
    assert not rows[3][3].endswith("± 0")  # the seeds differ
    tags = EventAccumulator("runs/coil/4x4/OVMMSOM/seed0").Reload().Tags()
    assert {"quality/cdbw", "quality/clusters", "map/clusters"} <= {*tags["scalars"], *tags["images"]}


def test_the_online_rule_comes_near_a_published_cell(data):
    script = runpy.run_path(str(SCRIPTS / "rerun_thesis.py"))
    rgb = script["pixels"](Namespace(data=data, device="cpu"), "peppers", 128)
    assert sum(script["thesis_psnr"](rgb, 32, seeds=3)) / 3 > 26.03 - 0.5


def test_the_benchmark_reports_ratios():
    script = runpy.run_path(str(SCRIPTS / "benchmark.py"))
    row = next(script["JOBS"]["paths"](Namespace(device="cpu", repeats=1)))
    assert str(row).endswith("x | equal |")
