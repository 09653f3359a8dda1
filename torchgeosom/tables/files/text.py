"""Delimited text. Each record is written back as it was, with its label after it.

Only pyarrow's parser decides where a row ends. A row whose cells hold n line breaks spans n + 1 lines.
"""

import codecs
import csv
import gzip
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute as compute
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, open_csv

from ...data.lazy import NDArray
from ..columns import is_number
from .base import Table
from .layout import SEPARATORS, Head

# The header is sought within these limits, but always in at least 20 lines.
_HEAD_LINES, _HEAD_BYTES = 1000, 300_000
_MAX_BYTES = 8 << 30  # the limit on the text's size, after unpacking
_BLOCK_BYTES, _BLOCK_ROWS = 1 << 24, 1 << 16  # how much is handled at a time
_LINE_BREAK = r"\r\n|\r|\n"
_TAIL = b"\n\n"  # This is appended, so that an unclosed quotation mark always spans lines.


class TextTable(Table):
    """Text in UTF-8, UTF-16 or an 8-bit encoding, perhaps packed by gzip. `header` is its line, or 0."""

    def __init__(self, path: Path, decimal: str | None, header: int | None) -> None:
        self._data, self._encoding = self._load(path)
        self._data += _TAIL
        self._ends = _line_ends(self._data)
        text = self._text(1, max(20, int(self._ends[:_HEAD_LINES].searchsorted(_HEAD_BYTES))))
        if "\0" in self._text(1, 1):
            raise ValueError("it is not text, or is UTF-16 without a byte-order mark")
        head = Head.of(text.removeprefix("\N{BYTE ORDER MARK}"), self.separator, decimal)
        self.separator, self._width = head.separator, head.width
        self._header, first_line = head.find_header(header)
        names, lacking = head.names(self._header)
        if self._header and lacking:  # The header and the rows differ in the separators at their ends.
            self._pad_header(self._header.last_line, lacking)
        super().__init__(list(zip(names, self._read_rows(first_line), strict=True)), decimal)
        suffix = path.suffix.lower()
        self.suffixes = suffix, path.with_suffix("").suffix.lower() if suffix == ".gz" else ".txt"
        self.notes = [f"header on line {self._header.line}" if self._header else "no header"]
        self.notes += [f"cells separated by {SEPARATORS[head.separator]}"] if head.width > 1 else []

    def row_name(self, row: int) -> str:
        return f"line {self._lines[row]}"

    def write(self, path: Path, name: str, labels: NDArray) -> None:
        """The text is cut at the end of each record, and each piece is joined to its label."""
        lines, added = self._last_lines, pyarrow.array(labels).cast("string")
        if self._header:
            lines = np.r_[self._header.last_line, lines]
            added = pyarrow.concat_arrays([pyarrow.array([name]), added])
        cuts = np.r_[0, self._ends[lines]]
        buffers = [None, pyarrow.py_buffer(cuts), pyarrow.py_buffer(self._data)]
        pieces = pyarrow.Array.from_buffers(pyarrow.large_string(), len(lines), buffers)
        opened = gzip.open if path.suffix.lower() == ".gz" else open
        with opened(path, "wt", encoding=self._encoding, newline="") as file:
            for start in range(0, len(lines), _BLOCK_ROWS):
                parts = (part.slice(start, _BLOCK_ROWS).cast("large_string") for part in (pieces, added))
                joined = compute.binary_join_element_wise(*parts, pyarrow.scalar(self.separator, pieces.type))
                file.write(str(joined.buffers()[2], "utf-8"))
            file.write(self._data[cuts[-1] : -len(_TAIL)].decode())

    def _load(self, path: Path) -> tuple[bytearray, str]:
        """The text in UTF-8, and the encoding that gives back the file's bytes."""
        data = bytearray()
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                data += block
                if len(data) > _MAX_BYTES:
                    raise ValueError(f"it holds over {_MAX_BYTES >> 30} GiB of text")
        encoding = "utf-16" if data.startswith((codecs.BOM_LE, codecs.BOM_BE)) else "utf-8"
        try:
            return data if data.isascii() else bytearray(data.decode(encoding), "utf-8"), encoding
        except UnicodeDecodeError:
            return bytearray(data.decode("latin-1"), "utf-8"), "latin-1"

    def _text(self, line: int, last_line: int) -> str:
        text = self._data[self._ends[line - 1] : self._ends[: last_line + 1][-1]].decode()
        return text.lstrip("\r\n") if line > 1 else text

    def _pad_header(self, line: int, count: int) -> None:
        """Add so many separators to the end of a line, or take them away if `count` is negative."""
        end, separator = self._ends[line], self.separator.encode()
        if not self._data.endswith(separator * -count, 0, end):
            raise ValueError(f"line {line} has {self._width - count} cells, where most have {self._width}")
        self._data[end + min(0, count) : end] = separator * count
        self._ends[line:] += count

    def _read_rows(self, first_line: int) -> list[Any]:
        """The columns of text, without blank rows. Separators beyond a row's last cell are deleted."""
        names, others, separator = list(map(str, range(self._width))), list[Any](), self.separator
        data = re.sub(rb"(?m)^ +| +(?= |\r?$)", b"", self._data) if separator == " " else self._data
        reading = ReadOptions(column_names=names, skip_rows=first_line - 1, block_size=_BLOCK_BYTES)
        reading.use_threads = False  # With threads, pyarrow does not report an invalid row's number.
        parsing = ParseOptions(delimiter=separator, newlines_in_values=b'"' in data, ignore_empty_lines=False)
        parsing.invalid_row_handler = lambda row: others.append(row) or "skip"  # type: ignore[func-returns-value]
        as_text = ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, "string"))
        table = open_csv(pyarrow.BufferReader(data), reading, parsing, as_text).read_all()

        odd = {row.number - first_line: row for row in others}  # the records of another width, by place
        regular = np.ones(len(table) + len(odd), bool)
        regular[list(odd)], breaks = False, np.zeros(len(regular), np.int64)
        breaks[~regular] = [len(re.findall(_LINE_BREAK, row.text)) for row in others]
        for column in table.columns if first_line + len(regular) < len(self._ends) else ():
            breaks[regular] += compute.count_substring_regex(column, _LINE_BREAK).to_numpy()
        last_lines = first_line - 1 + (1 + breaks).cumsum()
        lines, surplus = last_lines - breaks, list[int]()
        for place in sorted({*np.flatnonzero(breaks), *odd}):
            text = self._text(line := lines[place], last_lines[place])
            if breaks[place] and _is_left_open(text, separator, self._width):
                raise ValueError(f"a quotation mark on line {line} is not closed in its own row")
            if place in odd and text.strip(f'{separator} \t"'):
                count, end = odd[place].actual_columns, self._ends[last_lines[place]]
                if count < self._width or not text.endswith(separator * (count - self._width)):
                    raise ValueError(f"line {line} has {count} cells, where most have {self._width}")
                surplus += range(end - count + self._width, end)
        if surplus:
            self._data = bytearray(np.delete(np.frombuffer(self._data, np.uint8), surplus))
            self._ends = _line_ends(self._data)
            return self._read_rows(first_line)

        blank = np.ones(len(table), bool)
        for column in table.columns:
            cells = compute.ascii_trim_whitespace(column.filter(blank))
            blank[blank.nonzero()] = compute.binary_length(cells).to_numpy() == 0
        self._lines, self._last_lines = lines[regular][~blank], last_lines[regular][~blank]
        return (
            table.filter(~blank) if blank[: len(self._lines)].any() else table[: len(self._lines)]
        ).columns


def _is_left_open(record: str, separator: str, width: int) -> bool:
    """Whether a record breaks the rules of quoting, or is several rows joined by ditto marks (")."""
    try:
        next(csv.reader([record.strip(" ")], delimiter=separator, strict=True))
    except csv.Error:
        return True
    rows = [line.split(separator) for line in re.split(_LINE_BREAK, record)]
    return (
        '"' in rows[0]
        and '"' in rows[-1]
        and all(len(row) == width > 1 and any(map(is_number, row)) for row in rows)
    )


def _line_ends(data: bytearray) -> NDArray:
    """Where the text of each line ends, by the line's number from 1. A line ends in LF, CR or both."""
    codes, starts = np.frombuffer(data, np.uint8), range(0, len(data), _BLOCK_ROWS)
    places = np.concatenate([at + np.flatnonzero(codes[at : at + _BLOCK_ROWS] <= ord("\r")) for at in starts])
    ends = (codes[places] == ord("\r")) | (codes[places] == ord("\n")) & (codes[places - 1] != ord("\r"))
    return np.r_[0, places[ends]]
