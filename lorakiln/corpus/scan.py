"""Reads a corpus, or the changed part of it, into documents, passages and problems."""

import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from lorakiln.corpus.claims import Claim, Claims, Pairs
from lorakiln.corpus.failures import Failures, count_failures
from lorakiln.corpus.ids import IdAssigner
from lorakiln.corpus.known import Known
from lorakiln.corpus.pairs import ORIGIN, read_pairs
from lorakiln.corpus.readers import read_file
from lorakiln.corpus.selection import Found, Selection
from lorakiln.corpus.source_file import SourceFile
from lorakiln.corpus.sources import SourceLocation, list_files, names_above
from lorakiln.corpus.spool import Spool
from lorakiln.corpus.unchanged import have_rivals, unchanged_tables
from lorakiln.formats import is_table
from lorakiln.objects.locate import Location
from lorakiln.schemas.config import Chunking, Reading
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import ManifestRow, Metadata, Problem
from lorakiln.schemas.trust import require_named_or_near


@dataclass(frozen=True, slots=True)
class Version:
    hash: str
    origin: str
    metadata: Metadata
    source: str = field(default="", compare=False)
    """Names the source from which this scan has read it."""

    def differs_from(self, row: ManifestRow) -> bool:
        return (self.hash, self.metadata) != (row.document_hash, row.metadata)


@dataclass
class Corpus:
    spool: Spool
    selection: Selection | None
    sources: Sequence[SourceLocation]
    documents: dict[str, Version] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    failures: Failures = field(default_factory=Failures)
    held_back: list[str] = field(default_factory=list)
    """Names the documents that were skipped as near copies of erased ones."""
    tables: list[SourceFile] = field(default_factory=list)
    """Lists the Delta and Iceberg tables that the scan met."""
    unchanged: dict[str, str] = field(default_factory=dict)
    """Has the source of each document that wasn't read, as the store has its table's version."""

    @cached_property
    def failed_ids(self) -> set[str]:
        return {problem.document for problem in self.problems if problem.document is not None}

    @cached_property
    def _damaged(self) -> set[str]:
        return {problem.origin for problem in self.problems if problem.document is None}

    def was_skipped(self, document: str, origin: str) -> bool:
        """Returns whether the scan looked only for other documents."""
        is_unnamed = self.selection and not self.selection.covers(document, origin)
        return bool(is_unnamed) or document in self.unchanged

    def whole_tables(self) -> list[SourceFile]:
        """Returns the Delta and Iceberg tables of which this scan knows every row."""
        failed = {problem.origin for problem in self.problems}
        names = {table.name for table in self.tables if not self.was_skipped("", table.name)}
        return [table for table in self.tables if table.name in names - failed]

    def has_missed(self, row: ManifestRow) -> bool:
        """Returns whether the scan looked for a stored document, and hasn't read it."""
        is_sought = row.document in self.failed_ids or not self.was_skipped(
            row.document, row.origin
        )
        return is_sought and row.document not in self.documents

    def has_lost(self, document: str, origin: str) -> bool:
        """Returns whether a document that came from the file `origin` is certainly gone."""
        if document in self.documents or document in self.failed_ids:
            return False
        if self.was_skipped(document, origin):
            return False
        # A document missing from a damaged file may be the very row that can't be read.
        return self._damaged.isdisjoint(names_above(origin))


