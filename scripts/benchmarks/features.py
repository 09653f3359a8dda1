"""Every public feature beside the plain path, on a small and a large input that nothing was tuned to."""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow
import torch
from torch import Tensor

import torchgeosom as tg
from torchgeosom import analysis, metrics
from torchgeosom.analysis.drawing import new_figure, pixels

from .timing import Row, timed

Calls = dict[str, Callable[[], Any]]  # the first is the plain one
Job = Callable[[Any, Any, Path], Calls]

TABLES = (1200, 5, (6, 8)), (100_000, 20, (16, 20))  # rows, features and the map


def maps(args: argparse.Namespace) -> Iterator[Row]:
    small, large = ((_table(rows, features).to(args.device), shape) for rows, features, shape in TABLES)
    for job in _training, _online, _reading, _clustering:
        yield from _beside_plain(args, job, small, large)


def images(args: argparse.Namespace) -> Iterator[Row]:
    small, large = ((_picture(side).to(args.device), 64) for side in (96, 1600))
    yield from _beside_plain(args, _images, small, large)


def commands(args: argparse.Namespace) -> Iterator[Row]:
    """Whole processes, beside one that imports torch and does nothing."""

    def run(line: str) -> None:
        subprocess.run([sys.executable, *line.split()], cwd=scratch, check=True, capture_output=True)

    with TemporaryDirectory() as scratch:
        for size, side, (rows, features, _) in zip(["small", "large"], [96, 1600], TABLES, strict=True):
            tg.write_image(_picture(side), f"{scratch}/{size}.png")
            np.savetxt(f"{scratch}/{size}.csv", _table(rows, features).numpy(), "%.4f", ",")
        Path(scratch, "import.py").write_text("import torch")
        Path(scratch, "som.py").write_text("from torchgeosom import SOM")
        shutil.copy(Path(__file__).parents[1] / "train_segmentation.py", scratch)
        plain = timed(partial(run, "import.py"), 2)
        yield Row("from torchgeosom import SOM", timed(partial(run, "som.py"), 2), "import torch", plain)
        yield Row(
            "torchgeosom --help", timed(partial(run, "-m torchgeosom --help"), 2), "import torch", plain
        )
        for line in [
            "-m torchgeosom segment {}.png -f",
            "-m torchgeosom segment {}.png -f --by region",
            "-m torchgeosom quantize {}.png -f",
            "-m torchgeosom quantize {}.png -f --dither 1",
            "-m torchgeosom cluster {}.csv -f",
            "train_segmentation.py {}.png --seeds 1",
        ]:
            small, large = (
                timed(partial(run, f"{line.format(size)} --device {args.device}"), 0)
                for size in ("small", "large")
            )
            yield Row(
                line.removeprefix("-m ").format("*"),
                large,
                "import torch",
                plain,
                f"small: {small.typical:.2f} s",
            )


def _beside_plain(args: argparse.Namespace, job: Job, *inputs: tuple[Any, Any]) -> Iterator[Row]:
    with (
        TemporaryDirectory() as scratch,
        torch.device(args.device) if args.device != "cpu" else nullcontext(),
    ):
        small, large = (
            {name: timed(call, repeats) for name, call in job(*given, Path(scratch)).items()}
            for given, repeats in zip(inputs, [3, 1], strict=True)
        )
    plain = next(iter(large))
    for name, ours in large.items():
        note = f"small: {1000 * small[name].typical:.1f} ms"
        yield (
            Row(f"**{name}**", ours, note=note)
            if name == plain
            else Row(name, ours, plain, large[plain], note)
        )


