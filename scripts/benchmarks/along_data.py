"""The jobs that follow the data: a picture beside UMAP's, labels from a few, trajectories and paths."""

import argparse
import io
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchgeosom import SOM, GeodesicSOM, analysis, embed, spread_labels

from .inputs import blobs, labelled_sets
from .timing import Row, peak_memory, timed

# No default of `embed` or `spread_labels` was chosen on these sets.
HELD_OUT = "cnae9", "dermatology", "isolet", "raisin", "stackoverflow", "wireless"

Scores = dict[str, list[Any]]


def pictures(args: argparse.Namespace) -> Iterator[Row]:
    """`embed` beside UMAP, each at its defaults. UMAP is compiled before it is timed."""
    from umap import UMAP

    for rows in 200, 4200:  # It has one path for small data and another for large.
        UMAP(n_epochs=11).fit_transform(blobs(rows, 5)[0].numpy())
    scores: Scores = defaultdict(list)
    for name, x, y in labelled_sets(args.data, "real"):
        ours, theirs = (
            timed(partial(embed, x.to(args.device)), 2),
            timed(partial(UMAP().fit_transform, x.numpy()), 0),
        )
        found = [
            _picture_scores(x.numpy(), y, np.asarray(torch.as_tensor(one.result).cpu()))
            for one in (ours, theirs)
        ]
        scores[_group(name)].append([*found[0], *found[1], np.log(theirs.typical / ours.typical)])
        yield Row(f"embed, {name}", ours, "UMAP", theirs, " against ".join(map(_listed, found)))
    for group, table in scores.items():
        *means, lead = np.mean(table, 0)
        note = f"{_listed(means[:3])} against {_listed(means[3:])}; {np.exp(lead):.1f}x as a geometric mean"
        yield Row(f"accuracy, trustworthiness and global order, {group}", None, note=note)


def large_pictures(args: argparse.Namespace) -> Iterator[Row]:
    from umap import UMAP

    UMAP(n_epochs=11).fit_transform(blobs(4200, 5)[0].numpy())
    x, y = blobs(200_000, 50)
    ours, theirs = (
        timed(partial(embed, x.to(args.device)), 1),
        timed(partial(UMAP().fit_transform, x.numpy()), 0),
    )
    found = [
        _picture_scores(x.numpy(), y, np.asarray(torch.as_tensor(one.result).cpu())) for one in (ours, theirs)
    ]
    yield Row("embed, 200,000 x 50", ours, "UMAP", theirs, " against ".join(map(_listed, found)))
    x = blobs(1_000_000, 384)[0].to(args.device)
    note = f"{peak_memory(_embed_a_million)}, of which data {x.nbytes / 2**30:.2f}"
    yield Row("embed, 1,000,000 x 384", timed(partial(embed, x), 0), note=note)


def few_labels(args: argparse.Namespace) -> Iterator[Row]:
    """Accuracy on all rows from three labels a class, as means of three draws; then the times."""
    from sklearn.linear_model import LogisticRegression

    scores: Scores = defaultdict(list)
    for (name, x, y), seed in product(labelled_sets(args.data, "real"), range(3)):
        given = _few(y, seed)
        scaled = ((x - x.mean(0)) / x.std(0)).nan_to_num() if x.shape[1] <= 40 else x
        gaps = given.float().masked_fill(given < 0, torch.nan)
        found = [
            spread_labels(x.to(args.device), given, seed).cpu(),
            _label_spreading(scaled, given),
            LogisticRegression(max_iter=999).fit(scaled[given >= 0], y[given >= 0]).predict(scaled),
            *(
                kind((10, 10), seed=seed).fit(scaled, labels=gaps).classify(scaled)
                for kind in (SOM, GeodesicSOM)
            ),
            SOM((10, 10), sigma=(2.5, 0.3), seed=seed).fit(scaled, labels=gaps).classify(scaled),
        ]
        scores[_group(name)].append([(torch.as_tensor(one) == y).float().mean() for one in found])
    for group, table in scores.items():
        note = "{:.3f}; LabelSpreading {:.3f}, logistic regression {:.3f}; label_units on a SOM {:.3f}, "
        note += "on a GeodesicSOM {:.3f}, on a narrow SOM {:.3f}"
        yield Row(f"spread_labels, {group}", None, note=note.format(*np.mean(table, 0)))
    x, y = blobs(50_000, 64)
    ours = timed(partial(spread_labels, x.to(args.device), _few(y, 0)), 2)
    yield Row(
        "spread_labels, 50,000 x 64",
        ours,
        "LabelSpreading",
        timed(partial(_label_spreading, x, _few(y, 0)), 0),
    )
    x, y = (one.to(args.device) for one in blobs(1_000_000, 384))
    ours, theirs = timed(partial(spread_labels, x, _few(y.cpu(), 0)), 0), SOM((16, 16)).to(args.device)
    yield Row(
        "spread_labels, 1,000,000 x 384", ours, "SOM((16, 16))", timed(partial(theirs.fit_predict, x), 1)
    )


