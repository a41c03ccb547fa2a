"""Reads a workbook as one document with a section for each sheet, or a sheet's rows as a table."""

import io
import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from lorakiln.corpus.sources import SourceFile
from lorakiln.formats.converted import Converted
from lorakiln.formats.tables.columns import ANSWER_COLUMNS, DocumentColumns
from lorakiln.formats.tables.documents import table_documents
from lorakiln.formats.tables.rows import NoRowsError, check_distinct, column_name
from lorakiln.formats.xlsx.merges import visible_rows
from lorakiln.formats.xlsx.sheets import Rows, read_sheets
from lorakiln.formats.xlsx.tables import Notes, sheet_blocks
from lorakiln.schemas.records import Document, Problem

log = logging.getLogger(__name__)

_HEADER_WITHIN = 50  # rows, as in a CSV file


@dataclass(frozen=True)
class _SheetFile(SourceFile):
    sheet: str = ""

    @property
    def uri(self) -> str:
        return f"{super().uri}, sheet {self.sheet!r}"


def read_xlsx(
    file: SourceFile, data: bytes, columns: DocumentColumns
) -> Iterator[Document | Problem | Converted]:
    """Yields the rows of the sheets that hold documents, and then the other sheets as one."""
    warnings: list[str] = []
    headers: set[str] = set()
    sections: list[str] = []
    taken: set[str] = set()
    has_tables = False
    for sheet in read_sheets(data, warnings):
        rows = visible_rows(sheet, warnings)
        if not (header := _header(rows, columns)):
            if blocks := list(filter(None, sheet_blocks(rows, sheet, notes := Notes(headers)))):
                sections += [f"# {' '.join(sheet.name.split())}", *blocks]
            if notes.has_doubtful_header:
                warnings.append(
                    f"sheet {sheet.name!r}: a header doesn't tell its columns apart; name each, "
                    "or merge a group's heading over its columns"
                )
            continue
        has_tables, place = True, _SheetFile(file.objects, file.name, sheet=sheet.name)
        try:
            documents = _documents(place, rows, *header, columns)
            yield from _with_distinct_ids(documents, sheet.name, taken)
        except NoRowsError as error:
            log.warning("skipped %s: %s", place.uri, error)
    if sections or not has_tables:
        yield Converted("", "\n\n".join(sections), frozenset(headers), tuple(warnings))
    else:
        for warning in warnings:
            log.warning("%s: %s", file.uri, warning)


def _header(rows: Rows, columns: DocumentColumns) -> tuple[int, dict[int, str]] | None:
    """Returns the row that names the columns of documents or of questions, and those names."""
    named, widest = columns.reading.text_column, 0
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


def _documents(
    file: SourceFile, rows: Rows, header: int, names: dict[int, str], columns: DocumentColumns
) -> Iterator[Document | Problem]:
    """Hands the rows over as JSON Lines, in which a line has the number of its row."""
    if columns.are_questions(names.values()):
        answer = next(name for name in ANSWER_COLUMNS if name in names.values())
        raise NoRowsError(
            "it holds questions, which are never baked unasked; to bake the answers, pass "
            f"--set source.text_column={answer} --set source.title_column=question"
        )
    check_distinct(names.values(), columns.wanted)
    wanted = {column: name for column, name in names.items() if name in columns.wanted}
    lines, last = io.BytesIO(), 1
    for number, cells in rows.items():
        values = {name: cells[n].text if n in cells else "" for n, name in wanted.items()}
        if number > header and any(values.values()):
            lines.write(b"\n" * min(number - last, 2**20) + json.dumps(values).encode())
            last = number
    return table_documents(file, lines, columns)


def _with_distinct_ids(
    items: Iterable[Document | Problem], sheet: str, taken: set[str]
) -> Iterator[Document | Problem]:
    """Puts the sheet's name before an id that an earlier sheet has."""
    own = set()
    for item in items:
        if isinstance(item, Document):
            own.add(item.id)
            yield replace(item, id=f"{sheet}/{item.id}") if item.id in taken else item
        else:
            is_taken = item.document in taken
            yield replace(item, document=f"{sheet}/{item.document}") if is_taken else item
    taken |= own
