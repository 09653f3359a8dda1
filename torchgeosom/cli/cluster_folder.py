"""`torchgeosom cluster FOLDER`."""

import csv
import re
from pathlib import Path
from typing import Any

import torch
import typer
from torch import Tensor

from ..analysis import choose_blend
from ..analysis.drawing import new_figure, pixels
from ..analysis.regions import regions_of
from ..callbacks import StopOnCDbw
from ..clustering import GeodesicClustering
from ..files import all_or_none, atomic, check_free
from ..image import write_image
from ..image.collection.descriptors import RESULTS, Described, describe, find_images
from ..image.collection.sheets import contact_sheet, plot_collection
from ..maps import Map, MedianSOM
from ..ops import nearest
from ..saving import load, save
from .cluster_job import Job, scatter
from .common import (
    SOME_FAILED,
    counted,
    printable,
    progress_bar,
    warn,
    watchers,
)


def cluster_folder(job: Job, geodesic: bool, shape: str | None, blend: str | None) -> int:
    """Returns the exit status."""
    folder, output = job.source, job.output or Path(f"{job.source.resolve().name}-clusters")
    earlier = _earlier_results(output, folder, job.model, job.force)
    sides, share, model = _sides(shape), _share(blend), _opened(job.model) if job.model else None

    listing = find_images(folder)
    with progress_bar(len(listing.images), "reading", "image") as bar:
        found = describe(listing.images, bar.update)
    for error in (errors := listing.errors + found.errors):
        warn(f"skipped: {error}")
    if not found.paths:
        raise ValueError(f"there is no readable image in {folder}")

    x = found.descriptors.to(job.device)
    if model is None:
        model = job.geodesic(x, scale="none") if geodesic else _ovmmsom(job, x, sides, share)
    if isinstance(model := model.to(job.device), Map):
        units = model.predict(x).cpu()
        labels = model.labels.cpu()[units]
    else:  # its finest parts are its graph's vertices
        units = nearest(model.transform(x), model.som.graph.vertices)[:, 0].cpu()
        labels = model.predict(x).cpu()

    with all_or_none():
        written = [_write_table(output, folder, found.paths, labels, units)]
        if not job.model:
            save(model, output / "model.pt", overwrite=True)
            written.append(output / "model.pt")
        written += _draw(output, model, found, labels, units) if job.pictures else []
    for path in set(earlier) - set(written):
        path.unlink()

    notes = [f"{counted(len(errors), 'file')} unreadable"] * bool(errors)
    notes += [f"{counted(listing.others, 'other file')} ignored"] * bool(listing.others)
    typer.echo(printable(f"{output}: {'; '.join([job.outcome(labels, 'image'), *notes])}"))
    return SOME_FAILED if errors else 0


def _earlier_results(output: Path, folder: Path, model: Path | None, force: bool) -> list[Path]:
    """The files of an earlier run, which --force lets this one replace."""
    if output.resolve() == folder.resolve() or output.is_file():
        raise ValueError(f"the results need a folder of their own, which {output} is not")
    earlier = [path for path in sorted(output.glob("*")) if re.fullmatch(RESULTS, path.name)]
    earlier = [path for path in earlier if not (model and path.suffix == ".pt")]
    for path in earlier:
        check_free(path, force)
    return earlier


def _sides(shape: str | None) -> tuple[int, int] | None:
    if shape is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d{0,2})x([1-9]\d{0,2})", shape.lower())):
        raise ValueError(f"--shape must be ROWSxCOLUMNS, such as 9x9, got {shape!r}")
    return int(match[1]), int(match[2])


def _share(blend: str | None) -> float | None:
    """The blend, or None if it is to be chosen."""
    if blend is None or blend == "auto":
        return None if blend else 0.35
    if not re.fullmatch(r"0?\.\d+|0|1(\.0*)?", blend):
        raise ValueError(f"--blend must be a number from 0 to 1, or 'auto', got {blend!r}")
    return float(blend)


def _opened(path: Path) -> Map | GeodesicClustering:
    model = load(path)
    if isinstance(model, Map) and model.weight.shape[1] == 12 and model.labels.numel():
        return model
    if isinstance(model, GeodesicClustering) and len(model.view.centre) == 12 and model.columns is None:
        return model
    raise ValueError(f"{path} is not a model of image clusters")


def _ovmmsom(job: Job, x: Tensor, sides: tuple[int, int] | None, blend: float | None) -> Map:
    """OVMMSOM by the paper's loop, with its units labelled by cluster, the largest first."""
    count = job.clusters
    settings: dict[str, Any] = {"seed": job.seed, "warmup": 6}
    side = max(min(8, round(1.5 * len(x) ** 0.5)), round(len(x) ** 0.25), round(2 * (count or 0) ** 0.5))
    sides = sides or (side, side)
    if count and count > (most := min(len(x), sides[0] * sides[1])):
        raise ValueError(f"--clusters can be {most} at most, with these images and this map, got {count}")
    callbacks = [StopOnCDbw(clusters=count), *watchers(job.logdir)]
    if blend is None:
        som = choose_blend(x, sides, count=count, callbacks=callbacks, **settings).best
        typer.echo(f"the best blend is {som.blend:g}")
    else:
        som = MedianSOM(sides, blend, **settings).to(x.device).fit(x, callbacks=callbacks)
    winners = som.predict(x)
    labels = regions_of(som, count, winners).labels[winners]
    return som.label_units(x, labels.bincount().argsort(descending=True, stable=True).argsort()[labels])


def _write_table(output: Path, folder: Path, paths: list[Path], labels: Tensor, units: Tensor) -> Path:
    depth = len(folder.parts)
    names = ("/".join(path.parts[depth:]) for path in paths)
    # A spreadsheet would run a name such as =x.png as a formula. With ./ before it, it is the same path.
    names = (f"./{name}" if name[0] in "=+-@" or name[0].isspace() else name for name in names)
    with (
        atomic(output / "clusters.csv", overwrite=True) as draft,
        draft.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        rows = zip(names, labels.tolist(), units.tolist(), strict=True)
        csv.writer(file).writerows([("file", "cluster", "unit"), *rows])
    return output / "clusters.csv"


def _draw(
    output: Path, model: Map | GeodesicClustering, found: Described, labels: Tensor, units: Tensor
) -> list[Path]:
    if isinstance(model, Map):
        rows, columns = model.lattice.rows, model.lattice.columns
        inches = min(0.8, 24 / max(rows, columns))  # a unit
        figure = new_figure(inches * columns + 1, inches * rows + 0.3)
        plot_collection(model, found.descriptors, found.paths, ax=figure.subplots())
        picture = pixels(figure)
    else:
        picture = scatter(model, found.descriptors)
    write_image(picture, output / "map.png", overwrite=True)
    written, by_unit = [output / "map.png"], torch.argsort(units, stable=True)
    for label in labels.unique().tolist():
        members = [found.paths[row] for row in by_unit[labels[by_unit] == label].tolist()]
        written.append(output / f"cluster-{label if label >= 0 else 'noise'}.png")
        write_image(contact_sheet(members), written[-1], overwrite=True)
    return written
