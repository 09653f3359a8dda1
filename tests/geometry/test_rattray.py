"""Rattray's metric: a path's length is the total variation of the log-density along it."""

import math

import pytest
import torch
from scipy import integrate
from torch.testing import assert_close

from torchgeosom import GeodesicGraph, GeodesicSOM, SmoothParzen, load, metrics, save
from torchgeosom.geometry import log_segment_length

pytestmark = pytest.mark.usefixtures("on_device")


def normal(x):
    return -x.square().sum(1) / 2


def two_peaks(x):
    return torch.logaddexp(normal(x - 2), normal(x + 2))


def test_segment_length_is_the_total_variation_of_log_density():
    def slope(t):
        return abs(2 * torch.tensor(2 * t).tanh().item() - t)

    ends = torch.tensor([[-3.0], [4.5]], dtype=torch.float64)
    there, back = log_segment_length(two_peaks, ends, ends.flip(0), steps=600, cost="rattray").exp().tolist()
    assert there == pytest.approx(integrate.quad(slope, -3, 4.5, points=[-2, 0, 2])[0], rel=1e-4)
    assert there == pytest.approx(back)


def test_a_path_around_a_peak_costs_only_the_log_density_difference():
    rings = torch.polar(*torch.cartesian_prod(torch.linspace(0.5, 3, 11), torch.arange(90) * torch.pi / 45).T)
    graph = GeodesicGraph(normal, cost="rattray", neighbors=12).fit(vertices := torch.view_as_real(rings))
    a, b = vertices[torch.randint(len(vertices), (2, 200))]
    excess = graph.distance(a, b) - (normal(a) - normal(b)).abs()
    sag = 45 * (a.norm(dim=1).minimum(b.norm(dim=1)) * math.sin(math.pi / 90)) ** 2  # of half a ring's chords
    assert ((excess > -1e-4) & (excess < sag + 1e-3)).all()
    assert graph.path([2.0, 0], [-2.0, 0]).norm(dim=1).min() > 1.99


def test_a_valley_costs_twice_its_depth_and_steps_follow_log_density():
    graph = GeodesicGraph(two_peaks, cost="rattray").fit(torch.linspace(-3, 3, 61)[:, None])
    top, bottom = two_peaks(torch.tensor([[2.0], [0.0]]))
    assert_close(graph.distance([-2.0], [2.0]), 2 * (top - bottom), atol=1e-3, rtol=0)
    assert_close(
        two_peaks(graph.interpolate([-2.0], [2.0], [0.25]))[0], (top + bottom) / 2, atol=1e-3, rtol=0
    )


def test_constant_density_costs_zero_and_zero_density_is_impassable():
    def holed(x):
        return torch.where(x[:, 0].abs() < 0.5, -torch.inf, 0.0)

    graph = GeodesicGraph(holed, cost="rattray").fit(torch.linspace(-3, 3, 25)[:, None])
    assert graph.distance([1.0], [[3.0], [1.0], [-1.0]]).tolist() == [0, 0, torch.inf]


def test_a_map_separates_the_moons_and_keeps_its_cost_setting(moons, tmp_path):
    x, truth = moons
    save(GeodesicSOM(2, cost="rattray").fit(x), tmp_path / "map.pt")
    som = load(tmp_path / "map.pt").to(x.device)
    assert metrics.nmi(som.predict(x), truth) > 0.95
    assert som.graph.settings()["cost"] == "rattray"


def test_beta_and_other_names_are_refused():
    for make in (
        lambda **given: GeodesicSOM(2, **given),
        lambda **given: GeodesicGraph(SmoothParzen(), **given),
    ):
        with pytest.raises(ValueError, match="beta has no meaning"):
            make(cost="rattray", beta=1)
        with pytest.raises(ValueError, match="cost must be"):
            make(cost="fisher")
