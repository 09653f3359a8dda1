"""Tables in files: their columns of numbers, and the same rows written back with one more column."""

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
        raise ValueError(f"cannot read {path}: a table's name ends in {', '.join(SUFFIXES)}")
    try:
        return (
            {".parquet": ParquetTable, ".npy": ArrayTable}[suffix](path)
            if suffix in SUFFIXES[3:]
            else TextTable(path, decimal, header)
        )
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None
