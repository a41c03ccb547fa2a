"""Reads a workbook: a sheet of documents or questions as rows, and any other as Markdown."""

import io
import json
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from lorakiln.formats.converted import Converted
from lorakiln.formats.tables.columns import DocumentColumns
from lorakiln.formats.tables.rows import check_distinct, column_name
from lorakiln.formats.xlsx.merges import visible_rows
from lorakiln.formats.xlsx.sheets import SheetRows, read_sheets
from lorakiln.formats.xlsx.tables import Findings, sheet_blocks

_HEADER_WITHIN = 50  # rows, as in a CSV file


@dataclass(frozen=True)
class SheetTable:
    """A sheet whose header names the columns of documents or of questions."""

    sheet: str
    rows: SheetRows
    header: int  # the number of its row
    names: dict[int, str]  # by column

    def json_lines(self, wanted: Collection[str]) -> io.BytesIO:
        """Returns the wanted columns as JSON Lines, in which a line has the number of its row."""
        check_distinct(self.names.values(), wanted)
        names = {column: name for column, name in self.names.items() if name in wanted}
        lines, last = io.BytesIO(), 1
        for number, cells in self.rows.items():
            values = {name: cells[n].text if n in cells else "" for n, name in names.items()}
            if number > self.header and any(values.values()):
                lines.write(b"\n" * min(number - last, 2**20) + json.dumps(values).encode())
                last = number
        return lines


def read_xlsx(data: bytes, columns: DocumentColumns) -> tuple[list[SheetTable], Converted]:
    """Returns the sheets that have these columns, and a text with a section for each other one."""
    tables: list[SheetTable] = []
    sections: list[str] = []
    headers: set[str] = set()
    warnings: list[str] = []
    for sheet in read_sheets(data, warnings):
        rows = visible_rows(sheet, warnings)
        if header := _header(rows, columns):
            tables.append(SheetTable(sheet.name, rows, *header))
            continue
        if blocks := list(filter(None, sheet_blocks(rows, sheet, found := Findings(headers)))):
            sections += [f"# {' '.join(sheet.name.split())}", *blocks]
        if found.has_doubtful_header:
            warnings.append(
                f"sheet {sheet.name!r}: a header doesn't tell its columns apart; name each, "
                "or merge a group's heading over its columns"
            )
    return tables, Converted("", "\n\n".join(sections), frozenset(headers), tuple(warnings))


def _header(rows: SheetRows, columns: DocumentColumns) -> tuple[int, dict[int, str]] | None:
    """Returns the row that names the columns of documents or of questions, and those names."""
    named, widest = columns.text_column, 0
    for number, cells in islice(rows.items(), _HEADER_WITHIN):
        if (width := len(set(map(id, cells.values())))) <= widest:
            continue  # a header has more cells than any line above it
        widest = width
        names = {column: column_name(cell.text) for column, cell in cells.items()}
        names = {n: "question" if name == "questions" else name for n, name in names.items()}
        found = set(names.values())
        has_both = all(found.intersection(columns.of(role, found)) for role in ("id", "text"))
        if has_both or columns.are_questions(found) or (named and column_name(named) in found):
            return number, names
    return None
