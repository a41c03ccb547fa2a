"""Reads what each visible sheet of a workbook shows.

It drives openpyxl's streaming parser, which is private. The public read-only mode doesn't tell what
is merged or hidden, and the full mode makes an object for every cell in a merged or linked range.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple
from warnings import catch_warnings

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.cell.rich_text import CellRichText
from openpyxl.utils import get_column_letter
from openpyxl.utils.datetime import MAC_EPOCH, to_excel
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from lorakiln.formats import limits
from lorakiln.formats.office import TextRun, some, text_of
from lorakiln.formats.xlsx.number_formats import shown_number, shown_text
from lorakiln.formats.xlsx.workbook import asks_to_recalculate, open_workbook, unread_parts

_LAST_COLUMN = 16384
_SHIFTS = {"superscript": 1, "subscript": -1}
# Excel shows most of these in the order of the reader's country. openpyxl misspells 44 and 47.
_BUILT_IN = {
    **dict.fromkeys([14, *range(27, 32), *range(34, 37), *range(50, 59)], "yyyy-mm-dd"),
    **{22: "yyyy-mm-dd hh:mm", 32: "h:mm", 33: "h:mm:ss", 47: "mm:ss.0"},
    44: '"$"#,##0.00;"$"(#,##0.00);"$"-',
}


class SheetCell(NamedTuple):
    text: str
    is_number: bool
    is_bold: bool
    width: int = 1
    """The number of columns that the cell is merged over."""


SheetRow = dict[int, SheetCell]
SheetRows = dict[int, SheetRow]
"""The cells that show something, by row and column, each counted from 1."""


@dataclass
class Sheet:
    name: str
    rows: SheetRows = field(default_factory=dict)
    merges: list[tuple[int, int, int, int]] = field(default_factory=list)
    """The left, top, right and bottom of each merged range."""
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    header_row: int = 0
    """The row with a filter's buttons, or else the last frozen one."""


class _Parser(WorkSheetParser):
    is_stale = False
    """Whether the file asks Excel to recalculate, as do programs that save 0 for each formula."""

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell = super().parse_cell(element)
        is_empty = cell["value"] is None and cell["data_type"] != "str"
        is_missing = is_empty or (self.is_stale and cell["value"] == 0)
        return cell | {"is_uncomputed": is_missing and element.find(FORMULA_TAG) is not None}


def read_sheets(data: bytes, warnings: list[str]) -> list[Sheet]:
    """Returns the visible sheets, and adds to `warnings` what it leaves out."""
    with catch_warnings(action="ignore"):  # about features that saving would lose
        book = open_workbook(data)
        if hidden := [repr(s.title) for s in book.worksheets if s.sheet_state != "visible"]:
            warnings.append(f"left out the hidden sheets {some(hidden)}")
        warnings += unread_parts(book)
        is_stale = asks_to_recalculate(book)
        sheets, size = [], 0
        for source in (each for each in book.worksheets if each.sheet_state == "visible"):
            sheets.append(sheet := Sheet(source.title))
            for row, column, cell in _cells(source, sheet, is_stale, warnings):
                sheet.rows.setdefault(row, {})[column] = cell
                limits.check_size(size := size + len(cell.text), limits.TEXT)  # strings are shared
        return sheets


def _cells(
    source: Any, sheet: Sheet, is_stale: bool, warnings: list[str]
) -> Iterator[tuple[int, int, SheetCell]]:
    """Yields the cells that have text, hidden or not, and then notes the layout in `sheet`."""

    @cache
    def style(number: int) -> tuple[str, Any]:
        styled = ReadOnlyCell(source, 1, 1, None, style_id=number)
        return _BUILT_IN.get(styled.style_array.numFmtId) or styled.number_format, styled.font

    uncomputed = []
    with source._get_source() as xml:
        parser = _Parser(xml, source._shared_strings, data_only=True, rich_text=True)
        parser.is_stale = is_stale
        for row, cells in parser.parse():
            for each in cells:
                if each["is_uncomputed"]:
                    uncomputed.append(f"{get_column_letter(each['column'])}{row}")
                elif each["value"] is not None:
                    cell = _cell(each["value"], *style(each["style_id"]), source.parent.epoch)
                    if cell.text:
                        yield row, each["column"], cell
    if uncomputed:
        warnings.append(
            f"sheet {sheet.name!r}: the formulas in {some(uncomputed)} have no saved value, and "
            "read as blank; open the file in a spreadsheet program and save it"
        )
    _note_layout(parser, sheet)


def _cell(value: Any, code: str, font: Any, epoch: Any) -> SheetCell:
    is_number = not isinstance(value, str | CellRichText | bool)
    if is_number:
        serial = value if isinstance(value, int | float) else to_excel(value, epoch)
        runs = [_run(shown_number(serial, code, epoch == MAC_EPOCH), font)]
    elif isinstance(value, CellRichText):
        runs = [_run(str(part), getattr(part, "font", font)) for part in value]
    else:
        runs = [_run(str(value).upper() if isinstance(value, bool) else value, font)]
    text = re.sub("[\0-\x08\ud800-\udfff]", "", unescape(text_of(runs))).strip()
    return SheetCell(
        text if is_number or not text else shown_text(text, code), is_number, bool(font.b)
    )


def _run(text: str, font: Any) -> TextRun:
    name = getattr(font, "rFont", None) or font.name
    return TextRun(
        text, font.strike, _SHIFTS.get(font.vertAlign, 0), name if type(name) is str else ""
    )


def _note_layout(parser: Any, sheet: Sheet) -> None:
    def is_hidden(attributes: dict[str, str], size: str) -> bool:
        return attributes.get("hidden") in ("1", "true") or attributes.get(size) == "0"

    sheet.hidden_rows = {int(n) for n, row in parser.row_dimensions.items() if is_hidden(row, "ht")}
    for span in parser.column_dimensions.values():
        if is_hidden(span, "width"):
            last = min(int(span.get("max", span["min"])), _LAST_COLUMN)
            sheet.hidden_columns.update(range(int(span["min"]), last + 1))
    if parser.merged_cells:
        sheet.merges = [merge.bounds for merge in parser.merged_cells.mergeCell]
    for view in parser.views.sheetView[:1] if hasattr(parser, "views") else ():
        if view.pane and view.pane.state in ("frozen", "frozenSplit"):
            sheet.header_row = int(view.pane.ySplit or 0)
    if hasattr(parser, "auto_filter") and (top := re.search(r"\d+", parser.auto_filter.ref or "")):
        sheet.header_row = int(top[0])
