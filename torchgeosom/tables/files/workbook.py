"""One sheet of a workbook, which python-calamine reads."""

import csv
import datetime
import io
import re
import zipfile
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from ...data.lazy import NDArray
from ..frames import positions
from .base import listed
from .text import TextTable

_FORMATS = {
    datetime.date: "yyyy-mm-dd",
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


class WorkbookTable(TextTable):
    """The named sheet, or the one that Excel shows.

    Its rows are laid out as lines of text, so that titles, headers and numbers are found as they are there.
    """

    separator = "\t"

    def __init__(self, path: Path, decimal: str | None, header: int | None, name: str | None) -> None:
        try:
            with CalamineWorkbook.from_path(path) as book:
                names = _shown_sheets(book, path)
                if name is not None:
                    if (index := positions([name], book.sheet_names)[0]) < 0:
                        raise ValueError(f"it has no sheet {name!r}; it has {listed(book.sheet_names)}")
                    names = [book.sheet_names[index]]
                sheets = (book.get_sheet_by_name(one, load_merged_cells=False) for one in names)
                sheet = next((sheet for sheet in sheets if sheet.height), None)
        except CalamineError as error:
            raise ValueError(str(error)) from None
        if sheet is None:
            raise ValueError(f"it has no cells in {listed(names)}")
        self._sheet, self._rows = sheet.name, sheet.to_python(skip_empty_area=False)
        has_fractions = any(isinstance(cell, float) and cell % 1 for row in self._rows for cell in row)
        super().__init__(path, "." if has_fractions else decimal, header)
        self.suffixes, self.notes = (".xlsx",), [f"sheet {sheet.name}", self.notes[0].replace("line", "row")]
        self.notes += ["--sheet chooses another sheet"] if len(names) > 1 else []

    def row_name(self, row: int) -> str:
        return f"row {self._lines[row]}"

    def write(self, path: Path, name: str, labels: NDArray) -> None:
        """The sheet's values, without its formats. Text stays text, even if it looks like a formula."""
        from xlsxwriter import Workbook

        added: dict[int, Any] = dict(zip(self._lines.tolist(), labels.tolist(), strict=True))
        added |= {self._header.line: name} if self._header else {}
        with Workbook(content := io.BytesIO(), {"in_memory": True}) as book:
            sheet = book.add_worksheet(self._sheet)
            sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell) if cell[2] else 0)
            formats = {kind: book.add_format({"num_format": text}) for kind, text in _FORMATS.items()}
            for row, cells in enumerate(self._rows):
                for column, cell in enumerate([*cells, added.get(row + 1)]):
                    sheet.write(row, column, cell, formats.get(type(cell)))
        path.write_bytes(content.getbuffer())

    def _load(self, path: Path) -> tuple[bytearray, str]:
        csv.writer(text := io.StringIO(), delimiter="\t").writerows(map(_text, row) for row in self._rows)
        return bytearray(text.getvalue(), "utf-8"), "utf-8"


def _shown_sheets(book: CalamineWorkbook, path: Path) -> list[str]:
    """The visible sheets, starting with the one at which an .xlsx file opens."""
    settings = zipfile.Path(path, "xl/workbook.xml") if zipfile.is_zipfile(path) else None
    active = re.search(
        rb'activeTab="(\d+)"', settings.read_bytes() if settings and settings.exists() else b""
    )
    sheets = book.sheets_metadata[int(active[1]) if active else 0 :][:1] + book.sheets_metadata
    return list(dict.fromkeys(sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible))


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else repr(cell)
    return " ".join(str(cell).splitlines())
