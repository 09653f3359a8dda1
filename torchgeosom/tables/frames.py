"""The columns of a pandas, Polars or Arrow frame, as Arrow arrays."""

import re
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader

from ..data.arrays import is_gap
from ..data.lazy import LazyRows, NDArray

Column = Any  # a `pyarrow.Array` or `pyarrow.ChunkedArray`; pyarrow is slow to import, so functions import it

MISSING_CATEGORY = "(missing)"
MAX_CATEGORIES = 100  # A column with more values, or with under two rows for each, holds names or free text.

_ILLEGIBLE = "\N{REPLACEMENT CHARACTER}"  # Models of format 3 hold it for an 8-bit file's accented letters.


def is_frame(x: Any) -> bool:
    if isinstance(x, Tensor | np.ndarray | LazyRows | list | tuple | DataLoader):
        return False
    from narwhals.dependencies import is_into_dataframe

    return is_into_dataframe(x)


def is_named_row(x: Any) -> bool:
    """Whether `x` is a pandas Series with names in its index, as one row of a frame is."""
    from narwhals.dependencies import is_pandas_series

    return is_pandas_series(x) and list(x.index) != list(range(len(x)))


def frame_columns(x: Any) -> dict[str, Column]:
    """The columns by name. One of lists, such as embeddings, becomes `name[0]`, `name[1]`, ..."""
    import narwhals

    columns: dict[str, Column] = {}
    for series in narwhals.from_native(x, eager_only=True).iter_columns():
        columns |= expanded(str(series.name), _to_arrow(series))
    return columns


def _to_arrow(series: Any) -> Column:
    """Arrow has no type for some pandas columns: sparse ones, and bins."""
    if not series.implementation.is_pandas():
        return series.to_arrow()
    native = series.to_native()
    if hasattr(native, "sparse"):
        native = native.sparse.to_dense()
    if native.dtype == "category" and native.cat.categories.dtype.name.startswith("interval"):
        native = native.cat.rename_categories(str)
    return from_values(native)


def from_values(values: Any) -> Column:
    """Values of several kinds, such as numbers beside words, all become text."""
    import pyarrow

    try:
        return pyarrow.array(values)
    except (pyarrow.ArrowException, OverflowError):
        return pyarrow.array([None if is_gap(value) else str(value) for value in values])


def expanded(name: str, column: Column) -> dict[str, Column]:
    import pyarrow
    import pyarrow.compute as compute

    lists = (
        column.combine_chunks()
        if isinstance(column, pyarrow.ChunkedArray) and column.type.num_fields
        else column
    )
    if isinstance(column.type, pyarrow.FixedShapeTensorType):
        lists = pyarrow.chunked_array(column).combine_chunks().storage
    if not (lists.type.num_fields == 1 and hasattr(lists.type, "value_type") and is_numeric(lists.flatten())):
        return {name: column}
    lengths = compute.list_value_length(lists).fill_null(-1).to_numpy()
    width = int(np.median(lengths)) if len(lengths) else 0
    if len(odd := np.flatnonzero(lengths != width)):
        found = (
            "is empty" if lengths[odd[0]] < 0 else f"has {lengths[odd[0]]} values, where most have {width}"
        )
        raise ValueError(f"row {odd[0] + 1}, column {name!r}, {found}")
    values = numbers(lists.flatten()).reshape(len(lists), width).T.copy()
    return {f"{name}[{index}]": pyarrow.array(part) for index, part in enumerate(values)}


def is_numeric(column: Column) -> bool:
    from pyarrow import types

    kinds = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_null
    return any(kind(column.type) for kind in kinds)


def is_time(column: Column) -> bool:
    from pyarrow import types

    return types.is_timestamp(column.type) or types.is_date(column.type) or types.is_duration(column.type)


def numbers(column: Column) -> NDArray:
    """Floats with NaN for a missing value. A time is in seconds."""
    from pyarrow import types

    if is_time(column):
        times = column.to_numpy(zero_copy_only=False)
        return (times - np.zeros((), times.dtype)) / np.timedelta64(1, "s")
    column = column if types.is_float32(column.type) else column.cast("float64", safe=False)
    return column.to_numpy(zero_copy_only=False)


