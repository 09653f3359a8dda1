"""`MedianSOM` beside a NumPy loop, and the folder command beside decoding alone."""

import argparse
import io
import zipfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from torchgeosom import SOM, MedianSOM, write_image
from torchgeosom.cli import app

from .inputs import patches
from .timing import Row, timed

NDArray = np.ndarray[Any, Any]


def epochs(args: argparse.Namespace) -> Iterator[Row]:
    """One epoch of OVMMSOM from a given start."""
    x = patches(args.data, 2_000_000, 2).to(args.device)
    tenth = x[::10].contiguous()
    start = SOM((6, 6)).to(args.device).fit(tenth).weight
    for norm in 1, 2:
        som = MedianSOM((6, 6), norm=norm, init=start, epochs=1).to(args.device)
        ours = timed(partial(som.fit, tenth), args.repeats)
        theirs = timed(partial(_numpy_epoch, tenth.cpu().numpy(), start.cpu().numpy(), norm), 0)
        note = f"units differ by {np.abs(som.weight.cpu().numpy() - theirs.result).max():.0e} at most"
        yield Row(f"median epoch, L{norm}, 200,000 x 12 on 6x6", ours, "NumPy loop", theirs, note)
        more = timed(partial(som.fit, x), args.repeats // 2 if norm == 1 else 0)
        note = f"{more.typical / ours.typical:.1f} times as long"
        yield Row(f"median epoch, L{norm}, 2,000,000 x 12 on 6x6", more, note=note)


def _numpy_epoch(x: NDArray, units: NDArray, norm: int) -> NDArray:
    from scipy.spatial.distance import cdist

    bmus, units = cdist(x, units).argmin(1), units.copy()
    for unit in np.unique(bmus):
        cell = x[bmus == unit]
        pieces = np.array_split(cell, 1 + len(cell) // 2000)
        sums = [cdist(piece, cell, "cityblock" if norm == 1 else "euclidean").sum(1) for piece in pieces]
        units[unit] = 0.35 * np.median(cell, 0) + 0.65 * cell[np.concatenate(sums).argmin()]
    return units


def folder(args: argparse.Namespace) -> Iterator[Row]:
    """The whole command but for its pictures, on COIL-100 if DIR has it, or else on 7,200 small crops."""
    with TemporaryDirectory() as scratch:
        images = Path(scratch, "images")
        if archive := next(args.data.glob("coil*.zip"), None) if args.data else None:
            with zipfile.ZipFile(archive) as files:
                files.extractall(images)
        else:
            for number, crop in enumerate(patches(args.data, 7200, 32)):
                write_image(crop.view(3, 32, 32), images / f"{number}.png")
        paths = sorted(images.rglob("*.png"))
        line = [
            "cluster",
            str(images),
            "-o",
            f"{scratch}/out",
            "-f",
            "--no-pictures",
            "--device",
            args.device,
        ]
        with redirect_stdout(io.StringIO()):
            ours = timed(partial(app, line, standalone_mode=False), args.repeats)
        theirs = timed(lambda: [Image.open(path).convert("RGB").size for path in paths], args.repeats)
        yield Row(
            f"torchgeosom cluster, {len(paths):,} files", ours, "Pillow, decoding on one thread", theirs
        )
