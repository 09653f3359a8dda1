import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from torchgeosom import metrics


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(0, 5)), min_size=1, max_size=30))
def test_ari_equals_scikit_learns(pairs):
    a, b = map(list, zip(*pairs, strict=True))
    assert metrics.ari(a, b).item() == pytest.approx(adjusted_rand_score(a, b), abs=1e-12)
