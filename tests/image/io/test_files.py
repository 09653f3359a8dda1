import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from torchgeosom import metrics, read_image, write_image
from torchgeosom.image import ImageError, write_labels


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
