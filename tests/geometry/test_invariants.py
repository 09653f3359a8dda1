"""What holds for every geometry, and that no shortcut bypasses a user's. A new one joins `GEOMETRIES`."""

from collections import Counter
from functools import partial

import pytest
import torch
from scipy.spatial.distance import cdist
from torch.testing import assert_close

from torchgeosom import SOM, GrowingSOM, Map, MedianSOM, NeuralGas, geometry, load, metrics, rules, save
from torchgeosom.data.randomness import Random
from torchgeosom.data.samples import Samples
from torchgeosom.lattice import Grid, Sphere

pytestmark = pytest.mark.usefixtures("on_device")


def chebyshev(x, units):
    return (x[:, None] - units).abs().amax(2)


GEOMETRIES = {
    "euclidean": geometry.Euclidean,
    "missing": partial(geometry.Euclidean, missing=True),
    "cosine": geometry.Cosine,
    "correlation": geometry.Correlation,
    "manhattan": geometry.Manhattan,
    "dtw": geometry.DTW,
    "banded": partial(geometry.DTW, band=1, channels=2),
    "function": partial(geometry.Function, chebyshev),
    "geodesic": partial(geometry.Geodesic, vertices=30),
    "diffusion": partial(geometry.Diffusion, vertices=60, steps=2),
    "learning": geometry.LearningMetric,
}
RULES = {
    "batch": partial(rules.Batch, epochs=6, sigma=(1, 0.1)),
    "online": partial(rules.Online, epochs=2, sigma=(1, 0.1)),
    "geodesic online": partial(rules.GeodesicOnline, epochs=3, sigma=(1, 0.1)),
    "median": partial(rules.Median, epochs=12, blend=1),
    "blended median": partial(rules.Median, epochs=12),
    "online median": partial(rules.Median, epochs=1, blend=1, mode="online"),
    "medoid": partial(rules.Medoid, epochs=6, sigma=(1, 0.1)),
    "growing": partial(rules.Growing, units=12, epochs=1),
    "neural gas": partial(rules.BatchNeuralGas, epochs=6),
    "dynamic": partial(rules.DynamicGraph, epochs=6),
    "generative": partial(rules.Generative, epochs=20, basis=6),
    "hierarchical": partial(rules.Hierarchical, epochs=2, tau1=0.3, tau2=0.2),
    "moving average": partial(rules.MovingAverage, epochs=12, anneal_steps=6, decay=0.5, sigma=(1, 0.1)),
}
MEANINGLESS = {
    *(("missing", rule) for rule in ("blended median", "medoid", "growing", "hierarchical")),
    *((name, "geodesic online") for name in GEOMETRIES if name != "geodesic"),
    *((name, "generative") for name in GEOMETRIES if name != "euclidean"),
    *(
        (name, "moving average")
        for name in ("missing", "manhattan", "dtw", "banded", "geodesic", "diffusion")
    ),
    ("geodesic", "growing"),
}
every_geometry = pytest.mark.parametrize("make", GEOMETRIES.values(), ids=GEOMETRIES)


def blobs(rows=120):
    labels = torch.arange(rows) % 3
    centres = torch.tensor([[9.0, 9, 9, 0, 0, 0], [0, 0, 0, 9, 9, 9], [-9, 9, -9, 9, -9, 9]])
    return centres[labels] + torch.randn(rows, 6), labels


@pytest.fixture(autouse=True)
def _a_short_training_of_the_learning_metric(monkeypatch):
    monkeypatch.setattr("torchgeosom.geometry.learning._STEPS", 15)


def arc(rows=90):
    """A curve along which every geometry sees a change, and its thirds as classes."""
    place = torch.linspace(0, 1, rows)[:, None]
    a, b, c = torch.tensor([[0.0, 2, 4, 6, 8, 10], [12, -6, 12, -6, 12, -6], [20, 16, 12, 8, 4, 0]])
    x = a.lerp(b, place).lerp(b.lerp(c, place), place)
    return x + 0.1 * torch.randn(rows, 6), torch.arange(rows) * 3 // rows


def prepared(make):
    space, (x, y) = make(), blobs()
    data = Samples(x, x)
    data.attach("classes", y)
    space.fit(data, Random(0, x.device))
    return space, x, space.project(x[:7] + 0.3)


