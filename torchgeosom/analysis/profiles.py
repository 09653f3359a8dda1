"""What each cluster is like, in the table's own columns and units."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..data.arrays import ArrayLike, as_labels, as_numbers
from ..data.lazy import NDArray
from ..ops.sync import CPU
from ..tables import frames
from ..tables.frames import MAX_CATEGORIES


class Trait(NamedTuple):
    """A column in one cluster. The effect is in standard deviations."""

    typical: float | str | None  # the median, or the commonest category
    effect: float  # how far the cluster's mean rank, or its share of that category, lies from the other rows'


def profile(x: ArrayLike, labels: ArrayLike) -> Any:
    """A row for each cluster, with its `rows`, its `share`, and each column's median or commonest category.

    The result is a frame of the kind of `x`, or an Arrow table for an array.

    Example:
        >>> profile([[1.0], [2.0], [30.0]], [0, 0, 1]).to_pydict()["feature 0"]
        [1.5, 30.0]
    """
    import narwhals

    columns = columns_of(x)
    labels = as_labels(
        "labels", as_numbers("labels", labels).reshape(-1), (len(next(iter(columns.values()))),), CPU
    ).numpy()
    clusters, sizes = np.unique(labels, return_counts=True)
    table = {"cluster": clusters, "rows": sizes, "share": sizes / len(labels)}
    for name, found in traits(columns, labels):
        table[f"{name} (column)" if name in table else name] = np.array([trait.typical for trait in found])
    backend: Any = narwhals.get_native_namespace(x) if frames.is_frame(x) else "pyarrow"
    return narwhals.from_dict(table, backend=backend).to_native()


def columns_of(x: ArrayLike) -> dict[str, frames.Column]:
    import pyarrow

    if frames.is_frame(x):
        return frames.frame_columns(x)
    rows = as_numbers("x", x)[:]
    rows = rows if isinstance(rows, np.ndarray) else rows.cpu().numpy()
    return {
        f"feature {index}": pyarrow.array(values)
        for index, values in enumerate(rows.reshape(-1, rows.shape[-1]).T)
    }


def traits(columns: dict[str, frames.Column], labels: NDArray) -> Iterator[tuple[str, list[Trait]]]:
    """Yield each column's name and its trait in each cluster. Free text and times are skipped."""
    order = labels.argsort(stable=True)
    members = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    for name, column in columns.items():
        if frames.is_numeric(column):
            values = frames.numbers(column)
            present = ~np.isnan(values)
            ordered = np.sort(values[present])
            ranks = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")).astype(float)
            parts = [rows[present[rows]] for rows in members]
            medians = [float(np.median(values[rows])) if len(rows) else np.nan for rows in parts]
            moments = _moments(ranks[present])
            effects = [_effect(ranks[rows], *moments) for rows in parts]
            yield name, list(map(Trait, medians, effects))
        elif not frames.is_time(column):
            names, indices = frames.categories(column)
            if not 0 < len(names) <= MAX_CATEGORIES:
                continue
            modes = [int(np.bincount(indices[rows]).argmax()) for rows in members]
            effects = [
                _effect(indices[rows] == at, *_moments(indices == at))
                for at, rows in zip(modes, members, strict=True)
            ]
            yield name, [Trait(names[at], max(0, effect)) for at, effect in zip(modes, effects, strict=True)]


def _moments(values: NDArray) -> tuple[int, float, float]:
    return len(values), float(values.sum()), float(values.std()) if len(values) else 0


def _effect(own: NDArray, count: int, total: float, spread: float) -> float:
    if not (spread and 0 < len(own) < count):
        return 0
    return float(own.mean() - (total - own.sum()) / (count - len(own))) / spread
