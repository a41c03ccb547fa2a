"""Keeps the passages of a scan on disk, so that a corpus need not fit in memory."""

import marshal
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

from lorakiln.corpus.scratch import DiskDict, Scratch, batches
from lorakiln.schemas.records import ManifestRow, Metadata, Passage


class Version(NamedTuple):
    """Holds all that a plan needs to know of a document, apart from its text."""

    hash: str
    origin: str
    metadata: Metadata
    text_keys: tuple[str, ...]
    sizes: tuple[int, ...] = ()
    """Counts each passage's characters, if this scan has read it."""
    source: str = ""
    """Names the source from which this scan has read it."""
    number: int = 0
    """Finds its passages in the spool."""

    def differs_from(self, row: ManifestRow) -> bool:
        return (self.hash, self.metadata) != (row.document_hash, row.metadata)


def packed(passages: Iterable[Passage]) -> bytes:
    return marshal.dumps([(passage.title, passage.text, passage.kind) for passage in passages])


class Spool:
    """Files passages under a number, since a document's id is certain only once all are read."""

    def __init__(self) -> None:
        self.documents = DiskDict[Version](tuple, Version._make)
        """Stays open after the passages are closed."""
        self._unused = count(1)
        self._db = Scratch("CREATE TABLE passages (number INTEGER PRIMARY KEY, packed)")

    def add(self, passages: bytes) -> int:
        """Files the `packed` passages under a new number, and returns it."""
        self._db.write("INSERT INTO passages VALUES (?, ?)", [(n := next(self._unused), passages)])
        return n

    def read(self, number: int, document: str) -> Iterator[Passage]:
        for (found,) in self._db.read("SELECT packed FROM passages WHERE number = ?", number):
            yield from (Passage(document, n, *row) for n, row in enumerate(marshal.loads(found)))

    def passages(self, documents: Iterable[str]) -> Iterator[Passage]:
        for batch in batches(documents):
            versions = self.documents.among(batch)
            for document in batch:
                yield from self.read(versions[document].number, document)

    def close(self) -> None:
        self._db.close()
