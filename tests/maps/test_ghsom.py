import pytest
import torch

from helpers import events
from torchgeosom import GHSOM, TensorBoardLogger, load, metrics, save
from torchgeosom.analysis import plot_hierarchy
from torchgeosom.analysis.drawing import new_figure

pytestmark = pytest.mark.usefixtures("on_device")


def nested(features=10):
    """Four groups of four blobs, and each row's blob."""
    x = 30 * torch.randn(4, 1, 1, features) + 3 * torch.randn(4, 4, 1, features)
    return (x + 0.2 * torch.randn(4, 4, 50, features)).flatten(0, 2), torch.arange(800) // 50


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_nested_blobs_give_the_nested_tree(seed, metric):
    torch.manual_seed(seed)
    x, blob = nested()
    ghsom = GHSOM(metric=metric).fit(x)
    path = ghsom.path(x)
    assert path.shape == (800, 2)
    assert metrics.ari(path[:, 0], blob // 4) == metrics.ari(ghsom.predict(x), blob) == 1
    assert torch.equal(ghsom.tree[path[:, 1], 0], path[:, 0])
    assert torch.equal(ghsom.nodes[path[:, 1]], ghsom.weight[ghsom.predict(x)])


def test_a_tight_group_stays_a_leaf_and_a_lower_tau1_widens_the_top_map():
    x = torch.cat([torch.rand(900, 2), torch.full((100, 2), 3.0)])
    path = GHSOM().fit(x).path(x)
    assert (path[900:, 1:] == -1).all()
    assert (path[:900, 1] > 0).all()
    narrow, wide = (GHSOM(tau1, tau2=0.9).fit(x) for tau1 in (0.1, 0.005))
    assert len(wide.weight) > 2 * len(narrow.weight)
    assert (
        wide.anomaly_score(x, share=0).sum() / len(wide.weight) <= 0.005 * (x - x.mean(0)).norm(dim=1).sum()
    )


def test_a_paused_run_resumes_from_its_file(tmp_path):
    x = torch.rand(600, 3)
    save(GHSOM().fit(x, until=1), tmp_path / "map.pt")
    assert torch.equal(load(tmp_path / "map.pt").to(x.device).resume(x).nodes, GHSOM().fit(x).nodes)


def test_the_plot_tiles_the_square_with_the_leaves_and_is_logged(tmp_path):
    x, _ = nested()
    ghsom = GHSOM().fit(x, callbacks=[TensorBoardLogger(tmp_path)])
    assert "map/hierarchy" in events(tmp_path).Tags()["images"]
    cells = plot_hierarchy(ghsom, x, ax=new_figure(3, 3).subplots()).collections[0]
    boxes = [path.get_extents() for path in cells.get_paths()]
    assert len({(box.x0, box.y0) for box in boxes}) == 16
    assert sum(box.width * box.height for box in boxes) == pytest.approx(1)
    assert cells.get_array().tolist() == [50] * 16


@pytest.mark.parametrize("stray", [200.0, 999_999.0, -1e9])
def test_one_stray_cell_leaves_the_tree_as_good_as_without_it(stray):
    y = torch.arange(2000) % 4
    x = torch.randn(2000, 5) + 8 * torch.eye(5)[y]
    expected, dirty = GHSOM().fit(x).quantization_error(x), x.clone()
    dirty[5, 1] = stray
    assert GHSOM().fit(dirty).quantization_error(x) < 1.15 * expected
