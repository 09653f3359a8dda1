"""`torchgeosom cluster TABLE`."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..choices import Scaling
from ..clustering import GeodesicClustering
from ..data.lazy import NDArray
from ..explorer import explore
from ..files import all_or_none, atomic, check_free
from ..image import write_image
from ..saving import load, save
from ..tables import frames
from ..tables.files import Table, read_table
from ..tables.files.base import listed
from .cluster_job import Job, findings, scatter
from .common import counted, echo, warn, with_cpu_fallback


def cluster_table(
    job: Job,
    columns: str | None,
    ignore: str | None,
    show: list[str],
    scale: Scaling,
    missing: bool,
    decimal: str | None,
    header: int | None,
    sheet: str | None,
) -> None:
    target, plot, report, saved = _targets(job)
    for path in [target, *([plot, report] if job.pictures else []), *([] if job.model else [saved])]:
        check_free(path, job.force)
    model = load(job.model) if job.model else None
    if job.model and not isinstance(model, GeodesicClustering):
        raise ValueError(f"{job.model} is not a table clustering model")
    table = read_table(job.source, decimal, header, sheet)
    if target.suffix.lower() not in table.suffixes:
        raise ValueError(f"cannot write {target}: this table is written as {' or '.join(table.suffixes)}")
    if target.suffix.lower() == ".xlsx" and target.exists() and target.samefile(job.source):
        raise ValueError(f"cannot write over {target}: its other sheets, formulas and formats would be lost")

    wanted, categorical = _names(columns), []
    if model is not None:
        wanted = model.encoder.names if model.encoder else model.columns
        categorical = [bool(model.encoder and name in model.encoder.categories) for name in wanted or ()]
    indices = table.choose(wanted, _names(ignore) or ())
    shown = [table.names[index] for names in show for index in table.choose(_names(names), ())]
    frame = table.frame(indices, missing, categorical)
    # The report lists all of the file's columns, and has those that are used as they were parsed.
    every = {name: cells.column for name, cells in zip(table.names, table.cells, strict=True)}
    every |= zip(frame.column_names, frame.columns, strict=True)
    numbers = [frames.numbers(column) for column in frame.columns if frames.is_numeric(column)]
    if _ends_in_totals(numbers):
        raise ValueError(f"{table.row_name(len(frame) - 1)} is a row of totals: remove it")
    imputed = sum(int(np.isnan(values).sum()) for values in numbers)
    del numbers
    if model is not None and wanted:
        frame = frame.rename_columns(wanted)
    model, labels = with_cpu_fallback(partial(_label, job, model, frame, scale), job.device, job.source)
    notes = _notes(table, indices, imputed, model)

    with all_or_none():
        with atomic(target, job.force) as draft:
            table.write(draft, table.free_name("cluster"), labels.numpy())
        if not job.model:
            save(model, saved, overwrite=job.force)
        if job.pictures:
            write_image(scatter(model, frame), plot, overwrite=job.force)
            explore(
                model,
                frame,
                {name: every[name] for name in shown},
                columns=every,
                labels=labels,
                title=job.source.name,
                notes=notes,
                row_name=table.row_name,
            ).save(report, overwrite=job.force)
    for note in notes:
        echo(note)
    echo(f"{target}: {job.summary(labels, 'row')}")


def _label(
    job: Job, model: GeodesicClustering | None, frame: Any, scale: Scaling, device: torch.device
) -> tuple[GeodesicClustering, Tensor]:
    """Fit a model unless one is given, and label the rows. Both are returned on the CPU."""
    if model is None:
        model = job._replace(device=device).geodesic(frame, scale=scale, columns=frame.column_names)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        labels = model.to(device).predict(frame).cpu()
    for warning in caught:  # These name the categories that a saved model lacks.
        warn(f"note: {warning.message}")
    return model.cpu(), labels


def _ends_in_totals(columns: list[NDArray]) -> bool:
    """Whether the last row sums the rows above it in some column, and that is unlikely to be a coincidence.

    It is unlikely if every other column ends in its sum or its mean, or if the sum is of many values of one
    sign.
    """
    sums, summaries = False, True
    for values in columns if columns and len(columns[0]) > 3 else ():
        above, last = values[:-1][~np.isnan(values[:-1])], values[-1]
        is_sum = np.isclose(total := above.sum(), last, rtol=1e-3, atol=0)
        if is_sum and last and np.count_nonzero(above) >= 20 and np.ptp(np.sign(above)) <= 1:
            return True
        sums |= bool(is_sum and last)
        summaries &= bool(is_sum or np.isclose(total, last * len(above), rtol=1e-2, atol=0))
    return sums and summaries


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
