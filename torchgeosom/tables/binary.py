"""Parquet and NumPy tables."""

from pathlib import Path

import numpy as np

from .base import NDArray, Table


class ParquetTable(Table):
    suffixes = (".parquet",)

    def __init__(self, path: Path) -> None:
        import pyarrow.parquet
        from pyarrow import types

        with path.open("rb") as file:
            self._table = pyarrow.parquet.read_table(file)
        self.notes = []
        self.names, self._columns = list(self._table.column_names), dict(enumerate(self._table.columns))
        for name, column in zip(self._table.column_names, self._table.columns, strict=True):
            if hasattr(column.type, "value_type") and types.is_floating(column.type.value_type):  # embeddings
                lengths = set(column.combine_chunks().value_lengths().to_pylist())
                if len(lengths) > 1 or None in lengths:
                    self.notes.append(f"the lists in {name} differ in length")
                    continue
                values = column.combine_chunks().flatten().to_numpy(zero_copy_only=False)
                for element, array in enumerate(values.reshape(len(column), -1).T):
                    self._columns[len(self.names)] = pyarrow.array(array)
                    self.names.append(f"{name}[{element}]")
        kinds = types.is_integer, types.is_floating, types.is_decimal
        self.numeric = [
            index for index, array in self._columns.items() if any(kind(array.type) for kind in kinds)
        ]
        if not len(self._table):
            raise ValueError("it has no rows")

    def column(self, index: int) -> NDArray:
        return self._columns[index].cast("float64", safe=False).to_numpy(zero_copy_only=False)

    def _cells(self, index: int) -> list[object]:
        return self._columns[index].to_pylist()

    def _is_identifier(self, index: int) -> bool:
        return self.names[index] in (self._table.schema.pandas_metadata or {}).get("index_columns", ())

    def write(self, path: Path, name: str, labels: NDArray) -> None:
        import pyarrow.parquet

        pyarrow.parquet.write_table(self._table.append_column(name, pyarrow.array(labels)), path)


class ArrayTable(Table):
    suffixes = (".npy", ".csv", ".tsv")

    def __init__(self, path: Path) -> None:
        array = np.lib.format.open_memmap(path, "r")
        if array.ndim not in (1, 2) or array.dtype.kind not in "biuf" or not array.size:
            raise ValueError(f"expected a numeric (N, D) array, got {array.shape} of {array.dtype}")
        self._rows = array.reshape(len(array), -1)
        self.notes = []
        self.numeric = list(range(self._rows.shape[1]))
        self.names = [f"column {index + 1}" for index in self.numeric]

    def column(self, index: int) -> NDArray:
        return self._rows[:, index].astype(np.result_type(self._rows.dtype, np.float32))

    def write(self, path: Path, name: str, labels: NDArray) -> None:
        if path.suffix == ".npy":
            np.save(path, np.column_stack([self._rows, labels.astype(np.int16)]))
            return
        separator = "\t" if path.suffix == ".tsv" else ","
        with path.open("w", encoding="utf-8") as file:
            print(*self.names, name, sep=separator, file=file)
            for row, label in zip(self._rows, labels, strict=True):
                print(separator.join(row.astype(str)), label, sep=separator, file=file)
