"""The gallery's scripts, on their own data and on a user's file."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray
from matplotlib import pyplot

from torchgeosom import read_image, write_image

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


def run(script, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [script.name, *arguments])
        runpy.run_path(str(script), run_name="__main__")
    pyplot.close("all")


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_draws_its_picture_and_overwrites_nothing(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(script, "--out", "picture.png")
    assert read_image("picture.png").float().std() > 10
    with pytest.raises(SystemExit):
        run(script, "--out", "picture.png")
    assert f"gallery/{script.stem}.png" in (ROOT / "docs/gallery.md").read_text("utf-8")


OWN_FILES = {
    "colour_segmentation": "photo.png",
    "cytometry": "cells.parquet",
    "dong_xie": "photo.png",
    "explore_embeddings": "rows.npy",
    "few_labels": "rows.npz",
    "image_collection": "photos",
    "redshifts": "rows.npz",
    "satellite_scene": "scene.tif",
    "tokenizer": "photo.png",
    "wang_lee_hsieh": "photo.png",
    "weather_types": "fields.nc",
}


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_takes_the_users_own_file(script, tmp_path, monkeypatch, shaded_balls):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).random((300, 6), np.float32)
    write_image(shaded_balls(size=96)[0], "photo.png")
    for number in range(40):
        write_image(shaded_balls(number, size=16)[0], f"photos/{number}.png")
    pd.DataFrame(x, columns=list("abcdef")).to_parquet("cells.parquet")
    np.save("rows.npy", x)
    galaxies = {"train_mag": x, "test_mag": x, "train_redshift": x[:, 0], "test_redshift": x[:, 0]}
    np.savez("rows.npz", x=x, y=np.r_[0, 1, [-1] * 298], **galaxies)
    tifffile.imwrite("scene.tif", x.T.reshape(6, 15, 20), photometric="minisblack", planarconfig="separate")
    xarray.Dataset({"p": (("time", "lat", "lon"), x.reshape(60, 5, 6))}).to_netcdf("fields.nc")
    run(script, OWN_FILES[script.stem], "--out", "picture.png")
    assert read_image("picture.png").float().std() > 10
