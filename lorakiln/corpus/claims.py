"""Collects what the files hold, before it is known which ids several of them claim."""

import logging
import marshal
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from lorakiln.corpus.cuts import CutDocument, Pairs, cut
from lorakiln.corpus.known import Known
from lorakiln.corpus.scratch import Scratch
from lorakiln.corpus.source_file import SourceFile
from lorakiln.corpus.spool import Spool
from lorakiln.schemas.config import Chunking
from lorakiln.schemas.records import Document, Metadata, Problem

log = logging.getLogger(__name__)

_COLUMNS = "file, plain, wanted, id, hash, rest"


@dataclass(eq=False, slots=True)
class Claim:
    """Stands for the document that one file has under one plain id. `save` keeps a change."""

    row: int
    file: SourceFile
    plain: str
    wanted: str
    id: str  # the wanted one, unless it has lost that
    hash: str | None  # None if it can't be used
    place: str
    number: int  # in the spool
    metadata: Metadata
    hashes_with_pairs: dict[str, str] | None
    text_keys: tuple[str, ...]
    sizes: tuple[int, ...]

    def hash_as(self, id: str) -> str | None:
        return self.hash and (self.hashes_with_pairs or {}).get(id, self.hash)

    def is_news(self, known: Known) -> bool:
        """Says whether the store surely lacks it, and will get it."""
        hashes = {self.hash, *(self.hashes_with_pairs or {}).values()}
        if not self.hash or ((row := known.row(self.plain)) and row.document_hash in hashes):
            return False
        ids = (self.plain, *self.file.qualified_ids(self.plain))
        rows = list(filter(None, map(known.row, ids)))
        if any(row.document_hash in hashes for row in rows):
            return False
        is_erased = any(known.erased_versions(id) is not None for id in ids)
        is_edit = not is_erased and any(row.origin == self.file.name for row in rows)
        return is_edit or not known.tombstones  # or else it may be a copy of an erased one


class Claims:
    """Holds every file's claims on disk, with the passages in the spool, and their problems."""

    def __init__(self, spool: Spool, chunking: Chunking, pairs: Pairs) -> None:
        self.spool, self._chunking, self.pairs = spool, chunking, pairs
        self._db = Scratch(f"CREATE TABLE claims ({_COLUMNS}, UNIQUE (plain, file))")
        self.files: list[SourceFile] = []
        """Lists the files that have claims."""
        self.tables: list[SourceFile] = []
        """Lists the Delta and Iceberg tables among the files."""
        self.damaged: dict[str, set[SourceFile | None]] = defaultdict(set)
        """Lists by origin the files that may hide documents. None is an unlistable entry."""
        self._problems: list[tuple[int | None, Problem]] = []
        self._before_last_file = 0

    def __iter__(self) -> Iterator[Claim]:
        return map(self._claim, self._db.every(_COLUMNS, "claims"))

    def of_last_file(self) -> Iterator[Claim]:
        return self._where("rowid > ?", self._before_last_file)

    def add_file(self, file: SourceFile, items: Iterable[Document | CutDocument | Problem]) -> bool:
        """Returns whether the file has any claim."""
        self._before_last_file = self._last_row()
        self.files.append(file)
        if file.table:
            self.tables.append(file)
        for item in items:
            if isinstance(item, Document):
                self._add(cut(item, file, self._chunking, self.pairs))
            elif isinstance(item, CutDocument):
                self._add(item)
            elif item.document is None:
                self.add_damage(item, file)
            else:
                self._insert(CutDocument(item.document, ""))
                self.fail(self._first(item.document), item.message)
        empty = "DELETE FROM claims WHERE rowid > ? AND hash = ''"
        self._db.write(empty, [(self._before_last_file,)])
        if not (has_any := self._last_row() > self._before_last_file):
            self.files.pop()
        return has_any

    def add_damage(self, problem: Problem, file: SourceFile | None = None) -> None:
        self.damaged[problem.origin].add(file)
        self._problems.append((None, problem))

    def fail(self, claim: Claim, message: str) -> None:
        claim.hash = None
        self.save(claim)
        self._problems.append((claim.row, Problem(claim.file.name, message)))

    def save(self, claim: Claim) -> None:
        values = (claim.wanted, claim.id, claim.hash, _rest(claim, claim.number), claim.row)
        statement = "UPDATE claims SET wanted = ?, id = ?, hash = ?, rest = ? WHERE rowid = ?"
        self._db.write(statement, [values])

    def problems(self) -> list[Problem]:
        """Returns the problems under the ids that their documents have by now."""
        return [
            replace(problem, document=next(self._where("rowid = ?", row)).id) if row else problem
            for row, problem in self._problems
        ]

    def having(self, column: str, value: str) -> list[Claim]:
        """Returns the claims with this `plain`, `wanted` or `id`, in the order of their reading."""
        if column != "plain":
            self._db.index("claims", column)
        return list(self._where(f"{column} = ?", value))

    def without_id(self) -> Iterator[Claim]:
        rows = self._db.read("SELECT rowid FROM claims WHERE id = '' ORDER BY +rowid")
        return (next(self._where("rowid = ?", row)) for (row,) in rows)

    def contested(self) -> Iterator[str]:
        """Yields the wanted ids, but for plain ones to which nothing else lays claim."""
        shared = "plain IN (SELECT plain FROM claims GROUP BY plain HAVING count(*) > 1)"
        qualified = "wanted IN (SELECT wanted FROM claims WHERE wanted != plain)"
        condition = "TRUE" if self.damaged else f"{shared} OR {qualified}"
        query = f"SELECT wanted FROM claims WHERE {condition} GROUP BY wanted ORDER BY min(rowid)"
        return (id for (id,) in self._db.read(query))

    def close(self) -> None:
        self._db.close()

    def _add(self, document: CutDocument) -> None:
        if not self._insert(document):
            if (first := self._first(document.id)).place:
                cause = f"duplicate id {document.id!r}, first seen in {first.place}"
                self.fail(first, f"{document.place}: {cause}")
            else:
                first.place = document.place
                self.save(first)
        elif not document.hash:
            log.warning("skipped %s: it has no text", document.place)

    def _insert(self, document: CutDocument) -> bool:
        """Adds a claim of the file in hand, unless that has one to this id already."""
        rest = _rest(document, self.spool.add(document.passages) if document.hash else 0)
        values = (len(self.files) - 1, document.id, document.id, document.id, document.hash, rest)
        return bool(self._db.write("INSERT OR IGNORE INTO claims VALUES (?,?,?,?,?,?)", [values]))

    def _first(self, id: str) -> Claim:
        return next(self._where("plain = ? AND file = ?", id, len(self.files) - 1))

    def _last_row(self) -> int:
        return next(self._db.read("SELECT max(rowid) FROM claims"))[0] or 0

    def _where(self, condition: str, *values: Any) -> Iterator[Claim]:
        query = f"SELECT rowid, {_COLUMNS} FROM claims WHERE {condition} ORDER BY rowid"
        return map(self._claim, self._db.read(query, *values))

    def _claim(self, columns: tuple[Any, ...]) -> Claim:
        row, file, plain, wanted, id, hash, rest = columns
        return Claim(row, self.files[file], plain, wanted, id, hash, *marshal.loads(rest))


def _rest(of: CutDocument | Claim, number: int) -> bytes:
    return marshal.dumps(
        (of.place, number, of.metadata, of.hashes_with_pairs, of.text_keys, of.sizes)
    )