def _training(x: Tensor, shape: tuple[int, int], scratch: Path) -> Calls:
    gappy = x.clone()
    gappy[:, 1:][torch.rand_like(x[:, 1:]) < 0.1] = torch.nan

    def fit(
        kind: Any = tg.SOM, rows: Any = x, weight: Any = None, callbacks: Any = None, **settings: Any
    ) -> Tensor:
        return kind(shape, **settings).fit_predict(rows, sample_weight=weight, callbacks=callbacks)

    def stream(kind: Any) -> None:
        som = kind(shape)
        for batch in x.chunk(10):
            som.partial_fit(batch)

    return {
        "fit_predict": fit,
        "hexagonal torus": partial(fit, topology="hex", periodic=True),
        "triangular neighbourhood": partial(fit, neighborhood="triangular"),
        "sample weights": partial(fit, weight=x[:, 0].abs()),
        "a float64 array": partial(fit, rows=x.double().cpu().numpy()),
        "missing values": partial(fit, rows=gappy, missing=True),
        "cosine": partial(fit, metric="cosine"),
        "manhattan": partial(fit, metric="manhattan"),
        "manhattan, missing values": partial(fit, rows=gappy, metric="manhattan", missing=True),
        "correlation": partial(fit, metric="correlation"),
        "a function as metric": partial(fit, metric=torch.cdist),
        "dtw": partial(fit, metric="dtw"),
        "lattice.Sphere": lambda: tg.SOM(tg.lattice.Sphere(shape[0] * shape[1])).fit_predict(x),
        "NeuralGas": lambda: tg.NeuralGas(shape[0] * shape[1]).fit_predict(x),
        "DynamicSOM": lambda: tg.DynamicSOM(shape[0] * shape[1]).fit_predict(x),
        "GTM": partial(fit, tg.GTM),
        "GHSOM": lambda: tg.GHSOM().fit_predict(x),
        "learning metric": lambda: tg.SOM(shape, metric="learning").fit(x, labels=torch.arange(len(x)) % 13),
        **{
            f"{kind.__name__}, 10 batches": partial(stream, kind)
            for kind in (tg.SOM, tg.MedianSOM, tg.GeodesicSOM)
        },
        "TensorBoardLogger": partial(fit, callbacks=[tg.TensorBoardLogger(scratch / "run")]),
        "TrackCDbw": partial(fit, callbacks=[tg.TrackCDbw()]),
        "Checkpoint": partial(fit, callbacks=[tg.Checkpoint(scratch / "latest.pt", overwrite=True)]),
        "MedianSOM": partial(fit, tg.MedianSOM),
        "GeodesicSOM": partial(fit, tg.GeodesicSOM),
        "GeodesicSOM, Rattray": partial(fit, tg.GeodesicSOM, cost="rattray"),
        "errors": lambda: tg.SOM(shape).fit_predict(x, errors=x.abs() + 0.1),
        "feature_weight": partial(fit, feature_weight=torch.arange(x.shape[1]) + 1),
        "a frame": partial(fit, rows=pyarrow.table({str(i): v for i, v in enumerate(x.T.cpu().numpy())})),
        "targets": lambda: tg.SOM(shape).fit(x, targets=x[:, 0] * x[:, 1]),
        "embed": partial(tg.embed, x),
        "spread_labels": partial(
            tg.spread_labels, x, torch.arange(len(x)).where(torch.arange(len(x)) < 13, -1)
        ),
    }


def _online(x: Tensor, shape: tuple[int, int], scratch: Path) -> Calls:
    def fit(kind: Any = tg.SOM, **settings: Any) -> Any:
        return kind(shape, mode="online", epochs=1, **settings).fit(x[:1000])

    return {
        "1,000 online steps": fit,
        "frequency-sensitive": partial(fit, frequency_sensitive=True),
        "narrowing": partial(fit, narrowing=True),
        "GrowingSOM": lambda: tg.GrowingSOM(shape[0] * shape[1], epochs=1).fit(x[:1000]),
        "MedianSOM, online": partial(fit, tg.MedianSOM),
        "GeodesicSOM, online": partial(fit, tg.GeodesicSOM, present="samples"),
    }


