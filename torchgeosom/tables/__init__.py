"""Reading numeric columns from table files, and writing the rows back with a label column."""

from pathlib import Path

from .base import Table
from .binary import ArrayTable, ParquetTable
from .text import TextTable

__all__ = ["SUFFIXES", "Table", "read_table"]

SUFFIXES = ".csv", ".tsv", ".txt", ".parquet", ".npy"


def read_table(path: Path, decimal: str | None = None, header: int | None = None) -> Table:
    """Open a table by its suffix. The other arguments are for a `TextTable`."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"cannot read {path}: the suffix must be one of {', '.join(SUFFIXES)}")
    try:
        if suffix == ".parquet":
            return ParquetTable(path)
        if suffix == ".npy":
            return ArrayTable(path)
        return TextTable(path, decimal, header)
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None
