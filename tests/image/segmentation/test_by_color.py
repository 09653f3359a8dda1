import kornia.color
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.cluster import KMeans
from torch.testing import assert_close

from torchgeosom import Callback, metrics, read_image, segment
from torchgeosom.image import histogram, rgb_to_luv

pytestmark = pytest.mark.usefixtures("on_device")

both_rules = pytest.mark.parametrize(
    "settings", [{}, {"mode": "online", "vertices": 30}], ids=["batch", "online"]
)


def largest_share(labels):
    return (labels.bincount().max() / labels.numel()).item()


def k_means(image, count):
    luv = rgb_to_luv(image.flatten(1).T).numpy()
    return torch.tensor(KMeans(count, n_init=10, random_state=0).fit_predict(luv)).view(image.shape[1:])


def random_image(seed, *shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("seed", range(4))
def test_shaded_objects_stay_whole_where_k_means_cuts_them(shaded_balls, seed):
    image, truth = shaded_balls(seed)
    ours, theirs = segment(image, 4, seed).indices, k_means(image, 4)
    assert min(largest_share(ours[truth == part]) for part in range(4)) > 0.99
    assert len({ours[truth == part].mode().values.item() for part in range(4)}) == 4
    assert largest_share(theirs[truth == 1]) < 0.8


@pytest.mark.parametrize(
    ("name", "box", "hues", "saturation"),
    [("kodim03", (70, 305, 80, 300), (52, 75), 0.6), ("kodim23", (100, 512, 400, 720), (-15, 15), 0.45)],
    ids=["yellow cap", "red parrot"],
)
def test_real_objects_stay_whole(data, name, box, hues, saturation):
    image = read_image(data / "photos" / f"{name}.png")
    region = slice(*box[:2]), slice(*box[2:])
    hue, purity, value = kornia.color.rgb_to_hsv(image[:, *region] / 255)
    hue = (hue.rad2deg() + 180) % 360 - 180
    inside = (hues[0] < hue) & (hue < hues[1]) & (purity > saturation) & (value > 0.2)
    assert largest_share(segment(image, 6).indices[region][inside]) > 0.99
    assert largest_share(k_means(image, 6)[region][inside]) < 0.8


@both_rules
def test_each_pixel_takes_its_geodesic_bmu(shaded_balls, settings):
    class Keep(Callback):
        def on_fit_end(self, progress):
            self.som, self.rows = progress.som, len(progress.data)

    image, keep = shaded_balls(size=60)[0], Keep()
    indices = segment(image.repeat(1, 2, 2), 7, callbacks=[keep], **settings).indices[:60, :60]
    pixels = image.flatten(1).T
    distances = keep.som.graph.log_distance(rgb_to_luv(pixels)[:, None], keep.som.weight)
    assert_close(distances.gather(1, indices.reshape(-1, 1))[:, 0], distances.amin(1), atol=5e-3, rtol=0)
    assert keep.rows == len(pixels.unique(dim=0))


@given(
    st.sampled_from([1, 3]),
    st.integers(1, 20),
    st.integers(1, 12),
    st.sampled_from([torch.uint8, torch.float16, torch.float32, torch.float64]),
    st.integers(0, 99),
)
def test_each_segment_is_painted_its_mean(channels, height, count, dtype, seed):
    image = random_image(seed, channels, height, 9)
    image = image if dtype == torch.uint8 else (image / 256 + 0.001).to(dtype)
    indices, palette, painted = segment(image, count, seed)
    assert (indices.dtype, palette.dtype, palette.shape) == (torch.int64, dtype, (count, channels))
    assert torch.equal(painted, palette[indices].permute(2, 0, 1))
    for label in indices.unique():
        tolerance = {torch.uint8: 0.5001, torch.float16: 1e-3}.get(dtype, 1e-6)
        mean = image[:, indices == label].double().mean(1)
        assert_close(palette[label].double(), mean, atol=tolerance, rtol=0)


def two_colours():
    image = torch.zeros(3, 40, 40, dtype=torch.uint8)
    image[0, :10] = 255
    return image


FEW_COLOURS = {
    "black": lambda: torch.zeros(3, 9, 9, dtype=torch.uint8),
    "flat": lambda: torch.tensor([200, 30, 90], dtype=torch.uint8)[:, None, None].expand(3, 20, 30),
    "1x1": lambda: random_image(0, 3, 1, 1),
    "two colours": two_colours,
    "two greys": lambda: two_colours()[:1],
}


@both_rules
@pytest.mark.parametrize("make", FEW_COLOURS.values(), ids=FEW_COLOURS)
def test_few_colours_come_back_exactly(make, settings):
    assert torch.equal(segment(make(), 8, **settings).image, make())


@given(st.integers(2, 24), st.integers(0, 99))
def test_no_colour_is_lost_while_there_are_segments_for_all(count, seed):
    colours = random_image(seed, 3, count)
    colours[:, 1] = colours[:, 0] ^ 1  # two that barely differ
    image = torch.cat([colours, colours[:, :1].expand(3, 50_000)], 1)[:, None]
    assert torch.equal(segment(image, count, seed).image, image)


@both_rules
def test_a_grey_ramp_is_cut_into_bands(settings):
    ramp = torch.arange(256, dtype=torch.uint8).expand(3, 4, 256)
    result = segment(ramp, 4, **settings)
    assert len(result.indices[0].unique_consecutive()) == 4
    assert (result.palette == result.palette[:, :1]).all()
    assert torch.equal(segment(ramp[:1], 4, **settings).indices, result.indices)


def test_many_segments_and_a_sheet_of_them(shaded_balls):
    image = shaded_balls()[0]
    assert len(segment(image, 300).indices.unique()) > 290
    assert segment(image, (3, 4)).palette.shape == (12, 3)


def test_a_batch_is_its_images_one_by_one():
    batch = random_image(0, 2, 3, 12, 12)
    for together, alone in zip(segment(batch, 3), segment(batch[1], 3), strict=True):
        assert torch.equal(together[1], alone)


def test_transparent_pixels_are_ignored_and_alpha_is_kept(shaded_balls):
    image = shaded_balls(size=50)[0]
    opaque = torch.cat([image, torch.full_like(image[:1], 255)])
    hidden = torch.cat([random_image(1, 3, 50, 50), torch.zeros_like(image[:1])])
    result = segment(both := torch.cat([opaque, hidden], 2), 4)
    assert torch.equal(result.image[3], both[3])
    assert torch.equal(result.image[:3, :, :50], segment(image, 4).image)
    assert not segment(hidden, 4).image[3].any()
    assert torch.equal(segment(both / 255 - 1e-7, 4).indices, result.indices)


@pytest.mark.parametrize("channels", [[0], [0, 1, 2], [0, 1, 2, 0]], ids=["grey", "rgb", "alpha"])
def test_table_and_sorted_histograms_agree(monkeypatch, shaded_balls, channels):
    image = shaded_balls()[0][channels]
    expected = segment(image)
    monkeypatch.setattr(histogram, "_SORTED_PIXELS", 0)
    assert_close(segment(image), expected, rtol=0, atol=0)


def test_keeps_to_its_inputs_device_and_precision(shaded_balls):
    image = shaded_balls(size=50)[0] / 255
    expected = segment(image)
    with torch.device("meta"), torch.autocast("cpu", dtype=torch.bfloat16):
        got = segment(image)
    assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("image", "error", "message"),
    [
        (torch.zeros(8, 8, 3), ValueError, r"got \(8, 8, 3\)"),
        (torch.zeros(3, 0, 8), ValueError, r"got \(3, 0, 8\)"),
        (torch.full((3, 2, 2), torch.nan), ValueError, "nan"),
        (torch.zeros(3, 2, 2, dtype=torch.complex64), TypeError, "got torch.complex64"),
        ("photo.png", TypeError, "got str"),
    ],
)
def test_bad_images_are_refused(image, error, message):
    with pytest.raises(error, match=message):
        segment(image)


