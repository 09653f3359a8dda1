"""`cluster` beside UMAP, Genie, HDBSCAN, a Gaussian mixture and k-means.

DIR/clustering holds batteries of Gagolewski's suite, as BATTERY/NAME.data.gz and NAME.labels0.gz.
DIR/real and DIR/tables hold labelled sets as NAME.npz, with `x` and `y`.
"""

import argparse
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch

from torchgeosom import SOM, GeodesicClustering, cluster, metrics
from torchgeosom.image import describe, find_images

from .timing import Row, Timing, peak_memory, timed

NDArray = np.ndarray[Any, Any]

# The weights of the split scores are not fitted on these sets.
HELD_OUT = ["cnae9", "dry_bean", "isolet", "optdigits", "seeds", "stackoverflow"]
HELD_OUT += ["bird_bones", "echocardiogram", "mammographic_mass", "pistachio"]
MIXED_UNITS = [
    "banknote",
    "dermatology",
    "dry_bean",
    "image_segments",
    "raisin",
    "seeds",
]  # scaled for the peers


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
    every = suite_sets(args.data)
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


def real(args: argparse.Namespace) -> Iterator[Row]:
    """Tables, pixels and embeddings, beside UMAP followed by KMeans or HDBSCAN. Means of three seeds."""
    sets = real_sets(args.data)
    results = {one.name: _real_scores(one, args.device) for one in sets}
    held_out = [name for name in results if name in HELD_OUT]
    groups = {name: [name] for name in results} | {"**held out**": held_out, "**all**": list(results)}
    for title, names in groups.items() if sets else ():
        given, umap_given, found, umap_found, count = np.mean([results[name] for name in names], 0)
        note = f"count given {given:.3f} against {umap_given:.3f}; found {found:.3f} against {umap_found:.3f}"
        yield Row(title, None, "UMAP", note=f"{note}; {count:.0f} clusters" if len(names) == 1 else note)
    yield from tables(args)


def _real_scores(one: Labelled, device: str) -> list[float]:
    from sklearn.cluster import HDBSCAN, KMeans
    from sklearn.preprocessing import scale

    found = [_ours(device, seed, False, one.x, 0) for seed in range(3)]
    layout, rows = _umap(scale(one.x) if one.name in MIXED_UNITS else one.x), len(one.x)
    smallest = int(max(5, min(rows / 100, rows / 200 + 10)))
    return [
        mean(one.score(_ours(device, seed, True, one.x, one.y.max())) for seed in range(3)),
        one.score(KMeans(one.y.max(), n_init=10, random_state=0).fit_predict(layout)),
        mean(map(one.score, found)),
        one.score(HDBSCAN(min_cluster_size=smallest, copy=True).fit_predict(layout)),
        mean(int(labels.max()) + 1 for labels in found),
    ]


def tables(args: argparse.Namespace) -> Iterator[Row]:
    """Narrow tables, given as frames, beside KMeans on standardized columns. Means of three seeds."""
    results = {one.name: _table_scores(one, args.device) for one in real_sets(args.data, "tables")}
    groups = {name: [name] for name in results} | {"**all**": list(results)}
    for title, names in groups.items() if results else ():
        given, peer_given, found, peer_found, count = np.mean([results[name] for name in names], 0)
        note = f"count given {given:.3f} against {peer_given:.3f}; found {found:.3f} against {peer_found:.3f}"
        yield Row(title, None, "KMeans", note=f"{note}; {count:.0f} clusters" if len(names) == 1 else note)


def _table_scores(one: Labelled, device: str) -> list[float]:
    """Without the count, KMeans takes the one from 2 to 10 with the best silhouette."""
    from pandas import DataFrame  # type: ignore[import-untyped]
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score
    from sklearn.preprocessing import scale

    def ours(count: int | None) -> list[Any]:
        models = [GeodesicClustering(count, seed).to(device) for seed in range(3)]
        return [model.fit_predict(DataFrame(one.x).add_prefix("column ")).cpu() for model in models]

    z, found = scale(one.x.astype(float)), ours(None)
    peer = {count: KMeans(count, n_init=10, random_state=0).fit_predict(z) for count in range(2, 11)}
    return [
        mean(map(one.score, ours(one.y.max()))),
        one.score(peer[one.y.max()]),
        mean(map(one.score, found)),
        one.score(max(peer.values(), key=partial(silhouette_score, z))),
        max(int(labels.max()) + 1 for labels in found),
    ]


def wide(args: argparse.Namespace) -> Iterator[Row]:
    """Speed on many features: mixtures of 20 curved groups, each of 10 dimensions."""
    from sklearn.cluster import KMeans

    x, y = curved_groups(10_000, 784)
    ours = timed(partial(_ours, args.device, 0, True, x, 20), 3)
    theirs = timed(lambda: KMeans(20, random_state=0).fit_predict(_umap(x)), 1)
    note = f"ARI {metrics.ari(ours.result, y):.3f} against {metrics.ari(theirs.result, y):.3f}"
    yield Row("cluster, 10,000 x 784", ours, "UMAP, KMeans", theirs, note)
    x, y = curved_groups(1_000_000, 384)
    ours = timed(partial(_ours, args.device, 0, False, x, 0), 0)
    flat = timed(partial(SOM((16, 16)).to(args.device).fit_predict, x), 0)
    note = f"ARI {metrics.ari(ours.result, y):.3f}; {peak_memory(_cluster_a_million)}, of which data 1.43"
    yield Row("cluster, 1,000,000 x 384", ours, "SOM((16, 16))", flat, note)


def curved_groups(rows: int, features: int) -> tuple[NDArray, NDArray]:
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    x = torch.empty(rows, features)
    for group in x.chunk(20):
        torch.addmm(0.3 * draw(features), draw(len(group), 10), 0.5 * draw(10, features), out=group).tanh_()
    return x.numpy(), np.arange(20).repeat(rows // 20)


def _cluster_a_million() -> None:
    cluster(curved_groups(1_000_000, 384)[0])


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


def suite_sets(data: Path | None) -> list[Labelled]:
    sets = []
    for path in sorted(data.glob("clustering/*/*.data.gz")) if data else ():
        x, y = np.loadtxt(path, ndmin=2), np.loadtxt(str(path).replace(".data.", ".labels0."), dtype=int)
        x -= x.mean(0)
        sets.append(Labelled(path.parent.name, path.name.split(".")[0], x / x.std(), y))
    return sets


def real_sets(data: Path | None, folder: str = "real") -> list[Labelled]:
    files = {path.stem: np.load(path) for path in (sorted(data.glob(f"{folder}/*.npz")) if data else ())}
    return [
        Labelled(folder, name, file["x"].astype("float32"), 1 + np.unique(file["y"], return_inverse=True)[1])
        for name, file in files.items()
    ]


def _umap(x: NDArray) -> NDArray:
    from umap import UMAP

    return UMAP(n_components=5, n_neighbors=15, min_dist=0).fit_transform(x)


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