@contextmanager
def scan(
    locations: Sequence[Location],
    chunking: Chunking,
    reading: Reading,
    store: str | None = None,
    selection: Selection | None = None,
    known: Known | None = None,
) -> Iterator[Corpus]:
    sources = [SourceLocation(location, reading, store) for location in locations]
    if selection and not all(source.is_there() for source in sources):
        selection = None  # a full scan has the guards against a missing source
    if selection and not selection.resolve(sources):
        selection = None
    require_named_or_near(reading.pairs, [*locations, *filter(None, [store])])
    pairs: Pairs = {}
    for pair in read_pairs(reading.pairs, reading.encoding) if reading.pairs else ():
        pairs.setdefault(pair.document or pair.id, []).append(pair)
    known = known or Known()
    listed = [] if selection else list_files(sources)
    unchanged = {} if pairs else unchanged_tables(listed, known)
    files = selection.read(reading) if selection else _read(listed, reading, but=unchanged)
    with closing(Spool()) as spool:
        claims = Claims(spool, chunking, pairs)
        rowless = _add_files(claims, files, selection.retried if selection else ())
        if not selection:
            known.rows()  # reading all parts at once is quicker than one by one
        assigner = IdAssigner(claims, known, is_partial=bool(selection) and len(sources) == 1)
        if have_rivals(unchanged, assigner):
            rowless |= _add_files(claims, _read(unchanged, reading))
            unchanged = {}
        assigner.assign()
        corpus = Corpus(spool, selection, sources, problems=claims.problems())
        corpus.tables = [*unchanged, *claims.tables]
        corpus.unchanged = {id: table.source for table, ids in unchanged.items() for id in ids}
        _add_documents(corpus, claims.all, pairs)
        _add_pairs_left(corpus, claims.all, pairs)
        if selection:
            selection.include(corpus.documents)
        stored = known.rows() if corpus.problems or rowless else ()
        unread = (row for row in stored if corpus.has_missed(row))
        corpus.failures = count_failures(corpus.problems, rowless, unread)
        del claims, assigner, unchanged  # the bake goes on inside this block, and needs the memory
        yield corpus


def _read(
    files: Iterable[SourceFile | Problem], reading: Reading, but: Container[object] = ()
) -> Iterator[Found]:
    for file in (file for file in files if file not in but):
        yield file if isinstance(file, Problem) else (file, read_file(file, reading))


def _add_files(
    claims: Claims, files: Iterator[Found], retried: Container[str] = ()
) -> dict[str, str]:
    """Returns the tables that gave no rows, each with a message that says so."""
    rowless = {}
    for each in files:
        if isinstance(each, Problem):
            claims.add_damage(each)
            continue
        file, before = each[0], len(claims.all)
        claims.add_file(*each)
        has_rows = file.table or is_table(file.name)
        if has_rows and len(claims.all) == before and file.name not in claims.damaged:
            rowless[file.name] = f"{file.uri}: it has no rows of documents"
            if file.name in retried:  # nobody has asked for its rows to go
                claims.add_damage(Problem(file.name, rowless[file.name]), file)
    return rowless


def _add_documents(corpus: Corpus, claims: list[Claim], pairs: Pairs) -> None:
    """Adds the usable documents, and takes their pairs out of `pairs`."""
    failed = {problem.document for problem in corpus.problems}
    for claim in claims:
        if claim.id in failed or not (hash := claim.hash_as(claim.id)):
            continue
        if own := pairs.pop(claim.id, None):
            corpus.spool.add((pair.passage(n) for n, pair in enumerate(own)), claim.number)
        corpus.spool.numbers[claim.id] = claim.number
        source = sys.intern(claim.file.source)
        corpus.documents[claim.id] = Version(hash, claim.file.name, claim.metadata, source)


def _add_pairs_left(corpus: Corpus, claims: list[Claim], pairs: Pairs) -> None:
    """Adds a pair that names no document as one, and reports one whose document wasn't read."""
    qualified = {c.plain: c.id for c in claims if c.plain in pairs and c.id != c.plain}
    for pair in chain.from_iterable(pairs.values()):
        if pair.document is None:
            corpus.spool.numbers[pair.id] = corpus.spool.add([pair.passage(0)])
            corpus.documents[pair.id] = Version(digest(pair.question, pair.answer), ORIGIN, ())
        else:
            message = f"{pair.place}: not baked, since no document {pair.document!r} was read"
            if id := qualified.get(pair.document):
                message += f"; name it by its qualified id, such as {id!r}"
            corpus.problems.append(Problem(ORIGIN, message, pair.id))
