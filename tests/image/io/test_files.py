import struct
import zlib

import numpy as np
import pytest
import tifffile
import torch
from imagecodecs import cms_profile, png_encode
from PIL import Image, ImageCms, ImageOps

from torchgeosom import metrics, read_image, write_image
from torchgeosom.image import ImageError, read_frames, write_labels


@pytest.fixture
def image(shaded_balls):
    return shaded_balls(size=40)[0][:, :30]


@pytest.fixture
def picture(image):
    return Image.fromarray(image.permute(1, 2, 0).numpy())


@pytest.mark.parametrize("name", ["a.png", "a.PNG", "a.tif", "a.webp", "new/folder/a.bmp"])
def test_round_trip(image, tmp_path, name):
    write_image(image, tmp_path / name)
    assert torch.equal(read_image(tmp_path / name), image)


def test_alpha_round_trip(image, tmp_path):
    write_image(rgba := torch.cat([image, image[:1]]), tmp_path / "a.png")
    assert torch.equal(read_image(tmp_path / "a.png"), rgba)


def test_a_rotated_photograph_is_read_upright(image, picture, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.png", exif=exif)
    assert torch.equal(read_image(tmp_path / "a.png"), image)


def test_cmyk(image, picture, tmp_path):
    picture.convert("CMYK").save(tmp_path / "a.jpg", quality=100)
    assert metrics.psnr(read_image(tmp_path / "a.jpg"), image) > 40


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_sixteen_bits_are_scaled_and_not_clipped(image, tmp_path, name):
    Image.fromarray(image[0].numpy().astype(np.uint16) * 257).save(tmp_path / name)
    assert torch.equal(read_image(tmp_path / name), image[:1].expand(3, -1, -1))


def test_sixteen_bits_with_a_transparent_value(tmp_path):
    Image.fromarray(np.array([[0, 30_000, 65_535]], np.uint16)).save(tmp_path / "a.png", transparency=65_535)
    assert read_image(tmp_path / "a.png")[2:, 0].tolist() == [[0, 117, 255], [255, 255, 0]]


def test_a_colour_profile_is_applied(image, picture, tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    picture.save(tmp_path / "a.png", icc_profile=swapped)
    assert metrics.psnr(read_image(tmp_path / "a.png"), image.flip(0)) > 45


def test_an_animation_is_refused(picture, tmp_path):
    picture.save(tmp_path / "a.gif", save_all=True, append_images=[picture.rotate(90)])
    with pytest.raises(ImageError, match="several frames"):
        read_image(tmp_path / "a.gif")


def test_nothing_is_overwritten_unasked(image, tmp_path):
    write_image(image, tmp_path / "a.png")
    with pytest.raises(FileExistsError):
        write_image(~image, tmp_path / "a.png")
    assert torch.equal(read_image(tmp_path / "a.png"), image)
    write_image(~image, tmp_path / "a.png", overwrite=True)
    assert torch.equal(read_image(tmp_path / "a.png"), ~image)


def test_a_failed_write_leaves_the_old_file_and_no_draft(image, tmp_path):
    (tmp_path / "a.jpg").write_text("old")
    with pytest.raises(ImageError, match="RGBA"):
        write_image(torch.cat([image, image[:1]]), tmp_path / "a.jpg", overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("count", [5, 1000])
@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.npy"])
def test_labels_are_saved_exactly(tmp_path, name, count):
    write_labels(labels := torch.randint(count, (20, 30)), path := tmp_path / name)
    np.testing.assert_array_equal(np.load(path) if name == "a.npy" else Image.open(path), labels)


def test_every_public_still_image_is_read(data):
    suffixes = {".png", ".jpg", ".tif", ".webp", ".bmp"}
    paths = [path for path in (data / "formats").rglob("*") if path.suffix in suffixes]
    assert paths
    assert {len(read_image(path)) for path in paths} == {3, 4}


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_undone_as_pillow_does(picture, tmp_path, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    for name in "a.png", "a.tif", "a.jpg":
        picture.save(tmp_path / name, exif=exif)
        expected = np.array(ImageOps.exif_transpose(Image.open(tmp_path / name)))
        np.testing.assert_array_equal(read_image(tmp_path / name).permute(1, 2, 0), expected)


def test_a_profile_of_another_colour_model_is_ignored(image, picture, tmp_path):
    picture.save(tmp_path / "a.png", icc_profile=cms_profile("gray", gamma=1.0))
    assert torch.equal(read_image(tmp_path / "a.png"), image)
    picture.save(tmp_path / "b.png", icc_profile=b"no profile")
    with pytest.raises(ImageError, match=r"b\.png"):
        read_image(tmp_path / "b.png")


def test_a_profile_is_applied_at_sixteen_bits(tmp_path):
    linear = np.array([[100, 110, 14_000]], np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", linear, iccprofile=cms_profile("gray", gamma=1.0))
    expected = [12.92 * 100 / 65535, 12.92 * 110 / 65535, 1.055 * (14_000 / 65535) ** (1 / 2.4) - 0.055]
    assert read_image(tmp_path / "a.tif", deep=True)[0, 0].tolist() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("store", "options"),
    [
        (lambda rgb: rgb.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}),
        (lambda rgb: rgb, {"photometric": "rgb", "tile": (16, 16), "compression": "lzw", "byteorder": ">"}),
        (lambda rgb: (rgb / 65535).astype("f4"), {"photometric": "rgb"}),
        (lambda rgb: np.dstack([~rgb, 0 * rgb[..., :1]]), {"photometric": "separated"}),
    ],
    ids=["planar", "tiled", "float", "cmyk"],
)
def test_a_deep_tiff_of_any_layout_is_the_same_picture(image, tmp_path, store, options):
    tifffile.imwrite(tmp_path / "a.tif", store(image.permute(1, 2, 0).numpy().astype("u2") * 257), **options)
    assert torch.equal(read_image(tmp_path / "a.tif"), image)


def test_white_is_zero_and_premultiplied_alpha(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[0, 65535]], "u2"), photometric="miniswhite")
    assert read_image(tmp_path / "a.tif")[0].tolist() == [[255, 0]]
    half = np.array([[[0, 6554, 32768, 32768]]], "u2")
    tifffile.imwrite(tmp_path / "b.tif", half, photometric="rgb", extrasamples=["assocalpha"])
    assert read_image(tmp_path / "b.tif").flatten().tolist() == [0, 51, 255, 128]


def test_a_sixteen_bit_colour_key_alone_is_transparent(tmp_path):
    row = np.array([[[0xFF00, 0, 0xFF00], [0, 0, 0], [0xFF01, 0, 0xFF00]]], "u2")
    content, key = bytes(png_encode(row)), b"tRNS" + row[0, 0].astype(">u2").tobytes()
    chunk = struct.pack(">I", 6) + key + struct.pack(">I", zlib.crc32(key))
    (tmp_path / "a.png").write_bytes(content[:33] + chunk + content[33:])
    assert read_image(tmp_path / "a.png")[3].tolist() == [[0, 255, 255]]


def test_pages_are_refused_and_a_thumbnail_is_skipped(image, tmp_path):
    pixels = image.permute(1, 2, 0).numpy()
    for name, kind in ("thumbnail.tif", 1), ("pages.tif", 0):
        with tifffile.TiffWriter(tmp_path / name) as file:
            file.write(pixels[::4, ::4], subfiletype=kind)
            file.write(pixels)
    assert torch.equal(read_image(tmp_path / "thumbnail.tif"), image)
    with pytest.raises(ImageError, match="2 full-size pages"):
        read_frames(tmp_path / "pages.tif")


@pytest.mark.parametrize("dtype", ["i2", "u4", "f4"])
def test_values_without_a_white_are_refused_by_name(tmp_path, dtype):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[3, 900]], dtype))
    with pytest.raises(ImageError, match=f"{np.dtype(dtype).name} values, from 3 to 900"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_deep_round_trip(tmp_path, name, channels):
    write_image(image := torch.randint(65536, (channels, 5, 7)) / 65535, tmp_path / name, deep=True)
    assert torch.equal(read_image(tmp_path / name, deep=True)[-channels:], image)


@pytest.mark.parametrize("image", [torch.full((3, 2, 2), 200.0), torch.ones(3, 2, 2, dtype=torch.int64)])
def test_values_that_would_be_written_white_are_refused(image, tmp_path):
    with pytest.raises((TypeError, ValueError), match="got"):
        write_image(image, tmp_path / "a.png")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("disposal", "expected"), [(0, [127, 0, 128, 255]), (1, [0, 0, 255, 128])])
def test_a_translucent_frame_is_blended_as_the_standard_says(tmp_path, disposal, expected):
    red, blue = Image.new("RGBA", (4, 4), (255, 0, 0, 255)), Image.new("RGBA", (4, 4), (0, 0, 255, 128))
    red.save(tmp_path / "a.png", save_all=True, append_images=[blue], blend=1, disposal=disposal)
    assert read_frames(tmp_path / "a.png").images[1, :, 0, 0].tolist() == expected
