import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from torch.testing import assert_close

from torchgeosom import SOM, Checkpoint, MedianSOM, StopOnCDbw, TrackCDbw, load, ops
from torchgeosom.analysis import choose_blend, score_regions

pytestmark = pytest.mark.usefixtures("on_device")


def brute(cell, norm):
    """A cell's marginal median, and the first of the members with the least summed distance."""
    sums = cdist(cell, cell, "minkowski", p=norm).sum(1)
    return np.median(cell, 0), np.flatnonzero(sums <= sums.min() * (1 + 1e-12))[0]


def check(x, cells, count, norm, repeats=None):
    marginal, member = ops.cell_medians(x, cells, count, repeats, norm)
    for cell in range(count):
        rows = torch.arange(len(x)).repeat_interleave((cells == cell) * (1 if repeats is None else repeats))
        if not len(rows):
            assert member[cell] == -1
            continue
        expected, place = brute(x[rows].double().numpy(), norm)
        assert_close(marginal[cell], torch.tensor(expected).to(marginal.dtype))
        assert member[cell] == rows[place]


@settings(max_examples=150)
@given(
    st.integers(1, 40), st.integers(1, 5), st.integers(1, 9), st.sampled_from([1, 2]), *[st.booleans()] * 3
)
def test_both_medians_equal_brute_force(rows, features, count, norm, ties, weighted, double):
    torch.manual_seed(rows * features)
    x = torch.randint(-2, 3, (rows, features)) if ties else torch.randn(rows, features)
    repeats = torch.randint(4, (rows,)) if weighted else None
    check(x.double() if double else x.float(), torch.randint(count, (rows,)), count, norm, repeats)


@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize(
    ("rows", "features", "count"), [(6000, 2, 3), (30_000, 12, 40), (1500, 300, 2), (3000, 3, 900)]
)
def test_so_they_do_across_blocks_and_scales(norm, rows, features, count):
    cells = torch.randint(count, (rows,))
    x = torch.randn(rows, features) ** 3 * torch.tensor([1e3, 1e-2, 1])[cells % 3, None] + cells[:, None]
    x[::7] = x[::7].round()
    check(x, cells, count, norm)


@pytest.mark.parametrize("blend", [0, 0.35, 1])
@pytest.mark.parametrize("mode", ["batch", "online"])
def test_an_epoch_is_the_papers(blend, mode):
    y = torch.arange(41) % 2
    x, start = torch.randn(41, 3) + 50 * y[:, None], torch.tensor([0.0, 50, 999])[:, None].expand(3, 3)
    som = MedianSOM(3, blend, mode=mode, init=start, epochs=1).fit(x)
    for unit in 0, 1:
        marginal, place = brute(x[y == unit].numpy(), 1)
        assert_close(som.weight[unit], blend * torch.tensor(marginal) + (1 - blend) * x[y == unit][place])
    assert torch.equal(som.weight[2], start[2])


def test_the_euclidean_median_of_thin_cells():
    x = torch.randn(9000, 1) * torch.ones(6) + 0.01 * torch.randn(9000, 6)
    check(x, torch.arange(9000) % 3, 3, norm=2)
    check(x[:, :1].round(), torch.arange(9000) % 3, 3, norm=2)


def test_online_cells_grow_row_by_row():
    """A batch epoch gives all three rows to unit 0. Online, a unit that moves to 4 loses the row at -4."""
    x, start = [[-4.0], [4.0], [4.5]], [[0.0], [-9.0]]
    ends = {
        MedianSOM(2, 1, mode="online", init=start, epochs=1, seed=s).fit(x).weight[1].item() for s in range(9)
    }
    assert ends == {-9, -4}


def test_a_fit_ends_when_no_row_changes_cell():
    x, track = torch.randn(200, 2), TrackCDbw()
    som = MedianSOM((2, 3), 1, epochs=500).fit(x, callbacks=[track])
    assert len(track.history) < 50
    assert torch.equal(ops.cell_medians(x, som.predict(x), 6).marginal, som.weight)


