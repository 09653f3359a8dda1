import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from torchgeosom import Lattice

pytestmark = pytest.mark.usefixtures("on_device")


def weights(lattice, units, sigma):
    return lattice.weights(sigma, torch.zeros(0))(units[..., None], torch.arange(len(lattice)))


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
    counts = (
        lattice.adjacent(torch.arange(len(lattice))[:, None], torch.arange(len(lattice)))
        .sum(1)
        .view(lattice.rows, lattice.columns)
    )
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
    assert_close(weights(lattice, units, sigma), h)
    assert_close(lattice.smooth(values, sigma), h @ values, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("arguments", [(0,), (2.5,), ((2, 2, 2),), (4, "round"), ((7, 11), "hex", True)])
def test_bad_lattices_are_refused(arguments):
    with pytest.raises(ValueError, match="got"):
        Lattice(*arguments)


KERNELS = ["gaussian", "cut_gaussian", "bubble", "triangular"]
WRAPS = [False, True, (False, True), (True, False)]


def plain_distances(lattice):
    """From the positions, taking the nearest of the copies that a closed axis tiles the plane with."""
    at = lattice.positions(torch.zeros(0, dtype=torch.float64))
    period = lattice.rows * (0.75**0.5 if lattice.topology == "hex" else 1), lattice.columns
    copies = [torch.tensor([-1.0, 0, 1]).double() * p * w for p, w in zip(period, lattice.wraps, strict=True)]
    return (at[:, None, None] - at[:, None] + torch.cartesian_prod(*copies)).norm(dim=3).amin(2).float()


@settings(max_examples=100)
@given(
    st.integers(1, 8),
    st.integers(1, 7),
    *map(st.sampled_from, [["rect", "hex"], WRAPS, KERNELS, [0, 0.3, 0.5, 1, 1.7, 9]]),
)
def test_every_view_of_a_lattice_agrees(rows, columns, topology, periodic, kernel, sigma):
    rows += rows % 2 * (topology == "hex" and rows > 1 and periodic in (True, (True, False)))
    lattice = Lattice((rows, columns), topology, periodic, kernel)
    units, values, distances = (
        torch.arange(len(lattice)),
        torch.rand(len(lattice), 2),
        plain_distances(lattice),
    )
    assert_close(lattice.distances(units), distances)
    assert torch.equal(lattice.links(units.device), ((distances - 1).abs() < 1e-3).triu().nonzero())
    h = weights(lattice, units, sigma)
    assert_close(lattice.smooth(values, sigma), h @ values, rtol=1e-4, atol=1e-5)
    assert_close(lattice.smooth(values, torch.tensor(sigma).double()), h @ values, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kernel", ["gaussian", "bubble", "triangular"])
@pytest.mark.parametrize("shape", [(1, 301), (101, 101)])
def test_sigma_is_a_standard_deviation(kernel, shape):
    lattice = Lattice(shape, neighborhood=kernel)
    middle = len(lattice) // 2
    h, across = weights(lattice, torch.tensor(middle), 10), lattice.positions(torch.zeros(0))[:, 1]
    assert (h @ (across - across[middle]) ** 2 / h.sum()).sqrt().item() == pytest.approx(10, rel=0.02)


def test_the_cut_gaussian_ends_at_two_sigma():
    h = weights(Lattice(6, neighborhood="cut_gaussian"), torch.tensor(0), 1.5)
    assert_close(h, (-(torch.arange(6) ** 2) / 4.5).exp() * (torch.arange(6) <= 3))


def test_a_long_chain_is_smoothed_in_pieces():
    lattice, values = Lattice(2500, periodic=True), torch.rand(2500, 2)
    assert_close(lattice.smooth(values, 3), weights(lattice, torch.arange(2500), 3) @ values)
