from functools import partial

import pytest
import torch
from sklearn.datasets import make_moons

from torchgeosom import GHSOM, GTM, SOM, GeodesicSOM, MedianSOM, NeuralGas, load, save

pytestmark = pytest.mark.usefixtures("on_device")


@pytest.mark.parametrize("rows", [50, 500])
def test_a_stream_sorted_by_class_ends_near_a_fit_on_all_of_it(rows):
    x = (6 * torch.randn(10, 1, 5) + torch.randn(10, 500, 5)).flatten(0, 1)
    som = SOM((8, 8))
    for batch in x.split(rows):
        som.partial_fit(batch)
    assert som.quantization_error(x) < 1.5 * SOM((8, 8)).fit(x).quantization_error(x)


@pytest.mark.parametrize("half_life", [None, 400])
def test_a_drifting_stream_is_followed(half_life):
    batches = torch.randn(60, 200, 3) + 0.5 * torch.arange(60)[:, None, None]
    som = SOM((8, 8)).fit(batches[0])
    for batch in batches[1:]:
        som.partial_fit(batch, half_life=half_life)
    remembered = (batches if half_life is None else batches[-5:]).flatten(0, 1)
    for x in remembered, batches[-1]:
        assert som.quantization_error(x) < 2 * SOM((8, 8)).fit(remembered).quantization_error(x)
    assert len(som.reservoir) == 1024


def test_a_steady_stream_keeps_its_units_in_place_and_resumes_exactly(tmp_path):
    batches = torch.randn(20, 200, 3) * torch.tensor([3, 2, 1])
    som = SOM((5, 5)).fit(batches.flatten(0, 1))
    before = som.weight
    save(som.partial_fit(batches[0]), tmp_path / "som.pt")
    loaded = load(tmp_path / "som.pt").to(som.device)
    for batch in batches:
        assert torch.equal(som.partial_fit(batch).weight, loaded.partial_fit(batch).weight)
    assert (som.weight - before).norm(dim=1).max() < 0.7


def test_another_schedule_than_the_saved_one_is_not_resumed():
    x, som = torch.randn(200, 3), SOM((3, 3))
    som.load_state_dict(SOM((3, 3), epochs=30).fit(x, until=4).state_dict())
    with pytest.raises(ValueError, match="saved run has epochs=30"):
        som.resume(x)


@pytest.mark.parametrize("ordered", [False, True], ids=["shuffled", "sorted"])
@pytest.mark.parametrize("make", [GeodesicSOM, MedianSOM])
def test_twenty_batches_classify_as_one_fit_does_in_bounded_memory(make, ordered):
    x, y = map(torch.tensor, make_moons(20_000, noise=0.08, random_state=0))
    som, sizes = make(12), []
    for batch in (x[y.argsort()] if ordered else x).chunk(20):
        sizes.append(sum(buffer.numel() for buffer in som.partial_fit(batch).buffers()))
    streamed, whole = (
        (one.label_units(x, y).classify(x) == y).float().mean() for one in (som, make(12).fit(x))
    )
    assert streamed > whole - 0.02
    assert sizes[-1] < 1.02 * sizes[9]
    assert len(som.reservoir.unique(dim=0)) == 8192


def test_the_density_follows_a_stream_after_a_fit():
    here, there = torch.randn(1000, 2), torch.randn(1000, 2) + 20
    som = GeodesicSOM(4).fit(here).partial_fit(there)
    peak = torch.tensor(1 / (4 * torch.pi)).log()  # of two equal Gaussians
    assert (som.density.log_prob([[0.0, 0], [20, 20]]) - peak).abs().max() < 1
    assert som.partial_fit(there, half_life=20).weight.min() > 15


def test_a_gtm_keeps_its_density_when_a_stream_follows_its_fit():
    x = torch.randn(2000, 6)
    gtm = GTM((6, 6), epochs=20).fit(x)
    before = gtm.log_likelihood(x)
    assert gtm.partial_fit(x[:1]).log_likelihood(x) > before - 0.1


@pytest.mark.parametrize("make", [SOM, GeodesicSOM])
def test_the_unit_of_the_sample_weights_does_not_matter(make):
    x, errors = torch.randn(200, 4), []
    for weight in torch.ones(200), torch.ones(200) / 256:
        som = make(16).fit(x, sample_weight=weight).partial_fit(x + 9, sample_weight=weight)
        errors.append(som.quantization_error(x))
    assert errors[1] == pytest.approx(errors[0], rel=0.02)


def test_a_stream_may_lose_a_column():
    x = torch.randn(200, 4)
    som = SOM((3, 3), missing=True).partial_fit(x)
    assert (
        som.partial_fit((x + 9).index_fill(1, torch.tensor(1), torch.nan), half_life=2)
        .weight.isfinite()
        .all()
    )


@pytest.mark.parametrize(
    "make", [partial(NeuralGas, 36), partial(SOM, (6, 6)), partial(MedianSOM, (6, 6)), GHSOM]
)
@pytest.mark.parametrize("rows", [900, 1020])
def test_a_few_odd_rows_move_a_few_units(make, rows):
    x = torch.randn(rows, 4) + 8 * torch.eye(4)[torch.arange(rows) % 3]
    som = make().fit(x)
    before = som.predict(x)
    som.partial_fit(x[:30:3] + 5 * torch.eye(4)[3])
    assert (som.predict(x) != before).float().mean() < 0.2


def test_a_stream_with_gaps_is_saved_and_goes_on(tmp_path):
    x = torch.randn(200, 3)
    x[::4, 1] = torch.nan
    save(som := SOM(4, missing=True).partial_fit(x), tmp_path / "map.pt")
    assert torch.equal(
        load(tmp_path / "map.pt").to(x.device).partial_fit(x).weight, som.partial_fit(x).weight
    )
