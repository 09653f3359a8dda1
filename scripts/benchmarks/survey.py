"""The maps of the thesis's survey: what each gains on real tables, GTM beside ugtm, and streams."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchgeosom import GHSOM, GTM, SOM, DynamicSOM, GeodesicSOM, GrowingSOM, Map, MedianSOM, NeuralGas

from .timing import Row, Timing, timed

MAPS: dict[str, Callable[[], Map]] = {
    "SOM": partial(SOM, (8, 8)),
    "SOM, last sigma 0.3": partial(SOM, (8, 8), sigma=(2, 0.3)),
    "MedianSOM": partial(MedianSOM, (8, 8)),
    "GeodesicSOM": partial(GeodesicSOM, (8, 8)),
    "GTM": partial(GTM, (8, 8)),
    "NeuralGas": partial(NeuralGas, 64),
    "GrowingSOM": partial(GrowingSOM, 64),
    "DynamicSOM": partial(DynamicSOM, 64),
    "GHSOM": partial(GHSOM, tau2=0.025),
    'SOM, metric="learning"': partial(SOM, (8, 8), metric="learning"),
}


class Split(NamedTuple):
    x: Tensor
    y: Tensor
    held_x: Tensor
    held_y: Tensor

    def accuracy(self, som: Map) -> float:
        return (som.label_units(self.x, self.y).classify(self.held_x) == self.held_y).float().mean().item()


def splits(args: argparse.Namespace, noise: int = 0) -> dict[str, Split]:
    """The sets in DIR/real, with 30% of their rows held out.

    Narrow ones are standardized, and gain `noise`.
    """
    found, generator = {}, torch.Generator().manual_seed(0)
    for path in sorted(Path(args.data or "", "real").glob("*.npz")):
        x, y = (torch.tensor(np.load(path)[name].astype(kind)) for name, kind in (("x", "f4"), ("y", "i8")))
        if x.shape[1] <= 40:
            x = torch.cat(
                [((x - x.mean(0)) / x.std(0)).nan_to_num(), torch.randn(len(x), noise, generator=generator)],
                1,
            )
        elif noise:
            continue
        kept, held = torch.randperm(len(x), generator=generator).tensor_split([round(0.7 * len(x))])
        found[path.stem] = Split(*(part.to(args.device) for part in (x[kept], y[kept], x[held], y[held])))
    return found


def choosing(args: argparse.Namespace) -> Iterator[Row]:
    """Maps of about 64 units: means over the sets, on held-out rows.

    The error is relative to the first map's.
    """
    sets, reference = list(splits(args).values()), None
    for name, make in MAPS.items() if sets else ():
        table = []
        for split in sets:
            som = make().to(args.device)
            seconds = timed(
                partial(som.fit, split.x, labels=split.y if "learning" in name else None), 0
            ).first
            error = (split.held_x - som.weight[som.predict(split.held_x)]).norm(dim=1).mean().item()
            table.append(
                [seconds, error, split.accuracy(som), som.topographic_error(split.held_x), len(som.weight)]
            )
        values = torch.tensor(table)
        reference = values[:, 1].clone() if reference is None else reference
        values[:, 1] /= reference
        seconds, *others = values.mean(0).tolist()
        note = "error x{:.2f}, accuracy {:.3f}, topographic error {:.2f}, {:.0f} units".format(*others)
        yield Row(name, Timing(seconds, seconds, None), note=note)


def supervised(args: argparse.Namespace) -> Iterator[Row]:
    for name, split in splits(args, noise=10).items():
        flat, learnt = (SOM((8, 8), metric=metric).to(args.device) for metric in ("euclidean", "learning"))
        ours, theirs = (
            timed(partial(learnt.fit, split.x, labels=split.y), 1),
            timed(partial(flat.fit, split.x), 1),
        )
        note = f"accuracy {split.accuracy(learnt):.3f} against {split.accuracy(flat):.3f}"
        yield Row(f"learning metric, {name} and 10 noise columns", ours, "SOM", theirs, note)


def streams(args: argparse.Namespace) -> Iterator[Row]:
    """20 batches against one `fit`, on the sets of 1,000 rows or more."""
    sets = [split for split in splits(args).values() if len(split.x) >= 1000]
    for name in ("GeodesicSOM", "MedianSOM") if sets else ():
        whole = torch.tensor([split.accuracy(MAPS[name]().to(args.device).fit(split.x)) for split in sets])
        for order in "shuffled", "sorted by class":
            found = []
            for split in sets:
                som = MAPS[name]().to(args.device)
                for batch in (
                    split.x if order == "shuffled" else split.x[split.y.argsort(stable=True)]
                ).chunk(20):
                    som.partial_fit(batch)
                found.append(split.accuracy(som))
            gain = torch.tensor(found) - whole
            note = f"accuracy against one fit: {gain.mean():+.3f}, and {gain.min():+.3f} at worst"
            yield Row(f"{name}, 20 batches, {order}", None, note=note)


def gtm(args: argparse.Namespace) -> Iterator[Row]:
    """10 x 10 units on 10,000 x 50, by each side's defaults. One function computes both likelihoods."""
    from ugtm import runGTM

    generator = torch.Generator().manual_seed(0)
    draw = partial(torch.randn, generator=generator)
    sheet = (draw(10_000, 2) @ draw(2, 50)).sin() + 0.2 * draw(10_000, 50)
    blobs = draw(12, 50)[torch.arange(10_000) % 12] + draw(10_000, 50)
    for name, rows in ("a curved sheet", sheet), ("blobs", blobs):
        x = (rows - rows.mean(0)) / rows.std(0, correction=0)  # as ugtm would
        ours = timed(partial(GTM((10, 10)).to(args.device).fit, x.to(args.device)), args.repeats // 2)
        theirs = timed(partial(runGTM, x.double().numpy(), k=10, missing=False), 0)
        our_score = _log_likelihood(x, ours.result.weight.cpu(), float(ours.result.variance))
        their_score = _log_likelihood(x, torch.tensor(theirs.result.matY.T), theirs.result.betaInv)
        yield Row(
            f"GTM, {name}", ours, "ugtm", theirs, f"log-likelihood {our_score:.2f} against {their_score:.2f}"
        )


def _log_likelihood(x: Tensor, means: Tensor, variance: float) -> float:
    terms = torch.cdist(x.double(), means.double()).square() / (-2 * variance)
    return float(
        terms.logsumexp(1).mean() - np.log(len(means)) - x.shape[1] / 2 * np.log(2 * np.pi * variance)
    )