@every_geometry
def test_distances_are_symmetric_and_zero_from_a_point_to_itself(make):
    space, _, units = prepared(make)
    table = space.distances(units, units)
    assert_close(table, table.T, rtol=1e-2, atol=1e-5)
    assert table.min() >= 0
    assert table.diagonal().max() < 1e-5


@every_geometry
def test_the_search_and_paired_distances_agree_with_the_table(make):
    space, x, units = prepared(make)
    table, index = space.distances(x, units), torch.randint(7, (len(x),))
    assert_close(
        table.gather(1, space.search(units, 3)(x)), table.sort(1).values[:, :3], rtol=1e-3, atol=1e-5
    )
    assert_close(space.paired(x, units[index]), table[torch.arange(len(x)), index], rtol=1e-2, atol=1e-5)
    assert_close(space.paired(x[:1], units), table[0], rtol=1e-2, atol=1e-5)
    assert not space.search(units[:1].repeat(4, 1), 1)(x).any()  # ties go to the lowest


@every_geometry
def test_projecting_twice_changes_nothing_more(make):
    space, _, units = prepared(make)
    assert_close(space.project(units), units)


@every_geometry
def test_a_move_brings_units_nearer_and_a_move_of_zero_leaves_them(make):
    space, x, units = prepared(make)
    row, fraction = space.project(x[-1:]), torch.ones(7, 1)
    assert_close(space.move(units, row, 0 * fraction), units)
    before, after = space.paired(row, units), space.paired(row, space.move(units, row, fraction / 2))
    assert (after <= before).all()
    assert (after < before).all() or (isinstance(space, geometry.Diffusion) and (after < before).any())


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("name", GEOMETRIES)
def test_every_pairing_lowers_its_error_from_a_bad_start_or_is_refused(name, rule, tmp_path):
    parts = Grid((2, 3)), GEOMETRIES[name](), RULES[rule]()
    if (name, rule) in MEANINGLESS:
        with pytest.raises(ValueError, match="no meaning"):
            Map(*parts)
        return
    x, y = arc()
    som = Map(*parts, init=x[:18:3]).fit(x, labels=y, until=0)  # All the units start at one end.
    before = som.quantization_error(x)
    assert som.resume(x).quantization_error(x) < 0.6 * before
    save(som, tmp_path / "map.pt")
    given = {"geometry": GEOMETRIES[name]()} if name == "function" else {}
    assert torch.equal(load(tmp_path / "map.pt", **given).to(x.device).predict(x), som.predict(x))


@pytest.mark.parametrize("rule", ["neural gas", "dynamic", "hierarchical"])
@pytest.mark.parametrize("lattice", [Sphere(12), Grid(6, periodic=True), Grid((2, 3), "hex")], ids=repr)
def test_a_rule_that_learns_its_lattice_refuses_one_with_a_structure(rule, lattice):
    with pytest.raises(ValueError, match="learns its own lattice"):
        Map(lattice, geometry.Euclidean(), RULES[rule]())


@pytest.mark.parametrize("name", sorted(GEOMETRIES.keys() - {"geodesic", "diffusion", "learning"}))
def test_distances_have_the_true_gradient_for_rows_and_units(name):
    x, units = (torch.randn(rows, 6, dtype=torch.float64, requires_grad=True) for rows in (3, 2))
    assert torch.autograd.gradcheck(GEOMETRIES[name]().distances, (x, units))


class Hours(geometry.Geometry):
    def difference(self, x, units):
        return (x - units + 12) % 24 - 12

    def distances(self, x, units):
        return self.difference(x[:, None], units).norm(dim=2)

    def move(self, units, x, fraction):
        return (units + fraction * self.difference(x, units)) % 24

    def centres(self, cells):
        scale = 2 * torch.pi / 24
        means, mass = cells.means(lambda x, bmus: torch.cat([(x * scale).sin(), (x * scale).cos()], 1))
        return torch.atan2(*means.chunk(2, 1)) / scale % 24, mass


@pytest.mark.parametrize("mode", ["batch", "online"])
@pytest.mark.parametrize("blend", [0, 0.35, 1])
@pytest.mark.parametrize("init", ["pca", [[18.0]]])
def test_a_median_map_takes_its_medians_in_a_users_geometry(mode, blend, init):
    hours = torch.tensor([[22.5], [23], [23.5], [0], [0.5], [1], [4]])
    som = MedianSOM(1, blend, mode=mode, metric=Hours(), init=init).fit(hours)
    assert Hours().difference(som.weight, 0).abs() < 0.05


