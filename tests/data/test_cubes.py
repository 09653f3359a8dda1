"""Rows of any leading shape, with masks, and in arrays that stay on disk."""

import anndata
import h5py
import numpy as np
import pytest
import torch
import xarray
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from torchgeosom import SOM, MedianSOM, NeuralGas, analysis, explore, load, save
from torchgeosom.data import lazy


@pytest.fixture
def cube():
    return np.random.default_rng(0).normal(size=(12, 20, 5)).astype(np.float32)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_cube_gives_the_map_of_its_rows(cube, standardize):
    weight, labels = np.abs(cube[..., 0]), cube[..., 1] > 0
    flat = SOM(4, standardize=standardize).fit(cube.reshape(-1, 5), sample_weight=weight.ravel())
    som = SOM(4, standardize=standardize).fit(cube, sample_weight=weight, labels=labels, targets=weight)
    assert torch.equal(som.weight, flat.weight)
    assert som.predict(cube).shape == som.classify(cube).shape == som.regress(cube).shape == (12, 20)


@pytest.mark.usefixtures("on_device")
@pytest.mark.parametrize(
    "make",
    [
        lambda: SOM((2, 3), missing=True),
        lambda: SOM((2, 3), missing=True, standardize=True),
        lambda: SOM((2, 3), missing=True, mode="online", epochs=2),
        lambda: SOM((2, 3), missing=True, metric="manhattan"),
        lambda: MedianSOM((2, 3), blend=1, missing=True),
        lambda: NeuralGas(6, missing=True),
    ],
)
def test_masked_rows_and_columns_count_for_nothing(make, cube, tmp_path):
    masked = np.ma.masked_array(cube, np.zeros(cube.shape, bool))
    masked[:3] = masked[..., 2] = np.ma.masked
    rows = np.delete(cube[3:], 2, 2)
    som, plain = make().fit(masked, labels=cube[..., 0] > 0, targets=cube[..., 0]), make().fit(rows)
    assert som.weight.isnan().all(0).tolist() == som.weight.isnan().any(0).tolist() == [0, 0, 1, 0, 0]
    assert som.quantization_error(masked) < 1.4 * plain.quantization_error(rows)
    assert_close(som.hits(masked), som.predict(masked[3:]).flatten().bincount(minlength=6))
    for index in som.predict, som.classify, som.coordinates:
        assert (index(masked)[:3] == -1).all()
        assert (index(masked)[3:] >= 0).all()
    for number in som.anomaly_score, som.positions, som.regress, som.distances:
        assert number(masked)[:3].isnan().all()
        assert number(masked)[3:].isfinite().all()
    assert som.impute(masked)[:3].isnan().all()
    assert som.u_matrix().isfinite().all()
    assert analysis.regions(som, 2, masked).labels.unique().tolist() == [0, 1]
    assert (analysis.score_regions(som, masked).labels.view(12, 20)[:3] == -1).all()
    assert som.soft_assign(masked)[:3].isnan().all()
    analysis.plot_graph(som, masked)
    assert explore(som, masked.reshape(-1, 5)).html
    assert som.partial_fit(masked[:3]).batches == 0
    save(som, tmp_path / "map.pt")
    assert torch.equal(load(tmp_path / "map.pt").to(som.device).predict(masked), som.predict(masked))


def test_a_column_that_a_stream_brings_later_is_learnt(cube):
    early = cube.copy()
    early[..., 2] = np.nan
    assert SOM(4, missing=True).fit(early).partial_fit(cube).weight.isfinite().all()


class Recording:
    """A stored array that remembers its largest read."""

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.largest = array, array.shape, array.dtype, 0

    def __array__(self, *args, **kwargs):
        raise AssertionError("the whole array was loaded")

    def __getitem__(self, index):
        self.largest = max(self.largest, self.array[index].size)
        return self.array[index]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=3), st.data())
def test_any_rows_of_a_stored_array_are_numpys(leading, data):
    array = np.arange(np.prod(leading) * 2).reshape(*leading, 2)
    flat, rows = array.reshape(-1, 2), lazy.stored_rows(array)
    index = np.array(data.draw(st.lists(st.integers(0, len(flat) - 1), min_size=1)))
    for chosen in index, slice(index.min(), index.max() + 1):
        assert np.array_equal(rows[chosen], flat[chosen])


def test_a_large_stored_array_is_read_a_chunk_at_a_time():
    stored = Recording(np.random.default_rng(0).random((2, 600, 1000, 8), np.float32))
    som = SOM(4, standardize=True).fit(stored)
    assert torch.equal(som.predict(stored), som.predict(stored.array))
    assert_close(som.aggregate(stored, stored), som.aggregate(stored.array, stored.array))
    assert stored.largest < stored.array.size / 2


def test_the_real_libraries(cube, tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "_BLOCK_VALUES", 300)
    expected = SOM(4).fit_predict(cube)
    anndata.AnnData(cube.reshape(-1, 5)).write_h5ad(tmp_path / "cells.h5ad")
    zarr.save_array(str(tmp_path / "cube.zarr"), cube)
    with h5py.File(tmp_path / "cube.h5", "w") as file:
        for x in (
            file.create_dataset("cube", data=cube),
            zarr.open(str(tmp_path / "cube.zarr")),
            xarray.DataArray(cube, dims=("y", "x", "band")),
            anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r"),
        ):
            assert torch.equal(SOM(4).fit_predict(x).view_as(expected), expected)


def test_an_array_that_loads_with_a_mask_keeps_it(cube):
    masked = np.ma.masked_less(cube, -1)

    class Variable:
        def __array__(self, *args, **kwargs):
            return masked

    for x in Variable(), list(masked):
        assert torch.equal(SOM(3, missing=True).fit(x).weight, SOM(3, missing=True).fit(masked).weight)
