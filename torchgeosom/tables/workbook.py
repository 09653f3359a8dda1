"""A workbook's first sheet with cells in it, which python-calamine reads."""

import csv
import io
from pathlib import Path
from typing import IO, Any

from python_calamine import CalamineError, CalamineWorkbook

from ..data.lazy import NDArray
from .text import TextTable


class WorkbookTable(TextTable):
    """Its rows are laid out as lines of text, so titles, headers and numbers are found as they are there."""

    def __init__(self, path: Path, decimal: str | None, header: int | None) -> None:
        try:
            with CalamineWorkbook.from_path(path) as book:
                sheets = map(book.get_sheet_by_name, book.sheet_names)
                sheet = next((sheet for sheet in sheets if sheet.height), None)
        except CalamineError as error:
            raise ValueError(str(error)) from None
        if sheet is None:
            raise ValueError("it has no cells")
        self._sheet, self._rows, text = sheet.name, sheet.to_python(skip_empty_area=False), io.StringIO()
        csv.writer(text, delimiter="\t").writerows(map(_text, row) for row in self._rows)
        self._content = text.getvalue().encode()
        has_fractions = any(isinstance(cell, float) and cell % 1 for row in self._rows for cell in row)
        super().__init__(path, "." if has_fractions else decimal, header)
        self.suffixes, self.notes = (".xlsx",), [f"sheet {sheet.name}", self.notes[0].replace("line", "row")]

    def row_name(self, row: int) -> str:
        return f"row {self._lines[row]}"

    def write(self, path: Path, name: str, labels: NDArray) -> None:
        """The sheet's values, without its formats. Text stays text, even if it looks like a formula."""
        from xlsxwriter import Workbook

        added: dict[int, Any] = dict(zip(self._lines.tolist(), labels.tolist(), strict=True))
        if self._header:
            added[self._header.line] = name
        options = {
            "strings_to_formulas": False,
            "strings_to_urls": False,
            "default_date_format": "yyyy-mm-dd",
        }
        with Workbook(path, options) as book:
            sheet = book.add_worksheet(self._sheet)
            sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell) if cell[2] else 0)
            for index, row in enumerate(self._rows):
                sheet.write_row(index, 0, [*row, added.get(index + 1)])

    def _bytes(self) -> IO[bytes]:
        return io.BytesIO(self._content)

    def _find_separator(self, head: list[str]) -> str:
        return "\t"


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else repr(cell)
    return " ".join(str(cell).splitlines())