def test_luv_of_srgb_red_is_the_published_value():
    assert_close(
        rgb_to_luv(torch.tensor([[1.0, 0, 0]]))[0], torch.tensor([53.24, 175.01, 37.76]), atol=0.05, rtol=0
    )


def test_psnr():
    black = torch.zeros(3, 700, 700, dtype=torch.uint8)
    assert metrics.psnr(black, black + 1).item() == pytest.approx(48.1308, abs=1e-3)  # 20 log10(255)
    assert metrics.psnr(black + 255, torch.full(black.shape, 0.99)).item() == pytest.approx(40, abs=1e-3)
    assert metrics.psnr(black, black) == torch.inf
    with pytest.raises(ValueError, match="one shape"):
        metrics.psnr(black, black[0])


@pytest.mark.parametrize(("low", "step"), [(900 / 65535, 100 / 65535), (0.5, 2e-4)])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_narrow_range_of_floats_is_segmented_at_its_own_depth(low, step, channels):
    truth = torch.arange(3).repeat_interleave(30).expand(60, -1)
    image = low + step * (truth + 0.08 * torch.randn(channels, 60, 90))
    assert metrics.ari(segment(image, 3).indices.flatten(), truth.flatten()) > 0.98
    image[:, 0, 0] = 1  # a hot pixel
    assert metrics.nmi(segment(image, 4).indices.flatten(), truth.flatten()) > 0.85


def test_a_pil_image_is_segmented_as_its_tensor(shaded_balls):
    image = shaded_balls(size=50)[0].cpu()
    assert_close(segment(Image.fromarray(image.permute(1, 2, 0).numpy()), 4), segment(image, 4))
