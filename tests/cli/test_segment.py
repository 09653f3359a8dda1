import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from torchgeosom import read_image, segment, write_image
from torchgeosom.cli import app, common
from torchgeosom.image import outline, sample_photograph

pytestmark = pytest.mark.usefixtures("without_gpus")


@pytest.fixture(autouse=True)
def image(shaded_balls, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(image := shaded_balls(size=60)[0], "balls.png")
    return image


def run(line):
    return CliRunner().invoke(app, ["segment", *line.split()])


def test_the_sample_photograph_in_a_new_process():
    command = [sys.executable, "-m", "torchgeosom", "segment", "--logdir", "runs/a"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "8 segments" in done.stdout
    assert len(read_image("grace_hopper-segments.png").flatten(1).unique(dim=1).T) == 8
    assert list(Path("runs/a").glob("*tfevents*"))


@pytest.mark.parametrize(
    ("options", "settings"),
    [("", {}), ("--seed 3 --beta 2", {"seed": 3, "beta": 2}), ("--mode online", {"mode": "online"})],
)
def test_the_command_matches_the_library_function(image, options, settings):
    assert run(f"balls.png -k 5 -o out.png --labels labels.npy --device cpu {options}").exit_code == 0
    expected = segment(image, 5, **settings)
    assert torch.equal(read_image("out.png"), expected.image)
    np.testing.assert_array_equal(np.load("labels.npy"), expected.indices)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.png", "absent.png: No such file"),
        ("truncated.png", "truncated.png: image file is truncated"),
        ("truncated.jpg", "truncated.jpg: image file is truncated"),
        ("exif.png", "cannot read exif.png"),
        ("text.png", "text.png: it is not an image"),
        ("empty.png", "empty.png: it is not an image"),
        (". -o out.png", "cannot read ."),
        ("balls.png -o balls.png", "balls.png exists; pass --force"),
        ("balls.png --labels text.png", "text.png exists"),
        ("balls.png --labels out.jpg", "labels need an exact format"),
        ("balls.png -o out.png --labels out.png", "cannot both be written"),
        ("balls.png -o out.xyz", "end the name in an image format"),
        ("balls.png -o text.png/out.png", "cannot write"),
        ("balls.png -k 0", "segments must be an integer of at least 1, got 0"),
        ("balls.png --device cuda:99", "is not available"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(line, message):
    Image.open("balls.png").save("whole.jpg")
    Path("truncated.png").write_bytes(Path("balls.png").read_bytes()[:2000])
    Path("truncated.jpg").write_bytes(Path("whole.jpg").read_bytes()[:900])
    Path("text.png").write_text("not a picture")
    Image.open("balls.png").save("exif.png", exif=b"Exif\0\0II*\0")
    Path("empty.png").touch()
    before = {path: path.read_bytes() for path in Path().iterdir()}

    result = run(line)
    assert result.exit_code == 1
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_image_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(common, "MAX_PIXELS", 3000)
    assert "exceeds limit of 3000 pixels" in run("balls.png").stderr
    monkeypatch.setattr(common, "MAX_PIXELS", 3600)
    assert run("balls.png").exit_code == 0


def test_force_overwrites():
    Path("out.png").write_text("old")
    assert run("balls.png -o out.png --force").exit_code == 0
    assert read_image("out.png").shape == (3, 60, 60)


def test_regions_with_their_outlines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(image := read_image(sample_photograph())[:, ::4, ::4], "in.png")
    assert CliRunner().invoke(app, "segment in.png --by region -o a.png --outlines b.png").exit_code == 0
    expected = segment(image, by="region")
    assert torch.equal(read_image("a.png"), expected.image)
    assert torch.equal(read_image("b.png"), outline(image, expected.indices))


def test_a_sixteen_bit_file_is_segmented_and_written_at_its_depth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    levels = torch.tensor([900, 1000, 1100]).repeat_interleave(20).expand(1, 30, 60)
    write_image((levels + torch.randint(-9, 10, levels.shape)) / 65535, "in.png", deep=True)
    assert CliRunner().invoke(app, "segment in.png -k 3 -o a.png").exit_code == 0
    assert (read_image("a.png", deep=True) * 65535 - levels).abs().max() < 1.5