def trajectories(args: argparse.Namespace) -> Iterator[Row]:
    """Spearman's correlation with the position along a curve of 3,000 rows, as means of three draws."""
    from scipy.stats import spearmanr

    for curve, noise in product(("spiral", "helix"), (0.05, 0.1, 0.15)):
        table = []
        for features, seed in product((2 if curve == "spiral" else 3, 10, 50), range(3)):
            x, position = _curve(curve, features, noise, seed)
            som, root = GeodesicSOM((8, 8), seed=seed).fit(x), x[position.argmin()]
            chain = SOM(64, sigma=(16, 0.3), seed=seed).fit_predict(x)
            found = analysis.trajectory(som, x, root).pseudotime, som.graph.distance(root, x), chain
            table.append([abs(spearmanr(one, position).statistic) for one in found])
        columns = np.reshape(table, (3, 3, 3)).mean(1).T
        note = "trajectory {}; graph.distance {}; a SOM chain {}".format(*map(_listed, columns))
        yield Row(f"{curve}, noise {noise}, in 2 or 3, 10 and 50 features", None, note=note)


def rotations(args: argparse.Namespace) -> Iterator[Row]:
    """The middle view of a 90-degree turn of a COIL-100 object, in 8 principal axes of every other view."""
    from PIL import Image
    from sklearn.decomposition import PCA

    if not (path := Path(args.data or "", "coil100-32px.zip")).exists():
        return
    archive, scores = zipfile.ZipFile(path), []
    files = {Path(name).stem: name for name in archive.namelist()}
    for number in range(1, 101, 5):
        views = [
            Image.open(io.BytesIO(archive.read(files[f"obj{number}__{turn}"]))) for turn in range(0, 360, 5)
        ]
        pixels = np.array(views).reshape(72, -1) / 255
        axes = PCA(8).fit(pixels[::2])
        codes = torch.tensor(axes.transform(pixels[::2]))
        graph = GeodesicSOM(8).fit(codes).graph
        for first in range(0, 36, 3):
            last = (first + 9) % 36
            middles = [
                *(graph.interpolate(codes[first], codes[last], 0.5, pace) for pace in ("even", "geodesic")),
                *(_along_neighbors(codes, first, last, k) for k in (3, 5)),
                (codes[first] + codes[last]) / 2,
            ]
            errors = axes.inverse_transform(np.stack(middles)) - pixels[(2 * first + 9) % 72]
            scores.append(-10 * np.log10(np.square(errors).mean(1)))
    note = "even pace {:.2f}, geodesic pace {:.2f}; by 3 and 5 neighbours {:.2f}, {:.2f}; a line {:.2f}"
    yield Row("the middle view's PSNR, 20 objects", None, note=note.format(*np.mean(scores, 0)))


