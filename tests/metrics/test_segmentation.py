import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import variation_of_information
from sklearn.metrics import rand_score

from torchgeosom import metrics


def covering(ours, truth):
    def overlap(a, b):
        return (a & b).sum() / (a | b).sum()

    return sum(
        (truth == region).mean() * max(overlap(truth == region, ours == one) for one in np.unique(ours))
        for region in np.unique(truth)
    )


@given(st.integers(1, 6), st.integers(1, 6), st.integers(1, 3))
def test_the_scores_are_the_references_means_over_people(segments, regions, people):
    ours, truth = torch.randint(segments, (7, 9)), 3 * torch.randint(regions, (people, 7, 9))
    for score, reference in (
        (metrics.covering, covering),
        (metrics.rand_index, lambda a, b: rand_score(a.ravel(), b.ravel())),
        (metrics.variation_of_information, lambda a, b: variation_of_information(a, b).sum()),
    ):
        expected = [reference(ours.numpy(), one) for one in truth.numpy()]
        assert (
            score(ours, truth).item() == score(ours, list(truth)).item() == pytest.approx(np.mean(expected))
        )
        assert score(ours, truth[0].numpy()).item() == pytest.approx(expected[0])


def test_another_shape_is_refused():
    with pytest.raises(ValueError, match=r"got \(9, 7\)"):
        metrics.covering(torch.zeros(7, 9), torch.zeros(9, 7))
