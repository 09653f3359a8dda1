"""The columns of a pandas, Polars or Arrow frame, as Arrow arrays."""

import re
from typing import Any, Literal

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader

from .lazy import LazyRows, NDArray

Column = Any  # a `pyarrow.Array` or `pyarrow.ChunkedArray`; pyarrow is slow to import, and is on first use

MISSING_CATEGORY = "(missing)"
MAX_CATEGORIES = 100  # A column with more values, or with under two rows for each, holds names or free text.

_FEW = 10  # So few distinct values are a scale's labels, such as 2, 4 and "more", and are not measurements.
_MONTH = r"(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])\pL*\.?"
_DATE = (
    rf"\d[-/.年] ?\d\d?[-/.月] ?\d|\d:\d\d|^\d{{4}}[-/ ]?[-/qw]\d\d?$|^(q\d|\d\d?)[-/ ]\d{{4}}$|^\d\d?/\d\d?$"
    rf"|\d\w{{0,2}}[-/. ]*{_MONTH}([-/, ]*\d|$)|\b{_MONTH}[-/, ]+\d"
)
_QUANTITY = r"^(\pS|\pL{1,3} )?[-+<>~ ]*\d[\d., ]*[\pL\pS/%²³.]*$"  # such as 12 kg, $1.2M or SEK 40
_CODE = r"^(0\d{2,}|\+\d{8,})$"  # Postcodes and telephone numbers start with a zero or a plus.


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
    """Arrow has no type for some pandas columns: sparse ones, bins, and those that mix numbers with text."""
    import pyarrow

    if not series.implementation.is_pandas():
        return series.to_arrow()
    native = series.to_native()
    if hasattr(native, "sparse"):
        native = native.sparse.to_dense()
    if native.dtype == "category" and native.cat.categories.dtype.name.startswith("interval"):
        native = native.cat.rename_categories(str)
    try:
        return pyarrow.array(native)
    except pyarrow.ArrowException:
        return pyarrow.array(native.map(str, na_action="ignore"))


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


def is_text(column: Column) -> bool:
    return not (is_numeric(column) or is_time(column))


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


def kind(column: Column) -> Literal["numbers", "categories", "other"]:
    """What a column holds, judged by all of its cells. Dates, codes, names and free text are "other".

    Text is "numbers" also if a few stray cells are not, so that the reader can name those cells.
    """
    import pyarrow.compute as compute

    from . import numerals

    if not is_text(column):
        return "numbers"
    if declared_categories(column):
        return "categories"
    cells = text(column)

    def matches(values: Column, pattern: str) -> NDArray:
        return compute.match_substring_regex(values, pattern).fill_null(False).to_numpy(zero_copy_only=False)

    if cells.null_count < len(cells) and numerals.plain_numbers(cells):
        return "other" if matches(cells, _CODE).any() else "numbers"
    values, rows = compute.utf8_lower(numerals.filled(cells)).drop_null().value_counts().flatten()
    is_number = matches(values, numerals.NUMBER)
    words, count = values.filter(~is_number), int(is_number.sum())
    has_stray_word = (rows.to_numpy()[~is_number] == 1).any()
    if len(words) < min(count, _FEW) and (count > _FEW or has_stray_word or not len(words)):
        return "other" if matches(values, _CODE).any() else "numbers"
    if not 0 < len(values) <= min(MAX_CATEGORIES, max(2, len(column) // 2)):
        return "other"
    dates, quantities = matches(words, _DATE).sum(), count + matches(words, _QUANTITY).sum()
    measured = 2 * dates > len(values) or quantities > max(_FEW, len(values) / 2)
    return "other" if measured or len(set(categories(cells)[0])) > MAX_CATEGORIES + 1 else "categories"


def with_values(x: Any, changes: dict[str, tuple[NDArray, NDArray]]) -> Any:
    """A copy of a frame. `changes` has, by column, a mask of the rows to change and all rows' values."""
    import narwhals
    import pyarrow

    frame = narwhals.from_native(x, eager_only=True).clone()
    for series in frame.iter_columns():
        if str(series.name) not in changes:
            continue
        (mask, values), column = changes[str(series.name)], _to_arrow(series)
        rows = np.flatnonzero(mask)
        if values.dtype.kind == "f" and not (is_text(column) or column.type == "null"):
            series = series.scatter(rows.tolist(), _of_type(values[rows], column.type).to_pylist())
        else:
            names, indices = categories(column)
            sources = np.array(positions(values[rows].astype(str).tolist(), names))
            if values.dtype.kind == "f" or (sources < 0).any():  # The column's type may not hold the values.
                new = (
                    pyarrow.array(values)
                    if values.dtype.kind == "f"
                    else pyarrow.compute.if_else(mask, values, text(column))
                )
                series = narwhals.from_arrow(pyarrow.table({"new": new}), backend=frame.implementation)[
                    "new"
                ].alias(series.name)
            else:
                order = np.arange(len(series))
                order[rows] = np.unique(indices, return_index=True)[1][sources]
                series = series[order]
        frame = frame.with_columns(series)
    return frame.to_native()


def _of_type(values: NDArray, to: Any) -> Column:
    """The inverse of `numbers`."""
    from pyarrow import array, types

    if types.is_temporal(to):
        values = (1e6 * values).astype("m8[us]" if types.is_duration(to) else "M8[us]")
    return array(values.round() if types.is_integer(to) or types.is_boolean(to) else values).cast(
        to, safe=False
    )


def positions(values: list[str], known: list[str]) -> list[int]:
    """Each value's index in `known`, or -1. Case and leading zeros count only if they tell two apart."""
    exact, loose = {value: index for index, value in enumerate(known)}, dict[str, int]()
    for index, value in enumerate(known):
        loose[_folded(value)] = -1 if _folded(value) in loose else index
    return [exact.get(value, loose.get(_folded(value), -1)) for value in values]


def _folded(value: str) -> str:
    """Accented letters are alike too, since models of format 3 hold U+FFFD for those of an 8-bit file."""
    return re.sub("[\x80-\xff\ufffd]", "?", value).casefold().lstrip("0")
