"""`torchgeosom cluster TABLE`."""

from pathlib import Path

import torch

from ..choices import Scaling
from ..clustering import GeodesicClustering
from ..clustering.imputation import impute_missing
from ..files import all_or_none, atomic, check_free
from ..image import write_image
from ..saving import load, save
from ..tables import read_table
from ..tables.base import listed
from .cluster_job import Job, scatter
from .common import counted, echo, warn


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
    check_free(target, job.force)
    if job.pictures:
        check_free(plot, job.force)
    if not job.model:
        check_free(saved, job.force)
    model = load(job.model) if job.model else None
    if job.model and not isinstance(model, GeodesicClustering):
        raise ValueError(f"{job.model} is not a table clustering model")
    table = read_table(job.source, decimal, header)
    if target.suffix.lower() not in table.suffixes:
        raise ValueError(f"cannot write {target}: this table is written as {' or '.join(table.suffixes)}")

    indices = table.choose(model.columns if model else _names(columns), _names(ignore) or ())
    names = [table.names[index] for index in indices]
    x = torch.from_numpy(table.numbers(indices, missing)).to(job.device)
    if len(x) > 3 and torch.allclose(x[:-1].nansum(0), x[-1], rtol=1e-3, atol=0) and x[-1].any():
        raise ValueError(f"{table.row_name(len(x) - 1)} is a row of totals: remove it")
    if imputed := int(x.isnan().sum()):
        x = impute_missing(x, job.seed)
    model = model.to(job.device) if model else job.geodesic(x, scale=scale, columns=names)
    labels = model.predict(x).cpu()

    with all_or_none():
        with atomic(target, job.force) as draft:
            table.write(draft, table.free_name("cluster"), labels.numpy())
        if not job.model:
            save(model, saved, overwrite=job.force)
        if job.pictures:
            write_image(scatter(model, x), plot, overwrite=job.force)

    if table.notes:
        echo(f"read: {', '.join(table.notes)}")
    echo(f"used: {listed(names)}")
    if unused := [name for index, name in enumerate(table.names) if index not in indices]:
        echo(f"not used: {listed(unused)}")
    if imputed:
        echo(f"imputed: {counted(imputed, 'empty cell')}")
    echo(f"scaling: {model.preprocessor.describe()}")
    echo(f"{target}: {job.summary(labels, 'row')}")
    variances = (x / model.preprocessor.scale).var(0).nan_to_num()
    if len(names) > 1 and variances.max() > 0.99 * variances.sum():
        dominant = names[int(variances.argmax())]
        warn(f"note: {dominant} has 99% of the variance; see --scale standard and --ignore")


def _targets(job: Job) -> tuple[Path, Path, Path]:
    """Paths for the table, the plot and the model: in the output folder, or beside the output file."""
    output = job.output or Path(f"{job.source.stem}-clusters")
    if output.suffix[1:].isalpha() and not output.is_dir():
        return output, output.with_suffix(".png"), output.with_suffix(".pt")
    return output / f"clusters{job.source.suffix.lower()}", output / "map.png", output / "model.pt"


def _names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]
