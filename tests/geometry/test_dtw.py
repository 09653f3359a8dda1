import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from torchgeosom import SOM
from torchgeosom.geometry import DTW
from torchgeosom.ops.dtw import LowerBounds

pytestmark = pytest.mark.usefixtures("on_device")


def plain_dtw(a, b, band):
    """The textbook recurrence on `(T, C)` series, and its path."""
    length = len(a)
    table = np.full((length + 1, length + 1), np.inf)
    table[0, 0] = 0
    for i, j in np.ndindex(length, length):
        if band is None or abs(i - j) <= band:
            table[i + 1, j + 1] = np.sum((a[i] - b[j]) ** 2) + min(
                table[i, j], table[i, j + 1], table[i + 1, j]
            )
    path, cell = [], (length, length)
    while cell != (0, 0):
        i, j = cell
        path.append((i - 1, j - 1))
        cell = min([(i - 1, j - 1), (i - 1, j), (i, j - 1)], key=table.__getitem__)
    return np.sqrt(table[-1, -1]), path


@given(st.integers(1, 12), st.integers(1, 2), st.sampled_from([None, 0, 1, 2, 5]), st.sampled_from([1, 6]))
def test_distances_equal_the_plain_recurrence(length, channels, band, rows):
    x, units = (torch.randn(count, length, channels).double() for count in (rows, 3))
    expected = [[plain_dtw(a, b, band)[0] for b in units.numpy()] for a in x.numpy()]
    assert_close(DTW(band, channels).distances(x.flatten(1), units.flatten(1)), torch.tensor(expected))


@pytest.mark.parametrize("band", [None, 0, 2])
def test_an_epoch_is_a_step_of_barycentre_averaging(band):
    x, start, weight = torch.randn(15, 9).double(), torch.randn(1, 9).double(), torch.rand(15).double()
    sums, counts = np.zeros(9), np.zeros(9)
    for row, share in zip(x.numpy(), weight.tolist(), strict=True):
        for i, j in plain_dtw(row, start[0].numpy(), band)[1]:
            sums[j] += share * row[i]
            counts[j] += share
    som = SOM(1, metric=DTW(band), init=start, epochs=1).double().fit(x, sample_weight=weight)
    assert_close(som.weight[0], torch.tensor(sums / counts))


def test_it_groups_shifted_pulses_by_shape_where_euclidean_groups_them_by_time():
    y, time = torch.arange(200) % 2, torch.arange(40) - 8 - 24 * torch.rand(200, 1)
    x = (-time.square() / 8).exp() * torch.where(y[:, None] == 1, 1, time / 1.2) + 0.02 * torch.randn(200, 40)

    def accuracy(metric):
        return (SOM((2, 2), metric=metric).fit(x).label_units(x, y).classify(x) == y).float().mean()

    assert accuracy("dtw") > 0.98
    assert accuracy("euclidean") < 0.9


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="2 channels"):
        SOM(2, metric=DTW(channels=2)).fit(torch.rand(5, 7))
    with pytest.raises(ValueError, match="no meaning"):
        SOM(2, metric="dtw", missing=True)


@pytest.mark.parametrize(("band", "channels"), [(None, 1), (0, 1), (3, 1), (2, 2)])
def test_the_lower_bounds_hold_and_the_search_that_uses_them_is_exact(band, channels):
    x, units = (torch.randn(count, 12, channels).cumsum(1) for count in (300, 20))
    x[:20], x[20] = units, 99
    dtw = DTW(band, channels)
    table = dtw.distances(x.flatten(1), units.flatten(1))
    bounds = LowerBounds(units, 12 if band is None else band)(x)
    assert (bounds <= table.square() * (1 + 1e-5)).all()
    assert bounds[21:].mean() > 0.3 * table[21:].square().mean()
    assert torch.equal(dtw.search(units.flatten(1), 1)(x.flatten(1))[:, 0], table.argmin(1))
