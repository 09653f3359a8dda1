"""Ctrl-C, at each write of each verb, leaves the folder as it was; and in a fit, the last whole epoch."""

import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from itertools import count

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from torchgeosom import SOM, GrowingSOM, files, write_image
from torchgeosom.cli import app
from torchgeosom.geometry import Euclidean

pytestmark = pytest.mark.usefixtures("without_gpus")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "writes"),
    [
        ("segment in/0.png -o out/a.png --labels out/b.npy", 2),
        ("quantize in/0.png -k 4 -o out/a.png", 1),
        ("cluster rows.npy -k 2 -o out", 3),
        ("cluster in -k 1 --shape 2x2 -o out", 4),
    ],
)
def test_nothing_is_left_half_written(line, writes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", torch.randn(30, 2).numpy())
    for number in range(4):
        write_image(torch.rand(3, 8, 8), f"in/{number}.png")
    assert CliRunner().invoke(app, line).exit_code == 0
    for path in tmp_path.glob("out/*"):
        path.write_text("an earlier result")
    before, together = contents(tmp_path), files.all_or_none

    for fatal in range(writes):

        @contextmanager
        def interrupted(fatal=fatal, calls=count()):  # noqa: B008
            with together() as drafts:
                yield drafts
                if next(calls) == fatal:
                    raise KeyboardInterrupt

        # `atomic` finds this one, and the verbs do not.
        monkeypatch.setattr(files, "all_or_none", interrupted)
        assert CliRunner().invoke(app, f"{line} --force").exit_code == 130
        assert contents(tmp_path) == before


def test_a_folder_at_an_output_path_leaves_other_files_intact(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(torch.rand(3, 8, 8), "a.png")
    (tmp_path / "b.png").mkdir()
    before, done = contents(tmp_path), CliRunner().invoke(app, "segment a.png -o a.png --labels b.png -f")
    assert (done.output, contents(tmp_path)) == ("error: b.png is a folder\n", before)


@pytest.mark.parametrize("make", [partial(SOM, 4, mode="online", frequency_sensitive=True), GrowingSOM])
def test_a_fit_interrupted_mid_epoch_resumes_to_the_same_map(make):
    class Interrupted(Euclidean):
        def move(self, *arguments):
            if next(calls) == 100:
                raise KeyboardInterrupt
            return super().move(*arguments)

    x, som, calls = torch.rand(64, 2), make(epochs=2, metric=Interrupted()), count()
    with pytest.raises(KeyboardInterrupt):
        som.fit(x)
    assert som.epoch == 1
    assert torch.equal(som.resume(x).weight, make(epochs=2, metric=Interrupted()).fit(x).weight)


def test_of_two_writers_that_found_a_path_free_the_second_is_refused(tmp_path):
    def write_both():
        with files.all_or_none():
            for name in "ab":
                with files.atomic(tmp_path / name, overwrite=False) as draft:
                    draft.write_text("second")
            (tmp_path / "b").write_text("first")

    with pytest.raises(FileExistsError, match="b exists"):
        write_both()
    assert contents(tmp_path) == {tmp_path / "b": b"first"}


def test_sigterm_during_a_write_leaves_no_draft(tmp_path):
    write_image(torch.rand(3, 8, 8), tmp_path / "a.png")
    program = (
        "import pathlib, signal, torchgeosom.cli\n"
        "pathlib.Path.write_bytes = lambda path, _: (path.touch(), signal.raise_signal(signal.SIGTERM))\n"
        "torchgeosom.cli.main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, "quantize", "a.png", "--device", "cpu"], cwd=tmp_path
    )
    assert (done.returncode, [path.name for path in tmp_path.iterdir()]) == (143, ["a.png"])
