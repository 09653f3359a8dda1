"""How a layer keeps its units in use, and what it does with a codebook that it was given."""

import copy

import pytest
import torch
from torch.testing import assert_close

from torchgeosom import SOM, SOMLayer

pytestmark = pytest.mark.usefixtures("on_device")


def feed(layer, draw, steps):
    for _ in range(steps):
        layer(draw())
    return layer


def roughness(layer):
    """The mean distance between adjacent units, as a share of that between any two."""
    return layer.links()[1].mean() / torch.cdist(layer.weight, layer.weight).mean()


def test_after_a_shift_the_units_are_in_use_and_in_order():
    spread = 0.7 ** torch.arange(8)
    layer = feed(SOMLayer((16, 16), 8), lambda: torch.randn(256, 8) * spread, 205)
    error = layer.quantization_error(torch.randn(4000, 8) * spread)
    feed(layer, lambda: (torch.randn(256, 8) + 2) * spread, 50)
    x = (torch.randn(4000, 8) + 2) * spread
    assert layer.usage(layer.predict(x)) > 0.95
    assert layer.quantization_error(x) < 1.1 * error
    assert roughness(layer) < 0.6  # A shuffled codebook has 1.


@pytest.mark.parametrize("learnable", [False, True])
def test_an_idle_unit_moves_to_the_worst_row_near_it_on_the_lattice(learnable):
    units = torch.tensor([[-99.0], [0], [10], [20], [30]])
    layer = SOMLayer(5, 1, init=units, sigma=0, decay=0.9, learnable=learnable)
    x = torch.tensor([[-2.0], [1], [1], [10], [20], [27], [33]]).repeat(3, 1)
    feed(layer, lambda: x, 15)
    assert layer.weight[0] == -99
    assert layer.usage() == 0.8
    feed(layer, lambda: x, 2)
    assert layer.weight[0].item() == pytest.approx(-2, abs=0.05)  # The worse rows at 27 and 33 are far away.


def test_one_outlier_moves_no_distant_unit():
    layer = feed(SOMLayer((6, 6), 2), lambda: torch.rand(200, 2), 60)
    before = layer.weight.clone()
    layer(torch.cat([torch.rand(200, 2), torch.full((1, 2), 100.0)]))
    assert (layer.weight - before).norm(dim=1).median() < 0.05


def test_tight_groups_far_apart_are_searched_exactly():
    x = torch.randn(600, 4) + 1e5 * (torch.arange(600) % 2)[:, None]
    layer = SOMLayer((4, 4), 4, init=x[:16])
    expected = (x[:, None].double() - x[:16].double()).norm(dim=2).argmin(1)
    assert torch.equal(layer(x).index, expected)


def test_the_units_are_renumbered_once_even_if_the_run_is_resumed():
    layer = feed(SOMLayer((8, 8), 2, sigma=0), lambda: torch.rand(64, 2), 199)
    layer.weight.copy_(layer.weight[torch.randperm(64)])
    resumed = SOMLayer((8, 8), 2, sigma=0)
    resumed.load_state_dict(layer.state_dict())
    for step, x in enumerate(torch.rand(3, 64, 2)):
        assert (roughness(layer) < 0.4) == (step == 2)
        assert torch.equal(layer(x).index, resumed(x).index)


@pytest.mark.parametrize("learnable", [False, True])
@pytest.mark.parametrize("way", ["init", "copied", "loaded", "saved"])
def test_the_first_batch_leaves_a_given_codebook_alone(way, learnable):
    codes = 5 + torch.randn(12, 3)
    layer = SOMLayer((3, 4), 3, learnable=learnable, init=codes if way == "init" else None)
    if way == "copied":
        layer.weight.data.copy_(codes)
    elif way == "loaded":
        layer.load_state_dict({"weight": codes}, strict=False)
    elif way == "saved":
        layer.load_state_dict(SOMLayer((3, 4), 3, init=codes, seed=None).state_dict())
    x = torch.randn(100, 3)
    assert torch.equal(layer(x).index, torch.cdist(x, codes).argmin(1))
    assert torch.equal(layer.weight, codes)


def test_an_untrained_layer_of_another_seed_is_still_placed_by_its_first_batch():
    layer = SOMLayer((3, 4), 3)
    layer.load_state_dict(SOMLayer((3, 4), 3, seed=None).state_dict())
    assert layer(100 + torch.randn(50, 3)).loss < 1


def test_a_given_codebook_is_refined_and_keeps_its_numbering():
    centres = 10 * torch.randn(16, 4)
    layer = SOMLayer((4, 4), 4, init=centres + 0.5 * torch.randn(16, 4))
    feed(layer, lambda: centres.repeat(4, 1) + 0.1 * torch.randn(64, 4), 205)
    assert_close(layer.weight, centres, rtol=0, atol=0.1)


def test_a_frozen_codebook_never_changes():
    for layer in (
        SOMLayer((3, 4), 3, learnable=True).requires_grad_(False),
        SOMLayer((3, 4), 3, init=torch.randn(12, 3), decay=1),
    ):
        before = copy.deepcopy(layer.weight)
        feed(layer, lambda: 9 + torch.randn(30, 3), 40)
        assert torch.equal(layer.weight, before)


def test_a_fitted_map_gives_its_units_on_the_scale_of_its_rows():
    x = 50 + 20 * torch.randn(300, 3)
    som = SOM((3, 4), standardize=True, epochs=2).fit(x)
    layer = SOMLayer((3, 4), 3, init=som)
    assert_close(layer.decode(som.predict(x)), som(x).quantized)


@pytest.mark.parametrize(
    ("init", "message"),
    [
        (lambda: torch.randn(5, 3), "each of 4 units"),
        (lambda: torch.randn(4, 2), "dim=3"),
        (lambda: torch.full((4, 3), torch.nan), "finite"),
        (lambda: SOM(4), "not fitted"),
    ],
)
def test_a_bad_init_is_named(init, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        SOMLayer(4, 3, init=init())
