"""Grey areas stay neutral beside colour, whatever the palette and the dithering."""

import pytest
import torch
from torch.nn.functional import avg_pool2d

from helpers import ramp
from torchgeosom import ColorQuantizer, metrics, quantize, read_image
from torchgeosom.image import sample_photograph

pytestmark = pytest.mark.usefixtures("on_device")

every_dither = pytest.mark.parametrize(
    "dither",
    [{}, {"dither": 0.5}, {"dither": 1}, {"dither": 1, "ordered": True}],
    ids=["none", "half", "diffused", "ordered"],
)


@pytest.fixture
def photo(device, on_device):
    return read_image(sample_photograph())[:, ::4, ::4].to(device)


@pytest.fixture
def grey(photo):
    return photo[1:2].expand(3, -1, -1)


def is_grey(image):
    return bool((image[..., :3, :, :] == image[..., :1, :, :]).all())


@every_dither
@pytest.mark.parametrize("colors", [8, 16, 64, 256])
def test_a_grey_photograph_stays_grey_beside_a_colour_one(photo, grey, colors, dither):
    left, right = quantize(torch.cat([grey, photo], 2), colors, **dither).image.chunk(2, 2)
    assert is_grey(left)
    assert metrics.psnr(right, photo) > metrics.psnr(quantize(photo, colors // 4, **dither).image, photo) - 1


@pytest.mark.parametrize("method", ["batch", "geodesic", "growing"])
@pytest.mark.parametrize("alpha", [False, True])
def test_a_small_grey_ramp_stays_grey_beside_sepia(method, alpha):
    image = torch.cat([ramp((0, 0, 0), (255, 255, 255), 16), ramp((30, 15, 0), (255, 235, 200), 112)], 1)
    if alpha:
        image = torch.cat([image, torch.full_like(image[:1], 255)])
        image[3, -8:] = 0
    assert is_grey(quantize(image, 16, method, dither=1).image[:, :16])


@every_dither
@pytest.mark.parametrize("others", [["red"], ["red", "yellow", "blue", "green", "orange"]])
def test_a_grey_photograph_takes_no_colour_from_a_given_palette(grey, others, dither):
    assert is_grey(quantize(grey, palette=["black", "white", *others], **dither).image)
    assert is_grey(quantize(grey, 3 + len(others), pinned=others, **dither).image)


@pytest.mark.parametrize("ordered", [False, True])
def test_a_noisy_grey_dithers_to_black_and_white_with_the_right_mean(grey, ordered):
    noisy = (grey + torch.randint(-3, 4, grey.shape)).clamp(0, 255).byte()
    result = quantize(noisy, palette=["black", "white", "red"], dither=1, ordered=ordered).image
    assert is_grey(result)
    assert avg_pool2d(result.float() - noisy, 16).abs().mean() < 3


@every_dither
def test_the_nearly_grey_entries_of_a_given_palette_are_still_used(dither):
    greys = ramp((0, 0, 0), (255, 255, 255))
    palette = ["black", "#404044", "#808086", "#c0c0c4", "white"]
    assert quantize(greys, palette=[*palette, "red"], **dither).indices.unique().tolist() == [0, 1, 2, 3, 4]


def test_batches_and_the_quantizer_keep_greys_too(photo, grey):
    mixed = torch.cat([grey[:, :75], photo[:, 75:]], 1)
    batch = torch.stack([photo, photo.flip(0), mixed, grey, photo])
    each = quantize(batch, 16, dither=1).image
    assert torch.equal(each, torch.stack([quantize(one, 16, dither=1).image for one in batch]))
    assert is_grey(each[2, :, :75])
    assert is_grey(quantize(batch, 16, dither=1, shared=True).image[3])
    assert is_grey(ColorQuantizer(16).fit([photo, grey])(grey).image)


@pytest.mark.parametrize("ordered", [False, True])
def test_a_grey_ramp_has_no_red_on_a_three_colour_display(ordered):
    greys = ramp((0, 0, 0), (255, 255, 255), 64)
    assert is_grey(quantize(greys, palette=["black", "white", "red"], dither=1, ordered=ordered).image)
