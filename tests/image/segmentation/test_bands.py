"""Bands of any number and range, masks, and GeoTIFFs."""

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from scipy import ndimage
from typer.testing import CliRunner

from helpers import events
from torchgeosom import TensorBoardLogger, metrics, read_image, segment
from torchgeosom.cli import app
from torchgeosom.image import false_color, read_bands, superpixels, write_labels

BOTH = pytest.mark.parametrize("by", ["color", "region"])
TRUTH = (torch.arange(48) // 24)[:, None] * 2 + torch.arange(60) // 30
DISC = (torch.arange(48)[:, None] - 20) ** 2 + (torch.arange(60) - 26) ** 2 > 150


def fields(bands):
    """Four fields with their own spectra, in bands whose scales differ a thousandfold."""
    random = torch.Generator().manual_seed(bands)
    spectra = torch.stack([torch.randperm(4, generator=random) for _ in range(bands)])
    noise = 0.08 * torch.randn(bands, *TRUTH.shape, generator=random)
    return (spectra[:, TRUTH] + noise - 1) * torch.logspace(3.5, 0.5, bands)[:, None, None]


@BOTH
@pytest.mark.parametrize("bands", [1, 2, 4, 7, 120])
def test_fields_are_found_and_painted_their_mean_spectra(by, bands):
    indices, palette, painted = segment(cube := fields(bands), 4, by=by)
    assert metrics.ari(indices.flatten(), TRUTH.flatten()) > 0.98
    means = torch.stack([cube[:, indices == label].mean(1) for label in range(4)])
    torch.testing.assert_close(palette, means, rtol=1e-4, atol=1e-2)
    assert torch.equal(painted, palette[indices].permute(2, 0, 1))


@BOTH
@pytest.mark.parametrize("picture", [False, True])
def test_masked_values_change_nothing_however_they_are_marked(by, picture):
    cube = false_color(fields(3)) / 255 if picture else fields(6)
    expected, holed = segment(cube, 4, by=by, mask=DISC), cube.where(DISC, -9999)
    assert torch.equal(expected.indices == -1, ~DISC)
    assert metrics.ari(expected.indices[DISC], TRUTH[DISC]) > 0.98
    assert torch.equal(expected.image[:, ~DISC], cube[:, ~DISC])
    one_gap = torch.cat([cube[:1].where(DISC, torch.nan), cube[1:]])
    for image, mask in (holed, DISC), (one_gap, None), (np.ma.masked_equal(holed.cpu().numpy(), -9999), None):
        found = segment(image, 4, by=by, mask=mask)
        assert found.indices.tolist() == expected.indices.tolist()
        assert found.palette.tolist() == expected.palette.tolist()


@BOTH
def test_a_band_that_is_empty_or_constant_and_a_hot_pixel_do_no_harm(by):
    cube = fields(6)
    cube[2], cube[3], cube[5, 7, 7] = torch.nan, 5, 1e3
    assert metrics.ari(segment(cube, 4, by=by).indices.flatten(), TRUTH.flatten()) > 0.95
    assert segment(torch.full((5, 9, 9), 70), 3, by=by).image.eq(70).all()


@BOTH
def test_a_fourth_band_can_be_no_alpha(by):
    image = torch.cat([torch.full((3, *TRUTH.shape), 90), 60 * TRUTH[None]]).byte()
    result = segment(image, 4, by=by, bands=True)
    assert sorted(result.palette[:, 3].tolist()) == [0, 60, 120, 180]
    assert segment(image, 4, by=by).palette[:, 3].eq(255).all()


@BOTH
def test_a_batch_equals_its_images_and_integers_equal_floats(by):
    cubes, masks = torch.stack([fields(5), -fields(5)]).round(), torch.stack([DISC, DISC.flip(1)])
    found = segment(cubes.cpu().numpy().astype(">i2"), 4, by=by, mask=masks).indices
    for cube, mask, labels in zip(cubes, masks, found, strict=True):
        assert segment(cube, 4, by=by, mask=mask).indices.tolist() == labels.tolist()


def test_superpixels_fill_the_mask_with_about_their_count_of_connected_patches():
    labels = superpixels(fields(9), 30, mask=~DISC)
    assert torch.equal(labels == -1, DISC)
    assert 20 <= labels.max() < 50
    assert {ndimage.label((labels == label).cpu())[1] for label in range(labels.max() + 1)} == {1}


@pytest.mark.parametrize("mask", [(torch.arange(48) % 8 > 1)[:, None].expand(-1, 60), TRUTH % 3 == 0])
def test_regions_reach_across_gaps_to_make_their_count(mask):
    labels = segment(fields(6), len(TRUTH[mask].unique()), by="region", mask=mask).indices
    assert metrics.ari(labels[mask], TRUTH[mask]) > 0.95
    assert segment(fields(6), 1, by="region", mask=mask).indices[mask].eq(0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"mask": DISC.T}, "mask must have"), ({"mask": DISC & False}, "masked"), ({"bands": False}, "1 to 4")],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        segment(fields(6), **options)