def test_the_marginal_map_takes_gaps():
    x = torch.randn(101, 3)
    x[:, 1:][torch.rand(101, 2) < 0.3] = torch.nan
    assert np.allclose(MedianSOM(1, 1, missing=True).fit(x).weight, np.nanmedian(x, 0))
    with pytest.raises(ValueError, match="no meaning"):
        MedianSOM(1, missing=True)


@pytest.mark.parametrize("features", [2, 12])
@pytest.mark.parametrize(("spread", "offset"), [(100, 0), (1, 100)])
def test_gross_outliers_do_less_than_half_the_harm(features, spread, offset):
    clean = torch.randn(2700, features) + 4 * torch.randn(9, features).repeat(300, 1)
    dirty = torch.cat([clean, spread * torch.randn(300, features) + offset])

    def rise(som):
        return som.fit(dirty).quantization_error(clean) - som.fit(clean).quantization_error(clean)

    assert max(rise(MedianSOM((6, 6), blend)) for blend in (0, 0.35, 1)) < 0.5 * rise(SOM((6, 6)))


def test_the_papers_loop_keeps_the_best_map():
    x, stop = torch.randn(900, 4) + 3 * torch.randn(6, 4).repeat(150, 1), StopOnCDbw(patience=2)
    som = MedianSOM((5, 5), epochs=99).fit(x, callbacks=[stop])
    scores = {epoch: score for epoch, (score, _) in stop.history.items() if epoch}
    assert stop.best_epoch == max(scores, key=scores.get) == max(scores) - 2
    assert torch.equal(som.weight, MedianSOM((5, 5), epochs=stop.best_epoch).fit(x).weight)
    assert score_regions(som, x).cdbw == scores[stop.best_epoch]


def test_the_blend_is_chosen_by_cdbw():
    x = torch.randn(300, 3) + 6 * torch.randn(3, 3).repeat(100, 1)
    best, scores = choose_blend(x, (4, 4), [0, 0.5, 1], count=3)
    assert scores == {one: score_regions(MedianSOM((4, 4), one).fit(x), x, 3).cdbw for one in (0, 0.5, 1)}
    assert scores[best.blend] == max(scores.values()) > min(scores.values())


@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize("fill", [1e9, 1e15, 9.97e36])
def test_a_fill_value_pulls_no_harder_than_any_outlier(norm, fill):
    x, cells = torch.randn(301, 4), torch.arange(301) % 3
    members = [
        ops.cell_medians(x.index_fill(0, cells[:1], one), cells, 3, norm=norm).member for one in (1e3, fill)
    ]
    assert torch.equal(*members)


def test_the_papers_loop_can_pause_and_its_checkpoint_holds_the_best(tmp_path):
    x, stop = torch.randn(900, 4) + 3 * torch.randn(6, 4).repeat(150, 1), StopOnCDbw()
    best = MedianSOM((5, 5)).fit(x, callbacks=[stop, Checkpoint(tmp_path / "map.pt")]).weight
    assert torch.equal(load(tmp_path / "map.pt").weight, best.cpu())
    paused = MedianSOM((5, 5)).fit(x, callbacks=[stop], until=stop.best_epoch + 1)
    assert torch.equal(paused.resume(x, callbacks=[stop]).weight, best)


def test_on_large_data_the_last_epoch_alone_reads_every_row():
    x = torch.randn(20_000, 2) + 9 * torch.randint(2, (20_000, 2))
    before, som = MedianSOM((2, 2), blend=1).fit(x, until=19), MedianSOM((2, 2), blend=1).fit(x)
    exact = torch.stack([x[before.predict(x) == unit].quantile(0.5, 0) for unit in range(4)])
    torch.testing.assert_close(som.weight, exact)
    assert 1e-3 < (before.weight - exact).abs().max() < 0.2
