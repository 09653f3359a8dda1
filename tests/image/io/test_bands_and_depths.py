"""Files whose bands or bits Pillow loses: each is read whole, or refused by name."""

import numpy as np
import pytest
import tifffile
import torch
from imagecodecs import jpeg2k_encode
from PIL import Image

from torchgeosom import quantize, read_image, segment
from torchgeosom.image import ImageError


def noise(bands, dtype="u2", bits=None):
    """Samples `(H, W, bands)` that include black and white, and the same as a tensor on [0, 1]."""
    white = 2 ** (bits or 8 * np.dtype(dtype).itemsize) - 1
    values = np.random.default_rng(0).integers(white + 1, size=(6, 8, bands)).astype(dtype)
    values[0, 0], values[0, 1] = 0, white
    return values, torch.tensor(values / white).permute(2, 0, 1).float()


def read_floats(path):
    image = read_image(path, deep=True)
    return image / 255 if image.dtype == torch.uint8 else image


def write_as_gdal(path, values, planar="contig", **options):
    values = values if planar == "contig" else values.transpose(2, 0, 1)
    tifffile.imwrite(path, values, photometric="minisblack", planarconfig=planar, **options)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize("extras", [(0, 0), (0, 0, 2), (2,)], ids=["three", "three, alpha", "one, alpha"])
def test_every_band_of_a_geotiff_is_read(tmp_path, dtype, planar, extras):
    values, expected = noise(1 + len(extras), dtype)
    write_as_gdal(tmp_path / "a.tif", values, planar, extrasamples=extras)
    torch.testing.assert_close(read_floats(tmp_path / "a.tif")[-len(expected) :], expected)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("bands", [2, 4, 6])
def test_other_numbers_of_bands_are_refused_by_name(tmp_path, dtype, bands):
    write_as_gdal(tmp_path / "a.tif", noise(bands, dtype)[0], extrasamples=[0] * (bands - 1))
    with pytest.raises(ImageError, match=rf"a\.tif: it has {bands} bands"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_band_after_rgb_is_neither_dropped_nor_taken_for_alpha(tmp_path, dtype):
    tifffile.imwrite(path := tmp_path / "a.tif", noise(4, dtype)[0], photometric="rgb", extrasamples=[0])
    with pytest.raises(ImageError, match=r"a\.tif: it has 4 bands"):
        read_image(path)
    with Image.open(path) as picture, pytest.raises(ValueError, match=r"a\.tif: it has 4 bands"):
        quantize(picture)


def test_signed_bytes_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[-3, 90]], "i1"))
    with pytest.raises(ImageError, match="int8 values"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("name", ["a.jp2", "a.j2k"])
@pytest.mark.parametrize("bits", [8, 12, 16])
@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_jpeg_2000_keeps_its_white_and_its_depth(tmp_path, name, bits, bands):
    values, expected = noise(bands, "u1" if bits == 8 else "u2", bits)
    content = jpeg2k_encode(values, codecformat=name[2:], bitspersample=bits, reversible=True, planar=False)
    (tmp_path / name).write_bytes(content)
    torch.testing.assert_close(read_floats(tmp_path / name)[-bands:], expected)


@pytest.mark.parametrize("loaded", [False, True])
def test_a_pil_image_of_deep_colour_jpeg_2000_is_refused(tmp_path, loaded):
    for name, dtype in ("deep.jp2", "u2"), ("plain.jp2", "u1"):
        (tmp_path / name).write_bytes(jpeg2k_encode(noise(3, dtype)[0], codecformat="jp2", reversible=True))
    with Image.open(tmp_path / "deep.jp2") as deep, Image.open(tmp_path / "plain.jp2") as plain:
        if loaded:
            deep.load(), plain.load()
        assert torch.equal(quantize(plain).image, read_image(tmp_path / "plain.jp2"))
        with pytest.raises(ValueError, match=r"deep\.jp2.*read_image"):
            quantize(deep)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_a_pil_image_of_a_white_is_zero_tiff_is_not_a_negative(tmp_path, dtype):
    white = 1 if dtype == "f4" else np.iinfo(dtype).max
    tifffile.imwrite(tmp_path / "a.tif", np.array([[0, white]], dtype), photometric="miniswhite")
    with Image.open(tmp_path / "a.tif") as picture:
        assert quantize(picture).image.flatten().tolist() == [255, 0]


def test_a_pil_image_of_a_twelve_bit_tiff_reaches_white(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", np.array([[0xFF, 0xF0, 0x00]], "u1"))  # 4095 and 0, packed
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["BitsPerSample"].overwrite(12)
        file.pages[0].tags["ImageWidth"].overwrite(2)
    assert read_image(path)[0].tolist() == [[255, 0]]
    with Image.open(path) as picture:
        assert quantize(picture).image.flatten().tolist() == [255, 0]
        assert segment(picture, 2).image.flatten().tolist() == [1, 0]
