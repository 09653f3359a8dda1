"""`cluster` beside Genie, HDBSCAN, a Gaussian mixture and k-means.

DIR/clustering holds batteries of Gagolewski's suite, as BATTERY/NAME.data.gz and NAME.labels0.gz.
"""

import argparse
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch

from torchgeosom import cluster, metrics
from torchgeosom.clustering import model
from torchgeosom.image import describe, find_images

from .timing import Row, Timing, timed

NDArray = np.ndarray[Any, Any]


class Labelled(NamedTuple):
    battery: str
    name: str
    x: NDArray
    y: NDArray  # 0 is noise, which is not scored

    def score(self, labels: Any) -> float:
        from sklearn.metrics import adjusted_rand_score

        return adjusted_rand_score(self.y[self.y > 0], np.asarray(labels)[self.y > 0])


def suite(args: argparse.Namespace) -> Iterator[Row]:
    """The mean adjusted Rand index over the sets of up to 10,000 rows, and each larger set."""
    every = _sets(args.data)
    small = [one for one in every if len(one.x) <= 10_000]
    uci = [one for one in small if one.battery == "uci"]
    cases: list[tuple[str, list[Labelled], bool, str, Callable[[NDArray, int], Any]]] = [
        (f"{len(small)} sets, count given", small, True, "Genie", _genie),
        (f"{len(uci)} UCI sets, count given", uci, True, "GaussianMixture", _mixture),
        (f"{len(small)} sets, count found", small, False, "HDBSCAN", _hdbscan),
        *((f"{one.name}, count given", [one], True, "Genie", _genie) for one in every if len(one.x) > 10_000),
    ]
    for name, sets, given, peer, method in cases:
        if sets:
            runs = [_over(sets, partial(_ours, args.device, seed, given)) for seed in range(3)]
            theirs, scores = _over(sets, method), [run.result for run in runs]
            note = (
                f"ARI {mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f}) against {theirs.result:.3f}"
            )
            yield Row(f"cluster, {name}", runs[-1], peer, theirs, note)


def batteries(args: argparse.Namespace) -> Iterator[Row]:
    """Choose the steep map's exponent and the margin without one battery, and score that battery."""
    sets = [one for one in _sets(args.data) if len(one.x) <= 10_000]
    scores = {}
    for steepness, margin in product([6.0, 12.0, 24.0], [0.6, 0.8, 1.0]):
        with patch.multiple(model, _HIGH_BETA=(steepness, 1.5 / steepness), _MARGIN=margin):
            scores[steepness, margin] = [
                one.score(_ours(args.device, 0, True, one.x, one.y.max())) for one in sets
            ]
    for battery in sorted({one.battery for one in sets}):
        inside = np.array([one.battery == battery for one in sets])
        best = max(scores, key=lambda setting: np.mean(scores[setting], where=~inside))
        theirs = _over([one for one in sets if one.battery == battery], _genie)
        held = np.mean(scores[best], where=inside)
        note = f"the rest choose {best}: ARI {held:.3f} against Genie's {theirs.result:.3f}"
        yield Row(f"{battery} left out, {inside.sum()} sets", None, note=note)


def speed(args: argparse.Namespace) -> Iterator[Row]:
    from sklearn.datasets import make_blobs, make_moons
    from sklearn.metrics import adjusted_rand_score

    cases = {
        "moons, 100,000 x 2": make_moons(100_000, noise=0.05, random_state=0),
        "moons, 1,000,000 x 2": make_moons(1_000_000, noise=0.05, random_state=0),
        "10 blobs, 1,000,000 x 2": make_blobs(1_000_000, centers=10, center_box=(-60, 60), random_state=0),
        "10 blobs, 50,000 x 16": make_blobs(50_000, 16, centers=10, random_state=0),
    }
    for name, (x, y) in cases.items():
        ours = timed(partial(_ours, args.device, 0, True, x, y.max() + 1), args.repeats // 2)
        theirs = timed(partial(_genie, x, y.max() + 1), 0)
        note = "ARI " + " against ".join(
            f"{adjusted_rand_score(y, one.result):.3f}" for one in (ours, theirs)
        )
        yield Row(f"cluster, {name}", ours, "Genie", theirs, note)
    x, _ = make_moons(10_000_000, noise=0.05, random_state=0)
    yield Row("cluster, moons, 10,000,000 x 2", timed(partial(_ours, args.device, 0, True, x, 2), 0))


def coil(args: argparse.Namespace) -> Iterator[Row]:
    """100 clusters of COIL-100's Color Layout descriptors, against its objects."""
    from sklearn.cluster import KMeans

    for archive in args.data.glob("coil*.zip") if args.data else ():
        with TemporaryDirectory() as scratch, zipfile.ZipFile(archive) as files:
            files.extractall(scratch)
            descriptors, paths, _ = describe(find_images(scratch).images)
        x, objects = descriptors.double().numpy(), [int(path.stem[3:].split("_")[0]) for path in paths]
        runs = [timed(partial(_ours, args.device, seed, True, x, 100), 0) for seed in range(5)]
        scores = [metrics.nmi(run.result, objects).item() for run in runs]
        for peer, call in (
            ("KMeans", KMeans(100, random_state=0).fit_predict),
            ("Genie", partial(_genie, count=100)),
        ):
            theirs = timed(partial(call, x), 0)
            note = f"NMI {mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})"
            yield Row(
                "cluster, COIL-100",
                runs[-1],
                peer,
                theirs,
                f"{note} against {metrics.nmi(theirs.result, objects):.3f}",
            )


def _sets(data: Path | None) -> list[Labelled]:
    sets = []
    for path in sorted(data.glob("clustering/*/*.data.gz")) if data else ():
        x, y = np.loadtxt(path, ndmin=2), np.loadtxt(str(path).replace(".data.", ".labels0."), dtype=int)
        x -= x.mean(0)
        sets.append(Labelled(path.parent.name, path.name.split(".")[0], x / x.std(), y))
    return sets


def _over(sets: list[Labelled], method: Callable[[NDArray, int], Any]) -> Timing:
    """The time for all the sets, with the mean score as the result."""
    first, typical, results = timed(lambda: [method(one.x, one.y.max()) for one in sets], 0)
    return Timing(first, typical, mean(map(Labelled.score, sets, results)))


def _ours(device: str, seed: int, given: bool, x: NDArray, count: int) -> Any:
    return cluster(torch.from_numpy(x).to(device), count if given else None, seed).cpu()


def _genie(x: NDArray, count: int) -> Any:
    from genieclust import Genie

    return Genie(int(count)).fit_predict(x)


def _mixture(x: NDArray, count: int) -> Any:
    from sklearn.mixture import GaussianMixture

    return GaussianMixture(count, n_init=5, random_state=0).fit_predict(x)


def _hdbscan(x: NDArray, count: int) -> Any:
    from sklearn.cluster import HDBSCAN

    return HDBSCAN(min_cluster_size=15, copy=True).fit_predict(x)
