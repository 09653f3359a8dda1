import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from torchgeosom import Lattice


@pytest.mark.parametrize(
    ("lattice", "inner", "corner"),
    [
        (Lattice(9), 2, 1),
        (Lattice(9, periodic=True), 2, 2),
        (Lattice((5, 7)), 4, 2),
        (Lattice((5, 7), periodic=True), 4, 4),
        (Lattice((11, 7), "hex"), 6, 2),
        (Lattice((7, 11), "hex"), 6, 2),
        (Lattice((6, 7), "hex", periodic=True), 6, 6),
    ],
    ids=str,
)
def test_neighbour_counts(lattice, inner, corner):
    counts = lattice.adjacent(torch.arange(len(lattice))).sum(1).view(lattice.rows, lattice.columns)
    assert ((counts[1:-1] if lattice.rows > 1 else counts)[:, 1:-1] == inner).all()
    assert counts[0, 0] == corner


def test_units_are_numbered_by_row():
    assert Lattice((2, 3)).positions(torch.zeros(0))[4].tolist() == [1, 1]
    assert Lattice((4, 5)).distances(torch.tensor(0))[3 * 5 + 4] == 5


@given(
    st.integers(1, 4), st.integers(1, 7), st.sampled_from(["rect", "hex"]), st.booleans(), st.floats(0.1, 5)
)
def test_smoothing_is_the_gaussian_of_the_distances(half, columns, topology, periodic, sigma):
    lattice = Lattice((2 * half, columns), topology, periodic)
    units, values = torch.arange(len(lattice)), torch.rand(len(lattice), 3)
    h = (-lattice.distances(units).square() / (2 * sigma**2)).exp()
    assert_close(lattice.neighborhood(units, sigma), h)
    assert_close(lattice.smooth(values, sigma), h @ values, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("arguments", [(0,), (2.5,), ((2, 2, 2),), (4, "round"), ((7, 11), "hex", True)])
def test_bad_lattices_are_refused(arguments):
    with pytest.raises(ValueError, match="got"):
        Lattice(*arguments)
