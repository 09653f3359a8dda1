"""Run by test_kernels.py in a process of its own, since Triton reads `TRITON_INTERPRET` on import."""

import os

import pytest
import torch

from benchmarks.gpu_checks import VARIANTS
from torchgeosom.ops.paths import minplus, minplus_triton
from torchgeosom.ops.search import euclidean as search
from torchgeosom.ops.search import euclidean_triton
from torchgeosom.ops.sums import cells, cells_triton, gaussians, gaussians_triton

DEVICE = torch.device("cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda")


def by_kernel(x, codebook, k, missing=False, order=2):
    return euclidean_triton.search(x.to(DEVICE), codebook.to(DEVICE), k, missing, order).cpu()


@pytest.mark.parametrize(
    ("rows", "features", "units", "k"),
    [(1, 1, 1, 1), (257, 3, 37, 1), (300, 2, 9, 9), (70, 16, 13, 2), (65, 17, 65, 1), (130, 70, 131, 3)],
)
@pytest.mark.parametrize("missing", [False, True])
def test_the_search_equals_the_torch_form_among_ties(rows, features, units, k, missing):
    x, codebook = (torch.randint(-2, 3, (count, features)).float() for count in (rows, units))
    x[0] = codebook[-1] = codebook[0]
    x[:, 1:][missing & (torch.rand(rows, features - 1) < 0.3)] = torch.nan
    assert torch.equal(by_kernel(x, codebook, k, missing), search.Search(codebook, k, missing)(x))
    manhattan = (x[:, None] - codebook).abs().nansum(2).argsort(dim=1, stable=True)[:, :k]
    assert torch.equal(by_kernel(x, codebook, k, missing, order=1), manhattan)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 700, 3), (1, 50, 40)])
def test_sums_by_cell_equal_plain_ones_with_infinities_too(shape, dtype):
    index = torch.randint(9, shape)
    values = (torch.randn(shape[::-1], dtype=dtype).permute(2, 1, 0) * 1e4 ** (index - 4.0)).to(dtype)
    values[:, 1:9, 0] = torch.tensor([1, -1, 1, 1, -1, 0, 1, 1])[: shape[1] - 1] * torch.inf
    sums = torch.ones(shape[0], shape[2], 10, dtype=dtype).mT
    expected = sums.double().scatter_add(1, index, values.double()).to(dtype)
    for add in cells_triton.add_to_cells, cells._add_in_fixed_point:
        found = add(sums.clone().to(DEVICE), values.to(DEVICE), index.to(DEVICE)).cpu()
        torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize("features", [3, 20])
@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_the_search_resolves_a_tight_group_far_from_the_rest(features, scale):
    x = (torch.randn(200, features) + 1e4 * (torch.arange(200) > 130)[:, None]) * scale
    table = torch.cdist(x.double(), x[::10].double(), compute_mode="donot_use_mm_for_euclid_dist")
    assert (table.gather(1, by_kernel(x, x[::10], 2)) <= table.sort(1).values[:, :2] * 1.002).all()


@pytest.mark.parametrize("features", [3, 20])
def test_overflowing_distances_give_valid_indices(features):
    found = by_kernel(torch.full((5, features), 3e38), torch.randn(7, features) * 1e-9, 3)
    assert all(len(set(row)) == 3 and set(row) <= set(range(7)) for row in found.tolist())


@pytest.mark.parametrize(("height", "depth", "width"), [(1, 1, 1), (65, 7, 63), (3, 40, 130)])
@pytest.mark.parametrize("sparse", [False, True])
def test_min_plus_equals_the_torch_form(height, depth, width, sparse):
    shapes = (width, height), (depth, height), (depth, 2 * width)
    out, a, b = (torch.randn(shape).masked_fill(torch.rand(shape) < 0.4, torch.inf) for shape in shapes)
    columns = [torch.randint(depth, (height, depth))] * sparse
    expected = minplus.min_plus_(out.T.clone(), a.T, b[:, ::2], *columns)
    out, a, b, *columns = (one.to(DEVICE) for one in (out, a, b, *columns))
    assert torch.equal(minplus_triton.min_plus_(out.T, a.T, b[:, ::2], *columns).cpu(), expected)


@pytest.mark.parametrize(("rows", "features", "count"), [(1, 1, 1), (65, 3, 17), (30, 8, 5)])
@pytest.mark.parametrize("spread", [1, 1e4])
def test_the_mixture_equals_the_torch_form(rows, features, count, spread):
    rank, means = min(2, features), spread * torch.randn(count, features)
    axes = torch.linalg.qr(torch.randn(count, features, rank)).Q.mT
    parts = torch.rand(count), means, axes, torch.rand(count, rank), torch.rand(count) + 0.01
    x = torch.cat([means[torch.randint(count, (rows,))] + torch.randn(rows, features), means[:1] + 1e30])
    expected = gaussians.Gaussians(*(part.double() for part in parts)).log_mixture(x.double()).float()
    found = gaussians_triton.log_mixture(
        *(one.to(DEVICE) for one in (x, *gaussians.Gaussians(*parts).whitened))
    )
    torch.testing.assert_close(found.cpu(), expected, rtol=1e-4, atol=1e-4)
    assert found[-1] == -torch.inf


def test_offsets_past_2_to_the_31(tmp_path):
    """On a CPU the numbers are a sparse file, of which just the ends are touched."""
    size = 2**31 + 64
    if DEVICE.type == "cpu":
        with (tmp_path / "numbers").open("wb") as file:
            file.truncate(4 * size)
        numbers = torch.from_file(str(tmp_path / "numbers"), shared=True, size=size, dtype=torch.float32)
    else:
        numbers = torch.empty(size, device=DEVICE)
    b = numbers.as_strided((3, 5), (2**30, 1)).copy_(torch.randn(3, 5))
    a, out = torch.randn(4, 3).to(DEVICE), torch.full((4, 5), torch.inf, device=DEVICE)
    for columns in None, torch.arange(3, device=DEVICE).expand(4, 3):
        assert torch.equal(minplus_triton.min_plus_(out.clone(), a, b, columns), (a[..., None] + b).amin(1))


@pytest.mark.parametrize("name", VARIANTS)
def test_the_check_on_first_use_passes(name):
    dispatch, variant = VARIANTS[name]
    assert dispatch.checked(DEVICE, variant)


@pytest.mark.skipif(DEVICE.type == "cuda", reason="an assertion on a GPU ends its process's use of that GPU")
@pytest.mark.parametrize("cell", [-1, 4, 2**40])
def test_a_cell_out_of_range_raises_and_writes_nothing(cell):
    sums, index = torch.zeros(1, 4, 2), torch.tensor([0, cell, 3])[None, :, None].expand(1, 3, 2)
    with pytest.raises(RuntimeError, match="out of range"):
        cells_triton.add_to_cells(sums, torch.ones(1, 3, 2), index)
    assert not sums.any()