def text(column: Column) -> Column:
    """The column as text. Nested or binary values, which have none, are all null."""
    import pyarrow

    try:
        return pyarrow.chunked_array(column).cast("large_string")
    except pyarrow.ArrowException:
        return pyarrow.chunked_array([pyarrow.nulls(len(column), "large_string")])


def categories(column: Column) -> tuple[list[str], NDArray]:
    """The distinct values as text, and each row's index among them. A nested column has none."""
    if column.type.num_fields:
        return [], np.zeros(len(column), np.int32)
    encoded = text(column).fill_null("").dictionary_encode().combine_chunks()
    values = [value.strip() or MISSING_CATEGORY for value in encoded.dictionary.to_pylist()]
    return values, encoded.indices.to_numpy()


def declared_categories(column: Column) -> list[str]:
    """The categories that a pandas Categorical or a Polars Enum lists, whether or not a row has them."""
    import pyarrow

    if not pyarrow.types.is_dictionary(column.type):
        return []
    declared = pyarrow.chunked_array(column).combine_chunks().dictionary
    return categories(declared)[0] if len(declared) <= MAX_CATEGORIES else []


def with_values(x: Any, changes: dict[str, tuple[NDArray, NDArray]]) -> Any:
    """A copy of a frame. `changes` has, by column, a mask of the rows to change and all rows' values."""
    import narwhals

    frame = narwhals.from_native(x, eager_only=True).clone()
    changed = [
        _changed(old, *changes[str(old.name)]) for old in frame.iter_columns() if str(old.name) in changes
    ]
    return (frame.with_columns(changed) if changed else frame).to_native()


def _changed(series: Any, mask: NDArray, values: NDArray) -> Any:
    """The column keeps its type if that can hold the new values. Otherwise it becomes floats or text."""
    import pyarrow.compute
    from pyarrow import types

    column, rows = _to_arrow(series), np.flatnonzero(mask)
    can_be_set = not (types.is_null(column.type) or hasattr(series.to_native(), "sparse"))
    if values.dtype.kind != "f":
        names, indices = categories(column)
        # Copy the values from rows that have them.
        if min(found := positions(values[rows].tolist(), names)) >= 0:
            order = np.arange(len(series))
            order[rows] = np.unique(indices, return_index=True)[1][found]
            return series[order]
        values = pyarrow.compute.if_else(mask, values, text(column))
    elif can_be_set and (is_time(column) or is_numeric(column)):
        if is_time(column):
            values = (1e6 * values).astype("m8[us]" if types.is_duration(column.type) else "M8[us]")
        elif types.is_integer(column.type) or types.is_boolean(column.type):
            values = values.round()
        new = pyarrow.array(values[rows]).cast(column.type, safe=False)
        # Times stay in Arrow, since Python's objects lose their unit and their time zone on the way back.
        return series.scatter(
            rows.tolist(), _series_like(series, new) if is_time(column) else new.to_pylist()
        )
    return _series_like(series, values)


def _series_like(series: Any, values: Any) -> Any:
    """An array as a series of the same library and name."""
    import narwhals
    import pyarrow

    table = narwhals.from_arrow(pyarrow.table({"new": values}), backend=series.implementation)
    return table["new"].alias(series.name)


def positions(values: list[str], known: list[str]) -> list[int]:
    """Each value's index in `known`, or -1. Case and leading zeros count only if they tell two apart."""
    illegible = _ILLEGIBLE in "".join([*values, *known])

    def folded(value: str) -> str:
        return (re.sub("[\x80-\xff]", _ILLEGIBLE, value) if illegible else value).casefold().lstrip("0")

    exact, loose = {value: index for index, value in enumerate(known)}, dict[str, int]()
    for index, value in enumerate(map(folded, known)):
        loose[value] = -1 if value in loose else index
    return [exact.get(value, loose.get(folded(value), -1)) for value in values]
