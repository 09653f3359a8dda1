"""`torchgeosom cluster`."""

import csv
import re
from pathlib import Path
from typing import Annotated

import torch
import typer
from torch import Tensor

from ..analysis import choose_blend, regions
from ..analysis.drawing import new_figure, pixels
from ..callbacks import StopOnCDbw
from ..files import atomic, check_free
from ..image import write_image
from ..image.collection import RESULTS, Described, describe, find_images
from ..image.sheets import contact_sheet, plot_collection
from ..maps import Map, MedianSOM, load, save
from .common import (
    SOME_FAILED,
    Device,
    Force,
    Logdir,
    Seed,
    choose_device,
    counted,
    plain_errors,
    progress_bar,
    quiet_pillow,
    warn,
    watchers,
)


def cluster(
    folder: Annotated[Path, typer.Argument(help="A folder of images, which is searched at every depth.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="The folder for the results.", show_default="NAME-clusters, here"
        ),
    ] = None,
    clusters: Annotated[
        int | None,
        typer.Option("--clusters", "-k", min=1, help="How many.", show_default="found from the map"),
    ] = None,
    shape: Annotated[
        str | None, typer.Option(help="The map's ROWSxCOLUMNS.", show_default="by the number of images")
    ] = None,
    blend: Annotated[
        str | None,
        typer.Option(help="From 0, VMSOM, to 1, MMSOM; or 'auto', to choose by CDbw.", show_default="0.35"),
    ] = None,
    model: Annotated[
        Path | None, typer.Option(help="Assign the images with this saved model, and train none.")
    ] = None,
    pictures: Annotated[bool, typer.Option(help="Draw the contact sheets and the map.")] = True,
    device: Device = None,
    seed: Seed = 0,
    logdir: Logdir = None,
    force: Force = False,
) -> None:
    """Group images by their colours and where those lie. Exits with 3 if some files could not be read."""
    with plain_errors(), quiet_pillow():
        if not folder.is_dir():
            raise ValueError(f"{folder} is not a folder")
        if model and (clusters or shape or blend or logdir):
            raise ValueError(
                "--model trains nothing, so --clusters, --shape, --blend and --logdir cannot apply"
            )
        output, where = output or Path(f"{folder.resolve().name}-clusters"), choose_device(device)
        earlier = _earlier_results(output, folder, model, force)
        sides, share, som = _sides(shape), _share(blend), _opened(model) if model else None

        listing = find_images(folder)
        with progress_bar(len(listing.images), "reading", "image") as bar:
            found = describe(listing.images, bar.update)
        for error in (errors := listing.errors + found.errors):
            warn(f"skipped: {error}")
        if not found.paths:
            raise ValueError(f"there is no readable image in {folder}")

        x = found.descriptors.to(where)
        som = som.to(where) if som else _train(x, sides, clusters, share, seed, logdir)
        units = som.predict(x).cpu()
        labels = som.labels.cpu()[units]
        if clusters and len(labels.unique()) < clusters:
            warn(f"note: the images are too alike, or the map too small, for {clusters} clusters")
        written = [_write_table(output, folder, found.paths, labels, units)]
        if not model:
            save(som, output / "model.pt", overwrite=True)
            written.append(output / "model.pt")
        written += _draw(output, som, found, labels, units) if pictures else []
        for path in set(earlier) - set(written):
            path.unlink()

    notes = [f"{counted(len(errors), 'file')} unreadable"] * bool(errors)
    notes += [f"{counted(listing.others, 'other file')} ignored"] * bool(listing.others)
    result = f"{counted(len(x), 'image')} in {counted(len(labels.unique()), 'cluster')}"
    typer.echo(f"{output}: {'; '.join([result, *notes])}")
    raise typer.Exit(SOME_FAILED if errors else 0)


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


def _opened(model: Path) -> Map:
    som = load(model)
    if som.weight.shape[1] != 12 or not som.labels.numel():
        raise ValueError(f"{model} is a map, but not a model of image clusters")
    return som


def _train(
    x: Tensor,
    sides: tuple[int, int] | None,
    count: int | None,
    blend: float | None,
    seed: int,
    logdir: Path | None,
) -> Map:
    """OVMMSOM by the paper's loop, with its units labelled by cluster, the largest first."""
    side = max(min(8, round(1.5 * len(x) ** 0.5)), round(len(x) ** 0.25), round(2 * (count or 0) ** 0.5))
    sides = sides or (side, side)
    if count and count > (most := min(len(x), sides[0] * sides[1])):
        raise ValueError(f"--clusters can be {most} at most, with these images and this map, got {count}")
    callbacks = [StopOnCDbw(clusters=count), *watchers(logdir)]
    if blend is None:
        som = choose_blend(x, sides, count=count, callbacks=callbacks, seed=seed).best
        typer.echo(f"the best blend is {som.blend:g}")
    else:
        som = MedianSOM(sides, blend, seed=seed).to(x.device).fit(x, callbacks=callbacks)
    labels = regions(som, count, x).labels[som.predict(x)]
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


def _draw(output: Path, som: Map, found: Described, labels: Tensor, units: Tensor) -> list[Path]:
    inches = min(24, 0.8 * max(som.lattice.rows, som.lattice.columns))
    figure = new_figure(
        inches + 1, inches * som.lattice.rows / max(som.lattice.rows, som.lattice.columns) + 0.3
    )
    plot_collection(som, found.descriptors, found.paths, ax=figure.subplots())
    write_image(pixels(figure), output / "map.png", overwrite=True)
    written, by_unit = [output / "map.png"], torch.argsort(units, stable=True)
    for label in labels.unique().tolist():
        members = [found.paths[row] for row in by_unit[labels[by_unit] == label].tolist()]
        written.append(output / f"cluster-{label}.png")
        write_image(contact_sheet(members), written[-1], overwrite=True)
    return written
