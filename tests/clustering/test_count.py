import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score as agreement

from torchgeosom import GeodesicClustering, cluster

pytestmark = pytest.mark.usefixtures("on_device")


def count(x):
    return int(cluster(x).max()) + 1


@pytest.mark.parametrize("features", [1, 2])
def test_one_gaussian_is_one_cluster_in_98_of_100_draws(features):
    draws = np.random.default_rng(0).normal(size=(100, 1000, features))
    assert sum(count(x) == 1 for x in draws) >= 98


@pytest.mark.parametrize(("step", "spread"), [(0.5, 1), (0.1, 1), (5, 10), (5, 3)])
def test_a_rounded_column_makes_no_clusters(step, spread):
    x = spread * np.random.default_rng(0).normal(size=(1000, 2))
    x[:, 0] = step * (x[:, 0] / step).round()
    assert count(x) == 1


@pytest.mark.parametrize("features", [1, 2, 4])
def test_standardized_integers_make_no_clusters(features):
    x = (2 * np.random.default_rng(0).normal(size=(1000, features))).round()
    assert count((x - x.mean(0)) / x.std(0)) == 1


@pytest.mark.parametrize(("features", "repeats", "jitter"), [(2, 12, 1e-4), (8, 5, 1e-3), (40, 20, 1e-6)])
def test_near_repeats_count_as_repeats(features, repeats, jitter):
    random, y = np.random.default_rng(2), np.arange(3).repeat(50)
    x = (14 * np.eye(3, features)[y] + random.normal(size=(150, features))).repeat(repeats, 0)
    assert agreement(y.repeat(repeats), cluster(x + jitter * random.normal(size=x.shape))) > 0.97


@pytest.mark.parametrize("seed", range(5))
def test_five_touching_groups_in_a_small_table(seed):
    y = np.repeat(range(5), [80, 22, 22, 38, 38])
    centres = np.array([(55, 50), (25, 20), (25, 80), (88, 17), (88, 82)])
    spreads = np.array([(8, 6), (7, 10), (7, 9), (13, 9), (13, 9)])
    assert count((centres[y] + spreads[y] * np.random.default_rng(seed).normal(size=(200, 2))).round()) == 5


@pytest.mark.parametrize(("features", "groups"), [(2, 1), (2, 3), (10, 3)])
def test_sixty_remote_rows_among_half_a_million_are_a_cluster(features, groups):
    random = np.random.default_rng(0)
    y = np.concatenate([random.integers(groups, size=500_000), np.full(60, groups)])
    x = random.normal(size=(len(y), features))
    x[:, 0] += 25 * y * (y < groups)
    x[:, 1] += 60 * (y == groups)
    labels = cluster(x).numpy()
    assert (labels[-60:] == groups).all()
    assert agreement(y, labels) > 0.99


def seeds_agree(x):
    runs = [cluster(x, seed=seed) for seed in range(6)]
    return min(agreement(a, b) for a in runs for b in runs) >= 0.85


def test_seeds_agree_on_digits():
    assert seeds_agree(load_digits().data)


@pytest.mark.parametrize("name", ["mnist5k", "cytometry"])
def test_seeds_agree_on_public_data(name, data):
    assert seeds_agree(np.load(data / f"real/{name}.npz")["x"].astype("float32"))


def test_a_pile_does_not_make_its_cluster_noise():
    random = np.random.default_rng(0)
    x = np.concatenate(
        [random.normal(size=(300, 2)), random.normal(size=(300, 2)) + 12, np.full((300, 2), 0.1)]
    )
    labels = cluster(x, noise=True)
    assert (labels[:300] < 0).sum() < 20
    assert labels.max() == 1


@pytest.mark.parametrize("seed", range(4))
def test_noise_is_in_the_tails_alone(seed):
    x = np.random.default_rng(seed).normal(size=1000)
    noise = cluster(x[:, None], 1, noise=True).numpy() < 0
    assert not (noise & (x > x[~noise].min()) & (x < x[~noise].max())).any()
    assert 0 < noise.sum() < 100


def test_digits_are_counted_and_the_other_counts_are_listed():
    x, y = load_digits(return_X_y=True)
    model = GeodesicClustering().fit(x)
    assert agreement(y, model.predict(x)) > 0.75
    assert model.count in model.count_stability
    assert len(model.count_stability) > 1
    assert sum(model.count_stability.values()) == pytest.approx(1)
