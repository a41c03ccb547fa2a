"""Makes a workbook's documents: one for each row of a sheet of documents, and one of the rest."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from lorakiln.corpus.sources import SourceFile
from lorakiln.formats.converted import Converted
from lorakiln.formats.tables.columns import ANSWER_COLUMNS, DocumentColumns
from lorakiln.formats.tables.documents import table_documents
from lorakiln.formats.tables.rows import NoRowsError
from lorakiln.formats.xlsx.reader import SheetTable, read_xlsx
from lorakiln.schemas.records import Document, Problem

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _SheetFile(SourceFile):
    sheet: str = ""

    @property
    def uri(self) -> str:
        return f"{super().uri}, sheet {self.sheet!r}"


def workbook_documents(
    file: SourceFile, data: bytes, columns: DocumentColumns
) -> Iterator[Document | Problem | Converted]:
    """Yields the rows of the sheets that hold documents, and then the other sheets as one."""
    tables, rest = read_xlsx(data, columns)
    taken: set[str] = set()
    for table in tables:
        place = _SheetFile(file.objects, file.name, sheet=table.sheet)
        try:
            yield from _with_distinct_ids(_documents(place, table, columns), table.sheet, taken)
        except NoRowsError as error:
            log.warning("skipped %s: %s", place.uri, error)
    if rest.text or not tables:
        yield rest
    else:
        for warning in rest.warnings:
            log.warning("%s: %s", file.uri, warning)


def _documents(
    file: SourceFile, table: SheetTable, columns: DocumentColumns
) -> Iterator[Document | Problem]:
    if columns.are_questions(names := table.names.values()):
        answer = next(name for name in ANSWER_COLUMNS if name in names)
        raise NoRowsError(
            "it holds questions, which are never baked unasked; to bake the answers, pass "
            f"--set source.text_column={answer} --set source.title_column=question"
        )
    return table_documents(file, table.json_lines(columns.wanted), columns)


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
