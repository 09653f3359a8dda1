"""What holds for every lattice. A new one joins `LATTICES`."""

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from scipy.sparse.csgraph import shortest_path
from scipy.spatial import ConvexHull
from torch.testing import assert_close

from torchgeosom import SOM, GeodesicSOM, Lattice, MedianSOM, TensorBoardLogger, analysis, load, save
from torchgeosom.lattice import Graph, Grid, Sphere

pytestmark = pytest.mark.usefixtures("on_device")


class Block(Lattice):
    def points(self):
        return torch.cartesian_prod(torch.arange(4), torch.arange(3), torch.arange(2))


LATTICES = {
    "chain": lambda: Grid(7),
    "hexagons": lambda: Grid((3, 5), "hex"),
    "torus": lambda: Grid((4, 5), periodic=True),
    "icosphere": lambda: Sphere(42),
    "spiral": lambda: Sphere(30),
    "tree": lambda: Graph([[child, (child - 1) // 2] for child in range(1, 15)]),
    "disconnected": lambda: Graph([[0, 1], [1, 2], [4, 5]], units=7),
    "one unit": lambda: Graph([]),
    "a user's": Block,
}
every_lattice = pytest.mark.parametrize("make", LATTICES.values(), ids=LATTICES)


@every_lattice
def test_distances_are_a_metric(make):
    table = make().distances(torch.arange(len(make())))
    assert torch.equal(table, table.T)
    assert torch.equal(table == 0, torch.eye(len(table), dtype=torch.bool))
    assert ((table[:, :, None] + table).amin(1) >= table - 1e-5).all()


@every_lattice
def test_links_are_the_adjacent_pairs_and_about_one_step_long(make):
    lattice, units = make(), torch.arange(len(make()))
    links = lattice.links(units.device)
    assert torch.equal(links, lattice.adjacent(units[:, None], units).triu().nonzero())
    assert ((lattice.between(*links.T) - 1).abs() < 0.45).all()
    assert lattice.shape[0] * lattice.shape[1] == len(lattice)


@every_lattice
@pytest.mark.parametrize("neighborhood", ["gaussian", "cut_gaussian", "bubble", "triangular"])
@pytest.mark.parametrize("sigma", [0, 0.6, 2])
def test_weights_fall_with_distance_and_smoothing_sums_them(make, neighborhood, sigma):
    lattice, units = make().with_neighborhood(neighborhood), torch.arange(len(make()))
    values, distances = torch.rand(len(units), 3), lattice.distances(units)
    h = lattice.weights(sigma, values)(units[:, None], units)
    assert (h.diagonal() == 1).all()
    assert (h.flatten()[distances.flatten().argsort()].diff() < 1e-6).all()
    if neighborhood == "gaussian" and sigma:
        assert_close(h, (-distances.square() / (2 * sigma**2)).exp())
    assert_close(lattice.smooth(values, sigma), h @ values, rtol=1e-4, atol=1e-5)
    assert_close(lattice.weights(sigma, values, 0.5)(units[-1]), h[:, -1:] / 2)
    assert 1 <= lattice.area(sigma) <= len(lattice)


@every_lattice
def test_no_two_units_are_drawn_on_top_of_each_other(make):
    positions = make().positions(torch.zeros(0))
    assert positions.isfinite().all()
    assert (torch.pdist(positions.cpu()) > 0.3).all()


@every_lattice
@pytest.mark.parametrize(
    "preset",
    [SOM, MedianSOM, GeodesicSOM, lambda lattice: SOM(lattice, mode="online", epochs=2, metric="manhattan")],
    ids=["SOM", "MedianSOM", "GeodesicSOM", "online"],
)
def test_every_preset_trains_on_it_and_saves_it(make, preset, tmp_path):
    x = torch.rand(300, 3)
    save(som := preset(make()).fit(x), tmp_path / "map.pt")
    loaded = load(tmp_path / "map.pt").to(x.device)
    assert torch.equal(loaded.predict(x), som.predict(x))
    assert torch.equal(loaded.u_matrix(), som.u_matrix())
    assert len(som.predict(x).unique()) > 0.8 * len(som.weight)


@every_lattice
def test_its_plots_have_a_cell_for_each_unit(make):
    x = torch.rand(200, 4)
    som, (left, middle, right) = SOM(make()).fit(x), Figure().subplots(1, 3)
    assert len(analysis.plot_u_matrix(som, ax=left).collections[0].get_paths()) == len(som.weight)
    analysis.plot_labels(som, analysis.regions(som).labels, ax=middle)
    analysis.plot_thumbnails(som, (2, 2), ax=right).figure.draw_without_rendering()


@pytest.mark.parametrize("units", [12, 13, 42, 100, 162, 777])
def test_a_spheres_edges_are_its_convex_hulls(units):
    sphere = Sphere(units)
    faces = ConvexHull(sphere.points().numpy()).simplices
    expected = np.unique(np.sort(np.stack([faces, np.roll(faces, 1, 1)], 2).reshape(-1, 2)), axis=0)
    assert np.array_equal(sphere.edges.numpy(), expected)


def test_an_icosphere_has_twelve_pentagons():
    assert Sphere(162).edges.flatten().bincount().bincount().tolist() == [0, 0, 0, 0, 0, 12, 150]


@pytest.mark.parametrize("settings", [{}, {"init": "sample"}, {"metric": "cosine"}], ids=str)
@pytest.mark.parametrize("units", [162, 200])
def test_a_sphere_orders_points_on_a_sphere(units, settings):
    x = torch.nn.functional.normalize(torch.randn(5000, 3))
    som = SOM(Sphere(units), **settings).fit(x)
    assert som.topographic_error(x) < 0.1
    assert som.hits(x).min() > 0


def test_a_graphs_distances_are_scipys():
    edges = torch.randint(400, (500, 2), device="cpu")
    linked = np.zeros((400, 400))
    linked[*edges.numpy().T] = 1
    expected = torch.tensor(shortest_path(linked, directed=False)).float()
    assert torch.equal(Graph(edges, 400).distances(torch.arange(400)), expected)


def test_a_sheets_graph_is_ordered_like_the_sheet():
    x = torch.rand(3000, 2)
    som = SOM(Graph(Grid((6, 8)).links(x.device))).fit(x)
    assert som.topographic_error(x) < SOM((6, 8)).fit(x).topographic_error(x) + 0.05


@pytest.mark.parametrize(
    ("edges", "units", "message"),
    [
        ([0, 1], None, "shape"),
        ([[0, -1]], None, "-1"),
        ([[0, 0.5]], None, "0.5"),
        ([[0, 5]], 3, "units"),
        ([[0, 10**9]], None, "units"),
    ],
)
def test_bad_graphs_are_refused(edges, units, message):
    with pytest.raises(ValueError, match=message):
        Graph(edges, units)


def test_a_state_of_another_lattice_is_refused():
    state = SOM(Graph([[0, 1], [1, 2]])).fit(torch.rand(9, 2)).state_dict()
    with pytest.raises(RuntimeError, match="shape"):
        SOM(Graph([[0, 1], [0, 2]])).load_state_dict(state)


def test_a_run_on_a_sphere_is_logged(tmp_path):
    SOM(Sphere(12), epochs=1).fit(torch.randn(50, 3), callbacks=[TensorBoardLogger(tmp_path)])
    assert any(tmp_path.glob("*tfevents*"))
