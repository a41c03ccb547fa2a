"""Spares a scan the Delta and Iceberg tables whose rows the store has already.

The store keeps a seal for each: a hash of its version, the settings, and the documents that it
gave. The seal fits only while the last snapshot has just those, so a rollback, an erase or a bake
that didn't commit needs no care.
"""

from collections import Counter
from collections.abc import Iterable

from lorakiln.corpus.ids import IdAssigner
from lorakiln.corpus.known import Known
from lorakiln.corpus.source_file import SourceFile
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import Metadata, Problem


def seal(table: SourceFile, known: Known, documents: Iterable[tuple[str, str, Metadata]]) -> str:
    """Hashes the table's version with its documents in any order: an id, a hash and metadata."""
    tag = table.version and table.version.tag
    content = sum(int(digest(each), 16) for each in documents)
    return digest(table.source, table.name, tag, known.settings, content)


def unchanged_tables(listed: Iterable[SourceFile | Problem], known: Known) -> list[SourceFile]:
    """Returns the tables whose seals fit."""
    files = [file for file in listed if isinstance(file, SourceFile)]
    tables, names = [], Counter(file.name for file in files)
    for file in (file for file in files if file.table and known.seals and names[file.name] == 1):
        rows = (row for row in known.rows() if row.origin == file.name)
        documents = ((row.document, row.document_hash, row.metadata) for row in rows)
        if seal(file, known, documents) in known.seals:
            tables.append(file)
    return tables


def have_rivals(tables: list[SourceFile], assigner: IdAssigner) -> bool:
    """Says whether another file claims an id of theirs, which only their rows can settle."""
    names, known = {table.name for table in tables}, assigner.known
    rows = known.rows() if tables and known.may_have_qualified() else ()
    qualified = (row for row in rows if row.origin in names and row.document[0] == "@")
    plain = {row.document.partition(f"{row.origin}/")[2] for row in qualified}
    wanted = map(assigner.former_id, assigner.claims if tables else ())
    return any(known.origin(id) in names or (id in plain and not known.row(id)) for id in wanted)
