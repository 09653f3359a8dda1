"""Reading columns from table files, and writing the rows back with a label column."""

from collections.abc import Callable
from pathlib import Path

from .base import Table
from .binary import ArrayTable, JsonLinesTable, ParquetTable
from .text import TextTable
from .workbook import WorkbookTable

__all__ = ["SUFFIXES", "Table", "read_table"]

_TYPED: dict[str, Callable[[Path], Table]] = {
    ".parquet": ParquetTable,
    ".jsonl": JsonLinesTable,
    ".ndjson": JsonLinesTable,
    ".npy": ArrayTable,
}
_WORKBOOKS = ".xlsx", ".xls", ".ods"
SUFFIXES = ".csv", ".tsv", ".txt", ".gz", *_WORKBOOKS, *_TYPED


def read_table(path: Path, decimal: str | None = None, header: int | None = None) -> Table:
    """Open a table by its suffix. The other arguments are for text and workbooks."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"cannot read {path}: the suffix must be one of {', '.join(SUFFIXES)}")
    try:
        if suffix in _TYPED:
            return _TYPED[suffix](path)
        return (WorkbookTable if suffix in _WORKBOOKS else TextTable)(path, decimal, header)
    except (EOFError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
