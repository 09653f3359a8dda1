import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.measure import label
from torch.nn.functional import interpolate, one_hot
from torch.testing import assert_close

from helpers import events
from torchgeosom import TensorBoardLogger, metrics, read_image, segment
from torchgeosom.image import outline, region_hierarchy, sample_photograph, superpixels
from torchgeosom.image.segmentation.connectivity import connected

pytestmark = pytest.mark.usefixtures("on_device")


@pytest.fixture
def photo(device, on_device):
    return read_image(sample_photograph())[:, ::4, ::4].to(device)


def pieces(labels):
    return label(labels.cpu().numpy(), background=-1, connectivity=1).max()


def disc(height, width):
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    return (y - 0.45 * height).hypot(x - 0.55 * width) < 0.3 * height


@given(st.integers(1, 3), st.integers(1, 12), st.integers(1, 12), st.integers(0, 6))
def test_connected_regions_are_scikit_images(sets, height, width, least):
    labels = torch.randint(3, (sets, height, width), dtype=torch.int32)
    found, count = connected(labels, least)
    assert sum(map(pieces, found)) == count == len(found.unique())
    assert found.flatten().bincount().min() >= min(least, height * width)
    if least <= 1:
        expected = label(labels[0].cpu().numpy(), background=-1, connectivity=1) - 1
        np.testing.assert_array_equal(found[0].cpu(), expected)


@given(st.integers(1, 4), st.integers(1, 30), st.integers(1, 30), st.integers(1, 40), st.booleans())
def test_a_count_gives_exactly_that_many_connected_regions(channels, height, width, count, floats):
    image = torch.randint(1, 256, (channels, height, width), dtype=torch.uint8)
    image = image / 256 if floats else image
    indices, palette, painted = segment(image, count, by="region")
    assert pieces(indices) == len(indices.unique()) == min(count, height * width)
    assert (indices.dtype, palette.dtype, palette.shape) == (torch.int64, image.dtype, (count, channels))
    colors, weight = (3 if channels > 2 else 1), image[-1].double() ** (1 - channels % 2)
    mean = (image[:colors] * weight)[:, indices == 0].sum(1) / weight[indices == 0].sum()
    assert_close(painted[:colors, 0, 0].double(), mean, atol=1e-6 if floats else 0.5001, rtol=0)
    assert torch.equal(painted[colors:], image[colors:])


def test_shaded_objects_are_found_whole_without_a_count(shaded_balls):
    image, truth = shaded_balls()
    assert metrics.covering(segment(image, by="region").indices, truth) > 0.9


@pytest.mark.parametrize("shape", [(3, 1, 1), (1, 1, 300), (3, 300, 1), (1, 90, 120), (3, 450, 450)])
@pytest.mark.parametrize("level", [0, 130])
def test_a_flat_image_is_one_region(shape, level):
    flat = torch.full(shape, level, dtype=torch.uint8)
    result = segment(flat, by="region")
    assert len(result.palette) == 1
    assert torch.equal(result.image, flat)


def test_one_row_is_cut_at_its_steps():
    truth = torch.arange(3).repeat_interleave(170)[None]
    assert torch.equal(segment(truth[None] / 2, by="region").indices, truth)


def test_texture_parts_regions_of_one_mean_colour():
    inside = disc(160, 200)
    image = (0.5 + 0.1 * torch.randn(1, 160, 200) * inside).clamp(0, 1)
    assert metrics.covering(segment(image, 2, by="region").indices, inside) > 0.9


def test_borders_follow_the_edges_at_full_resolution():
    inside = disc(1100, 1500)
    image = (60 + 120 * inside + torch.randint(8, (3, 1100, 1500))).byte()
    hierarchy = region_hierarchy(image)
    assert (hierarchy.cut().indices != inside).sum() < 300  # of a border of 2,000 pixels
    assert pieces(hierarchy.cut(200).indices) == 200


def test_a_narrow_range_and_transparency_both_part_regions():
    inside = disc(90, 120)
    deep = (900 + 100 * inside + 5 * torch.randn(1, 90, 120)) / 65535
    cut_out = torch.cat([torch.rand(3, 90, 120) * ~inside, inside[None]])
    for image in deep, cut_out:
        assert metrics.covering(segment(image, by="region").indices, inside) > 0.95


def test_cuts_are_nested_and_equal_to_segment(photo):
    hierarchy = region_hierarchy(photo)
    coarse, fine = (hierarchy.cut(count).indices for count in (5, 30))
    assert len((5 * fine + coarse).unique()) == 30
    assert_close(hierarchy.cut(), segment(photo, by="region"), rtol=0, atol=0)
    assert torch.equal(hierarchy.cut(30).indices, segment(photo, 30, by="region").indices)
    with pytest.raises(ValueError, match="superpixels, got 5000"):
        hierarchy.cut(5000)
    assert pieces(segment(photo, 5000, by="region").indices) == 5000


