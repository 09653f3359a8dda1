"""`torchgeosom cluster FOLDER`."""

import csv
import re
from functools import partial
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from ..analysis.drawing import new_figure, pixels
from ..clustering import GeodesicClustering
from ..explorer import explore
from ..files import all_or_none, atomic, check_free
from ..image import cluster_images, encode, write_image
from ..image.collection.descriptors import RESULTS, Described, describe, find_images
from ..image.collection.sheets import contact_sheet, plot_collection
from ..maps import Map
from ..ops import nearest
from ..saving import load, save
from .cluster_job import Job, findings, scatter
from .common import SOME_FAILED, counted, echo, progress_bar, training_callbacks, warn, with_cpu_fallback

_REPORT = "report.html"


def cluster_folder(
    job: Job, geodesic: bool, shape_text: str | None, blend_text: str | None, encoder: str | None
) -> int:
    """Cluster the images and write the results. Returns the exit status."""
    folder, output = job.source, job.output or Path(f"{job.source.resolve().name}-clusters")
    earlier = _earlier_results(output, folder, job.model, job.force)
    shape, blend = _parse_shape(shape_text), _parse_blend(blend_text)
    loaded = _load_model(job.model, encoder) if job.model else None

    listing = find_images(folder)
    with progress_bar(len(listing.images), "reading", "image") as bar:
        if encoder:
            read = partial(encode, listing.images, encoder, on_progress=bar.update)
            described = with_cpu_fallback(read, job.device, folder)
        else:
            described = describe(listing.images, bar.update)
    for error in (errors := listing.errors + described.errors):
        warn(f"skipped: {error}")
    if not described.paths:
        raise ValueError(f"there is no readable image in {folder}")

    x = described.descriptors

    def fit(device: torch.device) -> Map | GeodesicClustering:
        if geodesic:
            columns = [f"{encoder}[{index}]" for index in range(x.shape[1])] if encoder else None
            return job._replace(device=device).geodesic(x.to(device), scale="none", columns=columns)
        callbacks = training_callbacks(job.logdir)
        return cluster_images(
            x.to(device), job.clusters, shape=shape, blend=blend, seed=job.seed, callbacks=callbacks
        )

    model, labels, units = with_cpu_fallback(
        lambda device: _label(fit(device) if loaded is None else loaded.to(device), x), job.device, folder
    )
    notes = [] if job.model or isinstance(model, Map) else findings(model)
    notes += [f"the best blend is {model.blend:g}"] if blend == "auto" else []
    for note in notes:
        echo(note)

    with all_or_none():
        written = [_write_table(output, folder, described.paths, labels, units, job.force)]
        if not job.model:
            save(model, output / "model.pt", overwrite=True)
            written.append(output / "model.pt")
        if job.pictures:
            written += _draw(output, model, described, labels, units)
            notes = [f"described by: {encoder or 'Color Layout'}", *notes]
            notes += [f"skipped: {counted(len(errors), 'unreadable file')}"] if errors else []
            title, row_name = folder.resolve().name, lambda row: f"image {row + 1}"
            page = explore(
                model, x, described.paths, labels=labels, title=title, notes=notes, row_name=row_name
            )
            page.save(output / _REPORT, overwrite=True)
            written.append(output / _REPORT)
    for path in set(earlier) - set(written):
        path.unlink()

    summary = f"{output}: {job.summary(labels, 'image')}"
    if errors:
        summary += f"; {counted(len(errors), 'file')} unreadable"
    if listing.others:
        summary += f"; {counted(listing.others, 'other file')} ignored"
    echo(summary)
    return SOME_FAILED if errors else 0


def _label(model: Map | GeodesicClustering, x: Tensor) -> tuple[Map | GeodesicClustering, Tensor, Tensor]:
    """The model, and each image's cluster and unit, all on the CPU."""
    if isinstance(model, Map):
        units = model.predict(x)
        labels = model.labels[units]
    else:  # A clustering has one unit for each cluster, so the nearest leaf is given instead.
        units, labels = nearest(model.transform(x), model.leaves)[:, 0], model.predict(x)
    return model.cpu(), labels.cpu(), units.cpu()


def _earlier_results(output: Path, folder: Path, model: Path | None, force: bool) -> list[Path]:
    """The files of an earlier run, which --force lets this one replace."""
    if output.resolve() == folder.resolve() or output.is_file():
        raise ValueError(f"cannot write to {output}: the results need a folder of their own")
    earlier = [path for path in sorted(output.glob("*")) if re.fullmatch(RESULTS, path.name)]
    earlier = [path for path in earlier if not (model and path.suffix == ".pt")]
    for path in earlier:
        check_free(path, force)
    return earlier


def _parse_shape(shape: str | None) -> tuple[int, int] | None:
    if shape is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d{0,2})x([1-9]\d{0,2})", shape.lower())):
        raise ValueError(f"--shape must be ROWSxCOLUMNS, such as 9x9, got {shape!r}")
    return int(match[1]), int(match[2])


def _parse_blend(blend: str | None) -> float | Literal["auto"]:
    if blend is None:
        return 0.35
    if blend == "auto":
        return "auto"
    if not re.fullmatch(r"0?\.\d+|0|1(\.0*)?", blend):
        raise ValueError(f"--blend must be a number from 0 to 1, or 'auto', got {blend!r}")
    return float(blend)


def _load_model(path: Path, encoder: str | None) -> Map | GeodesicClustering:
    model = load(path)
    if encoder:
        if isinstance(model, GeodesicClustering) and (model.columns or [""])[0] == f"{encoder}[0]":
            return model
        raise ValueError(f"{path} was not fitted with --encoder {encoder}")
    if isinstance(model, Map) and model.weight.shape[1] == 12 and model.labels.numel():
        return model
    if (
        isinstance(model, GeodesicClustering)
        and len(model.preprocessor.centre) == 12
        and model.columns is None
    ):
        return model
    raise ValueError(
        f"{path} is not a model of image clusters, or needs the --encoder that it was fitted with"
    )


def _write_table(
    output: Path, folder: Path, paths: list[Path], labels: Tensor, units: Tensor, force: bool
) -> Path:
    depth = len(folder.parts)
    names = ("/".join(path.parts[depth:]) for path in paths)
    # A spreadsheet would run a name such as =x.png as a formula. The prefix ./ prevents that.
    names = (f"./{name}" if name[0] in "=+-@" or name[0].isspace() else name for name in names)
    with (
        atomic(output / "clusters.csv", force) as draft,
        draft.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        rows = zip(names, labels.tolist(), units.tolist(), strict=True)
        csv.writer(file).writerows([("file", "cluster", "unit"), *rows])
    return output / "clusters.csv"


def _draw(
    output: Path, model: Map | GeodesicClustering, described: Described, labels: Tensor, units: Tensor
) -> list[Path]:
    if isinstance(model, Map):
        rows, columns = model.lattice.shape
        inches = min(0.8, 24 / max(rows, columns))  # per unit
        figure = new_figure(inches * columns + 1, inches * rows + 0.3)
        plot_collection(model, described.descriptors, described.paths, ax=figure.subplots())
        picture = pixels(figure)
    else:
        picture = scatter(model, described.descriptors)
    write_image(picture, output / "map.png", overwrite=True)
    written, by_unit = [output / "map.png"], torch.argsort(units, stable=True)
    for label in labels.unique().tolist():
        members = [described.paths[row] for row in by_unit[labels[by_unit] == label].tolist()]
        written.append(output / f"cluster-{label if label >= 0 else 'noise'}.png")
        write_image(contact_sheet(members), written[-1], overwrite=True)
    return written
