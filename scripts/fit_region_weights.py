"""Refit the weights with which `segment(by="region")` merges regions, and score them.

python scripts/fit_region_weights.py --data DIR [--encoder NAME] [--ablations]

DIR holds bsds.zip, with folders train and val of photographs ID.jpg and people's segmentations ID-N.png. A
logistic regression learns, on the train images alone, whether people keep two regions apart. Its examples are
the pairs that the merging itself meets, so it is fitted in rounds. The val images are then scored once.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.functional import cosine_similarity

from benchmarks.regions import Example, bsds, network_features, scores
from torchgeosom import GeodesicSOM
from torchgeosom.image.bands import Scene
from torchgeosom.image.segmentation.cost import CUES, FEATURE_CUES, WEIGHTS, LinearCost, cues
from torchgeosom.image.segmentation.graph import COLORS, RegionGraph, flat_palette, owners, region_graph
from torchgeosom.image.segmentation.hierarchy import merge_rounds
from torchgeosom.image.segmentation.superpixels import COUNT, Superpixels
from torchgeosom.ops import cell_sums
from torchgeosom.ops.linkage import groups

ROUNDS = 2
SIZE_BONUS = 0.15  # added to the weight of the smaller area, since a small region's cues are noisy
OFFSETS = -0.4, -0.2, 0.0, 0.2, 0.4, 0.6, 0.8  # tried for the cut


class Measured(NamedTuple):
    labels: Tensor  # (H, W): the superpixels
    graph: RegionGraph
    truth: Tensor  # (P, H, W)
    votes: Tensor  # (V, regions of all people): each superpixel's pixels in each


def measure(
    example: Example, variant: str = "", network: Callable[[Tensor], Tensor] | None = None
) -> Measured:
    patches = Superpixels(Scene(example.image[None]), COUNT)
    labels, count = patches.labels(patches.fit())
    palette = geodesic_palette if variant == "geodesic palette" else flat_palette
    graph = region_graph(labels, count, patches.colors, palette)
    if variant == "geodesic links":
        means, som = graph.regions[:, 1:4] / graph.regions[:, :1], _color_map(patches.colors)
        distance = som.graph.log_distance(*means[graph.edges].unbind(1))
        relative = (distance - distance.median()).exp().clamp(max=1e3).sqrt()[:, None].float()
        graph = graph._replace(borders=torch.cat([graph.borders, graph.borders[:, :1] * relative], 1))
    if network:
        graph = graph.with_features(network(example.image)[None], owners(labels, count))
    cells = labels.flatten().long()
    votes = [
        (cells * (width := int(one.max()) + 1) + one.flatten())
        .bincount(minlength=count * width)
        .view(count, -1)
        .float()
        for one in example.truth
    ]
    return Measured(labels[0].long(), graph, example.truth, torch.cat(votes, 1))


def _color_map(colors: Tensor) -> GeodesicSOM:
    return GeodesicSOM(COLORS, beta=2 / 3, entries=2, steps=2).fit(colors[0].flatten(1).T[::7])


def geodesic_palette(colors: Tensor) -> tuple[Tensor, Tensor]:
    """Pixels take their geodesic BMU, and the histogram spreads along geodesics."""
    som = _color_map(colors)
    straight, geodesic = torch.cdist(som.weight, som.weight), som.distances(som.weight).float()
    geodesic *= straight.median() / geodesic.median()
    return som.predict(colors[0].permute(1, 2, 0))[None], geodesic[None]


def pairs_met(images: list[Measured], weights: Sequence[float]) -> tuple[Tensor, Tensor]:
    """For a sample of the pairs met in merging, mostly large: their cues, and how far people part them."""
    inputs, targets, generator = [], [], torch.Generator().manual_seed(0)
    for image in images:
        votes = image.votes
        for graph, labels, _, _ in merge_rounds(image.graph, LinearCost(tuple(weights))):
            chance = (40 * graph.regions[graph.edges, 0].amin(1)) ** 0.8
            kept = torch.rand(len(chance), generator=generator) < chance
            inputs.append(cues(graph).T[kept])
            first, second = votes[graph.edges[kept]].unbind(1)
            targets.append(1 - cosine_similarity(first, second))
            votes = cell_sums(votes, labels, int(labels.max()) + 1)
    return torch.cat(inputs), torch.cat(targets).clamp(0, 1)


def fit(images: list[Measured], without: Sequence[str] = ()) -> list[float]:
    count = len(cues(images[0].graph))
    used = torch.tensor([name not in without for name in (*CUES, *FEATURE_CUES)[:count]])
    weights = [*WEIGHTS[:-1], *[0.0] * (1 + count - len(CUES))]
    for _ in range(ROUNDS):
        x, apart = pairs_met(images, weights)
        classes = torch.arange(2).repeat_interleave(len(x))
        model = LogisticRegression(C=1e3 / len(x), solver="newton-cholesky")
        model.fit((x * used).double().repeat(2, 1), classes, torch.cat([1 - apart, apart]).numpy())
        weights = [*model.coef_[0].tolist(), float(model.intercept_[0])]
        weights[0] += SIZE_BONUS
        weights[-1] += 4 * SIZE_BONUS
    covering, rand, _ = evaluate(images, weights, OFFSETS).T
    merit = (covering + 2 * rand).unfold(0, 3, 1).mean(1)  # with its neighbours', against noise
    weights[-1] += OFFSETS[1 + int(merit.argmax())]
    return [round(weight, 2) for weight in weights]


def evaluate(images: list[Measured], weights: Sequence[float], offsets: Sequence[float] = (0,)) -> Tensor:
    """The mean scores `(offsets, 3)`, on every fourth row and column."""
    table = []
    for image in images:
        rounds = list(merge_rounds(image.graph, LinearCost(tuple(weights))))
        merges, heights = (
            torch.cat([one.merges for one in rounds]),
            torch.cat([one.heights for one in rounds]),
        )
        cuts = (groups(merges[heights + offset < 0], len(image.votes)) for offset in offsets)
        table.append([scores(cut[image.labels[::4, ::4]], image.truth[:, ::4, ::4]) for cut in cuts])
    return torch.tensor(table).mean(0)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, metavar="DIR", required=True)
    parser.add_argument(
        "--encoder", metavar="NAME", help="fit the weights for features, from this timm model"
    )
    parser.add_argument(
        "--ablations", action="store_true", help="also refit without cues, and with geodesic ones"
    )
    args = parser.parse_args()
    splits = [bsds(args.data, name) for name in ("train", "val")]
    prepare = partial(measure, network=network_features(args.encoder) if args.encoder else None)

    def report(name: str, train: list[Measured], val: list[Measured], without: Sequence[str] = ()) -> None:
        weights = fit(train, without)
        results = (
            " / ".join(f"{value:.3f}" for value in evaluate(images, weights)[0]) for images in (train, val)
        )
        print(f"{name}: {tuple(weights)}", "  train {}; val {}".format(*results), sep="\n", flush=True)

    train, val = ([prepare(example) for example in split] for split in splits)
    report("covering / Rand index / variation of information, with all cues", train, val)
    if args.ablations:
        for name, without in ("colour", CUES[6:9]), ("texture", CUES[9:11]), ("borders", CUES[11:]):
            report(f"without {name}", train, val, without)
        for variant in "geodesic palette", "geodesic links":
            train, val = ([prepare(example, variant) for example in split] for split in splits)
            report(variant, train, val)


if __name__ == "__main__":
    main()
