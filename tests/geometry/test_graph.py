import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats
from torch.testing import assert_close

from torchgeosom import GeodesicGraph, SmoothParzen
from torchgeosom.geometry import log_segment_length


def flat(x):
    return x.new_zeros(len(x))


def half_plane(x):
    return x[:, 1].log()


def sphere(x):
    return x.square().sum(1).log1p()


def normal(x):
    return -x.square().sum(1) / 2


def grid(low, high, side=46):
    return torch.cartesian_prod(*(torch.linspace(a, b, side) for a, b in zip(low, high, strict=True)))


def assert_just_above(got, exact):
    ratio = got / exact
    assert ratio.min() > 0.9995
    assert ratio.max() < 1.01


def far_pairs(low, high):
    a, b = torch.tensor(low) + torch.rand(2, 200, 2) * (torch.tensor(high) - torch.tensor(low))
    far = (a - b).norm(dim=1) > 1
    return a[far], b[far]


def test_constant_cost_is_euclidean():
    graph = GeodesicGraph(flat, neighbors=160, entries=12).fit(grid((-1, -1), (1, 1)))
    a, b = far_pairs((-1, -1), (1, 1))
    assert_just_above(graph.distance(a, b), (a - b).norm(dim=1))


def test_the_hyperbolic_half_plane():
    graph = GeodesicGraph(half_plane, neighbors=160, entries=12).fit(grid((-1, 0.5), (1, 2.5)))
    a, b = far_pairs((-1, 0.5), (1, 2))
    exact = torch.acosh(1 + (a - b).square().sum(1) / (2 * a[:, 1] * b[:, 1]))
    assert_just_above(graph.distance(a, b), exact)

    # The geodesics are arcs about a point of the axis, and halfway along one is its top.
    arc = graph.interpolate([-1, 1], [1, 1], torch.linspace(0, 1, 21))
    assert_close(arc.norm(dim=1), torch.full((21,), math.sqrt(2)), atol=0.04, rtol=0)
    assert arc[10, 0].abs() < 0.01


def test_the_sphere():
    graph = GeodesicGraph(sphere, neighbors=160, entries=12).fit(grid((-1, -1), (1, 1)))
    a, b = far_pairs((-0.7, -0.7), (0.7, 0.7))
    exact = torch.asin((a - b).norm(dim=1) / ((1 + a.square().sum(1)) * (1 + b.square().sum(1))).sqrt())
    assert_just_above(graph.distance(a, b), exact)


@pytest.mark.parametrize("beta", [0.5, 1, 2])
def test_from_the_centre_of_a_gaussian(beta):
    graph = GeodesicGraph(normal, beta=beta, neighbors=160, entries=12).fit(grid((0, 0), (2, 2)))
    radius, angle = torch.linspace(0.8, 1.8, 30), torch.rand(30) * math.pi / 2
    exact = math.sqrt(math.pi / (2 * beta)) * special.erfi(radius.numpy() * math.sqrt(beta / 2))
    ends = radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1)
    assert_just_above(graph.distance([0, 0], ends), torch.from_numpy(exact))


def test_distances_beyond_the_range_of_floats():
    graph = GeodesicGraph(normal, neighbors=2, steps=32).fit(torch.linspace(0, 60, 1201)[:, None])
    radius = torch.tensor([3.0, 20, 45, 59], dtype=torch.float64)
    exact = (
        radius**2 / 2 + (math.sqrt(2) * torch.from_numpy(special.dawsn(radius.numpy() / math.sqrt(2)))).log()
    )
    assert_close(graph.log_distance([0], radius[:, None]).double(), exact, atol=0.01, rtol=0)
    assert 59 - graph.interpolate([0], [59], 0.5).item() == pytest.approx(math.log(2) / 59, abs=1e-3)


@given(st.lists(st.floats(-2, 2), min_size=6, max_size=6), st.floats(0, 2))
def test_a_segment_equals_quadrature_in_either_direction(ends, beta):
    a, b = torch.tensor(ends, dtype=torch.float64).view(2, 3)
    exact = integrate.quad(lambda t: math.exp(-beta * normal(a.lerp(b, t)[None])), 0, 1)[0] * (b - a).norm()
    assert_close(log_segment_length(normal, a, b, beta, steps=500).exp(), exact, rtol=1e-3, atol=1e-12)
    assert_close(log_segment_length(normal, a, b, beta), log_segment_length(normal, b, a, beta))


@pytest.fixture(scope="module")
def moon_graph(host_moons):
    density = SmoothParzen(150).fit(host_moons[0])
    return GeodesicGraph(density).fit(density.means, density.likeliest_neighbors(8))