def test_a_map_of_time_series_starts_on_what_its_geometry_measures():
    height, time = 1 + 2 * (torch.arange(90) % 2), torch.arange(40)
    pulses = height[:, None] * (-(((time - 8 - 24 * torch.rand(90, 1)) / 2) ** 2)).exp()
    assert metrics.ari(SOM(2, metric="dtw").fit_predict(pulses + 0.02 * torch.randn(90, 40)), height) == 1


def test_correlation_is_scipys_and_a_constant_row_has_none():
    x, units = torch.randn(20, 7) * 5 + 100, torch.randn(4, 7)
    som = SOM(4, metric="correlation", init=units, epochs=0).fit(x)
    assert_close(som.distances(x), torch.tensor(cdist(x, units, "correlation")).float())
    assert som.distances(torch.full((1, 7), 0.1)).tolist() == [[1] * 4]


def test_a_function_gives_the_map_of_the_metric_that_it_computes(tmp_path):
    x = torch.randn(400, 3).double()
    som = SOM((3, 4), metric=torch.cdist).double().fit(x)
    assert_close(som.weight, SOM((3, 4)).double().fit(x).weight)
    save(som, tmp_path / "map.pt")
    with pytest.raises(ValueError, match="pass metric= to load"):
        load(tmp_path / "map.pt")
    assert torch.equal(load(tmp_path / "map.pt", metric=torch.cdist).weight, som.weight.cpu())


def test_a_function_of_the_wrong_shape_is_refused_and_the_map_stays_unfitted():
    som = SOM(4, metric=lambda x, units: torch.cdist(units, x))
    with pytest.raises(ValueError, match=r"to \(3, 2\), got \(2, 3\)"):
        som.fit(torch.rand(9, 2))
    assert not som.fitted


def spy(base, method):
    """A subclass that overrides one method, and counts the rows that it is given."""
    rows = Counter()

    def distances(self, x, units):
        rows["seen"] += len(x)
        return base.distances(self, x, units)

    def search(self, units, k):
        def counted(x):
            rows["seen"] += len(x)
            return base.search(self, units, k)(x)

        return counted

    return type("Spy", (base,), {method: {"distances": distances, "search": search}[method]})(), rows


@pytest.mark.parametrize("method", ["distances", "search"])
@pytest.mark.parametrize("base", [geometry.Euclidean, geometry.Cosine, geometry.Manhattan])
@pytest.mark.parametrize(("count", "features", "side"), [(500, 3, 3), (20_000, 3, 3), (9000, 130, 12)])
def test_fit_predict_and_the_errors_all_use_a_subclasss_method(method, base, count, features, side):
    (metric, rows), x = spy(base, method), torch.randn(count, features)
    som = SOM((side, side), epochs=2, metric=metric).fit(x)
    assert rows.pop("seen") >= 2 * min(count, 512) + 3800 * (count > 500)  # both epochs, and the last step
    for use in som.predict, som.quantization_error, som.topographic_error, som.hits:
        use(x[:400])
        assert rows.pop("seen") >= 400


class FirstColumn(geometry.Euclidean):
    def distances(self, x, units):
        return (x[:, :1] - units[:, 0]).abs()


@pytest.mark.parametrize(
    "preset",
    [SOM, partial(SOM, mode="online", epochs=2), MedianSOM, GrowingSOM, NeuralGas],
    ids=["batch", "online", "median", "growing", "neural gas"],
)
@pytest.mark.parametrize("count", [600, 20_000])
def test_every_preset_learns_what_a_users_geometry_measures(preset, count):
    """The second column is far wider, so a map that is trained by Euclidean distance splits that instead."""
    y = torch.arange(count) % 2
    x = torch.stack([y + 0.01 * torch.randn(count), 100 * torch.randn(count)], 1)
    som = preset(2, metric=FirstColumn(), init=torch.tensor([[0.4, -80], [0.6, 80]])).fit(x)
    assert torch.equal(som.predict(x), y)
    assert som.quantization_error(x) < 0.05


def test_a_subclass_of_the_geodesic_geometry_is_not_bypassed():
    for rule in rules.Medoid(epochs=1), rules.Online(epochs=1):
        metric, rows = spy(geometry.Geodesic, "distances")
        Map(Grid(3), metric, rule).fit(torch.randn(40, 2))
        assert rows["seen"] >= 40
