import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from torch.testing import assert_close

from torchgeosom import lattice, order_codebook, soft_targets

pytestmark = pytest.mark.usefixtures("on_device")


@pytest.mark.parametrize("grid", [lattice.Grid((6, 9)), lattice.Grid(15), lattice.Sphere(42)], ids=str)
def test_a_lattices_own_shuffled_points_come_back_into_order(grid):
    points, (a, b) = grid.embedding(torch.empty(0).device), grid.links(torch.empty(0).device).T
    codes = points[torch.randperm(len(grid))]
    order = order_codebook(codes, grid)
    assert sorted(order.tolist()) == list(range(len(grid)))
    assert (codes[order[a]] - codes[order[b]]).norm(dim=1).mean() < 1.15 * (points[a] - points[b]).norm(
        dim=1
    ).mean()


def test_one_code_and_an_array_can_be_ordered():
    assert order_codebook(np.ones((1, 3)), 1).tolist() == [0]
    with pytest.raises(ValueError, match="each of 6 units"):
        order_codebook(torch.randn(5, 2), (2, 3))


def test_soft_targets_equal_their_formula():
    index, places = torch.tensor([[0, 7], [11, -1]]), np.array([divmod(unit, 4) for unit in range(12)])
    h = np.exp(-cdist(places, places, "sqeuclidean") / (2 * 1.5**2))
    expected = (0.8 * np.eye(12) + 0.2 * h / h.sum(1, keepdims=True))[[0, 7, 11]]
    targets = soft_targets(index, (3, 4), 0.2, 1.5).flatten(0, 1)
    assert np.allclose(targets[:3].cpu().numpy(), expected, atol=1e-6)
    assert not targets[3].any()
    assert_close(soft_targets(index[0], (3, 4), sigma=0), torch.eye(12)[index[0]])


@pytest.mark.parametrize("index", [[12], [0.5]])
def test_soft_targets_refuse_what_is_no_token(index):
    with pytest.raises((TypeError, ValueError), match="index must"):
        soft_targets(torch.tensor(index).cpu(), (3, 4))
