import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import cophenet, fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score

from torchgeosom.clustering.tree import _ordered
from torchgeosom.geometry.dendrogram import Dendrogram
from torchgeosom.ops.linkage import average_linkage, groups, ward_linkage

pytestmark = pytest.mark.usefixtures("on_device")
points = st.builds(
    lambda n, seed: np.random.default_rng(seed).random((n, 3)), st.integers(2, 40), st.integers(0, 99)
)


def assert_same_cuts(merges, expected):
    size = len(merges) + 1
    for count in range(1, size):
        labels = groups(merges[: size - count], size)
        assert adjusted_rand_score(labels, fcluster(expected, count, "maxclust")) == 1


@given(points)
def test_average_linkage_equals_scipys_on_a_complete_graph(x):
    edges, ones = torch.triu_indices(len(x), len(x), 1).T, torch.ones(len(x)).double()
    merges, affinities = average_linkage(edges, 2 - torch.pdist(torch.tensor(x)), ones)
    expected = linkage(x, "average")
    assert np.allclose(2 - affinities.numpy(), expected[:, 2])
    assert_same_cuts(merges, expected)


@given(points)
def test_ward_linkage_equals_scipys(x):
    merges, heights = ward_linkage(torch.cdist(*[torch.tensor(x)] * 2), torch.ones(len(x)).double())
    expected = linkage(x, "ward")
    assert np.allclose(heights.numpy(), expected[:, 2])
    assert_same_cuts(merges, expected)


@given(points)
def test_a_dendrograms_distances_are_scipys_cophenetic_ranks(x):
    rows, expected = torch.tensor(x), linkage(x, "ward")
    tree, geometry = (
        _ordered(ward_linkage(torch.cdist(rows, rows), torch.ones_like(rows[:, 0]))[0]),
        Dendrogram(),
    )
    geometry.leaves, geometry.heights = rows[tree.order], tree.heights
    expected[:, 2] = np.arange(1, len(x))
    assert np.array_equal(geometry.distances(rows, rows).numpy(), squareform(cophenet(expected)))


def test_equal_weights_and_separate_components():
    chain = torch.stack([torch.arange(99), torch.arange(1, 100)], 1)
    merges, _ = average_linkage(
        chain[torch.arange(99) != 59], torch.ones(98).double(), torch.ones(100).double()
    )
    assert groups(merges, 100).bincount().tolist() == [60, 40]
