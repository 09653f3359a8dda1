import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from matplotlib.path import Path
from scipy import ndimage
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.datasets import load_digits

from torchgeosom import SOM, analysis, metrics


def random_map(shape, seed=0, features=3, **settings):
    units = torch.randint(4, (shape[0] * shape[1], features), generator=torch.Generator().manual_seed(seed))
    return SOM(shape, init=units, epochs=0, **settings).fit(units)


@given(st.integers(1, 7), st.integers(1, 7), st.integers(0, 99))
def test_region_counts_are_scipys(rows, columns, seed):
    som = random_map((rows, columns), seed)
    found, heights = analysis.regions(som, method="watershed"), som.u_matrix()
    assert found.counts.tolist() == [ndimage.label(heights <= level)[1] for level in found.levels]
    assert ndimage.label(heights <= found.threshold)[1] == found.count


@given(st.integers(1, 30), st.integers(0, 99), st.sampled_from(["linkage", "watershed"]))
def test_any_count_of_regions_can_be_had_and_each_is_connected(count, seed, method):
    labels = analysis.regions(random_map((5, 6), seed), count, method=method).labels.view(5, 6)
    assert [ndimage.label(labels == one)[1] for one in range(count)] == [1] * count
    assert labels.max() == count - 1


def test_the_default_is_scipys_ward_and_finds_more_digits_than_the_watershed():
    x, y = load_digits(return_X_y=True)
    som = SOM((12, 12)).fit(x)
    expected = fcluster(linkage(som.weight, "ward"), 10, "maxclust")
    assert metrics.ari(analysis.regions(som, 10).labels, expected) == 1
    ward, basins = (analysis.regions(som, **how).labels for how in ({}, {"method": "watershed"}))
    assert metrics.ari(ward[som.predict(x)], y) > metrics.ari(basins[som.predict(x)], y) + 0.1


def test_the_count_that_lasts_longest_is_taken():
    units = torch.tensor([0, 1, 2, 4, 5, 6, 30, 31, 32, 60, 61, 62.0])[:, None]
    found = analysis.regions(SOM(12, init=units, epochs=0).fit(units))
    assert found.labels.tolist() == [0] * 6 + [1] * 3 + [2] * 3
    ax = analysis.plot_region_counts(found, ax=Figure().subplots())
    assert ax.lines[0].get_ydata().tolist() == found.counts.tolist()


@pytest.mark.parametrize(("topology", "area"), [("rect", 1), ("hex", 0.75**0.5)])
def test_cells_tile_the_plane_and_a_point_lies_in_its_nearest_units(topology, area):
    som, ax = random_map((4, 5), topology=topology), Figure().subplots()
    assert analysis.plot_u_matrix(som, ax=ax) is ax
    (cells,) = ax.collections
    assert cells.get_array().tolist() == som.u_matrix().flatten().tolist()
    points = torch.rand(300, 2) * torch.tensor([3.5, 3 * area]) + torch.tensor([0.5, 0])
    inside = np.stack([Path(cell.vertices).contains_points(points) for cell in cells.get_paths()], 1)
    assert (inside.sum(1) == 1).all()
    assert (
        inside.argmax(1).tolist()
        == torch.cdist(points, som.lattice.positions(points).flip(1)).argmin(1).tolist()
    )
    assert ax.yaxis_inverted()


def test_hits_components_and_labels_show_their_values():
    som, x = random_map((3, 4), topology="hex"), 3 * torch.rand(200, 3)
    figure = Figure()
    hits, labels, *planes = figure.subplots(1, 4)
    assert analysis.plot_hits(som, x, ax=hits).collections[1].get_array().tolist() == som.hits(x).tolist()
    analysis.plot_components(som, [2, 0], names=["$a_$", "b", "c"], axes=planes)
    assert [ax.get_title() for ax in planes] == ["c", "$a_$"]
    assert planes[0].collections[0].get_array().tolist() == som.weight[:, 2].tolist()
    analysis.plot_labels(som.label_units(x, x[:, 0] > 1.5), names=["low", "$^$"], ax=labels)
    colors = labels.collections[0].get_facecolors()
    assert ((colors == colors[0]).all(1) == (som.labels == som.labels[0]).numpy()).all()
    figure.draw_without_rendering()  # which fails if a name is read as mathematics


@pytest.mark.parametrize("topology", ["rect", "hex"])
def test_each_thumbnail_lies_on_its_unit(topology):
    som = random_map((3, 4), features=6, topology=topology)
    shades = torch.arange(12, dtype=torch.uint8) * 20
    ax = analysis.plot_thumbnails(som, shades.view(12, 1, 1).expand(-1, 9, 7), ax=Figure().subplots())
    sheet, (left, right, bottom, top) = ax.images[0].get_array(), ax.images[0].get_extent()
    y, x = som.lattice.positions(som.weight).T
    at = (
        ((y - top) / (bottom - top) * sheet.shape[0]).long(),
        ((x - left) / (right - left) * sheet.shape[1]).long(),
    )
    assert np.allclose(sheet[at[0], at[1], 0] * 255, shades)
    assert analysis.plot_thumbnails(som, (2, 3), ax=Figure().subplots()).images
    with pytest.raises(ValueError, match="unfold"):
        analysis.plot_thumbnails(som, (2, 2))


@pytest.mark.parametrize("count", [25, 40, 100])
def test_many_classes_are_all_named_and_numbered(count):
    som, figure = random_map((10, 20)), Figure(layout="constrained")
    labels, names = torch.arange(200) * count // 200, [f"class {index}" for index in range(count)]
    ax = analysis.plot_labels(som, labels, names=names, ax=figure.subplots())
    figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == names
    assert all(figure.bbox.contains(*corner) for corner in ax.get_legend().get_window_extent().corners())
    under = [labels[round(y) * 20 + round(x)].item() for x, y in (text.get_position() for text in ax.texts)]
    assert [int(text.get_text()) for text in ax.texts] == under
    assert set(under) == set(range(count))
