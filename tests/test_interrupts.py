"""Ctrl-C, at each write of each verb, leaves the folder as it was."""

from itertools import count

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from torchgeosom import files, write_image
from torchgeosom.cli import app

pytestmark = pytest.mark.usefixtures("without_cards")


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

        @files.contextmanager
        def interrupted(fatal=fatal, calls=count()):  # noqa: B008
            with together() as drafts:
                yield drafts
                if next(calls) == fatal:
                    raise KeyboardInterrupt

        monkeypatch.setattr(
            files, "all_or_none", interrupted
        )  # `atomic` finds this one, and the verbs do not
        assert CliRunner().invoke(app, f"{line} --force").exit_code == 130
        assert contents(tmp_path) == before
