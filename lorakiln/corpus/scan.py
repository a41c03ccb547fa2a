"""Reads a whole corpus once: its documents, their passages, and what went wrong."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from lorakiln.corpus.chunking import passages
from lorakiln.corpus.readers import read_file
from lorakiln.corpus.sources import list_files
from lorakiln.corpus.spool import Spool
from lorakiln.objects.locate import Location
from lorakiln.schemas.config import Chunking, Reading
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import Document, Problem

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Version:
    hash: str
    origin: str


@dataclass
class Corpus:
    spool: Spool
    documents: dict[str, Version] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    @property
    def failed_ids(self) -> set[str]:
        return {problem.document for problem in self.problems if problem.document is not None}

    @property
    def failures(self) -> int:
        return len(self.failed_ids) + sum(problem.document is None for problem in self.problems)


@contextmanager
def scan(
    sources: Sequence[Location], chunking: Chunking, reading: Reading, store: str | None = None
) -> Iterator[Corpus]:
    with closing(Spool()) as spool:
        corpus = Corpus(spool)
        for item in _unique(
            item for file in list_files(sources, store) for item in read_file(file, reading)
        ):
            if isinstance(item, Problem):
                corpus.problems.append(item)
            elif pieces := passages(item, chunking):
                spool.add(pieces)
                corpus.documents[item.id] = Version(digest(item.title, item.text), item.origin)
            else:
                log.warning("skipped %s: it has no text", item.place)
        # Of two documents with one id, nothing says which is meant.
        for document in corpus.failed_ids & corpus.documents.keys():
            spool.remove(document)
            del corpus.documents[document]
        yield corpus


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
