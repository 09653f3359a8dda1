"""Small inputs on which maps tend to fail. The contract test holds the rest: bad values, forms, scales."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from helpers import LargestTensor
from torchgeosom import SOM, GeodesicSOM, Lattice, TakeQuantized
from torchgeosom.analysis import regions


def fixed(shape, units, **settings):
    return SOM(shape, init=units, epochs=0, **settings).fit(units)


@pytest.mark.parametrize(
    ("shape", "periodic"),
    [((11, 7), False), ((7, 11), False), ((11, 7), (False, True)), ((12, 7), True), ((8, 11), True)],
)
def test_hexagons_have_six_neighbours_in_every_measure(shape, periodic):
    units = torch.randn(shape[0] * shape[1], 4)
    som, x = fixed(shape, units, topology="hex", periodic=periodic), torch.randn(3000, 4)
    near = (som.lattice.distances(torch.arange(len(units))) - 1).abs() < 1e-5
    assert (near.sum(1).view(shape)[1:-1, 1:-1] == 6).all()
    assert_close(som.u_matrix().flatten(), (torch.cdist(units, units) * near).sum(1) / near.sum(1))
    first, second = torch.cdist(x, units).argsort(1).T[:2]
    for diagonal in False, True:
        assert som.topographic_error(x, diagonal=diagonal) == pytest.approx(
            1 - near[first, second].float().mean().item()
        )


@pytest.mark.parametrize("shape", [(11, 7), (7, 11)])
def test_a_torus_that_cannot_close_is_refused(shape):
    with pytest.raises(ValueError, match="even number of rows"):
        SOM(shape, topology="hex", periodic=True)


def test_diagonal_bmus():
    som, x = fixed((2, 2), torch.tensor([[0.0], [8], [9], [1]])), [[0.4]]
    assert som.best_units(x).tolist() == [[0, 3]]
    assert (som.topographic_error(x), som.topographic_error(x, diagonal=True)) == (1, 0)
    assert fixed(1, torch.zeros(1, 1)).topographic_error(x) == 0


@pytest.mark.parametrize(
    "settings", [{}, {"mode": "online"}, {"metric": "cosine"}, {"periodic": True}], ids=str
)
@pytest.mark.parametrize("rows", [1, 2, 5])
def test_few_rows(settings, rows):
    x = torch.randn(rows, 50).index_fill(1, torch.tensor(3), 2)
    for data in x, x[:1].repeat(9, 1), 0 * x, x[:, :1]:
        som = SOM((6, 6), **settings).fit(data)
        assert som.weight.isfinite().all()
        assert np.isfinite(som.quantization_error(data))
        assert regions(som).count >= 1


def test_a_million_rows_on_a_large_map_stay_within_a_chunk():
    x = torch.randn(1_000_000, 6)
    with LargestTensor() as largest:
        som = SOM((115, 115), epochs=2, sigma=(20, 4)).fit(x)
        errors = som.quantization_error(x), som.topographic_error(x[:200_000]), som.u_matrix().mean()
    assert largest.numel <= 2 * len(x)
    assert all(0 < error < 2 for error in errors)


def test_a_memory_map_is_never_read_whole(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((1_500_000, 4), dtype=np.float32))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    with LargestTensor() as largest:
        som = SOM((4, 4), epochs=2).fit(x)
    assert largest.numel < len(x)
    assert som.quantization_error(x) < 0.45


@pytest.mark.parametrize("mode", ["batch", "online"])
def test_five_epochs_and_five_more_are_ten(mode):
    x, fresh = torch.randn(200, 3), SOM((4, 5), mode=mode)
    fresh.load_state_dict(SOM((4, 5), mode=mode).fit(x, until=5).state_dict())
    assert torch.equal(fresh.resume(x).weight, SOM((4, 5), mode=mode).fit(x).weight)


def test_rows_sorted_by_class_give_every_class_units():
    y = torch.arange(1000) // 200
    x = torch.randn(1000, 5) + 15 * torch.eye(5)[y]
    assert torch.equal(SOM((5, 5), mode="online", epochs=1).fit(x).label_units(x, y).classify(x), y)


@pytest.mark.parametrize("settings", [{}, {"mode": "online", "epochs": 1}, {"metric": "manhattan"}], ids=str)
@pytest.mark.parametrize("rows", [60, 9000])
def test_allowing_gaps_changes_nothing_without_them(settings, rows):
    x = torch.randn(rows, 3)
    assert_close(SOM((3, 3), missing=True, **settings).fit(x).weight, SOM((3, 3), **settings).fit(x).weight)


def test_data_frames():
    x = torch.randint(50, (80, 3)).float()
    frame = pd.DataFrame(x.numpy()).astype({0: "Int64", 1: "float64"})
    assert torch.equal(SOM((3, 3), standardize=False).fit(frame).weight, SOM((3, 3)).fit(x).weight)
    frame.loc[7, 0] = pd.NA
    with pytest.raises(ValueError, match="'0' must be finite, got nan in row 7"):
        SOM(3).fit(frame)


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (1, 1e4)])
@pytest.mark.parametrize("features", [3, 40])
def test_float32_far_from_the_origin(scale, offset, features):
    x = (torch.randn(1000, features) * 64).round() / 64
    plain = SOM((5, 5), epochs=3).fit(x)
    moved = fixed((5, 5), plain.weight * scale + offset)
    assert (moved.predict(x * scale + offset) == plain.predict(x)).float().mean() > 0.99
    assert_close(moved.distances(x * scale + offset) / scale, plain.distances(x), atol=5e-3, rtol=0)
    error = SOM((5, 5), epochs=3).fit(x * scale + offset).quantization_error(x * scale + offset)
    assert error / scale == pytest.approx(plain.quantization_error(x), rel=0.01)


@pytest.mark.parametrize("settings", [{}, {"topology": "hex"}, {"mode": "online", "epochs": 3}], ids=str)
@pytest.mark.parametrize("centres", [[[0, 0], [12, 0], [6, 10]], [[0, 0], [20, 0], [25, 60]]], ids=str)
def test_three_blobs_are_three_connected_regions(settings, centres):
    y = torch.arange(600) % 3
    x = torch.randn(600, 2) + torch.tensor(centres)[y]
    som = SOM((10, 10), **settings).fit(x)
    found = regions(som, x=x, method="watershed")
    labels = found.labels[som.predict(x)]
    assert found.count == len(torch.stack([labels, y]).unique(dim=1).T) == len(labels.unique()) == 3


def test_cosine_distances_and_rows_of_zeros():
    units = torch.tensor([[0.0, 0], [3, 0], [0, -2]])
    som, x = fixed(3, units, metric="cosine"), torch.tensor([[1, 3.0], [-1, 1], [0, 0]])
    assert_close(som.distances(x), 1 - nn.functional.cosine_similarity(x[:, None], units, dim=2))
    assert som.predict(x).tolist() == [1, 0, 0]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_distances_and_soft_assignments_have_the_true_gradient(metric):
    som = SOM((2, 3), metric=metric).double().fit(torch.randn(50, 4))
    x = torch.randn(2, 3, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(som.distances, x)
    assert torch.autograd.gradcheck(lambda x: som.soft_assign(x, 0.5), x)
    assert torch.equal(som.soft_assign(x, 1e-9).argmax(-1), som.predict(x))


@pytest.mark.parametrize(("kind", "whole"), [(SOM, True), (GeodesicSOM, False)])
def test_inside_a_compiled_network_under_autocast(kind, whole):
    x = torch.randn(7, 9, 4)
    network = nn.Sequential(nn.Linear(4, 3), kind((3, 3)).fit(torch.randn(300, 3)))
    with torch.autocast("cpu", dtype=torch.bfloat16):
        quantized, index = torch.compile(network, backend="aot_eager", fullgraph=whole)(x)
        hidden = network[0](x)
    assert quantized.dtype == torch.bfloat16
    assert torch.equal(index, network[1].predict(hidden.float()))
    quantized.sum().backward()
    assert network[0].bias.grad.tolist() == [63] * 3


def test_units_take_the_heaviest_class_or_their_neighbours():
    som, x = fixed(4, torch.tensor([[0.0], [10], [11], [30]])), [[0.0], [0], [0], [10], [10], [30]]
    assert som.label_units(x, [7, 7, -2, 5, 3, 9]).labels.tolist() == [7, 3, 3, 9]
    assert som.label_units(x, [7, 7, -2, 5, 3, 9], [1, 1, 3, 2, 1, 0]).labels.tolist() == [-2, 5, 5, 5]
    assert som.hits(x, [1, 1, 3, 2, 1, 0]).tolist() == pytest.approx([5, 3, 0, 0])
    with pytest.raises(ValueError, match="whole numbers"):
        som.label_units(x, [0.5] * 6)
    with pytest.raises(RuntimeError, match="label_units"):
        som.partial_fit(x).classify(x)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (SOM, {"learning_rate": 0.1}),
        (SOM, {"metric": "cosine", "missing": True}),
        (GeodesicSOM, {"metric": "cosine"}),
        (GeodesicSOM, {"missing": True}),
    ],
)
def test_options_without_a_meaning_are_refused(kind, settings):
    with pytest.raises(ValueError, match="has no meaning"):
        kind(4, **settings)


def test_the_geodesic_map_takes_the_shared_options(moons):
    settings = {"periodic": (False, True), "neighborhood": "bubble", "init": "pca", "subsample": False}
    som = GeodesicSOM((3, 4), **settings).fit(moons[0])
    assert som.lattice == Lattice((3, 4), "rect", (False, True), "bubble")
    assert som.quantization_error(moons[0]) < 0.3


def test_distances_compile_into_one_graph():
    som, x = SOM((3, 3)).fit(torch.randn(300, 3)), torch.randn(2, 5, 3)
    assert_close(torch.compile(som.soft_assign, backend="aot_eager", fullgraph=True)(x), som.soft_assign(x))
    assert torch.equal(torch.compile(som.best_units, backend="aot_eager")(x), som.best_units(x))


@pytest.mark.parametrize(("periodic", "features"), [(True, 2), ((False, True), 2), (False, 1)])
def test_a_lattice_of_more_dimensions_than_the_data_uses_all_its_units(periodic, features):
    som = SOM((8, 12), periodic=periodic).fit(torch.rand(2000, features))
    assert len(som.weight.unique(dim=0)) == 96


def test_a_shuffled_loader_trains_but_gives_no_labels():
    loader = torch.utils.data.DataLoader(torch.randn(99, 2), 9, shuffle=True)
    som = SOM(4).fit(loader)
    assert som.hits(loader).sum() == 99
    with pytest.raises(ValueError, match="does not shuffle"):
        som.predict(loader)


def test_timestamps_streamed_row_by_row_keep_their_digits():
    som, x = SOM(4), 1.7e9 + 50 * np.random.default_rng(0).random((200, 1))
    for row in x:
        som.partial_fit(row[None])
    assert 1 < som.quantization_error(x) < 8


def test_a_map_fitted_in_inference_mode_serves_in_the_middle_of_a_network():
    som = SOM(4, metric="manhattan")
    with torch.inference_mode():
        som.fit(torch.randn(50, 3)).partial_fit(torch.randn(9, 3))
    assert not any(buffer.is_inference() for buffer in som.buffers())
    network = nn.Sequential(nn.Linear(2, 3), som, TakeQuantized(), nn.Linear(3, 1))
    network(torch.randn(5, 2)).sum().backward()
    assert_close(network[0].bias.grad, 5 * network[3].weight[0])
