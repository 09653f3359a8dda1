"""Tables whose columns have types: Parquet, JSON Lines and NumPy."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow

from ..data.frames import frame_columns, is_numeric
from ..data.lazy import NDArray
from .base import Table


class ArrowTable(Table):
    def __init__(self, table: Any) -> None:
        if not len(table):
            raise ValueError("it has no rows")
        self._table, columns = table, frame_columns(table)
        self.names, self._columns, self.notes = list(columns), list(columns.values()), []
        self.numeric = [index for index, column in enumerate(self._columns) if is_numeric(column)]

    def column(self, index: int) -> Any:
        return self._columns[index]

    def _is_identifier(self, index: int) -> bool:
        return self.names[index] in (self._table.schema.pandas_metadata or {}).get("index_columns", ())


class ParquetTable(ArrowTable):
    suffixes = (".parquet",)

    def __init__(self, path: Path) -> None:
        from pyarrow.parquet import read_table

        with path.open("rb") as file:
            super().__init__(read_table(file))

    def write(self, path: Path, name: str, labels: NDArray) -> None:
        from pyarrow.parquet import write_table

        write_table(self._table.append_column(name, pyarrow.array(labels)), path)


class JsonLinesTable(ArrowTable):
    suffixes = (".jsonl", ".ndjson")

    def __init__(self, path: Path) -> None:
        from pyarrow.json import read_json

        self._path = path
        with path.open("rb") as file:
            super().__init__(read_json(file))

    def write(self, path: Path, name: str, labels: NDArray) -> None:
        with self._path.open("rb") as source, path.open("wb") as file:
            for line, label in zip(filter(bytes.strip, source), labels, strict=True):
                members = line.rstrip().removesuffix(b"}")
                comma = b"" if members.rstrip().endswith(b"{") else b", "
                file.write(members + comma + f"{json.dumps(name)}: {label}}}\n".encode())


class ArrayTable(Table):
    suffixes = (".npy", ".csv", ".tsv")
    named = False

    def __init__(self, path: Path) -> None:
        array = np.lib.format.open_memmap(path, "r")
        if array.ndim not in (1, 2) or array.dtype.kind not in "biuf" or not array.size:
            raise ValueError(f"expected a numeric (N, D) array, got {array.shape} of {array.dtype}")
        self._rows = array.reshape(len(array), -1)
        self.notes = []
        self.numeric = list(range(self._rows.shape[1]))
        self.names = [f"column {index + 1}" for index in self.numeric]

    def column(self, index: int) -> Any:
        return pyarrow.array(self._rows[:, index].astype(np.result_type(self._rows.dtype, np.float32)))

    def write(self, path: Path, name: str, labels: NDArray) -> None:
        if path.suffix == ".npy":
            np.save(path, np.column_stack([self._rows, labels.astype(np.int16)]))
            return
        separator = "\t" if path.suffix == ".tsv" else ","
        with path.open("w", encoding="utf-8") as file:
            print(*self.names, name, sep=separator, file=file)
            for row, label in zip(self._rows, labels, strict=True):
                print(separator.join(row.astype(str)), label, sep=separator, file=file)
