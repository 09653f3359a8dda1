"""`torchgeosom cluster TABLE`."""

from pathlib import Path

import torch
import typer

from ..choices import Scaling
from ..clustering import GeodesicClustering
from ..clustering.imputation import fill_gaps
from ..files import all_or_none, atomic, check_free
from ..image import write_image
from ..saving import load, save
from ..tables import read_table
from ..tables.base import listed
from .cluster_job import Job, scatter
from .common import counted, printable, warn


def cluster_table(
    job: Job,
    columns: str | None,
    ignore: str | None,
    scale: Scaling,
    missing: bool,
    decimal: str | None,
    header: int | None,
) -> None:
    target, plot, saved = _targets(job)
    for path in [target, *[plot] * job.pictures, *[saved] * (not job.model)]:
        check_free(path, job.force)
    model = load(job.model) if job.model else None
    if job.model and not isinstance(model, GeodesicClustering):
        raise ValueError(f"{job.model} is not a model of a table's clusters")
    table = read_table(job.source, decimal, header)
    if target.suffix.lower() not in table.suffixes:
        raise ValueError(f"cannot write {target}: these rows go back as {' or '.join(table.suffixes)}")

    places = table.choose(model.columns if model else _names(columns), _names(ignore) or ())
    names = [table.names[place] for place in places]
    x = torch.from_numpy(table.numbers(places, missing)).to(job.device)
    if len(x) > 3 and torch.allclose(x[:-1].nansum(0), x[-1], rtol=1e-3, atol=0) and x[-1].any():
        raise ValueError(f"{table.row_name(len(x) - 1)} is a row of totals: remove it")
    if gaps := int(x.isnan().sum()):
        x = fill_gaps(x, job.seed)
    model = model.to(job.device) if model else job.geodesic(x, scale=scale, columns=names)
    labels = model.predict(x).cpu()

    with all_or_none():
        with atomic(target, job.force) as draft:
            table.write(draft, table.free_name("cluster"), labels.numpy())
        if not job.model:
            save(model, saved, overwrite=job.force)
        if job.pictures:
            write_image(scatter(model, x), plot, overwrite=job.force)

    carried = [name for place, name in enumerate(table.names) if place not in places]
    for line in [
        *[f"read: {', '.join(table.notes)}"] * bool(table.notes),
        f"used: {listed(names)}",
        *[f"carried along: {listed(carried)}"] * bool(carried),
        *[f"imputed: {counted(gaps, 'empty cell')}"] * bool(gaps),
        f"scaling: {model.view.describe()}",
        f"{target}: {job.summary(labels, 'row')}",
    ]:
        typer.echo(printable(line))
    shares = (x / model.view.scale).var(0).nan_to_num()
    if len(names) > 1 and shares.max() > 0.99 * shares.sum():
        warn(
            f"note: {names[int(shares.argmax())]} has 99% of the variance; see --scale standard and --ignore"
        )


def _targets(job: Job) -> tuple[Path, Path, Path]:
    """The table, the plot and the model: in the output folder, or beside the output file."""
    output = job.output or Path(f"{job.source.stem}-clusters")
    if output.suffix[1:].isalpha() and not output.is_dir():
        return output, output.with_suffix(".png"), output.with_suffix(".pt")
    return output / f"clusters{job.source.suffix.lower()}", output / "map.png", output / "model.pt"


def _names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]