@pytest.mark.parametrize("count", [None, 7])
@pytest.mark.parametrize("budget", [2**17, 2**20], ids=["chunks", "together"])
def test_a_batch_is_its_images_one_by_one(photo, count, budget, monkeypatch):
    batch = torch.stack([photo, 0 * photo, photo.flip(0, 2)])
    alone = [segment(image, count, by="region") for image in batch]
    monkeypatch.setattr("torchgeosom.ops.runtime.chunk_budget", lambda device: budget)
    together = segment(batch, count, by="region")
    assert torch.equal(together.image, torch.stack([one.image for one in alone]))
    assert together.palette.shape == (3, max(len(one.palette) for one in alone), 3)


def test_features_decide_where_the_image_does_not():
    inside, image = disc(120, 160), 0.4 + 0.2 * torch.rand(3, 120, 160)
    features = interpolate(one_hot(inside.long()).permute(2, 0, 1)[None].float(), (15, 20), mode="area")[0]
    plain, guided = (
        segment(image, 2, by="region", features=one).indices for one in (None, 50 * features + 7)
    )
    assert metrics.covering(plain, inside) < 0.7 < 0.9 < metrics.covering(guided, inside)


def test_superpixels_are_connected_and_keep_to_edges(shaded_balls):
    image, truth = shaded_balls()
    labels = superpixels(torch.stack([image.flip(1), image]), 200)[1]
    assert 150 < pieces(labels) == labels.max() + 1 < 300
    purest = one_hot(truth.flatten()).T.float() @ one_hot(labels.flatten()).float()
    assert purest.amax(0).sum() / truth.numel() > 0.99


def test_keeps_to_its_inputs_device_and_precision(photo):
    expected = segment(photo, by="region")
    with torch.device("meta"), torch.autocast("cpu", dtype=torch.bfloat16):
        got = segment(photo, by="region")
    assert_close(got, expected, rtol=0, atol=0)
    assert not any(field.is_inference() for field in got)


@pytest.mark.parametrize("by", ["color", "region"])
def test_the_scores_are_logged_when_the_truth_is_given(shaded_balls, tmp_path, by):
    image, truth = shaded_balls(size=60)
    result = segment(image, 3, by=by, callbacks=[TensorBoardLogger(tmp_path, labels=truth)])
    assert torch.equal(result.indices, segment(image, 3, by=by).indices)
    for score in metrics.covering, metrics.rand_index, metrics.variation_of_information:
        logged = events(tmp_path).Scalars(f"quality/{score.__name__}")[-1].value
        assert logged == pytest.approx(score(result.indices, truth).item())


def test_outlines_mark_the_borders_and_nothing_else():
    labels = torch.arange(2).repeat_interleave(4).expand(3, -1)
    assert outline(torch.full((1, 3, 8), 9).byte(), labels)[0].tolist() == [[9, 9, 9, 0, 255, 0, 9, 9]] * 3


@pytest.mark.parametrize(
    "settings",
    [
        {"by": "object"},
        {"features": torch.ones(2, 3, 3)},
        {"by": "region", "beta": 1},
        {"by": "region", "segments": (2, 2)},
        {"by": "region", "segments": 10**6},
        {"by": "region", "features": torch.ones(3, 3)},
        {"by": "region", "features": torch.full((2, 3, 3), torch.nan)},
    ],
    ids=lambda settings: " ".join(settings),
)
def test_bad_settings_are_refused(settings):
    with pytest.raises((ValueError, TypeError), match="got"):
        segment(torch.rand(3, 8, 8), **settings)


def test_the_berkeley_scores(data):
    from benchmarks.regions import bsds, scores

    table = [scores(segment(image, by="region").indices, truth) for image, truth in bsds(data, "val")]
    covering, rand, variation = np.mean(table, 0)
    assert covering > 0.59
    assert rand > 0.805
    assert variation < 1.7


@pytest.mark.parametrize(("side", "square", "count"), [(64, 1, 2), (150, 3, 400)])
def test_a_checkerboard_is_cut_at_any_count(side, square, count):
    steps = torch.arange(side) // square
    board = ((steps[:, None] + steps) % 2)[None].float()
    assert pieces(segment(torch.stack([board, 0 * board]), count, by="region").indices[0]) == count


def test_a_long_row_of_noise_is_cut_at_any_count():
    assert pieces(segment(torch.rand(3, 1, 170_000), 5, by="region").indices) == 5
