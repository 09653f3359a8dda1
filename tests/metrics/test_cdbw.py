from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import norm
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris
from sklearn.metrics import normalized_mutual_info_score

from helpers import LargestTensor
from torchgeosom.metrics import cdbw, nmi

VARIANTS = ["wu-chow", "halkidi"]


def outline(cluster, most):
    chosen = [cluster[norm(cluster - cluster.mean(0), axis=1).argmax()]]
    while len(chosen) < min(most, len(cluster)):
        chosen.append(cluster[cdist(cluster, chosen).min(1).argmax()])
    return np.array(chosen)


def by_loops(x, labels, variant, most):
    """The published formulas, one pair of clusters at a time."""
    clusters = [x[labels == one] for one in np.unique(labels)]
    c, points = len(clusters), [outline(cluster, most) for cluster in clusters]
    s = np.array([norm(cluster.std(0, ddof=1)) for cluster in clusters])
    distance, density = np.full((c, c), np.nan), np.full((c, c), np.nan)
    for i, j in permutations(range(c), 2):
        table, both, t = (
            cdist(points[i], points[j]),
            np.concatenate([clusters[i], clusters[j]]),
            (s[i] + s[j]) / 2,
        )
        mutual = (table == table.min(0)) & (table == table.min(1)[:, None])
        a, b = np.nonzero(mutual if variant == "halkidi" else table == table.min())
        counts = (cdist((points[i][a] + points[j][b]) / 2, both) < t).sum(1)
        distance[i, j] = table[a, b].mean()
        density[i, j] = np.mean(table[a, b] * counts / (2 * t)) / (len(both) if variant == "halkidi" else 1)
    pairs = list(zip(clusters, points, strict=True))
    if variant == "wu-chow":
        intra = sum((cdist(rows, own) <= np.mean(s**2) ** 0.5).sum() for rows, own in pairs) / c
        return intra * np.nansum(distance) / (1 + np.nansum(density))
    intra = [
        sum((cdist(rows, own + f * (rows.mean(0) - own)) <= s.mean()).mean() for rows, own in pairs)
        / (c * s.mean())
        for f in np.arange(1, 9) / 10
    ]
    separation = np.nanmin(distance, 1).mean() / (1 + np.nanmax(density, 1).mean())
    return np.mean(intra) ** 2 / (1 + np.abs(np.diff(intra)).mean()) * separation


def test_the_reference_values():
    x, y = load_iris(return_X_y=True)
    rows = np.r_[:5, 50:55, 100:105]
    assert cdbw(x, y, representatives=x[rows], representative_labels=y[rows]) == pytest.approx(
        35.9706, abs=1e-4
    )
    assert cdbw(x[rows], y[rows], "halkidi") == pytest.approx(1.77466, abs=1e-5)


@given(st.integers(2, 6), st.integers(1, 4), st.sampled_from(VARIANTS), st.sampled_from([1, 3, 10]))
def test_equals_the_formulas(count, features, variant, most):
    random = np.random.default_rng(count * features)
    labels = random.permutation(np.repeat(np.arange(count), random.integers(3, 30, count)))
    x = random.normal(size=(len(labels), features)) + 2 * random.normal(size=(count, features))[labels]
    assert cdbw(x + 1e4, labels, variant, representatives=most) == pytest.approx(
        by_loops(x, labels, variant, most)
    )


@given(st.permutations([-1, 0, 4, 70]), st.sampled_from(VARIANTS))
def test_relabelling_changes_nothing_even_with_ties(names, variant):
    x, labels = torch.randint(4, (60, 2)), torch.randint(4, (60,))
    assert cdbw(x, torch.tensor(names)[labels], variant) == cdbw(x, labels, variant)


@pytest.mark.parametrize("variant", VARIANTS)
def test_degenerate_clusterings(variant):
    x = torch.randn(20, 3)
    assert cdbw(x, [7] * 20, variant) == 0
    assert cdbw(0 * x + 0.1, [0, 1] * 10, variant) == 0
    assert 0 < cdbw(x, [0] * 18 + [1, 2], variant) < torch.inf
    # Two points, 5 apart and twice each: 2 rows at a representative, times 5 each way.
    flat = cdbw([[0.1, 0.1], [3.1, 4.1]] * 2, [0, 1] * 2, variant)
    assert flat == (pytest.approx(20) if variant == "wu-chow" else torch.inf)


@pytest.mark.parametrize("variant", VARIANTS)
def test_memory_is_bounded(variant):
    x = torch.randn(100_000, 3)
    with LargestTensor() as largest:
        assert cdbw(x, (x[:, 0] * 3).long(), variant) > 0
    assert largest.numel <= 2**20


def test_bad_input():
    x = torch.randn(2500, 2)
    for arguments, message in [
        ({"labels": [0, 1]}, "one label a row"),
        ({"labels": torch.arange(2500)}, "number of clusters"),
        (
            {"labels": x[:, 0] > 0, "representatives": x[:1], "representative_labels": [0]},
            "cluster 1 has none",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            cdbw(x, **arguments)


@given(st.integers(1, 6), st.integers(1, 6))
def test_nmi_matches_scikit_learn(first, second):
    a, b = torch.randint(first, (50,)), torch.randint(second, (50,))
    assert nmi(a, b) == pytest.approx(normalized_mutual_info_score(a, b), abs=1e-9)
