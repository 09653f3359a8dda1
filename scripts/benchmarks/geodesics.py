"""Shortest paths, segmentation and geodesic fits."""

import argparse
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchgeosom import SOM, GeodesicSOM, metrics, ops, segment

from .clustering import curved_groups, real_sets
from .inputs import by_colours, colours, photograph, photographs
from .timing import Row, peak_memory, timed


def shortest_paths(args: argparse.Namespace) -> Iterator[Row]:
    """All distances in 8-neighbour graphs of random points in 3-D."""
    from scipy.sparse import csgraph
    from sklearn.neighbors import kneighbors_graph

    for size, kind in [(200, "undirected"), (2000, "undirected"), (2000, "directed"), (6000, "undirected")]:
        graph = kneighbors_graph(np.random.default_rng(size).random((size, 3)), 8, mode="distance")
        graph = graph.maximum(graph.T) if kind == "undirected" else graph
        weights = torch.from_numpy(graph.toarray()).to(args.device)
        weights[weights == 0] = torch.inf
        peers = ["dijkstra", "floyd_warshall"][: 2 if size <= 2000 else 1]
        theirs = {peer: timed(partial(getattr(csgraph, peer), graph), args.repeats // 2) for peer in peers}
        for dtype in [torch.float32, torch.float64][: 2 if size == 2000 else 1]:
            ours = timed(partial(ops.floyd_warshall, weights.to(dtype)), args.repeats)
            case = f"floyd_warshall, {size:,} {kind}, {str(dtype).removeprefix('torch.')}"
            for peer, timing in theirs.items():
                same = np.allclose(ours.result.cpu(), timing.result, rtol=1e-5, atol=0)
                yield Row(case, ours, f"SciPy {peer}", timing, "equal" if same else "DIFFERENT")


def segmentation(args: argparse.Namespace) -> Iterator[Row]:
    """Every photograph at 0.4 MP, and those with the fewest and the most colours at 12 MP."""
    from sklearn.cluster import KMeans

    paths, extremes = photographs(args.data), by_colours(args.data)
    for path, megapixels in [*product(paths, [0.4]), *product(extremes, [12])]:
        image = photograph(path, megapixels)
        pixels = np.ascontiguousarray(image.flatten(1).T.numpy(), dtype=np.float32)
        repeats = args.repeats if megapixels < 1 else args.repeats // 2
        ours = timed(partial(segment, image.to(args.device), 8), repeats)
        means = KMeans(8, random_state=0)
        theirs = timed(partial(means.fit_predict, pixels), repeats)
        painted = torch.from_numpy(means.cluster_centers_[theirs.result].T / 255).view(image.shape)
        note = f"PSNR {metrics.psnr(image, ours.result.image):.1f} against {metrics.psnr(image, painted):.1f}"
        if megapixels > 1:
            note += ", " + peak_memory(partial(_segment_file, path, megapixels))
        yield Row(
            f"segment, {path.stem}, {megapixels} MP, {colours(image):,} colours",
            ours,
            "KMeans",
            theirs,
            note,
        )


def _segment_file(path: Path, megapixels: float) -> None:
    segment(photograph(path, megapixels), 8)


def classification(args: argparse.Namespace) -> Iterator[Row]:
    """A 10x10 geodesic map beside flat ones, on 1,000 held-out MNIST digits; and their times."""
    for data in [one for one in real_sets(args.data) if one.name == "mnist5k"]:
        x, y = torch.tensor(data.x, device=args.device), torch.tensor(data.y, device=args.device)
        test, train = torch.randperm(len(x), generator=torch.Generator().manual_seed(0)).tensor_split([1000])
        flat: dict[str, Any] = {
            f"SOM, sigma to {end}": partial(SOM, sigma=(2.5, end)) for end in (1, 0.7, 0.5)
        }
        for name, make in {"GeodesicSOM": GeodesicSOM, **flat}.items():
            maps = [make((10, 10), seed=seed).to(args.device).fit(x[train]) for seed in range(3)]
            labels = torch.stack([som.label_units(x[train], y[train]).classify(x[test]) for som in maps])
            error = sum(som.topographic_error(x[test]) for som in maps) / len(maps)
            yield Row(name, None, note=f"accuracy {(labels == y[test]).float().mean():.3f}, TE {error:.3f}")
    for rows, features in (5000, 784), (5000, 20), (100_000, 20):
        x = torch.tensor(curved_groups(rows, features)[0], device=args.device)
        ours, theirs = GeodesicSOM((10, 10)).to(args.device), SOM((10, 10)).to(args.device)
        for call in "fit", "predict":
            times = [timed(partial(getattr(som, call), x), args.repeats) for som in (ours, theirs)]
            yield Row(f"GeodesicSOM, {call}, {rows:,} x {features}", times[0], "SOM", times[1])


def training(args: argparse.Namespace) -> Iterator[Row]:
    """Fits with no peer: the published rule, and a graph that the thesis calls intractable."""
    online = partial(_fit, args.device, 16, mode="online")
    yield Row("GeodesicSOM(16), online as published", timed(online, args.repeats))
    large = partial(_fit, args.device, (10, 10), vertices=10_010)  # a cell or two may come out empty
    ours = timed(large, 0)
    yield Row(f"GeodesicSOM((10, 10)), {ours.result:,} vertices", ours, note=peak_memory(large))


def _fit(device: str, shape: int | tuple[int, int], **settings: Any) -> int:
    x = torch.randn(200_000, 3, generator=torch.Generator().manual_seed(0))
    return len(GeodesicSOM(shape, **settings).to(device).fit(x).graph.vertices)
