"""Random samples of rows, in proportion to their weights."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..ops.runtime import chunks
from ..ops.sync import CPU, to_device
from .randomness import Random
from .samples import Samples, Subset


def sample_indices(data: Samples, count: int, random: Random) -> Tensor:
    """The indices of `count` rows by stratified sampling with replacement, ascending and on the CPU."""
    if data.cpu_weight is None:
        return (random.on_cpu().stratified(count) * len(data)).long().clamp_(max=len(data) - 1)
    return random.on_cpu().choice(data.cpu_weight, count)


def sample_rows(data: Samples, count: int, random: Random) -> Tensor:
    """The rows at `sample_indices`."""
    return data.take(sample_indices(data, count, random))


def subsample(data: Samples, count: int, random: Random) -> Subset:
    """At most `count` rows that represent the data, with their side data. None of them has a weight of 0."""
    if data.weighted_rows > count:
        return Subset(data, sample_indices(data, count, random))
    if data.cpu_weight is None:
        return Subset(data, torch.arange(len(data), device=CPU))
    index = data.cpu_weight.nonzero()[:, 0]
    return Subset(data, index, to_device(data.cpu_weight[index], data.device))


def weighted_sample(data: Samples, count: int, random: Random) -> tuple[Tensor, Tensor]:
    """The rows of a `subsample`, and their weights, which sum to 1."""
    rows = subsample(data, count, random)
    return rows.whole(), rows.shares()


def shuffled(data: Samples, count: int, random: Random) -> Iterator[Tensor]:
    """`count` sampled rows in random order, in chunks. A DataLoader gives all of its rows."""
    if not data.random_access:
        return (chunk[random.permutation(len(chunk))] for _, chunk in data)
    order = sample_indices(data, count, random)[random.on_cpu().permutation(count)]
    return (data.take(order[rows]) for rows in chunks(count, data.features, data.device))
