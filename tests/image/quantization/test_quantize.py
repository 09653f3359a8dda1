import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.color import deltaE_ciede2000, rgb2lab, rgb2luv, rgb2xyz
from torch.nn.functional import interpolate
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.datasets import FakeData
from torchvision.transforms import v2

from helpers import events, ramp, soft_disc
from torchgeosom import Callback, ColorQuantizer, TensorBoardLogger, metrics, quantize, read_image
from torchgeosom.image import histogram, read_palette, sample_photograph, write_palette
from torchgeosom.image.quantization import tally
from torchgeosom.transforms import Quantize

pytestmark = pytest.mark.usefixtures("on_device")

METHODS = ["batch", "geodesic", "median", "growing"]
XYZ_TO_CONES = np.array(
    [
        [0.81893301, 0.36186674, -0.12885971],
        [0.03298454, 0.92931187, 0.03614564],
        [0.0482003, 0.26436627, 0.63385171],
    ]
)
CONES_TO_OKLAB = np.array(
    [
        [0.21045426, 0.79361779, -0.00407205],
        [1.9779985, -2.42859221, 0.45059371],
        [0.02590404, 0.78277177, -0.80867577],
    ]
)


@pytest.fixture
def photo(device, on_device):
    return read_image(sample_photograph())[:, ::3, ::3].to(device)


def count(image):
    return image.flatten(1).unique(dim=1).shape[1]


def oklab(colors):
    """Ottosson's formulas, with our toe and our stretch of a and b."""
    cones = np.cbrt(rgb2xyz(colors) @ XYZ_TO_CONES.T + 0.01) - np.cbrt(0.01)
    return cones @ CONES_TO_OKLAB.T * [1, 1.2, 1.2] * 100 / (np.cbrt(1.01) - np.cbrt(0.01))


def rows(image):
    return image.flatten(1).T.numpy()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("space", "convert"), [("oklab", oklab), ("lab", rgb2lab), ("luv", rgb2luv), ("rgb", np.float64)]
)
def test_every_pixel_takes_its_nearest_entry(photo, method, space, convert):
    indices, palette, image = quantize(photo, 24, method, space)
    assert torch.equal(image, palette[indices].permute(2, 0, 1))
    assert len(indices.unique()) == len(palette) == 24
    table = torch.cdist(*(torch.tensor(convert(one)) for one in (rows(photo), palette.numpy())))
    assert (table.gather(1, indices.view(-1, 1))[:, 0] - table.amin(1)).max() < 0.02
    assert metrics.psnr(photo, image) > 22


@pytest.mark.parametrize("colors", [16, 256])
def test_beats_pillows_median_cut_refined_by_k_means(photo, colors):
    theirs = np.array(
        Image.fromarray(photo.permute(1, 2, 0).numpy()).quantize(colors, kmeans=1).convert("RGB")
    )
    theirs = torch.tensor(theirs).permute(2, 0, 1)
    assert metrics.psnr(photo, quantize(photo, colors, space="rgb").image) > metrics.psnr(photo, theirs)
    ours, theirs = (
        deltaE_ciede2000(rgb2lab(rows(photo)), rgb2lab(rows(one))).mean()
        for one in (quantize(photo, colors, space="lab").image, theirs)
    )
    assert ours < 0.95 * theirs


def test_rgb_passes_the_published_figures(data):
    for name, published in ("mandrill", [25.5, 28, 30, 31.5, 33]), ("peppers", [27, 28.5, 30.5, 32, 33]):
        image = interpolate(
            read_image(data / f"classic/{name}.png")[None], 128, mode="bicubic", antialias=True
        )
        for colors, figure in zip([16, 32, 64, 128, 256], published, strict=True):
            assert metrics.psnr(image, quantize(image, colors, space="rgb").image) > figure


def test_rgb_passes_the_published_figures_at_full_size(data):
    best = {
        "mandrill": 20.75,
        "peppers": 22.75,
        "flowers": 24.82,
        "sailboat": 25.39,
        "pens": 24.74,
        "yacht": 24.35,
    }
    for name, figure in best.items():
        image = read_image(data / f"classic/{name}.png")
        colors = 6 if name in ("mandrill", "peppers") else 16
        assert metrics.psnr(image, quantize(image, colors, space="rgb").image) > figure, name


