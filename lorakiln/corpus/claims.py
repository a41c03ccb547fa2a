"""Collects what the files hold, before it is known which ids several of them claim."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from lorakiln.corpus.chunking import passages
from lorakiln.corpus.pairs import OwnPair
from lorakiln.corpus.source_file import SourceFile
from lorakiln.corpus.spool import Spool
from lorakiln.schemas.config import Chunking
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import Document, Metadata, Problem

log = logging.getLogger(__name__)

Pairs = dict[str, list[OwnPair]]  # by the id of their document


@dataclass(eq=False, slots=True)
class Claim:
    """Stands for the document that one file has under one plain id."""

    plain: str
    file: SourceFile
    place: str
    number: int = 0  # in the spool
    hash: str | None = None  # None if it can't be used
    metadata: Metadata = ()
    hashes_with_pairs: dict[str, str] | None = None  # by the id that the pairs name
    id: str = ""

    def hash_as(self, id: str) -> str | None:
        return self.hash and (self.hashes_with_pairs or {}).get(id, self.hash)


class Claims:
    """Holds every file's claims and problems, with the passages in the spool."""

    def __init__(self, spool: Spool, chunking: Chunking, pairs: Pairs) -> None:
        self.spool, self._chunking, self.pairs = spool, chunking, pairs
        self.all: list[Claim] = []
        self.tables: list[SourceFile] = []
        """Lists the Delta and Iceberg tables among the files."""
        self.damaged: dict[str, set[SourceFile | None]] = defaultdict(set)
        """Lists by origin the files that may hide documents. None is an unlistable entry."""
        self._problems: list[tuple[Claim | None, Problem]] = []

    def add_file(self, file: SourceFile, items: Iterable[Document | Problem]) -> None:
        claims: dict[str, Claim] = {}
        empty = set()
        if file.table:
            self.tables.append(file)
        for item in items:
            if isinstance(item, Problem):
                if (id := item.document) is None:
                    self.add_damage(item, file)
                else:
                    self.fail(claims.setdefault(id, Claim(id, file, "")), item.message)
                    empty.discard(id)
            elif first := claims.get(item.id):
                if first.place:
                    cause = f"duplicate id {item.id!r}, first seen in {first.place}"
                    self.fail(first, f"{item.place}: {cause}")
                first.place = first.place or item.place
                empty.discard(item.id)
            else:
                claims[item.id] = claim = self._claim(file, item)
                if not claim.hash:
                    log.warning("skipped %s: it has no text", item.place)
                    empty.add(item.id)
        self.all += (claim for id, claim in claims.items() if id not in empty)

    def add_damage(self, problem: Problem, file: SourceFile | None = None) -> None:
        self.damaged[problem.origin].add(file)
        self._problems.append((None, problem))

    def fail(self, claim: Claim, message: str) -> None:
        claim.hash = None
        self._problems.append((claim, Problem(claim.file.name, message)))

    def problems(self) -> list[Problem]:
        """Returns the problems under the ids that their documents have by now."""
        return [replace(p, document=claim.id) if claim else p for claim, p in self._problems]

    def _claim(self, file: SourceFile, document: Document) -> Claim:
        if not (pieces := passages(document, self._chunking)):
            return Claim(document.id, file, document.place)
        content = (document.title, document.text)
        ids = (document.id, *file.qualified_ids(document.id)) if self.pairs else ()
        with_pairs = {
            id: digest(*content, *((pair.question, pair.answer) for pair in self.pairs[id]))
            for id in ids
            if id in self.pairs
        }
        number, hash = self.spool.add(pieces), digest(*content)
        return Claim(
            document.id, file, document.place, number, hash, document.metadata, with_pairs or None
        )
