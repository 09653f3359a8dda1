"""Delimited text, which pyarrow reads. Each line is written back as it was, with its label after it."""

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow
import pyarrow.compute as compute
import pyarrow.csv

from ..data.lazy import NDArray
from .base import Table, distinct
from .layout import SEPARATORS, find_layout, find_separator, records_of
from .numerals import decimal_mark, is_number, parse

_HEAD_LINES, _HEAD_CHARACTERS = 1000, 300_000  # in which the layout is found; 20 lines are always read
_MAX_BYTES = 8 << 30  # of text, after unpacking


class TextTable(Table):
    """A text table in UTF-8, in UTF-16 with its mark, or in any 8-bit encoding, whose bytes pass through.

    Args:
        path: The file, which may be packed by gzip.
        decimal: The decimal mark. By default it is found from the numbers.
        header: The header's line, or 0 if there is none.
    """

    def __init__(self, path: Path, decimal: str | None, header: int | None) -> None:
        self._path, self._decimal = path, decimal
        with self._bytes() as file:
            self._encoding = "utf-16" if file.read(2) in (codecs.BOM_LE, codecs.BOM_BE) else "utf-8"
        try:
            with io.TextIOWrapper(self._bytes(), self._encoding) as text:
                while text.read(1 << 24):
                    pass
        except UnicodeDecodeError:
            self._encoding = "latin-1"
        head = list(self._head())
        self._separator = self._find_separator(head)
        if self._separator == " ":
            head = [line.strip() + "\n" for line in head]
        layout = find_layout(records_of(head, self._separator), header, self._separator == ",")
        self.numeric, self._header = layout.numeric, layout.header
        names = layout.header.cells if layout.header else [f"column {n + 1}" for n in range(layout.width)]
        if layout.header and len(names) != layout.width:
            raise ValueError(
                f"line {layout.header.line} has {len(names)} cells, where most have {layout.width}"
            )
        self.names, self.named = distinct(names), layout.header is not None
        self._read(layout.first_line)
        self.suffixes = (
            (".gz", path.with_suffix("").suffix.lower()) if self._packed else (path.suffix.lower(), ".txt")
        )
        self.notes = [f"header on line {layout.header.line}" if layout.header else "no header"]
        if layout.width > 1:
            self.notes.append(f"cells separated by {SEPARATORS[self._separator]}")

    def row_name(self, row: int) -> str:
        return f"line {self._lines[row]}"

    def column(self, index: int) -> Any:
        cells = self._columns[index]
        if index in self.numeric and cells.type == pyarrow.string():
            mark = self._mark(index)
            values, row = parse(cells, mark)
            if row >= 0:
                cell = _texts(cells[row : row + 1])[0]
                raise ValueError(
                    f"{self.row_name(row)}, column {self.names[index]!r}: {cell!r}"
                    f" is not a number with a decimal {mark!r}; correct it, or pass --ignore with the column"
                )
            self._columns[index] = values
        return self._columns[index]

    def write(self, path: Path, name: str, labels: NDArray) -> None:
        ends = self._lines + self._breaks
        added: Iterator[tuple[int, Any]] = zip(_values(ends), _values(labels), strict=True)
        line, label = (self._header.last_line, name) if self._header else next(added)
        with (
            self._text() as source,
            (gzip.open if path.suffix.lower() == ".gz" else open)(
                path, "wt", encoding=self._encoding, errors="surrogateescape", newline=""
            ) as file,
        ):
            for number, text in enumerate(source, 1):
                if number == line:
                    body = text.rstrip("\r\n")
                    text = f"{body}{self._separator}{label}{text[len(body) :]}"
                    line, label = next(added, (0, None))
                file.write(text)

    @property
    def _packed(self) -> bool:
        return self._path.suffix.lower() == ".gz"

    def _bytes(self) -> IO[bytes]:
        return gzip.open(self._path) if self._packed else self._path.open("rb")  # type: ignore[return-value]

    def _text(self) -> IO[str]:
        return io.TextIOWrapper(self._bytes(), self._encoding, "surrogateescape", newline="")

    def _head(self) -> Iterator[str]:
        with self._text() as file:
            size = 0
            for number, line in enumerate(islice(iter(lambda: file.readline(1 << 26), ""), _HEAD_LINES)):
                if "\0" in line:
                    raise ValueError("it is not text, or is UTF-16 without a byte-order mark")
                if (size := size + len(line)) > _HEAD_CHARACTERS and number >= 20:
                    return
                yield line.removeprefix("\N{BYTE ORDER MARK}")

    def _find_separator(self, head: list[str]) -> str:
        return find_separator(head, self._decimal)

    def _read(self, first_line: int) -> None:
        """Read every cell as text, leave out blank rows, and note each row's line."""
        odd: list[Any] = []  # the records of another width
        names = [str(index) for index in range(len(self.names))]
        with self._bytes() as file:
            source: IO[bytes] = file
            if self._separator == " " or self._encoding != "utf-8":
                with self._text() as lines:
                    text = lines.read(_MAX_BYTES // 4) if self._packed else lines.read()
                text = re.sub(r"(?m)^ +| +(?= |\r?$)", "", text) if self._separator == " " else text
                source = io.BytesIO(text.encode(errors="surrogateescape"))
            batches, size = [], 0
            for batch in pyarrow.csv.open_csv(
                source,
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=1 << 24, skip_rows=first_line - 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=lambda row: odd.append(row) or "skip",  # type: ignore[func-returns-value]
                ),
                pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, "string")),
            ):
                if (size := size + batch.nbytes) > _MAX_BYTES:
                    raise ValueError(f"it holds over {_MAX_BYTES >> 30} GiB of text")
                batches.append(batch)
        if not batches and not odd:
            raise ValueError("it has no rows")
        table = pyarrow.Table.from_batches(batches, pyarrow.schema(dict.fromkeys(names, pyarrow.string())))
        self._keep_filled(table, odd, first_line)

    def _keep_filled(self, table: Any, odd: list[Any], first_line: int) -> None:
        texts = [column for index, column in enumerate(table.columns) if index not in self.numeric]
        breaks = sum(
            (compute.count_substring(column, "\n").to_numpy() for column in texts),
            np.zeros(len(table), np.int32),
        )
        places = np.array([row.number - first_line for row in odd], np.int64)
        records = np.delete(np.arange(len(table) + len(odd), dtype=np.int32), places)
        lines = records + (first_line + breaks.cumsum(dtype=np.int32) - breaks)
        for row, place in zip(odd, places, strict=True):
            if row.text.strip(f'{self._separator} \t"'):
                line = row.number + breaks[records < place].sum()
                raise ValueError(
                    f"line {line} has {row.actual_columns} cells, where most have {len(self.names)}"
                )
        for row in np.flatnonzero(breaks)[:1000]:
            inner = (
                line.split(self._separator)
                for column in texts
                for line in _texts(column[row : row + 1])[0].splitlines()
            )
            if any(
                len(cells) >= len(self.names) and is_number(cells[self.numeric[0]].strip()) for cells in inner
            ):
                raise ValueError(f"a quotation mark on line {lines[row]} is not closed in its own row")

        blank = np.ones(len(table), bool)
        for column in table.columns:
            if blank.any():
                blank &= compute.binary_length(compute.ascii_trim_whitespace(column)).to_numpy() == 0
        if blank.all():
            raise ValueError("it has no rows")
        self._columns = (table.filter(~blank) if blank.any() else table).columns
        self._lines, self._breaks = lines[~blank], breaks[~blank]
        self._samples = {index: _sample(self._columns[index]) for index in self.numeric}

    def _is_identifier(self, index: int) -> bool:
        """Postcodes and telephone numbers start with a zero or a plus."""
        return any(re.fullmatch(r"0\d{2,}|\+\d{8,}", cell) for cell in self._samples.get(index, ()))

    def _mark(self, index: int) -> str:
        """The column's decimal mark; or if its numbers can all be read both ways, the other columns'."""
        marked = [cell for cell in self._samples[index] if "," in cell or "." in cell]
        if mark := self._decimal or decimal_mark(marked):
            return mark
        if len(self._marks) == 1:
            return next(iter(self._marks))
        # Points alone are decimal, unless the file looks European, or 900 stands beside 1.313.
        mixed = self._separator != "," and any(map(str.isdecimal, self._samples[index]))
        suspect = mixed or self._separator == ";" or self._marks
        doubtful = [cell for cell in marked if "," in cell or suspect]
        if doubtful:
            raise ValueError(
                f"{doubtful[0]!r} in column {self.names[index]!r} could be whole or not: pass --decimal"
            )
        return "."

    @cached_property
    def _marks(self) -> set[str]:
        features = (cells for index, cells in self._samples.items() if not self._is_identifier(index))
        return {mark for cells in features if (mark := decimal_mark(cells))}


def _sample(column: Any) -> list[str]:
    return _texts(column.take(np.arange(0, len(column), 1 + len(column) // 100)))


def _texts(column: Any) -> list[str]:
    return [cell.decode(errors="replace").strip() for cell in column.cast("binary").to_pylist()]


def _values(array: NDArray) -> Iterator[int]:
    for start in range(0, len(array), 1 << 16):
        yield from array[start : start + (1 << 16)].tolist()