def test_the_palette_is_ordered_along_the_map(photo):
    greys = quantize(ramp((0, 0, 0), (255, 255, 255)), 32).palette[:, 0].int().diff()
    assert (greys > 0).all() or (greys < 0).all()
    lab = torch.tensor(rgb2lab(quantize(photo, 64).palette.numpy()))
    assert lab.diff(dim=0).norm(dim=1).mean() < 0.4 * torch.pdist(lab).mean()


@pytest.mark.parametrize("space", ["oklab", "lab", "luv", "rgb"])
def test_the_remap_is_exact(space):
    white = torch.full((3, 2, 2), 255, dtype=torch.uint8)
    assert (quantize(white, palette=[[252], [253], [255]], space=space).image == 255).all()
    crowd = torch.cartesian_prod(*[torch.tensor([0, 1, 2, 253, 254, 255], dtype=torch.uint8)] * 3)
    assert quantize(crowd.T[:, None], palette=crowd, space=space).indices[0].tolist() == list(range(216))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("colors", [2, 3, 32])
@pytest.mark.parametrize("dither", [0, 1])
def test_transparent_and_opaque_pixels_keep_their_alpha(method, colors, dither):
    image = soft_disc()
    alpha = quantize(image, colors, method, dither=dither).image[3]
    assert not alpha[image[3] == 0].any()
    assert (alpha[image[3] == 255] == 255).all()
    assert colors < 32 or (alpha.float() - image[3]).abs().mean() < 14


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dither", [0, 1])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.float64])
def test_a_sprite_is_kept_bit_for_bit(channels, dither, dtype):
    colors = torch.randint(256, (channels, 16), dtype=torch.uint8)
    colors[-1, :2] = 0
    sprite = colors[:, torch.randint(16, (20, 30))]
    sprite = sprite if dtype == torch.uint8 else sprite.to(dtype) / 255
    result = quantize(sprite, dither=dither)
    assert torch.equal(result.image, sprite)
    assert result.palette.shape == (256, channels)


@pytest.mark.parametrize("method", METHODS)
def test_a_pinned_colour_survives(method):
    image = ramp((255, 0, 0), (200, 30, 30))
    for pinned in ["red"], [[255, 0, 0]], torch.tensor([[1.0, 0, 0]]):
        result = quantize(image, 4, method, pinned=pinned)
        assert result.palette[0].tolist() == result.image[:, 0, 0].tolist() == [255, 0, 0]
        assert count(result.image) == 4
    assert quantize(image, 2, method, pinned=["red", "blue"]).palette.tolist() == [[255, 0, 0], [0, 0, 255]]


@pytest.mark.parametrize("space", ["oklab", "lab", "luv"])
def test_a_small_blue_patch_survives(space):
    image = ramp((60, 35, 15), (190, 130, 80), 128, 128)
    image[:, 60:64, 60:64] = torch.tensor([20, 40, 230])[:, None, None]
    assert quantize(image, 8 if space == "oklab" else 6, space=space).image[2, 61, 61] > 200


@pytest.mark.parametrize("method", METHODS)
def test_flat_grey_and_single_pixels(method, photo):
    for image in photo[:, :1, :1], photo[:, :1, :1].expand(3, 9, 9):
        assert torch.equal(quantize(image, 8, method, dither=1).image, image)
    for grey in photo[:1], photo[:1].expand(3, -1, -1):
        result = quantize(grey, 8, method).image
        assert (result == result[:1]).all()
        assert metrics.psnr(result, grey) > 27
    assert count(quantize(photo, 1, method).image) == 1


def test_the_bytes_do_not_depend_on_the_threads():
    image, usual, results = read_image(sample_photograph()), torch.get_num_threads(), []
    try:
        for threads in 1, 2, 3:
            torch.set_num_threads(threads)
            results.append(torch.stack([quantize(image, 256).image, quantize(image, 20, dither=1).image]))
    finally:
        torch.set_num_threads(usual)
    assert all(torch.equal(results[0], other) for other in results[1:])


