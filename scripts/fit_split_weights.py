"""Refit the weights with which `cluster` scores a split, and print them for clustering/splits.py.

python scripts/fit_split_weights.py --data DIR [--hold-out NAME ...]

DIR is as for the benchmark. The weights maximize the adjusted Rand index on its labelled sets, on parts of
them, and on generated data: single clusters, blobs, moons, rings and spirals. The search starts from the
weights in use, and those that are 0 stay 0.
"""

import argparse
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from sklearn.datasets import make_circles, make_moons
from torch import Tensor

from benchmarks.clustering import HELD_OUT, Labelled, NDArray, real_sets, suite_sets
from torchgeosom.clustering import splits
from torchgeosom.clustering.evidence import Evidence
from torchgeosom.clustering.neighbors import RowGraph
from torchgeosom.clustering.overlap import best_count, has_groups
from torchgeosom.clustering.partition import best_partition
from torchgeosom.clustering.preprocessing import Preprocessor
from torchgeosom.clustering.sample import prepare
from torchgeosom.clustering.tree import build_tree
from torchgeosom.data.randomness import Random
from torchgeosom.ops import nearest

# Each kind of case has this share of the objective.
SHARES = {"real": 1.2, "parts": 0.6, "tables": 1.2, "suite": 1.2, "single": 1.5, "generated": 0.6}


class Case(NamedTuple):
    kind: str
    spatial: bool
    splits: splits.Splits
    table: Tensor  # (cells, classes): the rows of each class in each cell of the tree
    unsplit: float  # the adjusted Rand index if no split is taken, and k-means may suggest a count


