import numpy as np
import pytest
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from torch.testing import assert_close

from torchgeosom import NeuralGas, metrics

pytestmark = pytest.mark.usefixtures("on_device")


@pytest.mark.parametrize("weighted", [False, True])
def test_epochs_are_the_published_batch_rule(weighted):
    x, start = torch.randn(100, 3).double(), torch.randn(6, 3).double()
    weight, units = torch.rand(100).double() if weighted else None, start.numpy()
    for sigma in 2, 1, 0.5:
        h = np.exp(-cdist(x, units).argsort(1).argsort(1) / sigma) * (
            weight.numpy()[:, None] if weighted else 1
        )
        units = h.T @ x.numpy() / h.sum(0)[:, None]
    som = NeuralGas(6, epochs=3, sigma=(2, 0.5), init=start).double().fit(x, sample_weight=weight)
    assert_close(som.weight, torch.tensor(units))


def test_its_edges_follow_the_datas_connected_parts(moons):
    x, truth = moons
    som = NeuralGas(30).fit(x)
    graph = coo_array((np.ones(len(som.edges)), tuple(som.edges.numpy().T)), shape=(30, 30))
    parts = torch.tensor(connected_components(graph, directed=False)[1])
    assert metrics.nmi(parts[som.predict(x)], truth) > 0.99
    assert som.topographic_error(x) == 0


@pytest.mark.parametrize("rows", [3000, 30_000])
def test_it_quantizes_better_than_k_means_from_a_random_start(rows):
    x = torch.randn(rows, 2) + 12 * torch.randn(30, 2).repeat(rows // 30, 1)
    peers = (KMeans(30, init="random", n_init=1, random_state=seed).fit(x.numpy()) for seed in range(4))
    ours = [NeuralGas(30, seed=seed).fit(x).quantization_error(x) for seed in range(4)]
    assert np.mean(ours) < 0.99 * np.mean([peer.transform(x.numpy()).min(1).mean() for peer in peers])


def test_a_stream_reaches_the_quality_of_a_fit_and_keeps_its_links():
    x, som = torch.rand(6000, 2), NeuralGas(20)
    for batch in x.split(50):
        som.partial_fit(batch)
    assert som.quantization_error(x) < 1.1 * NeuralGas(20).fit(x).quantization_error(x)
    assert som.topographic_error(x) < 0.05
