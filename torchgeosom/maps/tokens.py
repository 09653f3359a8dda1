"""The order of a codebook on a lattice: giving it to trained codes, and using it to train a prior."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import checks
from ..data.arrays import ArrayLike, as_numbers
from ..data.randomness import Random
from ..data.samples import Samples
from ..lattice import Grid, Lattice, Shape
from ..ops.runtime import no_autocast_no_compile, working_dtype
from ..ops.sync import CPU, to_device
from .codebook import Codebook

_PAIRINGS = 4  # that are tried in each round of a sort


@no_autocast_no_compile
def order_codebook(codebook: ArrayLike | Codebook, shape: Shape | Lattice, *, seed: int | None = 0) -> Tensor:
    """The permutation that puts similar codes near each other on a lattice. No code is changed.

    Two codes swap places if that brings them nearer to the means of their neighbourhoods, which narrow from
    round to round, as in the self-sorting map (Strong and Gong 2014).

    Args:
        codebook: `(K, D)`, or a fitted map. Distances are Euclidean, so normalize cosine codes first.
        shape: The length of a chain, `(rows, columns)`, or a lattice, with K units.
        seed: It chooses the pairs that are tried.

    Returns:
        `order`, `(K,)` int64. `codebook[order]` is the ordered codebook, and `order.argsort()[tokens]`
        turns old tokens into new ones.

    Example:
        >>> codebook = torch.tensor([[2.0], [0.0], [3.0], [1.0]])
        >>> codebook[order_codebook(codebook, 4)].diff(dim=0).abs().flatten()
        tensor([1., 1., 1.])
    """
    lattice = shape if isinstance(shape, Lattice) else Grid(shape)
    return sort_by_swaps(as_codes("codebook", codebook, lattice), lattice, 600, seed)


def sort_by_swaps(codes: Tensor, lattice: Lattice, rounds: int, seed: int | None) -> Tensor:
    """`order_codebook`, unchecked. It never synchronizes with a GPU."""
    random, points, codes = Random(seed, CPU), lattice.embedding(CPU), codes - codes.mean(0)
    order, widest = torch.arange(len(codes), device=codes.device), max(lattice.side / 2, 1)
    for done in range(rounds):
        sigma = widest ** (1 - done / rounds)
        own = pad(codes[order], (0, 1), value=1)
        others = lattice.smooth(own, sigma) - own
        mass, h = others[:, -1].clamp(min=1e-6), lattice.weights(sigma, codes)
        means = others[:, :-1] / mass[:, None]
        for _ in range(_PAIRINGS):
            a, b = to_device(_nearby_pairs(points, 4 * sigma + 1, random), codes.device)
            at_a, at_b = order[a], order[b]
            difference = codes[at_a] - codes[at_b]
            # Each of the two is part of the other's mean, and stays its neighbour after the swap.
            mutual = (2 * h(a, b) / (mass[a] + mass[b]))[:, None] * difference
            swap = (difference * (means[b] - means[a] - mutual)).sum(1) > 0
            order[a], order[b] = at_b.where(swap, at_a), at_a.where(swap, at_b)
    return order


def _nearby_pairs(points: Tensor, size: float, random: Random) -> Tensor:
    """Disjoint random pairs of units, `(2, P)`, mostly within the blocks of a random tiling."""
    offset, hashing = random.uniform(2, points.shape[1])
    blocks = ((points / size + offset).floor() * hashing).sum(1)
    shuffled = (blocks + 1e-9 * random.uniform(len(points))).argsort()
    pairs = (len(points) - 1) // 2  # If all units could swap at once, a tiny lattice might never settle.
    return shuffled[: 2 * pairs].view(pairs, 2).T


def soft_targets(index: Tensor, shape: Shape | Lattice, smoothing: float = 0.3, sigma: float = 2.0) -> Tensor:
    """Targets for `cross_entropy` that give a share of each token's probability to its lattice neighbours.

    This is label smoothing (Szegedy et al. 2016) with the lattice's neighbourhood `h` for the uniform
    distribution: `p_i = (1 - smoothing) [i = c] + smoothing h(i, c) / sum_j h(j, c)` for the token c.

    Args:
        index: Tokens, `(*,)`. The token -1 gets zeros, and so adds nothing to the loss.
        shape: The layer's `lattice`, or its shape.
        smoothing: The share of the probability that is spread.
        sigma: The neighbourhood's standard deviation, in lattice steps.

    Returns:
        Probabilities, `(*, K)` float32.

    Example:
        >>> soft_targets(torch.tensor([1, -1]), 4, smoothing=0.5, sigma=1).round(decimals=2)
        tensor([[0.1300, 0.7100, 0.1300, 0.0300],
                [0.0000, 0.0000, 0.0000, 0.0000]])
    """
    lattice = shape if isinstance(shape, Lattice) else Grid(shape)
    smoothing, sigma = checks.number("smoothing", smoothing, high=1), checks.number("sigma", sigma)
    if not isinstance(index, Tensor) or index.is_floating_point():
        raise TypeError(f"index must be a tensor of integers, got {getattr(index, 'dtype', type(index))}")
    if index.is_cpu and not torch.compiler.is_compiling() and (index >= len(lattice)).any():
        raise ValueError(f"index must be below the lattice's {len(lattice)} units, got {int(index.max())}")
    tokens, units = index.long()[..., None], torch.arange(len(lattice), device=index.device)
    h = lattice.weights(sigma, units.float())(tokens.clamp(min=0), units)
    return (h * (smoothing / h.sum(-1, keepdim=True))).add_(tokens == units, alpha=1 - smoothing) * (
        tokens >= 0
    )


def as_codes(name: str, codebook: ArrayLike | Codebook, lattice: Lattice) -> Tensor:
    """A finite `(K, D)` tensor with a row for each unit. A map's units are given on the scale of its rows."""
    if isinstance(codebook, Codebook):
        codebook._require_fit(codebook.weight)
        codebook = codebook.prototypes
    codes = as_numbers(name, codebook)
    if tuple(codes.shape[:-1]) not in ((len(lattice),), lattice.shape):
        raise ValueError(f"{name} must have a row for each of {len(lattice)} units, got {tuple(codes.shape)}")
    like = codes if isinstance(codes, Tensor) else torch.empty(0)
    like = like.new_empty(0, dtype=working_dtype(like.dtype))
    return Samples(codes, like, features=codes.shape[-1], name=name).whole().detach()
