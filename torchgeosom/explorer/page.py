"""`explore`, and the page that it makes. The scripts in static/ draw the page with BokehJS."""

import html
import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np
from torch import Tensor

from ..analysis.profiles import Trait, columns_of, traits
from ..clustering import GeodesicClustering
from ..data.arrays import ArrayLike, as_labels, as_numbers
from ..files import Pathname, atomic
from ..maps.codebook import Codebook
from ..ops.runtime import widen
from ..ops.sync import CPU
from ..tables import frames
from .fields import Field, json_number, read_fields, take
from .naming import distinctive_words, phrases
from .overview import Overview, cells, overview

_ROW_BYTES = 10_000_000  # The page holds as many rows of the sample as fit into this.
_BLOCK_ROWS = 100
_COLUMNS = 100  # the most columns in the page
_KEY_COLUMNS = 12  # The summaries show this many columns: those that differ most between clusters.
_TYPICAL_ROWS = 6
_BOKEH = "bokeh", "bokeh-widgets", "bokeh-tables", "bokeh-api"
_SCRIPTS = "data", "colors", "plots", "lists", "page"


@dataclass(frozen=True, repr=False)
class Page:
    """A self-contained page, whose text is `html`. A notebook displays it."""

    html: str

    def save(self, path: Pathname, *, overwrite: bool = False) -> None:
        """Write the page. An existing file is refused unless `overwrite`."""
        with atomic(path, overwrite) as draft:
            draft.write_text(self.html, "utf-8", "replace")

    def _repr_html_(self) -> str:
        return Template(_static("frame.html")).substitute(page=html.escape(self.html))


def explore(
    model: Codebook | GeodesicClustering,
    x: ArrayLike,
    show: Any = None,
    *,
    columns: Any = None,
    labels: ArrayLike | None = None,
    title: str = "",
    notes: Sequence[str] = (),
    row_name: Callable[[int], str] = "row {}".format,
) -> Page:
    """An interactive page with the rows as points beside the map's cells. It needs no network or server.

    The page holds a random sample of up to 20,000 rows, or fewer if they are large, and says so.

    Args:
        model: A fitted map or `GeodesicClustering`.
        x: The rows, `(N, D)`, or a frame.
        show: What stands for each row: a frame, a dict of columns, a list of texts, labels or image files,
            an array of images, or the name of a column of `x`. By default, the columns of `x`.
        columns: A frame or a dict of further columns to list, search and colour by.
        labels: Each row's cluster. By default they are a clustering's own, a map's unit labels if it has
            some, or else its `analysis.regions`. An `EmbeddingSOM` gets them from `cluster`.
        title: The page's heading.
        notes: Lines for the end of the page, on where the rows came from.
        row_name: What to call the row with a given index.

    Example:
        >>> import torch
        >>> from torchgeosom import SOM
        >>> x, texts = torch.randn(60, 4), [f"note {row}" for row in range(60)]
        >>> page = explore(SOM((4, 4)).fit(x), x, show=texts)  # then page.save("map.html")
        >>> "note 59" in page.html
        True
    """
    if not isinstance(model, Codebook | GeodesicClustering):
        raise TypeError(f"model must be a map or a GeodesicClustering, got {type(model).__name__}")
    if not frames.is_frame(x):
        x = as_numbers("x", x)
        x = x.reshape(int(np.prod(x.shape[:-1])), x.shape[-1])
    if not len(x):
        raise ValueError("x must have at least one row, got none")
    if isinstance(show, str):
        if show not in (known := frames.frame_columns(x) if frames.is_frame(x) else {}):
            raise ValueError(f"show must be a column of x or have an entry for each row, got {show!r}")
        show = {show: known[show]}
    class_names = model.class_names if labels is None else None
    view = overview(model, x, None if labels is None else as_labels("labels", labels, (len(x),), CPU).numpy())

    shown = {} if show is None else read_fields(show, view.rows, len(x), images=True)
    features = _features(model, take(x, view.rows), len(view.rows))
    fields = shown | ({} if columns is None else read_fields(columns, view.rows, len(x))) | shown
    fields = {name: field if name in features else field.as_labels() for name, field in fields.items()}
    fields |= {name: field for name, field in features.items() if name not in fields}
    caption = list(shown) or [name for name, field in fields.items() if field.kind == "text"]
    words = distinctive_words([fields[n].column for n in caption if fields[n].kind == "text"], view.labels)
    if 2 * sum(map(bool, words.values())) > len(words) or any(f.kind == "image" for f in fields.values()):
        for name in _numbered_series(features).difference(caption):
            del fields[name]

    # A number that the model did not use, such as an identifier, does not describe a cluster.
    compared = {n: f.column for n, f in fields.items() if f.kind == "category" or n in features}
    found = dict(traits(compared, view.labels))
    ranked = sorted(found, key=lambda name: -sum(abs(trait.effect) for trait in found[name]))
    key_columns = ranked[:_KEY_COLUMNS]
    kept = [*dict.fromkeys([*key_columns, *caption, *(n for n in fields if n not in found), *ranked])]
    if len(kept) > _COLUMNS:
        notes = [*notes, f"the page holds {_COLUMNS} of the {len(kept):,} columns"]
    fields = {name: fields[name] for name in [*caption, *fields] if name in kept[:_COLUMNS]}
    if empty := len(x) - sum(view.sizes.values()):
        notes = [*notes, f"rows without a value, which are left out: {empty:,}"]
    content = {
        "title": title,
        "notes": list(notes),
        "fields": [{"name": n, "kind": f.kind, "caption": n in caption} for n, f in fields.items()],
        "keyColumns": key_columns,
        "clusters": _clusters(view, class_names, words, found, key_columns),
        "strangest": [{"row": row, "score": json_number(score)} for row, score in view.strangest.items()],
        "cells": cells(view.som),
        "rows": _records(view, list(fields.values()), row_name),
    }
    return Page(_filled_template(title, content))