def test_a_batch_gets_a_palette_each_or_one_for_all(photo):
    batch = torch.stack([photo, photo.flip(0), photo // 64 * 64, 0 * photo])
    each, shared = quantize(batch, 12, dither=0.5), quantize(batch, 12, shared=True)
    assert torch.equal(each.image, torch.stack([quantize(one, 12, dither=0.5).image for one in batch]))
    assert shared.palette.shape == (4, 12, 3)
    assert count(shared.image.transpose(0, 1)) == 12
    assert torch.equal(shared.image, ColorQuantizer(12).fit(batch)(batch).image)


@pytest.mark.parametrize("target", [5, 24, 33])
def test_a_psnr_target_picks_the_fewest_colours(photo, target):
    result = quantize(photo, psnr=target)
    assert metrics.psnr(photo, result.image) >= target
    assert (
        len(result.palette) == 1
        or metrics.psnr(photo, quantize(photo, len(result.palette) - 1).image) < target
    )
    assert len(quantize(photo, 9, psnr=90).palette) == 9


def test_psnr_target_is_met_with_callbacks_and_no_seed(photo, monkeypatch):
    def palette(callbacks):
        seeds = iter(range(99))
        monkeypatch.setattr("secrets.randbits", lambda bits: next(seeds))
        return quantize(photo, 4, "growing", psnr=16, seed=None, callbacks=callbacks).palette

    assert torch.equal(palette([Callback()]), palette([]))


def test_the_table_histogram_gives_the_same_result(monkeypatch):
    image = read_image(sample_photograph())
    plain = quantize(image, 32)
    monkeypatch.setattr(histogram, "_SORTED_PIXELS", 0)
    monkeypatch.setattr(tally, "_LARGE_PIXELS", 0)
    assert torch.equal(quantize(image, palette=plain.palette).indices, plain.indices)
    assert metrics.psnr(image, quantize(image, 32).image) > metrics.psnr(image, plain.image) - 0.5


def test_the_quantizer_keeps_one_palette_for_images_of_any_size():
    red, blue = ramp((40, 0, 0), (255, 0, 0), 9, 200), ramp((0, 0, 40), (0, 0, 255), 30, 70)
    quantizer = ColorQuantizer(16, space="rgb").fit([red, (blue[None], "a label")])
    fresh = ColorQuantizer(space="rgb")
    fresh.load_state_dict(quantizer.state_dict())
    for image in red, blue / 255:
        result = copy.deepcopy(fresh).half()(image)
        assert torch.equal(result.image, quantize(image, palette=quantizer.palette, space="rgb").image)
        assert metrics.psnr(image, result.image) > 32
    with pytest.raises(RuntimeError, match="not fitted"):
        ColorQuantizer()(red)


def test_work_stays_on_the_images_device_and_autocast_changes_nothing():
    image = soft_disc()
    for method in METHODS:
        expected = quantize(image, 9, method, dither=1, pinned=["red"]).image
        with torch.device("meta"), torch.autocast("cpu", dtype=torch.bfloat16):
            got = quantize(image, 9, method, dither=1, pinned=["red"])
        assert torch.equal(got.image, expected)
        assert not any(field.is_inference() for field in got)


@pytest.mark.parametrize("method", METHODS)
def test_a_run_is_logged(photo, method, tmp_path):
    result = quantize(photo, 8, method, callbacks=[TensorBoardLogger(tmp_path)])
    assert events(tmp_path).Scalars("quality/psnr")[-1].value == pytest.approx(
        metrics.psnr(photo, result.image).item()
    )
    assert metrics.psnr(result.image, quantize(photo, 8, method).image) > 40


def test_the_transform_in_a_loaders_worker():
    pipeline = v2.Compose([v2.ToImage(), Quantize(5)])
    with torch.device("cpu"):
        images, _ = next(iter(DataLoader(FakeData(4, (3, 12, 12), transform=pipeline), 4, num_workers=1)))
    assert [count(image) for image in images] == [5] * 4


def test_the_transform_knows_each_kind_of_input():
    mask, picture = tv_tensors.Mask(torch.randint(9, (8, 8))), FakeData(1, (3, 8, 8))[0][0]
    video, same, picture = Quantize(3)(tv_tensors.Video(torch.rand(4, 3, 8, 8)), mask, picture)
    assert same is mask
    assert isinstance(video, tv_tensors.Video)
    assert count(video.transpose(0, 1)) == len(picture.getcolors()) == 3


@pytest.mark.parametrize("name", ["p.hex", "p.JSON", "p.gpl"])
@pytest.mark.parametrize("channels", [3, 4])
def test_palette_files(name, channels, tmp_path):
    write_palette(palette := torch.randint(256, (7, channels), dtype=torch.uint8), path := tmp_path / name)
    assert torch.equal(read_palette(path)[:, :channels], palette.cpu())
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert torch.equal(read_palette(path)[:, :channels], palette.cpu())


@pytest.mark.parametrize(
    "settings",
    [
        {"colors": 0},
        {"method": "octree"},
        {"space": "hsv"},
        {"dither": 2},
        {"colors": 1, "pinned": ["red", "blue"]},
        {"pinned": ["reddish"]},
        {"palette": [[300, 0, 0]]},
        {"palette": [[9.0, 0, 0]]},
    ],
    ids=str,
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match="got"):
        quantize(torch.rand(3, 4, 4), **settings)


def test_a_thin_opaque_edge_gets_entries_of_its_own():
    image = torch.rand(3, 32, 1).expand(3, 32, 32)
    image = torch.cat([image, torch.linspace(0, 1, 32).expand(1, 32, 32)])
    assert metrics.psnr(quantize(image).image[..., -1], image[..., -1]) > 27


def test_alpha_counts_in_a_white_image_and_under_an_opaque_palette():
    disc = soft_disc()
    disc[:3] = 255
    assert (quantize(disc, psnr=40).image[3].float() - disc[3]).abs().max() < 24
    assert not quantize(disc, palette=["white", "black"]).image[3][disc[3] == 0].any()
    assert quantize(disc[:3], 4, pinned=["#00000000"]).image.eq(255).all()


def test_a_smooth_area_gets_more_entries_than_a_textured_one_of_equal_colours():
    smooth, other = ramp((0, 90, 200), (0, 250, 200), 64, 256), ramp((200, 90, 0), (200, 250, 0), 64, 256)
    textured = other.flatten(1)[:, torch.randperm(64 * 256)].view_as(other)
    plain, masked = (quantize(torch.cat([smooth, one], 1), 24).image[:, :64] for one in (other, textured))
    assert count(masked) >= count(plain) + 2


@given(
    st.sampled_from(["oklab", "lab", "rgb"]), st.integers(2, 256), st.sampled_from([3, 4]), st.integers(7, 12)
)
def test_entries_are_distinct_and_used(space, colors, channels, spread):
    image = (244 + torch.randint(spread, (channels, 40, 40))).byte()  # so close that rounding merges entries
    result = quantize(image, colors, space=space)
    assert len(result.indices.unique()) == len(result.palette.unique(dim=0)) == colors


@pytest.mark.parametrize("space", ["oklab", "lab", "luv"])
@pytest.mark.parametrize("colors", [32, 64, 200])
def test_greys_stay_grey_beside_colours(space, colors):
    greys = ramp((0, 0, 0), (255, 255, 255), 32, 256)
    image = torch.cat([greys, ramp((200, 30, 0), (255, 200, 0), 32, 256)], 1)
    result = quantize(image, colors, space=space).image[:, :32]
    assert (result == result[:1]).all()


@pytest.mark.parametrize("background", [(0, 0, 0, 0), (255, 255, 255, 255)])
def test_an_empty_canvas_does_not_dilute_the_psnr_goal(photo, background):
    canvas = torch.tensor(background).byte().view(4, 1, 1).repeat(1, 900, 900)
    height, width = photo.shape[1:]
    canvas[:3, :height, :width], canvas[3, :height, :width] = photo, 255
    assert 30 <= metrics.psnr(photo, quantize(canvas, psnr=30).image[:3, :height, :width]) < 31


def test_a_pil_image_is_quantized_as_its_tensor(photo):
    picture = Image.fromarray(photo.permute(1, 2, 0).cpu().numpy())
    assert torch.equal(quantize(picture, 9).image, quantize(photo.cpu(), 9).image)
    assert quantize(picture.convert("LA"), 9).image.shape == (2, *photo.shape[1:])
    assert count(ColorQuantizer(5).fit(picture)(picture).image) == 5


def test_a_loaded_quantizer_keeps_its_space(photo):
    saved, fresh = ColorQuantizer(16, space="lab").fit(photo), ColorQuantizer()
    fresh.load_state_dict(saved.state_dict())
    assert torch.equal(fresh(photo).image, saved(photo).image)


@pytest.mark.parametrize(("levels", "used"), [(15, 15), (16, 16), (17, 15)])
def test_an_entry_is_spared_unless_that_would_cost_an_exact_palette(levels, used):
    image = (10 * torch.arange(levels, dtype=torch.uint8)).expand(1, 4, -1)
    assert count(quantize(image, 16, spare_entry=True).image) == used
