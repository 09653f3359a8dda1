"""Answers from a map: redshifts, anomalies, groups of cells, and measurement errors."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchgeosom import SOM, analysis

from .inputs import labelled_sets
from .timing import Row, timed


def answers(args: argparse.Namespace) -> Iterator[Row]:
    for job in _redshifts, _anomalies, _cells, _errors:
        yield from job(args)


def _redshifts(args: argparse.Namespace) -> Iterator[Row]:
    """The features are the i magnitude and five colours. A non-detection is put at its band's limit."""
    from sklearn.neighbors import KNeighborsRegressor

    if not (path := Path(args.data or "", "fields/galaxies.npz")).exists():
        return
    data, rows = np.load(path), []
    for part in "train", "test":
        magnitudes = np.where(data[f"{part}_mag"] > 90, data[f"{part}_error"], data[f"{part}_mag"])
        rows.append(np.c_[magnitudes[:, 3], -np.diff(magnitudes)])
    (train, test), z = ((one - rows[0].mean(0)) / rows[0].std(0) for one in rows), data["train_redshift"]

    def nmad(found: Any) -> float:
        errors = (np.asarray(torch.as_tensor(found).cpu()) - data["test_redshift"]) / (
            1 + data["test_redshift"]
        )
        return 1.4826 * np.median(abs(errors - np.median(errors)))

    # The million rows are copies with a little noise. They test the time, and add no information.
    copies = np.random.default_rng(0).integers(len(train), size=1_000_000)
    many = train[copies] + np.random.default_rng(1).normal(0, 0.05, (len(copies), 6))
    for x, y in (train, z), (many, z[copies]):
        som, nearest = SOM((32, 32)).to(args.device).fit(x, targets=y), KNeighborsRegressor(10).fit(x, y)
        ours, theirs = timed(partial(som.regress, test), 3), timed(partial(nearest.predict, test), 1)
        note = f"NMAD {nmad(ours.result):.4f} against {nmad(theirs.result):.4f}"
        yield Row(f"regress, 32x32, trained on {len(x):,} galaxies", ours, "10 nearest rows", theirs, note)


def _anomalies(args: argparse.Namespace) -> Iterator[Row]:
    from sklearn.ensemble import IsolationForest
    from sklearn.metrics import roc_auc_score

    sets = labelled_sets(args.data, "anomalies")
    for clean in (False, True) if sets else ():
        scores = []
        for _, x, y in sets:
            train = (y == 0) & (torch.arange(len(y)) % 2 == 0) if clean else y >= 0
            test, som = ~train if clean else train, SOM((16, 16)).fit(x[train])
            forest = -IsolationForest(random_state=0).fit(x[train]).score_samples(x[test])
            found = som.anomaly_score(x[test]), som.anomaly_score(x[test], share=0), forest
            scores.append([roc_auc_score(y[test], one) for one in found])
        note = "AUC {:.3f}; with share=0 {:.3f}; IsolationForest {:.3f}".format(*np.mean(scores, 0))
        yield Row(f"anomaly_score, trained {'without' if clean else 'with'} the anomalies", None, note=note)


def _cells(args: argparse.Namespace) -> Iterator[Row]:
    """Ten groups from a default 10x10 map, against the authors' gates, as means of ten seeds."""
    from pyarrow import parquet
    from sklearn.metrics.cluster import adjusted_rand_score, contingency_matrix

    if not (path := Path(args.data or "", "fields/cells.parquet")).exists():
        return
    table = parquet.read_table(path)
    gates, frame = np.array(table["gate"].to_pylist()), table.drop_columns("gate")
    for name, x in ("a frame", frame), ("an array", np.stack(frame.columns, 1)):
        scores, gated = [], gates != "Unlabeled"
        for seed in range(10):
            som = SOM((10, 10), seed=seed).fit(x)
            found = analysis.regions(som, 10, x).labels[som.predict(x)].numpy()[gated]
            both = contingency_matrix(gates[gated], found)
            f1 = (2 * both / (both.sum(1)[:, None] + both.sum(0))).max(1).mean()
            scores.append([f1, adjusted_rand_score(gates[gated], found)])
        yield Row(f"regions of cells, {name}", None, note="F1 {:.3f}, ARI {:.3f}".format(*np.mean(scores, 0)))


def _errors(args: argparse.Namespace) -> Iterator[Row]:
    """A curved sheet in 12 features, with errors that vary a hundredfold."""
    random = torch.Generator().manual_seed(0)
    truth = 4 * (torch.rand(100_000, 2, generator=random) @ torch.randn(2, 12, generator=random)).sin()
    errors = 0.1 * 100 ** torch.rand(truth.shape, generator=random)
    x = truth + errors * torch.randn(truth.shape, generator=random)
    maps = [SOM((16, 16)).to(args.device) for _ in range(2)]
    ours, theirs = (
        timed(partial(som.fit_predict, x, errors=e), 3) for som, e in zip(maps, (errors, None), strict=True)
    )
    gaps = (torch.cdist(som.weight.cpu(), truth).amin(1).mean() for som in maps)
    note = "a unit lies {:.2f} from the true sheet, against {:.2f}".format(*gaps)
    yield Row("errors, 100,000 x 12 on 16x16", ours, "without them", theirs, note)
