import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree

from helpers import events
from torchgeosom import SOM, DynamicSOM, TensorBoardLogger
from torchgeosom.ops.linkage import components, spanning_tree

pytestmark = pytest.mark.usefixtures("on_device")


@given(st.integers(1, 30), st.sampled_from([2, 5, 1000]))
def test_the_spanning_tree_is_as_short_as_scipys_even_with_ties(count, levels):
    lengths = (1 + torch.randint(levels, (count, count))).double().triu(1)
    edges = spanning_tree(lengths + lengths.T)
    assert (len(edges), components(edges, count)[1]) == (count - 1, 1)
    assert lengths[*edges.T].sum() == minimum_spanning_tree(lengths.numpy()).sum()


@pytest.mark.parametrize("seed", range(3))
def test_a_branching_shape_gives_a_branching_lattice(seed, tmp_path):
    arms = (torch.rand(3000, 1) * torch.eye(3)[torch.randint(3, (3000,))]) + 0.02 * torch.randn(3000, 3)
    tree = DynamicSOM(25, seed=seed).fit(arms, callbacks=[TensorBoardLogger(tmp_path)] if not seed else [])
    assert sorted(tree.edges.flatten().bincount().tolist()) == [1] * 3 + [2] * 21 + [3]
    assert tree.topographic_error(arms) < 0.3 * SOM((5, 5)).fit(arms).topographic_error(arms)
    assert seed or "map/graph" in events(tmp_path).Tags()["images"]


def test_hebbian_links_close_a_ring_that_a_tree_leaves_open():
    angle = torch.rand(2000) * 2 * torch.pi
    ring = torch.stack([angle.cos(), angle.sin()], 1)
    assert len(DynamicSOM(20).fit(ring).edges) == 19
    assert DynamicSOM(20, "hebbian").fit(ring).edges.flatten().bincount().tolist() == [2] * 20
