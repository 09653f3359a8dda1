"""Reading columns from table files, and writing the rows back with a label column."""

from pathlib import Path
from typing import Any

from .base import Table as Table
from .binary import ArrayTable, JsonLinesTable, ParquetTable
from .text import TextTable
from .workbook import WorkbookTable

_TYPED: dict[str, Any] = {".parquet": ParquetTable, ".npy": ArrayTable}
_TYPED |= dict.fromkeys(JsonLinesTable.suffixes, JsonLinesTable)
_WORKBOOKS = ".xlsx", ".xls", ".ods"
SUFFIXES = ".csv", ".tsv", ".txt", ".gz", *_WORKBOOKS, *_TYPED


def read_table(
    path: Path, decimal: str | None = None, header: int | None = None, sheet: str | None = None
) -> Table:
    """Open a table by its suffix. The other arguments are the command's options of those names."""
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise ValueError(f"cannot read {path}: the suffix must be one of {', '.join(SUFFIXES)}")
    try:
        if suffix in _WORKBOOKS:
            return WorkbookTable(path, decimal, header, sheet)
        if sheet is not None:
            raise ValueError("--sheet applies only to a workbook")
        return _TYPED[suffix](path, decimal) if suffix in _TYPED else TextTable(path, decimal, header)
    except (EOFError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
