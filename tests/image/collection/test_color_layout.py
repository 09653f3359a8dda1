import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.fft import dctn
from torch.testing import assert_close
from torch.utils.data import DataLoader
from torchvision.datasets import FakeData
from torchvision.transforms import v2

from torchgeosom import ColorLayout

KEPT = [(0, 0), (0, 1), (1, 0), (2, 0), (1, 1), (0, 2)]


def luma_dc(v):
    for limit, code in [(64, v // 4), (96, 16 + (v - 64) // 2), (160, v - 64), (192, 96 + (v - 160) // 2)]:
        if v < limit:
            return code // 2
    return (112 + (v - 192) // 4) // 2


def chroma_dc(v):
    codes = [0, (v - 64) // 4, 8 + (v - 96) // 2, v - 96, 48 + (v - 144) // 2, 56 + (v - 160) // 4]
    return next(
        (code for limit, code in zip([64, 96, 112, 144, 160, 192], codes, strict=True) if v < limit), 63
    )


def ac(f):
    a = abs(f := min(max(f, -256), 239))
    return (int(np.sign(f)) * (a if a < 64 else 32 + a // 2 if a < 128 else 64 + a // 4) + 132) // 8


def by_the_steps(image, quantized=True):
    for axis in 1, 2:
        image = image.repeat(8, axis) if image.shape[axis] < 8 else image
    red, green, blue = image.astype(float)
    luma = (0.299 * red + 0.587 * green + 0.114 * blue) / 256
    floor, half = (np.floor, 0.5) if quantized else (np.asarray, 0)
    y, x = (np.arange(side) * 8 // side for side in luma.shape)
    result = []
    for first, plane in [
        (True, 219 * luma + (16 + half)),
        (False, 224 * 0.564 * (blue / 256 - luma) + (128 + half)),
        (False, 224 * 0.713 * (red / 256 - luma) + (128 + half)),
    ]:
        cells = floor([[floor(plane)[y == i][:, x == j].mean() for j in range(8)] for i in range(8)])
        terms = [dctn(cells, norm="ortho")[place] for place in KEPT[: 6 if first else 3]]
        if quantized:
            dc, *waves = (math.floor(term + 0.499999) for term in terms)
            terms = [
                (luma_dc if first else chroma_dc)(dc // 8),
                *(ac(int(f / 2) if first else f) for f in waves),
            ]
        result += terms
    return result


@pytest.mark.parametrize(
    ("left", "right", "codes"),
    [
        ((0, 0, 0), (0, 0, 0), "2 16 16 16 16 16 32 16 16 32 16 16"),
        ((1, 1, 1), (1, 1, 1), "61 16 16 16 16 16 32 16 16 32 16 16"),
        ((1, 0, 0), (1, 0, 0), "12 16 16 16 16 16 6 16 16 63 16 16"),
        ((1, 0, 0), (0, 0, 1), "7 25 16 16 16 16 57 0 16 59 31 16"),
    ],
)
def test_the_reference_softwares_values(left, right, codes):
    image = torch.tensor([left, right]).T.repeat_interleave(32, 1)[:, None].expand(3, 64, 64).float()
    assert ColorLayout()(image).tolist() == list(map(int, codes.split()))


@given(st.integers(1, 40), st.integers(1, 40), st.booleans())
def test_follows_the_standards_steps(height, width, quantized):
    coarse = torch.rand(4, 3, 3, 3) * torch.rand(4, 3, 1, 1) ** 0.3
    images = (255 * torch.nn.functional.interpolate(coarse, (height, width), mode="bilinear")).byte()
    expected = torch.tensor([by_the_steps(image.numpy(), quantized) for image in images]).float()
    assert_close(ColorLayout(quantized)(images), expected, atol=1e-3, rtol=0)
    assert_close(ColorLayout(quantized)(images / 255), expected, atol=1e-3, rtol=0)


def test_a_large_image_and_the_other_channel_counts():
    image = (
        torch.nn.functional.interpolate(torch.rand(1, 3, 4, 4), (700, 500), mode="bilinear")[0]
        .mul(255)
        .byte()
    )
    layout = ColorLayout()
    assert layout(image).tolist() == by_the_steps(image.numpy())
    assert torch.equal(layout(image[:1]), layout(image[:1].expand(3, -1, -1)))
    assert torch.equal(layout(torch.cat([image, 0 * image[:1]])), layout(torch.ones(3, 8, 8)))
    with pytest.raises(TypeError, match="got Image"):
        layout(Image.new("RGB", (8, 8)))


def test_the_raw_coefficients_have_a_gradient():
    image = torch.rand(3, 8, 8, requires_grad=True)
    ColorLayout(quantized=False)(image)[0].backward()
    assert_close(image.grad[1], torch.full((8, 8), 219 * 0.587 * 255 / 256 / 8))


def test_in_a_pipeline_and_a_loader():
    pipeline = v2.Compose([v2.ToImage(), v2.Resize(20), ColorLayout()])
    descriptors, _ = next(iter(DataLoader(FakeData(6, (3, 30, 40), transform=pipeline), 6, num_workers=1)))
    picture, label = FakeData(6, (3, 30, 40))[0]
    descriptor, same = pipeline(picture, label)
    assert same is label
    assert torch.equal(descriptors[0], descriptor)
    assert descriptors.shape == (6, 12)
