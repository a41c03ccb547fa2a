"""Reads a corpus, or the changed part of it, into documents, passages and problems."""

import logging
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

from lorakiln.corpus.chunking import passages
from lorakiln.corpus.pairs import ORIGIN, OwnPair, read_pairs
from lorakiln.corpus.readers import read_file
from lorakiln.corpus.selection import Selection
from lorakiln.corpus.sources import SourceLocation, list_files
from lorakiln.objects.locate import Location
from lorakiln.schemas.config import Chunking, Reading
from lorakiln.schemas.errors import UnavailableError
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import Document, ManifestRow, Metadata, Passage, Problem

log = logging.getLogger(__name__)


class Spool:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # an unnamed file, which goes even if the process is killed
        self._db.execute("CREATE TABLE passages (document TEXT, position, title TEXT, text TEXT)")
        self._db.execute("CREATE INDEX by_document ON passages (document, position)")

    def add(self, passages: Iterable[Passage]) -> None:
        rows = ((p.document, p.position, p.title, p.text) for p in passages)
        try:
            self._db.executemany("INSERT INTO passages VALUES (?, ?, ?, ?)", rows)
        except sqlite3.OperationalError as error:
            raise UnavailableError(
                f"can't keep the passages in a temporary file: {error}; make room, or set TMPDIR"
            ) from error

    def remove(self, document: str) -> None:
        self._db.execute("DELETE FROM passages WHERE document = ?", (document,))

    def passages(self, documents: Iterable[str]) -> Iterator[Passage]:
        query = "SELECT * FROM passages WHERE document = ? ORDER BY position"
        for document in documents:
            yield from (Passage(*row) for row in self._db.execute(query, (document,)))

    def close(self) -> None:
        self._db.close()


@dataclass(frozen=True, slots=True)
class Version:
    hash: str
    origin: str
    metadata: Metadata

    def differs_from(self, row: ManifestRow) -> bool:
        return (self.hash, self.metadata) != (row.document_hash, row.metadata)


@dataclass
class Corpus:
    spool: Spool
    selection: Selection | None
    documents: dict[str, Version] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    @cached_property
    def failed_ids(self) -> set[str]:
        return {problem.document for problem in self.problems if problem.document is not None}

    @property
    def failures(self) -> int:
        return len(self.failed_ids) + sum(problem.document is None for problem in self.problems)

    @cached_property
    def _damaged(self) -> set[str]:
        return {problem.origin for problem in self.problems if problem.document is None}

    def was_skipped(self, document: str, origin: str) -> bool:
        """Returns whether the scan looked only for other documents."""
        return bool(self.selection and not self.selection.covers(document, origin))

    def has_lost(self, document: str, origin: str) -> bool:
        """Returns whether a document that came from the file `origin` is certainly gone."""
        if document in self.documents or document in self.failed_ids:
            return False
        if self.was_skipped(document, origin):
            return False
        # A document missing from a damaged file may be the very row that can't be read.
        return self._damaged.isdisjoint(accumulate(origin.split("/"), "{}/{}".format))


@contextmanager
def scan(
    locations: Sequence[Location],
    chunking: Chunking,
    reading: Reading,
    store: str | None = None,
    selection: Selection | None = None,
) -> Iterator[Corpus]:
    sources = [SourceLocation(location, reading, store) for location in locations]
    if selection and not all(source.is_there() for source in sources):
        selection = None  # a full scan has the guards against a missing source
    pairs: dict[str, list[OwnPair]] = {}
    for pair in read_pairs(reading.pairs) if reading.pairs else ():
        pairs.setdefault(pair.document or pair.id, []).append(pair)
    items = selection.read(sources, reading) if selection else _everything(sources, reading)
    with closing(Spool()) as spool:
        corpus = Corpus(spool, selection)
        for item in _unique(items):
            if isinstance(item, Problem):
                corpus.problems.append(item)
            elif pieces := passages(item, chunking):
                own = pairs.pop(item.id, [])
                spool.add([*pieces, *(p.passage(n) for n, p in enumerate(own, len(pieces)))])
                hash = digest(item.title, item.text, *((p.question, p.answer) for p in own))
                corpus.documents[item.id] = Version(hash, item.origin, item.metadata)
            else:
                log.warning("skipped %s: it has no text", item.place)
        for own in pairs.values():
            _add_pairs_left(corpus, own)
        # Of two documents with one id, nothing says which is meant.
        for document in corpus.failed_ids & corpus.documents.keys():
            spool.remove(document)
            del corpus.documents[document]
        yield corpus


def _add_pairs_left(corpus: Corpus, pairs: list[OwnPair]) -> None:
    """Adds a pair that names no document as one, and reports one whose document wasn't read."""
    for pair in pairs:
        if pair.document is None:
            corpus.spool.add([pair.passage(0)])
            corpus.documents[pair.id] = Version(digest(pair.question, pair.answer), ORIGIN, ())
        else:
            message = f"{pair.place}: not baked, since no document {pair.document!r} was read"
            corpus.problems.append(Problem(ORIGIN, message, pair.id))


def _everything(
    sources: Sequence[SourceLocation], reading: Reading
) -> Iterator[Document | Problem]:
    for file in list_files(sources):
        yield from [file] if isinstance(file, Problem) else read_file(file, reading)


def _unique(items: Iterator[Document | Problem]) -> Iterator[Document | Problem]:
    places: dict[str, str] = {}
    for item in items:
        if isinstance(item, Problem):
            yield item
        elif item.id in places:
            message = f"{item.place}: duplicate id {item.id!r}, first seen in {places[item.id]}"
            yield Problem(item.origin, message, item.id)
        else:
            places[item.id] = item.place
            yield item
