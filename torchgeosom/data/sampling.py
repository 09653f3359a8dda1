"""Random samples of rows, in proportion to their weights."""

from collections.abc import Iterator

from torch import Tensor

from ..ops.runtime import chunks
from .arrays import to_tensor
from .randomness import Random
from .samples import Samples


def sample_indices(data: Samples, count: int, random: Random) -> Tensor:
    """The indices of `count` rows by stratified sampling with replacement, ascending and on the CPU."""
    if data.cpu_weight is None:
        return (random.on_cpu().stratified(count) * len(data)).long().clamp_(max=len(data) - 1)
    return random.on_cpu().choice(data.cpu_weight, count)


def sample_rows(data: Samples, count: int, random: Random) -> Tensor:
    """The rows at `sample_indices`."""
    return data.take(sample_indices(data, count, random))


def weighted_sample(data: Samples, count: int, random: Random) -> tuple[Tensor, Tensor]:
    """At most `count` rows that represent the data, with positive weights that sum to 1."""
    if data.weighted_rows > count:
        x = sample_rows(data, count, random)
    elif data.cpu_weight is None:
        x = data.whole()
    else:
        index = data.cpu_weight.nonzero()[:, 0]
        weight = data.cpu_weight[index] / data.cpu_weight.sum()
        return data.take(index), to_tensor(weight, data.dtype, data.device)
    return x, x.new_full((len(x),), 1 / len(x))


def shuffled(data: Samples, count: int, random: Random) -> Iterator[Tensor]:
    """`count` sampled rows in random order, in chunks. A DataLoader gives all of its rows."""
    if not data.random_access:
        return (chunk[random.permutation(len(chunk))] for _, chunk in data)
    order = sample_indices(data, count, random)[random.on_cpu().permutation(count)]
    return (data.take(order[rows]) for rows in chunks(count, data.features, data.device))
