import pytest
import torch
from sklearn.datasets import make_swiss_roll
from sklearn.manifold import trustworthiness

from torchgeosom import SOM, GeodesicSOM, GrowingSOM, load, save
from torchgeosom.analysis import as_tree, in_perspective, perspective, plot_labels, plot_stars
from torchgeosom.analysis.drawing import centres, new_figure
from torchgeosom.ops.perspective import perspective_steps

pytestmark = pytest.mark.usefixtures("on_device")


@pytest.mark.parametrize("rigidity", [-0.5, 0, 1])
def test_the_energy_falls_and_is_that_of_the_definition(rigidity):
    points = torch.randn(30, 5).double()
    places, energies = zip(*perspective_steps(torch.cdist(points, points), rigidity, 40), strict=True)
    assert (torch.stack(energies).diff() <= 0).all()
    assert energies[-1] < energies[0] - 1
    chords = torch.pdist(torch.cat([(2 * torch.pi * places[-1]).cos(), (2 * torch.pi * places[-1]).sin()], 1))
    potential = chords**-rigidity / rigidity if rigidity else -chords.log()
    torch.testing.assert_close(energies[-1], torch.pdist(points) @ potential)


def test_geodesic_distances_unroll_a_rolled_sheet():
    x = torch.tensor(make_swiss_roll(4000, random_state=0)[0]).float()
    geodesic, scores = GeodesicSOM(120, beta=0, neighbors=8).fit(x), []
    units = geodesic.weight
    unrolled = torch.stack([units[:, 0].hypot(units[:, 2]).square() / 2, units[:, 1]], 1)
    for som in geodesic, SOM(120, init=units, epochs=0).fit(x):
        angles = 2 * torch.pi * perspective(som)
        scores.append(trustworthiness(unrolled.numpy(), torch.cat([angles.cos(), angles.sin()], 1).numpy()))
    assert scores[0] > 0.98 > 0.93 > scores[1]


@pytest.mark.parametrize("units", [1, 2, 30])
def test_a_growing_map_is_drawn_in_perspective_and_left_as_it_was(units, tmp_path):
    x = torch.rand(500, 3)
    som = GrowingSOM(units).fit(x, labels=(x[:, 0] > 0.5).long())
    lattice, view = som.lattice, in_perspective(som)
    assert som.lattice is lattice
    save(view, tmp_path / "view.pt")
    assert torch.equal(load(tmp_path / "view.pt").lattice.places, view.lattice.places)
    assert torch.equal(view.classify(x), som.classify(x))
    assert units == 1 or torch.pdist(centres(view.lattice)).min() > 0.3
    assert len(plot_labels(view, ax=new_figure(3, 3).subplots()).collections[0].get_paths()) == units


def test_a_maps_spanning_tree_is_drawn_as_stars():
    x = torch.rand(500, 3)
    tree = as_tree(som := SOM((3, 4)).fit(x))
    ax = plot_stars(tree, x, names=["a", "b", "c"], ax=new_figure(4, 3).subplots())
    _, links, discs, rays = ax.collections
    assert [len(one.get_paths()) for one in (links, discs, rays)] == [11, 12, 36]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b", "c"]
    assert rays.get_paths()[3 * int(som.weight[:, 0].argmin())].get_extents().width == 0
