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

Unchanged = dict[SourceFile, set[str]]
"""Has the ids of each table's stored documents."""


def seal(table: SourceFile, known: Known, documents: Iterable[tuple[str, str, Metadata]]) -> str:
    """Hashes the table's version with its documents, each an id, a hash and metadata."""
    tag = table.version and table.version.tag
    return digest(table.source, table.name, tag, known.settings, sorted(documents))


def unchanged_tables(listed: Iterable[SourceFile | Problem], known: Known) -> Unchanged:
    """Returns the tables whose seals fit."""
    files = [file for file in listed if isinstance(file, SourceFile)]
    tables, names = {}, Counter(file.name for file in files)
    for file in (file for file in files if file.table and known.seals and names[file.name] == 1):
        rows = [row for row in known.rows() if row.origin == file.name]
        documents = ((row.document, row.document_hash, row.metadata) for row in rows)
        if seal(file, known, documents) in known.seals:
            tables[file] = {row.document for row in rows}
    return tables


def have_rivals(tables: Unchanged, assigner: IdAssigner) -> bool:
    """Says whether another file claims an id of theirs, which only their rows can settle."""
    stored = {id for ids in tables.values() for id in ids}
    qualified = ((id, table.name) for table, ids in tables.items() for id in ids if id[0] == "@")
    plain = {id.partition(f"{name}/")[2] for id, name in qualified}
    wanted = map(assigner.former_id, assigner.claims.all if stored else ())
    return any(id in stored or (id in plain and not assigner.known.row(id)) for id in wanted)