def test_a_point_that_moves_along_a_moon_stays_on_it(moons, moon_graph):
    x, labels = moons
    for moon, centre in enumerate(torch.tensor([[0, 0], [1, 0.5]])):
        own = x[labels == moon]
        a, b = own[own[:, 0].argmin()], own[own[:, 0].argmax()]
        way = moon_graph.interpolate(a, b, torch.linspace(0, 1, 200))
        assert ((way - centre).norm(dim=1) - 1).abs().max() < 0.2
        assert (labels[torch.cdist(way, x).argmin(1)] == moon).all()
        assert (a.lerp(b, 0.5) - centre).norm() < 0.5  # where the straight way leads


def test_distance_path_and_interpolation_agree(moons, moon_graph):
    a, b = moons[0][:60].chunk(2)
    distance, paths = moon_graph.distance(a, b), moon_graph.path(a, b)
    legs = log_segment_length(moon_graph.log_density, paths[:, :-1], paths[:, 1:])
    assert_close(legs.logsumexp(1).exp(), distance, rtol=2e-3, atol=0)
    assert_close(moon_graph.distance(b, a), distance, rtol=2e-3, atol=0)
    assert not moon_graph.distance(a, a).any()
    assert torch.equal(moon_graph.interpolate(a, b, [[0], [1]]), torch.stack([a, b]))
    assert torch.equal(moon_graph.path(a[0], b[0]), paths[0].unique_consecutive(dim=0))


def test_the_fraction_is_of_the_geodesic_length():
    """Under a cost of 1 / x, lengths are logarithms."""
    graph = GeodesicGraph(lambda x: x[:, 0].log(), steps=128).fit(torch.linspace(1, 100, 100)[:, None])
    fraction = torch.linspace(0, 1, 9)
    assert_close(graph.interpolate([1], [100], fraction)[:, 0], 100**fraction, rtol=2e-3, atol=0)


def test_queries_broadcast(moons, moon_graph):
    x = moons[0]
    table = moon_graph.distance(x[:4, None], x[4:9])
    assert table.shape == (4, 5)
    assert_close(table[2, 3], moon_graph.distance(x[2], x[7]), rtol=1e-3, atol=0)
    assert moon_graph.path(x[:4, None], x[4:9]).shape[:2] == (4, 5)
    assert moon_graph.distance(x[:0], x[0]).shape == (0,)
    assert moon_graph.interpolate(x[:0], x[0], 0.5).shape == (0, 2)


def test_disconnected_components_are_bridged_or_crossed_directly():
    vertices = torch.cat([torch.rand(20, 2) + 10 * part for part in range(5)])
    assert GeodesicGraph(flat).fit(vertices).distances.isfinite().all()
    parted = GeodesicGraph(flat, connect=False).fit(vertices)
    assert parted.distances[0, -1].isinf()
    assert torch.equal(parted.path(vertices[0], vertices[-1]), vertices[[0, -1]])
    assert_close(parted.distance(vertices[0], vertices[-1]), (vertices[0] - vertices[-1]).norm())


@pytest.mark.parametrize("beta", [0, 1])
def test_paths_go_round_where_there_is_no_density(beta):
    def wall(x):
        return flat(x).masked_fill((x[:, 0].abs() < 0.1) & (x[:, 1] < 0.5), -torch.inf)

    graph = GeodesicGraph(wall, beta=beta).fit(grid((-1, -1), (1, 1), 21))
    assert graph.path([-0.5, -0.5], [0.5, -0.5])[:, 1].max() > 0.49
    assert graph.distance([0, 0], [0.5, 0.5]).isinf()


def test_bad_arguments(moon_graph):
    with pytest.raises(ValueError, match=r"from 0 to 1, got 1\.5"):
        moon_graph.interpolate([0, 0], [1, 1], 1.5)
    with pytest.raises(ValueError, match="one value a row"):
        GeodesicGraph(lambda x: x).fit(torch.rand(5, 2))
    with pytest.raises(ValueError, match="NaN"):
        GeodesicGraph(half_plane).fit(-torch.rand(5, 2))
    with pytest.raises(ValueError, match="NaN"):
        GeodesicGraph(half_plane).fit(torch.rand(5, 2)).distance([0, -9], [1, 1])
    with pytest.raises(ValueError, match="at most 40,000"):
        GeodesicGraph(flat).fit(torch.rand(40_001, 2))


def test_a_graph_is_built_on_the_device_of_its_density():
    assert GeodesicGraph(SmoothParzen().to("meta")).device.type == "meta"


def test_a_scipy_density_on_float64_vertices_with_given_links():
    graph = GeodesicGraph(stats.multivariate_normal([0, 0]).logpdf, beta=0, entries=1, connect=False)
    graph.fit(torch.tensor([[0, 0], [0, 1], [1, 1], [1, 0]]).double(), links=[[1], [2], [3], [2]])
    assert_close(graph.distance([0, 0], [1, 0]), torch.tensor(3.0).double())
