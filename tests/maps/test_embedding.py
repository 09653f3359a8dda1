import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier
from torch.testing import assert_close

from helpers import LargestTensor
from torchgeosom import EmbeddingSOM, embed
from torchgeosom.ops.tsne import push_apart, tsne

X, Y = load_digits(return_X_y=True)


@pytest.mark.usefixtures("on_device")
def test_new_digits_land_among_their_own_kind():
    som = EmbeddingSOM().fit(X[::2])
    old, new = (som.positions(rows).cpu() for rows in (X[::2], X[1::2]))
    assert KNeighborsClassifier(10).fit(old, Y[::2]).score(new, Y[1::2]) > 0.96
    assert trustworthiness(X[1::2], new, n_neighbors=10) > 0.97
    assert_close(som.positions(X[1:40:2]).cpu(), new[:20], atol=1e-3, rtol=0)
    assert_close(som.lattice.positions(som.places), som.places)


@pytest.mark.parametrize(("dim", "metric"), [(3, "euclidean"), (5, "euclidean"), (5, "cosine")])
def test_more_dimensions_serve_k_means(dim, metric):
    lengths = np.random.default_rng(0).uniform(1, 9, (len(X), 1)) if metric == "cosine" else 1
    found = KMeans(10, n_init=3, random_state=0).fit_predict(embed(X * lengths, dim, metric=metric))
    assert adjusted_rand_score(Y, found) > 0.75


def test_an_even_square_stays_even_and_in_order():
    x = torch.rand(30_000, 2)
    picture = embed(x)
    assert spearmanr(pdist(x[:300]), pdist(picture[:300])).statistic > 0.95
    inner = picture[((x - 0.5).abs() < 0.35).all(1)][:1000]
    spots = inner + torch.randn(inner.shape)  # places that are about a unit away from any row
    neighbors = (torch.cdist(spots, picture) < 0.6).sum(1).float()
    assert neighbors.min() > 0
    assert neighbors.std() < 0.4 * neighbors.mean()


def test_a_cluster_of_one_row_in_a_thousand_stands_apart():
    x = torch.randn(40_000, 20)
    x[:40] += 4
    picture = embed(x)
    assert torch.cdist(picture[:40], picture).topk(20, largest=False).indices.lt(40).float().mean() > 0.95


def test_frames_weights_and_scale():
    frame = pd.DataFrame(X[:300, 18:24])
    assert_close(embed(frame * 2.0 ** np.arange(6)), embed(frame), atol=1e-3, rtol=0)
    padded, weight = np.concatenate([X[:300], X[:300] + 99]), np.repeat([1, 0], 300)
    assert_close(embed(padded, sample_weight=weight)[:300], embed(X[:300], sample_weight=weight[:300]))


def test_memory_does_not_grow_with_the_rows(tmp_path):
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).random((150_000, 100), np.float32))
    with LargestTensor() as largest:
        embed(np.load(tmp_path / "rows.npy", mmap_mode="r"), units=100)
    assert largest.numel < 2_500_000


def test_a_step_of_tsne_follows_autograds_gradient():
    places, table = torch.randn(30, 2).double(), torch.rand(30, 30).double().fill_diagonal_(0)
    p = (table + table.T) / (2 * table.sum())
    y = places.clone().requires_grad_()
    kernel = (1 - torch.eye(30)) / (1 + (y[:, None] - y).square().sum(2))
    (gradient,) = torch.autograd.grad(kernel.sum().log() - (p * (kernel + torch.eye(30)).log()).sum(), y)
    moved = tsne(places.clone(), torch.arange(30).expand(30, -1), 30 * p, 1, exaggerate=False)
    assert_close(moved - places, -1.7 * 30 * gradient / 4)


def test_discs_are_pushed_apart():
    places = torch.rand(100, 2) * 12
    assert torch.pdist(push_apart(places, torch.ones(100))).min() > 0.85 > 2 * torch.pdist(places).min()