def _features(model: Codebook | GeodesicClustering, sample: ArrayLike, count: int) -> dict[str, Field]:
    if not frames.is_frame(sample):
        names = (model.encoder and model.encoder.features) or getattr(model, "columns", None)
        unnamed = columns_of(widen(sample) if isinstance(sample, Tensor) else sample)
        sample = dict(zip(names or unnamed, unnamed.values(), strict=True))
    return read_fields(sample, np.arange(count), count)


def _numbered_series(fields: dict[str, Field]) -> set[str]:
    """The columns of long numbered series, such as an embedding's, which mean nothing to a reader."""
    stems = {name: re.sub(r"\d+", "", name) for name in fields}
    lengths = Counter(stems.values())
    return {name for name, stem in stems.items() if lengths[stem] >= _KEY_COLUMNS}


def _clusters(
    view: Overview,
    class_names: list[str] | None,
    words: dict[int, list[str]],
    found: dict[str, list[Trait]],
    key_columns: list[str],
) -> list[dict[str, Any]]:
    clusters = []
    for index, (label, size) in enumerate(view.sizes.items()):
        own = {name: column[index] for name, column in found.items()}
        typical = [own[name].typical for name in key_columns]
        clusters.append(
            {
                "label": label,
                "name": "noise" if label == -1 else class_names[label] if class_names else str(label),
                "size": size,
                "words": words[label],
                "phrases": phrases(own),
                "typical": [json_number(value) if isinstance(value, float) else value for value in typical],
            }
        )
    return clusters


def _records(view: Overview, fields: list[Field], row_name: Callable[[int], str]) -> list[Any]:
    """As many rows as fit: the strangest, then each cluster's most typical, then the rest at random."""
    by_distance = np.lexsort((view.distances, view.labels))
    ranks = np.empty_like(by_distance)
    ranks[by_distance] = np.arange(len(ranks)) - np.sort(view.labels).searchsorted(view.labels[by_distance])
    urgency = np.where(np.isin(view.rows, list(view.strangest)), -1, ranks.clip(max=_TYPICAL_ROWS))
    order = np.lexsort((np.random.default_rng(0).random(len(ranks)), urgency))
    places = view.places.astype(float) - view.places.mean(0)
    places = (places / (abs(places).max() or 1)).round(4)
    records, size = list[Any](), 0
    for part in np.split(order, range(_BLOCK_ROWS, len(order), _BLOCK_ROWS)):
        # data.js reads a record in this order.
        numbers = [values[part].tolist() for values in (view.rows, view.labels, view.units, ranks, *places.T)]
        names = map(row_name, numbers[0])
        for record in zip(*numbers, names, *(field.values(part) for field in fields), strict=True):
            if (size := size + len(_json(record))) > _ROW_BYTES:
                return sorted(records)
            records.append(record)
    return sorted(records)


def _filled_template(title: str, content: dict[str, Any]) -> str:
    bokeh = files("bokeh") / "server" / "static" / "js"
    return Template(_static("page.html")).substitute(
        title=html.escape(title or "torchgeosom"),
        style=_static("page.css"),
        content=_json(content),
        bokeh="\n".join((bokeh / f"{name}.min.js").read_text("utf-8") for name in _BOKEH),
        script="\n".join(_static(f"{name}.js") for name in _SCRIPTS),
    )


def _json(value: Any) -> str:
    """JSON without a `<`, so that no text in it can end its script element."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")


def _static(name: str) -> str:
    return (files(__package__) / "static" / name).read_text("utf-8")
