"""The columns of a pandas, Polars or Arrow frame, as Arrow arrays."""

from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader

from .lazy import LazyRows, NDArray

Column = Any  # a `pyarrow.Array` or `pyarrow.ChunkedArray`; pyarrow is slow to import, and is on first use

MISSING_CATEGORY = "(missing)"


def is_frame(x: Any) -> bool:
    if isinstance(x, Tensor | np.ndarray | LazyRows | list | tuple | DataLoader):
        return False
    from narwhals.dependencies import is_into_dataframe

    return is_into_dataframe(x)


def frame_columns(x: Any) -> dict[str, Column]:
    """The columns by name. One of lists, such as embeddings, becomes `name[0]`, `name[1]`, ..."""
    import narwhals
    import pyarrow

    columns: dict[str, Column] = {}
    for series in narwhals.from_native(x, eager_only=True).iter_columns():
        try:
            column = series.to_arrow()
        except pyarrow.ArrowException as error:
            raise TypeError(f"the column {series.name!r} mixes kinds of values: {error}") from None
        columns |= expanded(str(series.name), column)
    return columns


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


def categories(column: Column) -> tuple[list[str], NDArray]:
    """The distinct values as text, and each row's index among them. A nested column has none."""
    import pyarrow

    if column.type.num_fields:
        return [], np.zeros(len(column), np.int32)
    text = pyarrow.chunked_array(column).cast("large_string").fill_null("")
    encoded = text.dictionary_encode().combine_chunks()
    values = [value.decode(errors="replace") for value in encoded.dictionary.cast("large_binary").to_pylist()]
    return [value.strip() or MISSING_CATEGORY for value in values], encoded.indices.to_numpy()