def _reading(x: Tensor, shape: tuple[int, int], scratch: Path) -> Calls:
    som, path = tg.SOM(shape).fit(x, targets=x[:, 0] * x[:, 1]), scratch / "map.pt"
    labels = analysis.regions(som, 5).labels[som.predict(x)]

    def plot(function: Any, *given: Any) -> Tensor:
        figure = new_figure(6, 5)
        function(som, *given, ax=figure.subplots())
        return pixels(figure)

    return {
        "predict": partial(som.predict, x),
        "quantization_error": partial(som.quantization_error, x),
        "topographic_error": partial(som.topographic_error, x),
        "distances": partial(som.distances, x),
        "label_units": partial(som.label_units, x, labels),
        "positions": partial(som.positions, x),
        "aggregate, means": partial(som.aggregate, x, x),
        "aggregate, medians": partial(som.aggregate, x, x, "median"),
        "regress": partial(som.regress, x),
        "anomaly_score": partial(som.anomaly_score, x),
        "regions": partial(analysis.regions, som, 5, x),
        "explore": partial(tg.explore, som, x),
        "perspective": partial(analysis.perspective, som),
        "cdbw": partial(metrics.cdbw, x, labels),
        "cdbw, Halkidi": partial(metrics.cdbw, x, labels, "halkidi"),
        "plot_u_matrix": partial(plot, analysis.plot_u_matrix),
        "plot_hits": partial(plot, analysis.plot_hits, x),
        "save": partial(tg.save, som, path, overwrite=True),
        "load": partial(tg.load, path),
    }


def _clustering(x: Tensor, shape: tuple[int, int], scratch: Path) -> Calls:
    return {
        "cluster": partial(tg.cluster, x, 13),
        "count found": partial(tg.cluster, x),
        "noise": partial(tg.cluster, x, 13, noise=True),
    }


def _images(image: Tensor, colors: int, scratch: Path) -> Calls:
    reduce = partial(tg.quantize, colors=colors)
    tiles = image.unfold(1, 32, 32).unfold(2, 32, 32).permute(1, 2, 0, 3, 4).flatten(0, 1)[:256]
    return {
        "quantize": partial(reduce, image),
        "float": partial(reduce, image / 255),
        "alpha": partial(reduce, torch.cat([image, image[:1].flip(2)])),
        "dither=1": partial(reduce, image, dither=1),
        "ordered dither": partial(reduce, image, dither=1, ordered=True),
        "psnr=30": partial(reduce, image, psnr=30),
        **{
            f"method={name!r}": partial(reduce, image, method=name)
            for name in ("median", "geodesic", "growing")
        },
        "logged": partial(reduce, image, callbacks=[tg.TensorBoardLogger(scratch / "run")]),
        "a batch of up to 256 of 32 x 32": partial(reduce, tiles),
        "ColorQuantizer, fit and call": lambda: tg.ColorQuantizer(colors).fit(image)(image),
        "segment": partial(tg.segment, image),
        "segment, deep": partial(tg.segment, image / 256),
        "segment by region": partial(tg.segment, image, by="region"),
        "regions of that batch": partial(tg.segment, tiles, by="region"),
        "superpixels": partial(tg.image.superpixels, image),
        "ColorLayout": partial(tg.ColorLayout(), image),
    }


def _table(rows: int, features: int) -> Tensor:
    """Thirteen clusters, with columns of unequal spread."""
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(rows))
    return draw(rows, features) * draw(features).abs() + 3 * draw(13, features)[torch.arange(rows) % 13]


def _picture(side: int) -> Tensor:
    """Smooth clouds of colour with a little grain."""
    draw = partial(torch.rand, generator=torch.Generator().manual_seed(side))
    clouds = torch.nn.functional.interpolate(
        0.6 * draw(1, 1, 9, 9) + 0.4 * draw(1, 3, 9, 9), side, mode="bicubic"
    )
    return (255 * (clouds[0] + 0.02 * draw(3, side, side)).clamp(0, 1)).byte()
