import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchgeosom import ops
from torchgeosom.ops.search import pruning, scores
from torchgeosom.ops.search.euclidean import Search

pytestmark = pytest.mark.usefixtures("on_device")


@given(
    st.integers(1, 19),
    st.sampled_from([1, 2, 17, 257, 1025, 2100]),
    st.sampled_from([1, 1, 2, 5, 40]),
    st.integers(0, 99),
)
def test_equals_a_stable_sort_with_many_ties(features, units, k, seed):
    generator = torch.Generator().manual_seed(seed)
    x, codebook = (torch.randint(-6, 7, (rows, features), generator=generator) for rows in (50, units))
    expected = (x[:, None] - codebook).square().sum(2).argsort(dim=1, stable=True)[:, :k]
    assert torch.equal(ops.nearest(x, codebook, min(k, units)), expected)


@pytest.mark.parametrize("features", [3, 40])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-20, 0), (1e20, 0), (1, 1e4)])
def test_finds_the_nearest_across_chunks_at_any_scale(features, scale, offset):
    x, codebook = (torch.randn(rows, features) * scale + offset for rows in (60_000, 100))
    distances = torch.cdist(x.double(), codebook.double(), compute_mode="donot_use_mm_for_euclid_dist")
    found = distances.gather(1, ops.nearest(x, codebook))[:, 0]
    assert (found <= distances.amin(1) * 1.001).all()


def test_an_outlying_unit_does_not_cost_precision():
    x, codebook = torch.randn(1000, 2), torch.cat([torch.randn(20, 2), torch.full((1, 2), 1e7)])
    assert torch.equal(ops.nearest(x, codebook), ops.nearest(x, codebook[:-1]))


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"got \(4, 2\) and \(3, 5\)"):
        ops.nearest(torch.zeros(4, 2), torch.zeros(3, 5))
    with pytest.raises(ValueError, match="got 4"):
        ops.nearest(torch.zeros(4, 2), torch.zeros(3, 2), k=4)


@pytest.mark.parametrize("features", [2, 8])
def test_a_tight_distant_group_is_resolved(features):
    x = torch.randn(2000, features) + 1000 * (torch.arange(2000) > 1200)[:, None]
    distances = torch.cdist(x.double(), x[::10].double(), compute_mode="donot_use_mm_for_euclid_dist")
    assert (distances.gather(1, ops.nearest(x, x[::10], 3)) <= distances.sort(1).values[:, :3] * 1.002).all()


@pytest.mark.parametrize("units", [1030, 3001, 17_000])
def test_many_neighbours_among_many_units_keep_their_order_in_ties(units):
    x, codebook = torch.randint(9, (40, 3)).float(), torch.randint(9, (units, 3)).float()
    expected = (x[:, None] - codebook).square().sum(2).argsort(dim=1, stable=True)[:, :32]
    assert torch.equal(ops.nearest(x, codebook, 32), expected)


@pytest.mark.parametrize(("features", "k"), [(3, 1), (12, 2), (40, 1), (40, 3)])
def test_the_pruned_search_equals_brute_force_among_ties_and_outliers(features, k, monkeypatch):
    def along_a_line(count):
        return (torch.randint(60, (count, 1)) + torch.randint(3, (count, features))).float().cpu()

    x, codebook = along_a_line(5001), along_a_line(701)
    x[::50] += 40 * torch.randint(-1, 2, (101, features)).cpu()
    monkeypatch.setattr(pruning, "_BLOCK_WORK", 1e6)
    search = Search(codebook, k)
    squares = (x[:, None] - codebook).square().sum(2)
    assert torch.equal(search(x), squares.argsort(dim=1, stable=True)[:, :k])
    assert search._windows[0] is not None


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("missing", [False, True])
def test_the_convolution_finds_what_the_matrix_product_does(threads, missing, monkeypatch):
    x, codebook = (torch.randint(-2, 3, (count, 24)).float() for count in (3000, 301))
    x[:, 1:][missing & (torch.rand(3000, 23) < 0.2)] = torch.nan
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    found = []
    for used in False, torch.backends.mkldnn.is_available():
        monkeypatch.setattr(scores, "_HAS_AVX512", used)
        found.append(Search(codebook, 3, missing)(x))
    assert torch.equal(*found)


@pytest.mark.parametrize("features", [3, 20])
@pytest.mark.parametrize("scale", [1e-25, 1, 1e19])
def test_near_ranks_are_resolved_when_a_later_one_is_far(features, scale):
    codebook, x = torch.randn(40, features), torch.randn(1000, features) + 1e4
    codebook[:2] += 1e4
    expected = torch.cdist(x.double(), codebook.double()).argmin(1)
    assert (Search(codebook * scale, 3)(x * scale)[:, 0] == expected).float().mean() > 0.99
