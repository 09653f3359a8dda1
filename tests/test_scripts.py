import runpy
import sys
from argparse import Namespace
from pathlib import Path

import pytest

from torchgeosom import write_image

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


def test_the_tables_and_the_sweeps_are_whole(run):
    report = run("train_segmentation.py --tables --sweeps --data data --seeds 1")
    rows = [line for line in report.splitlines() if line.startswith("|")]
    assert len(rows) == (2 + 16) + 3 * (2 + 4)
    assert "nan" not in report


def test_the_online_rule_comes_near_a_published_cell(data):
    script = runpy.run_path(str(SCRIPTS / "train_segmentation.py"))
    rgb = script["pixels"](Namespace(data=data, device="cpu"), "peppers", 128)
    assert sum(script["thesis_psnr"](rgb, 32, seeds=3)) / 3 > 26.03 - 0.5


def test_the_benchmark_reports_ratios():
    script = runpy.run_path(str(SCRIPTS / "benchmark.py"))
    row = next(script["JOBS"]["paths"](Namespace(device="cpu", repeats=1)))
    assert str(row).endswith("x | equal |")