def labelled(sets: list[Labelled], random: np.random.Generator) -> Iterator[tuple[str, NDArray, NDArray]]:
    for battery, _, x, y in sets:
        for size in 10_000, min(4000, int(0.8 * len(x))):
            rows = random.permutation(len(x))[:size]
            yield battery if battery in SHARES else "suite", x[rows], y[rows]
        for classes, share in ((2, 1), (3, 1), (2, 3)) if battery == "real" and y.max() >= 6 else ():
            chosen = 1 + random.permutation(y.max())[: max(3, y.max() // classes)]
            rows = random.permutation(np.flatnonzero(np.isin(y, chosen)))
            rows = rows[: min(3000, max(200, len(rows) // share))]
            yield "parts", x[rows], y[rows]


def generated(random: np.random.Generator) -> Iterator[tuple[str, NDArray, NDArray]]:
    widths = [1, 2, 2, 2, 3, 4, 5, 10, 30, 100]
    for features in 70 * widths:
        shape = int(random.choice([20, 35, 50, 70, 150, 400, 1000, 1000, 3000])), features
        others = [random.uniform(size=shape), random.exponential(size=shape), random.standard_t(4, shape)]
        x = random.normal(size=shape) if random.random() < 0.6 else others[random.integers(3)]
        if random.random() < 0.3:
            x = x @ random.normal(size=(features, features))
        elif random.random() < 0.6:
            x = x / np.arange(1, features + 1) ** random.uniform(0.3, 1)
        if features >= 4 and random.random() < 0.3:
            x = embedded(x, 100, random.uniform(0, 0.05), random)
        yield "single", x, np.ones(len(x), int)
    for features in 13 * widths:
        count = int(random.choice([2, 3, 5, 8, 15]))
        side = math.ceil(count ** (1 / features)) + 1
        centres = random.normal(size=(count, features))
        if features <= 2:  # on a jittered grid, or some would coincide
            centres = 0.1 * centres + random.permutation([*np.ndindex(*[side] * features)])[:count]
        nearest_other = np.sort(np.linalg.norm(centres[:, None] - centres, axis=2))[:, 1]
        centres *= (random.uniform(4.5, 9) + 3 * (features > 20)) / np.quantile(nearest_other, 0.25)
        y = np.arange(count).repeat(
            (random.choice([20, 40, 100, 300]) * random.uniform(0.6, 2, count)).astype(int)
        )
        spreads = random.uniform(0.7, 1.2, centres.shape)
        yield "generated", centres[y] + spreads[y] * random.normal(size=(len(y), features)), y + 1
    for features in 6 * widths:  # a few rows in groups that are far apart
        y = np.arange(random.choice([15, 24, 40, 60])) % random.integers(2, 4)
        direction = np.linalg.qr(random.normal(size=(features, 1)))[0].T
        gap = random.uniform(7, 15) + features**0.5
        yield "generated", gap * y[:, None] * direction + random.normal(size=(len(y), features)), y + 1
    for features in 20 * [4, 4, 5, 7]:  # tables in mixed units, of which two columns tell the groups apart
        y = np.arange(random.choice([150, 600, 1500])) % random.integers(2, 5)
        x = random.normal(size=(len(y), features))
        x[:, :2] += random.uniform(8, 25) * np.array([(0, 0), (1, 0), (0.5, 1), (1.5, 1)])[y]
        yield "generated", x * 100.0 ** np.arange(features), y + 1
    for seed, rows in enumerate(6 * [300, 1000, 4000]):
        for x, y in (
            make_moons(rows, noise=random.uniform(0.04, 0.1), random_state=seed),
            make_circles(rows, noise=random.uniform(0.03, 0.07), factor=0.5, random_state=seed),
        ):
            yield "generated", x, y + 1
        turn, arm = 2 + random.uniform(3, 8) * random.random(rows + 700) ** 0.5, np.arange(rows + 700) % 2
        x = (turn * np.stack([np.cos(turn + np.pi * arm), np.sin(turn + np.pi * arm)])).T
        yield "generated", x + random.uniform(0.1, 0.3) * random.normal(size=x.shape), arm + 1


def embedded(x: NDArray, features: int, noise: float, random: np.random.Generator) -> NDArray:
    axes = np.linalg.qr(random.normal(size=(features, x.shape[1])))[0]
    return x @ axes.T + noise * x.std() * random.normal(size=(len(x), features))


def case(kind: str, rows: NDArray, y: NDArray) -> Case:
    x = torch.tensor(rows, dtype=torch.float32)
    weight, random = torch.full((len(x),), 1 / len(x)), Random(0, x.device)
    preprocessor = Preprocessor().fit(x, weight, "auto", random, drop_unrelated=True)
    sample = prepare(x, weight, preprocessor, random)
    graph = RowGraph(sample.vertices, sample.vertex_mass)
    found = splits.Splits(graph, tree := build_tree(graph))
    point = nearest(preprocessor(x), sample.points)[:, 0]
    table = torch.zeros(len(found.splits) + 1, int(y.max()) + 1)
    table.index_put_((tree.cut(len(table))[point], torch.tensor(y)), torch.ones(()), accumulate=True)
    count = best_count(sample.points, sample.mass, random) if has_groups(sample, random) else 1
    labels = best_partition(graph, sample, tree.cut(count), random)[0][point]
    return Case(kind, graph.spatial, found, table[:, 1:], Labelled(kind, "", rows, y).score(labels))


def scores(one: Case, weights: Tensor) -> Tensor:
    """The adjusted Rand index that each row of `weights` gives."""
    taken = one.splits.taken(one.splits.evidence @ weights.T)
    labels = torch.cat([torch.zeros_like(taken[:1]), taken]).cumsum(0).T
    tables = torch.zeros(len(weights), *one.table.shape)
    tables.scatter_add_(1, labels[..., None].expand_as(tables), one.table.expand_as(tables))

    def pairs(counts: Tensor) -> Tensor:
        return (counts.double() * (counts - 1)).flatten(1).sum(1)

    joint, found, true = pairs(tables), pairs(tables.sum(2)), pairs(tables.sum(1))
    chance = found * true / pairs(tables.sum((1, 2))[:, None])
    index = ((joint - chance) / ((found + true) / 2 - chance)).where(found + true > 2 * joint, 1)
    return index.where(taken.any(0), one.unsplit)


def fit(cases: list[Case], start: Evidence, steps: int) -> Evidence:
    """The cross-entropy method, on centred and scaled evidence."""
    evidence, sizes = torch.cat([one.splits.evidence for one in cases]), Counter(one.kind for one in cases)
    best, spread = evidence.new_tensor(start), evidence.std(0)
    basis = torch.diag((best != 0) / spread)
    basis[0, 0], basis[1:, 0] = 1, -(basis @ evidence.mean(0).nan_to_num())[1:]
    offsets = 0.15 * basis.nan_to_num()
    for _ in range(steps):
        trials = best + torch.randn(64, len(offsets)).double() @ offsets
        total = torch.stack([scores(one, trials) * SHARES[one.kind] / sizes[one.kind] for one in cases]).sum(
            0
        )
        elite = trials[total.topk(12).indices]
        offsets = torch.cat([0.7**0.5 * offsets, (0.3 / len(elite)) ** 0.5 * (elite - best)])
        best = elite.mean(0)
    for kind in sizes:
        mean = torch.cat([scores(one, best[None]) for one in cases if one.kind == kind]).mean()
        print(f"{sizes[kind]} {kind} sets: ARI {mean:.3f}")
    return Evidence(*(best / (best * spread).norm()).round(decimals=2).tolist())


def all_cases(data: Path | None, held_out: list[str]) -> list[Case]:
    random = np.random.default_rng(1)
    sets = real_sets(data) + real_sets(data, "tables") + suite_sets(data)
    sets = [one for one in sets if one.name not in held_out]
    return [case(*one) for one in [*labelled(sets, random), *generated(random)]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--hold-out", nargs="*", default=HELD_OUT, metavar="NAME", help="sets not to fit on")
    parser.add_argument("--steps", type=int, default=15)
    args = parser.parse_args()
    torch.manual_seed(0)
    cases = all_cases(args.data, args.hold_out)
    for name, spatial in ("SPATIAL_WEIGHTS", True), ("WIDE_WEIGHTS", False):
        print(
            name,
            "=",
            fit([one for one in cases if one.spatial == spatial], getattr(splits, name), args.steps),
        )


if __name__ == "__main__":
    main()