def large_geodesic_map(args: argparse.Namespace) -> Iterator[Row]:
    x, y = (one.to(args.device) for one in blobs(25_000, 8, spread=1.5))
    maps = [kind((30, 30)).to(args.device) for kind in (GeodesicSOM, SOM)]
    ours, theirs = (timed(partial(som.fit_predict, x[:20_000]), 2) for som in maps)
    found = (som.label_units(x[:20_000], y[:20_000]).classify(x[20_000:]) == y[20_000:] for som in maps)
    note = "accuracy {:.3f} against {:.3f}".format(*(one.float().mean() for one in found))
    yield Row("GeodesicSOM((30, 30)), 20,000 x 8", ours, "SOM", theirs, note)


def _group(name: str) -> str:
    return "6 held-out sets" if name in HELD_OUT else "12 tuning sets"


def _listed(values: Any) -> str:
    return ", ".join(f"{value:.3f}" for value in values)


def _embed_a_million() -> None:
    embed(blobs(1_000_000, 384)[0])


def _picture_scores(x: Any, y: Tensor, picture: Any) -> tuple[float, float, float]:
    """The accuracy of 10 neighbours, trustworthiness at 10, and the rank correlation of pairs' distances."""
    from scipy.stats import spearmanr
    from sklearn.manifold import trustworthiness
    from sklearn.model_selection import StratifiedKFold, cross_val_score
    from sklearn.neighbors import KNeighborsClassifier

    random, folds = np.random.default_rng(0), StratifiedKFold(3, shuffle=True, random_state=0)
    some, (a, b) = random.permutation(len(x))[:1500], random.integers(len(x), size=(2, 5000))
    return (
        cross_val_score(KNeighborsClassifier(10), picture, y.numpy(), cv=folds).mean(),
        trustworthiness(x[some], picture[some], n_neighbors=10),
        spearmanr(*(np.linalg.norm(one[a] - one[b], axis=1) for one in (x, picture))).statistic,
    )


def _few(y: Tensor, seed: int) -> Tensor:
    """`y` with -1 in all but three random rows of each class."""
    order = torch.randperm(len(y), generator=torch.Generator().manual_seed(seed))
    known = torch.cat([order[y[order] == label][:3] for label in y.unique()])
    return torch.full_like(y, -1).index_put((known,), y[known])


def _label_spreading(x: Tensor, y: Tensor) -> Any:
    from sklearn.decomposition import PCA
    from sklearn.semi_supervised import LabelSpreading

    rows = PCA(50, random_state=0).fit_transform(x) if x.shape[1] > 50 else x
    return LabelSpreading("knn", n_neighbors=10, alpha=0.95).fit(rows, y).transduction_


def _curve(name: str, features: int, noise: float, seed: int) -> tuple[Tensor, Tensor]:
    """A spiral with turns 2.1 apart, or a helix with turns 1.6 apart, and noise in each feature."""
    random = torch.Generator().manual_seed(seed)
    angle = 3.5 * (1 + 15 * torch.rand(3000, generator=random)).sqrt()
    circle = torch.stack([angle.cos(), angle.sin()], 1)
    curve = (
        circle * angle[:, None] / 3 if name == "spiral" else torch.cat([2 * circle, angle[:, None] / 4], 1)
    )
    rotation = torch.linalg.qr(torch.randn(features, curve.shape[1], generator=random)).Q
    return curve @ rotation.T + noise * torch.randn(3000, features, generator=random), angle


def _along_neighbors(codes: Tensor, first: int, last: int, k: int) -> Any:
    """The middle of the shortest path through each row's k nearest, or of the line if there is no path."""
    from scipy.sparse.csgraph import dijkstra
    from sklearn.neighbors import kneighbors_graph

    _, before = dijkstra(kneighbors_graph(codes, k, mode="distance"), False, first, return_predecessors=True)
    path = [last]
    while path[-1] != first:
        path.append(before[path[-1]] if before[path[-1]] >= 0 else first)
    corners = codes[path].numpy()
    covered = np.r_[0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum()]
    return np.array([np.interp(covered[-1] / 2, covered, column) for column in corners.T])
