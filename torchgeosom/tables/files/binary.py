"""Tables whose columns have types: Parquet, JSON Lines and NumPy."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

from ...data.lazy import NDArray
from ..frames import frame_columns, from_values
from .base import Table


class ParquetTable(Table):
    suffixes = (".parquet",)

    def __init__(self, path: Path, decimal: str | None) -> None:
        with path.open("rb") as file:
            self._table = pyarrow.parquet.read_table(file)
        super().__init__(frame_columns(self._table).items(), decimal)
        self._pandas_index = (self._table.schema.pandas_metadata or {}).get("index_columns", ())

    def write(self, path: Path, name: str, labels: NDArray) -> None:
        pyarrow.parquet.write_table(self._table.append_column(name, pyarrow.array(labels)), path)

    def _is_feature(self, index: int) -> bool:
        return self.names[index] not in self._pandas_index and super()._is_feature(index)


class JsonLinesTable(Table):
    suffixes = (".jsonl", ".ndjson")

    def __init__(self, path: Path, decimal: str | None) -> None:
        lines = path.read_bytes().splitlines()
        self._lines, rows = {n: line.rstrip() for n, line in enumerate(lines, 1) if line.strip()}, []
        for number, line in self._lines.items():
            with suppress(ValueError):
                if isinstance(row := json.loads(line), dict):
                    rows.append(row)
                    continue
            raise ValueError(f"line {number} is not one whole JSON object")
        names = dict.fromkeys(name for row in rows for name in row)
        table = pyarrow.table({name: from_values([row.get(name) for row in rows]) for name in names})
        super().__init__(frame_columns(table).items(), decimal)

    def write(self, path: Path, name: str, labels: NDArray) -> None:
        with path.open("wb") as file:
            for line, label in zip(self._lines.values(), labels.tolist(), strict=True):
                comma = b"" if line[:-1].rstrip().endswith(b"{") else b", "
                file.write(line[:-1] + comma + f"{json.dumps(name)}: {label}}}\n".encode())


class ArrayTable(Table):
    suffixes = (".npy", ".csv", ".tsv")

    def __init__(self, path: Path, decimal: str | None) -> None:
        array = np.lib.format.open_memmap(path, "r")
        if array.ndim not in (1, 2) or array.dtype.kind not in "biuf" or not array.size:
            raise ValueError(f"expected a numeric (N, D) array, got {array.shape} of {array.dtype}")
        self._rows, dtype = array.reshape(len(array), -1), np.result_type(array.dtype, np.float32)
        columns = (pyarrow.array(values.astype(dtype)) for values in self._rows.T)
        super().__init__([(f"column {n}", column) for n, column in enumerate(columns, 1)], decimal)

    def write(self, path: Path, name: str, labels: NDArray) -> None:
        if path.suffix == ".npy":
            np.save(path, np.column_stack([self._rows, labels.astype(np.int16)]))
            return
        separator = "\t" if path.suffix == ".tsv" else ","
        with path.open("w", encoding="utf-8") as file:
            print(*self.names, name, sep=separator, file=file)
            for row, label in zip(self._rows, labels, strict=True):
                print(separator.join(row.astype(str)), label, sep=separator, file=file)
