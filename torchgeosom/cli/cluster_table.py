"""`torchgeosom cluster TABLE`."""

from pathlib import Path

import numpy as np

from ..choices import Scaling
from ..clustering import GeodesicClustering
from ..clustering.report import html_report
from ..data import frames
from ..data.lazy import NDArray
from ..files import all_or_none, atomic, check_free
from ..image import write_image
from ..saving import load, save
from ..tables import Table, read_table
from ..tables.base import listed
from .cluster_job import Job, findings, scatter
from .common import counted, echo


def cluster_table(
    job: Job,
    columns: str | None,
    ignore: str | None,
    scale: Scaling,
    missing: bool,
    decimal: str | None,
    header: int | None,
) -> None:
    target, plot, report, saved = _targets(job)
    for path in [target, *([plot, report] if job.pictures else []), *([] if job.model else [saved])]:
        check_free(path, job.force)
    model = load(job.model) if job.model else None
    if job.model and not isinstance(model, GeodesicClustering):
        raise ValueError(f"{job.model} is not a table clustering model")
    table = read_table(job.source, decimal, header)
    if target.suffix.lower() not in table.suffixes:
        raise ValueError(f"cannot write {target}: this table is written as {' or '.join(table.suffixes)}")

    wanted = _names(columns)
    if model is not None:
        wanted = model.encoder.names if model.encoder else model.columns
    indices = table.choose(wanted, _names(ignore) or ())
    frame = table.frame(indices, missing)
    numbers = [frames.numbers(column) for column in frame.columns if frames.is_numeric(column)]
    if _ends_in_totals(numbers):
        raise ValueError(f"{table.row_name(len(frame) - 1)} is a row of totals: remove it")
    imputed = sum(int(np.isnan(values).sum()) for values in numbers)
    del numbers
    if model is None:
        model = job.geodesic(frame, scale=scale, columns=frame.column_names)
    elif wanted:
        frame = frame.rename_columns(wanted)
    labels = model.to(job.device).predict(frame).cpu()
    notes = _notes(table, indices, imputed, model)

    with all_or_none():
        with atomic(target, job.force) as draft:
            table.write(draft, table.free_name("cluster"), labels.numpy())
        if not job.model:
            save(model, saved, overwrite=job.force)
        if job.pictures:
            write_image(scatter(model, frame), plot, overwrite=job.force)
            page = html_report(model, frame, labels, job.source.name, notes, table.row_name)
            with atomic(report, job.force) as draft:
                draft.write_text(page, "utf-8", "replace")
    for note in notes:
        echo(note)
    echo(f"{target}: {job.summary(labels, 'row')}")


def _ends_in_totals(columns: list[NDArray]) -> bool:
    if not columns or len(columns[0]) <= 3 or not any(values[-1] for values in columns):
        return False
    return all(np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-3, atol=0) for values in columns)


def _notes(table: Table, indices: list[int], imputed: int, model: GeodesicClustering) -> list[str]:
    """How the file was read, and what was made of it."""
    chosen = set(indices)
    notes = {
        "read": ", ".join(table.notes),
        "used": listed([table.names[index] for index in indices]),
        "as categories": listed(list(model.encoder.categories) if model.encoder else []),
        "not used": listed([name for index, name in enumerate(table.names) if index not in chosen]),
        "imputed": counted(imputed, "empty cell") if imputed else "",
        "scaling": model.preprocessor.describe(),
    }
    return [f"{name}: {text}" for name, text in notes.items() if text] + findings(model)


def _targets(job: Job) -> tuple[Path, Path, Path, Path]:
    """The table, the plot, the report and the model: in the output folder, or beside the output file."""
    source = job.source.with_suffix("") if job.source.suffix.lower() == ".gz" else job.source
    output = job.output or Path(f"{source.stem}-clusters")
    if output.suffix[1:].isalpha() and not output.is_dir():
        return output, output.with_suffix(".png"), output.with_suffix(".html"), output.with_suffix(".pt")
    suffix = job.source.name[len(source.stem) :].lower()
    table = output / f"clusters{'.xlsx' if suffix in ('.xls', '.ods') else suffix}"
    return table, output / "map.png", output / "report.html", output / "model.pt"


def _names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]
