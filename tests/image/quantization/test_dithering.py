import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import avg_pool2d

from helpers import ramp, soft_disc
from torchgeosom import quantize, read_image
from torchgeosom.image import sample_photograph
from torchgeosom.image.quantization.ordered import blue_noise

pytestmark = pytest.mark.usefixtures("on_device")

both_dithers = pytest.mark.parametrize("ordered", [False, True], ids=["diffused", "ordered"])


@pytest.fixture
def photo(device, on_device):
    return read_image(sample_photograph())[:, ::3, ::3].to(device)


def test_dithering_keeps_the_local_mean():
    image = ramp((0, 0, 0), (255, 255, 255))
    plain, half, full = (quantize(image, 4, dither=one).image for one in (0, 0.5, 1))
    low, high = int(plain.min()), int(plain.max())
    errors = [avg_pool2d((one.float() - image)[..., low:high], 16).abs().max() for one in (plain, half, full)]
    assert errors[0] > errors[1] > errors[2] < 3


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([0.5, 1.0]))
def test_dithering_is_floyd_and_steinbergs(height, width, strength):
    image = torch.randint(1, 255, (2, 1, height, width), dtype=torch.uint8)
    got = quantize(image, palette=["black", "white"], dither=strength).image
    for source, result in zip(image[:, 0].numpy(), got[:, 0], strict=True):
        wanted = np.pad(source.astype(float), ((0, 1), (1, 1)))
        for y, x in np.ndindex(height, width):
            chosen = 255 * (wanted[y, x + 1] > 127.5)
            assert result[y, x] == chosen
            wanted[y : y + 2, x : x + 3] += (
                (wanted[y, x + 1] - chosen) * strength / 16 * np.array([[0, 0, 7], [3, 5, 1]])
            )


@pytest.mark.parametrize("flat", [(255, 255, 255), (255, 0, 0), (0, 255, 0)])
def test_out_of_gamut_colours_accumulate_no_dither_error(flat):
    slope = ramp((60, 60, 60), (180, 180, 180), 64, 128)
    palette = ["#303030", "#606060", "#909090", "#c0c0c0", "#a05050"]
    result = quantize(torch.cat([ramp(flat, flat, 64, 128), slope], 2), palette=palette, dither=1).image
    assert avg_pool2d((result[..., 128:].float() - slope)[..., 8:], 8).abs().max() < 8


def test_an_uneven_palette_keeps_the_mean():
    flat = torch.full((1, 64, 64), 100, dtype=torch.uint8)
    result = quantize(flat, palette=["#000", "#111", "#222", "#333", "#fff"], dither=1).image
    assert result.float().mean().item() == pytest.approx(100, abs=3)


@both_dithers
@pytest.mark.parametrize("level", [6, 85, 128, 240])
def test_a_halftone_has_the_right_mean_everywhere(level, ordered):
    flat = torch.full((1, 192, 896), level, dtype=torch.uint8)
    result = quantize(flat, palette=["black", "white"], dither=1, ordered=ordered).image
    assert (avg_pool2d(result[:, 32:].float(), 32) - level).abs().max() < 2.5


@both_dithers
def test_dithering_lowers_the_blurred_error_of_a_photograph(photo, ordered):
    plain, dithered = (quantize(photo, 32, dither=one, ordered=ordered).image for one in (0, 1))
    errors = [avg_pool2d(one.float() - photo, 6).square().mean() for one in (plain, dithered)]
    assert errors[1] < (0.9 if ordered else 0.75) * errors[0]


@both_dithers
def test_flat_areas_gain_no_noise(photo, ordered):
    bars = torch.randint(256, (3, 1, 19), dtype=torch.uint8).repeat_interleave(9, 2).expand(-1, 60, -1)
    result = quantize(torch.cat([photo, bars], 1), 12, dither=1, ordered=ordered).indices[-60:]
    assert (result.view(60, 19, 9) == result[0, ::9, None]).all()


@both_dithers
def test_still_areas_of_an_animation_stay_still(photo, ordered):
    frames = photo.repeat(3, 1, 1, 1)
    frames[1, :, 5:15, 5:15] = frames[2, :, 9:19, 5:15] = 200
    indices = quantize(frames, 16, dither=1, ordered=ordered, shared=True).indices
    assert (indices[:, 19:] == indices[0, 19:]).all()
    assert (indices[1, 5:15, 5:15] != indices[0, 5:15, 5:15]).any()


def test_ordered_dithering_keeps_alpha_and_treats_a_batch_image_by_image(photo):
    disc = soft_disc()
    alpha = quantize(disc, 16, dither=1, ordered=True).image[3]
    assert not alpha[disc[3] == 0].any()
    assert (alpha[disc[3] == 255] == 255).all()
    together = quantize(torch.stack([~photo, photo]), 16, dither=1, ordered=True).image[1]
    assert torch.equal(together, quantize(photo, 16, dither=1, ordered=True).image)


@pytest.mark.parametrize("threshold", [16, 128, 240])
def test_the_thresholds_are_even_and_have_no_low_frequencies(threshold):
    dots = (blue_noise() < threshold).numpy().astype(float)
    assert dots.mean() == pytest.approx(threshold / 255, abs=1e-3)
    power = np.abs(np.fft.fft2(dots - dots.mean())) ** 2
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(64)] * 2))
    assert power[frequency < 0.1].mean() < 0.15 * power.mean()
