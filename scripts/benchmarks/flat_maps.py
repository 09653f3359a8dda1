"""`SOM` beside fastersom and MiniSom."""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchgeosom import SOM

from .inputs import labelled_sets, patches
from .timing import Row, peak_memory, timed

CASES = [(260_000, 1, 16), (200_000, 3, 30), (30_000, 16, 30), (100_000, 2, 100)]  # rows, patch and map sides


def defaults(args: argparse.Namespace) -> Iterator[Row]:
    """`fit_predict` as it comes."""
    for rows, patch, side in CASES:
        yield beside_fastersom(args, "SOM", patches(args.data, rows, patch), side)


def tables(args: argparse.Namespace) -> Iterator[Row]:
    """The real tables and embeddings of 4,000 rows or more, with about `5 sqrt(N)` units."""
    for folder in "real", "tables", "anomalies":
        for name, x, _ in labelled_sets(args.data, folder):
            if len(x) >= 4000:
                x = ((x - x.mean(0)) / x.std(0)).nan_to_num() if x.shape[1] <= 60 else x
                yield beside_fastersom(args, name, x, round((5 * len(x) ** 0.5) ** 0.5), args.repeats)


def textbook(args: argparse.Namespace) -> Iterator[Row]:
    """Every epoch on every row."""
    for rows, patch, side in [*CASES, (50_000, 6, 20)]:
        x = patches(args.data, rows, patch)
        yield beside_fastersom(args, "subsample=False", x, side, subsample=False)


def small(args: argparse.Namespace) -> Iterator[Row]:
    """scikit-learn's digits, where overheads decide."""
    from minisom import MiniSom
    from sklearn.datasets import load_digits

    x = torch.from_numpy(load_digits().data).float()
    for side in 10, 20:
        yield beside_fastersom(args, "SOM", x, side, repeats=5 * args.repeats)
    som = SOM((10, 10), mode="online", epochs=2).to(args.device)
    peer = MiniSom(10, 10, 64, sigma=2.5, random_seed=0)
    ours = timed(partial(som.fit, x), args.repeats)
    theirs = timed(partial(peer.train, x.numpy(), 2 * len(x), random_order=True), args.repeats)
    steps = " against ".join(f"{one.typical / (2 * len(x)) * 1e6:.0f}" for one in (ours, theirs))
    yield Row(f"online, {_size(x, 10)}", ours, "MiniSom", theirs, f"{steps} µs a step")


def scaling(args: argparse.Namespace) -> Iterator[Row]:
    """Ten times the rows."""
    for rows in 1_000_000, 10_000_000:
        x = torch.rand(rows, 12, device=args.device)
        ours = timed(partial(SOM((16, 16)).to(args.device).fit_predict, x), args.repeats // 2)
        held = f"data and labels {(x.nbytes + ours.result.nbytes) / 2**30:.2f} GiB"
        yield Row(f"SOM, {_size(x, 16)}", ours, note=f"{peak_memory(partial(_fit_random, rows))}, {held}")


def beside_fastersom(
    args: argparse.Namespace, name: str, x: Tensor, side: int, repeats: int = 0, **settings: Any
) -> Row:
    """Both start from our linear start, and take ten epochs from a quarter of the side to 1."""
    import fastersom

    x, first = x.to(args.device), side / 4
    som = SOM((side, side), **settings).to(args.device)
    start = SOM((side, side), epochs=0).to(args.device).fit(x).weight
    # Its last sigma is that of an eleventh epoch, which it does not run.
    peer = fastersom.SOM(side, side, 10, first, first ** (-1 / 9), init=start, device=args.device)
    ours = timed(partial(som.fit_predict, x), repeats or args.repeats // 2)
    theirs = timed(partial(peer.fit, x), repeats or (args.repeats // 2 if side < 100 else 0))
    other = SOM((side, side), init=peer.weights_, epochs=0).to(args.device).fit(x)
    error = som.quantization_error(x) / other.quantization_error(x)
    excess = som.topographic_error(x) - other.topographic_error(x)
    return Row(f"{name}, {_size(x, side)}", ours, "fastersom", theirs, f"QE x{error:.3f}, TE {excess:+.3f}")


def _size(x: Tensor, side: int) -> str:
    return f"{len(x):,} x {x.shape[1]} on {side}x{side}"


def _fit_random(rows: int) -> None:
    SOM((16, 16)).fit_predict(torch.rand(rows, 12))
