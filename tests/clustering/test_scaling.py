import numpy as np
import pytest
import torch

from torchgeosom.ops.scaling import ColumnStatistics


def statistics(x, weight=None):
    x = torch.as_tensor(x).reshape(len(x), -1)
    return ColumnStatistics.of(x, torch.ones(len(x)) if weight is None else torch.as_tensor(weight))


SHARES = np.random.default_rng(0).dirichlet([1] * 6, 500)
ROUNDED = {
    "float32": SHARES.astype("float32").sum(1),
    "float64": 100 * SHARES.sum(1),
    "through text": SHARES.astype("float32").sum(1).astype(str).astype(float),
    "a difference": SHARES.sum(1) - 1,
}
MEASURED = {
    "far from zero": 1e9 + SHARES[:, 0],
    "tiny": 1e-12 * (SHARES[:, 0] - 0.2),
    "doses": np.resize([0, 1e-9, 1e-8], 500),
    "seconds": 1.7e9 + np.arange(500) % 3,
    "one row differs": np.eye(1, 5000, 7)[0] + 1,
}


@pytest.mark.parametrize("column", ROUNDED.values(), ids=ROUNDED)
def test_rounding_errors_count_as_constant(column):
    assert len(set(column)) > 1
    assert statistics(column).scales().isinf().all()


@pytest.mark.parametrize("column", MEASURED.values(), ids=MEASURED)
def test_small_differences_are_kept(column):
    assert float(statistics(column).spread) == pytest.approx(column.std(), rel=1e-3)


def test_rows_of_no_weight_count_for_nothing():
    random = np.random.default_rng(0)
    x = np.column_stack([random.normal(size=300), random.integers(2, size=300), np.ones(300)])
    both = np.concatenate([random.normal(5000, 500, (400, 3)), x])
    torch.testing.assert_close(statistics(both, np.r_[np.zeros(400), np.ones(300)]), statistics(x))