@BOTH
def test_a_run_on_masked_bands_is_logged(by, tmp_path):
    cube = fields(6).where(DISC, torch.nan)
    logged = segment(cube, 4, by=by, callbacks=[TensorBoardLogger(tmp_path, labels=TRUTH)])
    assert torch.equal(logged.indices, segment(cube, 4, by=by).indices)
    assert events(tmp_path).Scalars("final/psnr")[0].value > 25
    assert events(tmp_path).Scalars("final/covering")[0].value > 0.98


@pytest.mark.usefixtures("without_gpus")
@BOTH
@pytest.mark.parametrize(("bands", "dtype", "nodata"), [(6, ">i2", -9999), (1, "f4", -3.4e38), (3, "u1", 0)])
def test_the_command_keeps_a_geotiffs_nodata_and_georeference(
    tmp_path, monkeypatch, by, bands, dtype, nodata
):
    monkeypatch.chdir(tmp_path)
    cube = false_color(fields(3)).clamp(min=1) if bands == 3 else fields(bands)
    values = np.where(DISC.cpu(), cube.cpu(), nodata).astype(dtype)
    place = {33550: (30.0, 30.0, 0.0), 34735: (1, 1, 0, 1, 1026, 34737, 7, 0), 34737: "UTM 25|"}
    tags = [(code, kind, len(place[code]), place[code]) for code, kind in zip(place, "dHs", strict=True)]
    layout = {"photometric": "minisblack", "planarconfig": "separate"} if bands > 1 else {}
    tifffile.imwrite("in.tif", values.squeeze(), extratags=[*tags, (42113, "s", 0, str(nodata))], **layout)

    result = CliRunner().invoke(app, f"segment in.tif -k 4 --by {by} --labels out.tif --outlines lines.png")
    assert "4 segments" in result.stdout
    with tifffile.TiffFile("out.tif") as file:
        labels, tags = file.asarray(), file.pages[0].tags
        assert {code: tags[code].value for code in (*place, 42113)} == place | {42113: "-1"}
    assert (labels >= 0).tolist() == DISC.tolist()
    assert metrics.ari(labels[DISC.cpu()], TRUTH[DISC].cpu()) > 0.98
    assert read_image("in-segments.png").shape[1:] == TRUTH.shape


def test_a_tiffs_alpha_is_its_mask_and_an_unmarked_fourth_band_is_kept(tmp_path):
    values = np.arange(24, dtype="u1").reshape(2, 3, 4) // 4 * np.ones(4, "u1")
    tifffile.imwrite(tmp_path / "alpha.tif", values, photometric="rgb", extrasamples=[2])
    tifffile.imwrite(tmp_path / "infrared.tif", values, photometric="rgb", extrasamples=[0])
    alpha, infrared = read_bands(tmp_path / "alpha.tif"), read_bands(tmp_path / "infrared.tif")
    assert (len(alpha.values), alpha.mask.sum(), len(infrared.values), infrared.mask.sum()) == (3, 5, 4, 6)
    command = ["segment", str(tmp_path / "alpha.tif"), "--bands", "-o", str(tmp_path / "a.png")]
    assert "6 segments of 4 bands" in CliRunner().invoke(app, [*command, "--device", "cpu"]).stdout


def test_a_png_of_labels_keeps_masked_pixels_apart(tmp_path):
    write_labels(torch.tensor([[-1, 0, 255]]), tmp_path / "a.png")
    assert np.asarray(Image.open(tmp_path / "a.png")).tolist() == [[65535, 0, 255]]
