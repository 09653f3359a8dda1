import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csgraph
from torch.testing import assert_close

from torchgeosom import ops

pytestmark = pytest.mark.usefixtures("on_device")


def scipy_distances(weights):
    graph = csgraph.csgraph_from_dense(weights.double().numpy(), null_value=np.inf)
    return torch.tensor(csgraph.floyd_warshall(graph)).to(weights.dtype)


def random_graph(size, degree, directed, zeros, seed=0):
    generator = torch.Generator().manual_seed(seed)
    weights, present, zero = torch.rand(3, size, size, generator=generator, dtype=torch.float64)
    weights = weights.where(zero >= zeros, 0).where(present < degree / size, torch.inf)
    return weights if directed else weights.minimum(weights.T)


def neighbor_graph(size, directed):
    points = torch.rand(size, 3, dtype=torch.float64)
    lengths, others = torch.cdist(points, points).topk(9, largest=False)
    weights = torch.full((size, size), torch.inf, dtype=torch.float64).scatter(1, others, lengths)
    return weights if directed else weights.minimum(weights.T)


def with_negative_edges(weights):
    """A potential shifts the edges, but no cycle's length."""
    potential = torch.rand(len(weights), dtype=weights.dtype)
    return weights + potential[:, None] - potential


def chain(size):
    weights = torch.full((size, size), torch.inf, dtype=torch.float64)
    weights.diagonal(1).uniform_()
    return weights


def star(size):
    weights = torch.full((size, size), torch.inf, dtype=torch.float64)
    weights[7], weights[:, 7] = torch.rand(2, size)
    return weights


LARGE = {
    "neighbours": lambda: neighbor_graph(800, directed=False),
    "directed neighbours": lambda: neighbor_graph(800, directed=True),
    "disconnected": lambda: random_graph(700, 0.7, False, 0),
    "zero weights": lambda: random_graph(700, 3, True, 0.4),
    "negative edges": lambda: with_negative_edges(neighbor_graph(600, directed=True)),
    "dense": lambda: random_graph(401, 300, True, 0),
    "no edges": lambda: random_graph(500, 0, True, 0),
    "chain": lambda: chain(700),
    "star": lambda: star(500),
}
small_graphs = st.builds(
    random_graph, st.integers(1, 30), st.floats(0, 8), st.booleans(), st.floats(0, 1), st.integers(0, 999)
)


def assert_paths_are_shortest(weights, source, target):
    distances = ops.floyd_warshall(weights)
    paths = ops.shortest_paths(weights, distances, source, target)
    reachable = distances[source, target].isfinite()
    assert (paths[~reachable] == -1).all()
    paths, source, target = paths[reachable], source[reachable], target[reachable]
    assert torch.equal(paths[:, 0], source)
    assert torch.equal(paths[:, -1], target)
    legs = weights.clone().fill_diagonal_(0)[paths[:, :-1], paths[:, 1:]]
    assert_close(legs.sum(1), distances[source, target])


@given(small_graphs)
def test_small_graphs_equal_scipy(weights):
    assert_close(ops.floyd_warshall(weights), scipy_distances(weights))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("graph", LARGE.values(), ids=LARGE)
def test_large_graphs_equal_scipy(graph, dtype):
    weights = graph().to(dtype)
    original = weights.clone()
    assert_close(ops.floyd_warshall(weights), scipy_distances(weights), rtol=1e-5, atol=1e-6)
    assert torch.equal(weights, original)


@pytest.mark.parametrize("size", [12, 400])
def test_batches(size):
    graphs = torch.stack([random_graph(size, 3, True, 0.1, seed) for seed in range(4)]).mT
    expected = torch.stack([scipy_distances(graph) for graph in graphs])
    assert_close(ops.floyd_warshall(graphs.unflatten(0, (2, 2))), expected.unflatten(0, (2, 2)))


@given(small_graphs)
def test_paths_in_small_graphs(weights):
    vertices = torch.arange(len(weights))
    assert_paths_are_shortest(weights, *torch.cartesian_prod(vertices, vertices).T)


@pytest.mark.parametrize("graph", LARGE.values(), ids=LARGE)
def test_paths_in_large_graphs(graph):
    weights = graph()
    assert_paths_are_shortest(weights, *torch.randint(len(weights), (2, 40)))


def test_paths_are_shortest_when_short_edges_round_away():
    weights = (neighbor_graph(400, directed=False) ** 30 * 1e30).float()
    assert_paths_are_shortest(weights, *torch.randint(400, (2, 200)))


@pytest.mark.parametrize("size", [5, 700])
def test_a_negative_cycle_is_refused(size):
    weights = chain(size)
    weights[3, 1] = -5
    with pytest.raises(ValueError, match="negative length"):
        ops.floyd_warshall(weights)


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"got \(2, 3\)"):
        ops.floyd_warshall(torch.zeros(2, 3))
    with pytest.raises(ValueError, match="NaN"):
        ops.floyd_warshall(torch.full((2, 2), torch.nan))
    with pytest.raises(ValueError, match="from 0 to 1"):
        ops.shortest_paths(torch.ones(2, 2), torch.ones(2, 2), 0, 2)
    with pytest.raises(ValueError, match="do not belong"):
        ops.shortest_paths(torch.full((2, 2), torch.inf), torch.ones(2, 2), 0, 1)
