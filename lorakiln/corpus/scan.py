"""Reads a corpus, or the changed part of it, into documents, passages and problems."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from lorakiln.corpus.claims import Claims
from lorakiln.corpus.cuts import Pairs, measured
from lorakiln.corpus.failures import Failures, count_failures
from lorakiln.corpus.ids import IdAssigner
from lorakiln.corpus.known import Known
from lorakiln.corpus.pairs import ORIGIN, read_pairs
from lorakiln.corpus.pieces import ReadingRecipe
from lorakiln.corpus.scratch import DiskDict
from lorakiln.corpus.selection import Selection
from lorakiln.corpus.sharding import CorpusReader, Found, Items, Workers
from lorakiln.corpus.source_file import SourceFile
from lorakiln.corpus.sources import SourceLocation, list_files, names_above
from lorakiln.corpus.spool import Spool, Version, packed
from lorakiln.corpus.unchanged import have_rivals, unchanged_tables
from lorakiln.formats import is_table
from lorakiln.objects.locate import Location
from lorakiln.progress import doing
from lorakiln.schemas.config import Chunking, Reading
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import ManifestRow, Problem
from lorakiln.schemas.trust import require_named_or_near

_SAY_EVERY = 1000  # rows


@dataclass
class Corpus:
    spool: Spool
    selection: Selection | None
    sources: Sequence[SourceLocation]
    problems: list[Problem] = field(default_factory=list)
    failures: Failures = field(default_factory=Failures)
    held_back: list[str] = field(default_factory=list)
    """Names the documents that were skipped as near copies of erased ones."""
    tables: list[SourceFile] = field(default_factory=list)
    """Lists the Delta and Iceberg tables that the scan met."""
    unchanged: dict[str, str] = field(default_factory=dict)
    """Has by name the source of each table that wasn't read, as the store has its version."""
    unread: int = 0
    """Counts the documents of those tables."""
    by_source: Counter[str] = field(default_factory=Counter)
    """Counts each source's documents, with those of its unchanged tables. Own pairs have none."""

    @property
    def documents(self) -> DiskDict[Version]:
        return self.spool.documents

    @cached_property
    def failed_ids(self) -> set[str]:
        return {problem.document for problem in self.problems if problem.document is not None}

    @cached_property
    def _damaged(self) -> set[str]:
        return {problem.origin for problem in self.problems if problem.document is None}

    def was_skipped(self, document: str, origin: str) -> bool:
        """Returns whether the scan looked only for other documents."""
        return self._is_unnamed(document, origin) or origin in self.unchanged

    def _is_unnamed(self, document: str, origin: str) -> bool:
        return bool(self.selection and not self.selection.covers(document, origin))

    def whole_tables(self) -> list[SourceFile]:
        """Returns the Delta and Iceberg tables of which this scan knows every row."""
        failed = {problem.origin for problem in self.problems}
        names = {table.name for table in self.tables if not self._is_unnamed("", table.name)}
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
    workers: Workers | None = None,
) -> Iterator[Corpus]:
    """Reads the sources. The result is the same with `workers`, which a large corpus gets."""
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
    unchanged = [] if pairs else unchanged_tables(listed, known)
    with closing(Spool()) as spool:
        claims = Claims(spool, chunking, pairs)
        reader = CorpusReader(
            ReadingRecipe(reading, chunking, pairs),
            workers,
            has_news=lambda: any(claim.is_news(known) for claim in claims.of_last_file()),
        )
        if selection:
            rowless = _add_files(claims, selection.read(reader), selection.retried)
        else:
            known.rows()  # reading all parts at once is quicker than one by one
            rowless = _add_files(claims, reader.read([f for f in listed if f not in unchanged]))
        assigner = IdAssigner(claims, known, is_partial=bool(selection) and len(sources) == 1)
        if have_rivals(unchanged, assigner):
            rowless |= _add_files(claims, reader.read(unchanged))
            unchanged = []
        assigner.assign()
        corpus = Corpus(spool, selection, sources, problems=claims.problems())
        corpus.tables = [*unchanged, *claims.tables]
        corpus.unchanged = {table.name: table.source for table in unchanged}
        corpus.documents.update(_versions(corpus, claims, pairs))
        _add_pairs_left(corpus, claims, pairs)
        origins = (row.origin for row in (known.rows() if unchanged else ()))
        kept = Counter(corpus.unchanged[name] for name in origins if name in corpus.unchanged)
        corpus.by_source, corpus.unread = corpus.by_source + kept, kept.total()
        if selection and selection.documents is not None:
            selection.include(corpus.documents)
        stored = known.rows() if corpus.problems or rowless else ()
        unread = (row for row in stored if corpus.has_missed(row))
        corpus.failures = count_failures(corpus.problems, rowless, unread)
        claims.close()  # the bake goes on inside this block, and needs the room
        yield corpus


def _add_files(
    claims: Claims, files: Iterator[Found], retried: Container[str] = ()
) -> dict[str, str]:
    """Returns the tables that gave no rows, each with a message that says so."""
    rowless, count = {}, 0

    def counted(items: Items) -> Items:
        nonlocal count
        for n, item in enumerate(items):
            if count and n % _SAY_EVERY == 0:
                say(f"reading the sources ({count:,} documents so far)")
            count += 1
            yield item

    with doing("reading the sources") as say:
        for each in files:
            if isinstance(each, Problem):
                claims.add_damage(each)
                continue
            file, has_claims = each[0], claims.add_file(each[0], counted(each[1]))
            has_rows = file.table or is_table(file.name)
            if has_rows and not has_claims and file.name not in claims.damaged:
                rowless[file.name] = f"{file.uri}: it has no rows of documents"
                if file.name in retried:  # nobody has asked for its rows to go
                    claims.add_damage(Problem(file.name, rowless[file.name]), file)
    return rowless


def _versions(corpus: Corpus, claims: Claims, pairs: Pairs) -> Iterator[tuple[str, Version]]:
    """Yields the usable documents, and takes their pairs out of `pairs`."""
    failed = {problem.document for problem in corpus.problems}
    for claim in claims:
        if claim.id in failed or not (hash := claim.hash_as(claim.id)):
            continue
        keys, sizes, number, file = claim.text_keys, claim.sizes, claim.number, claim.file
        if own := pairs.pop(claim.id, None):
            pieces = [*corpus.spool.read(number, claim.id), *(pair.passage(0) for pair in own)]
            (keys, sizes), number = measured(pieces), corpus.spool.add(packed(pieces))
        corpus.by_source[source := file.source] += 1
        yield claim.id, Version(hash, file.name, claim.metadata, keys, sizes, source, number)


def _add_pairs_left(corpus: Corpus, claims: Claims, pairs: Pairs) -> None:
    """Adds a pair that names no document as one, and reports one whose document wasn't read."""
    named = (claim for plain in pairs for claim in claims.having("plain", plain))
    qualified = {claim.plain: claim.id for claim in named if claim.id != claim.plain}
    for pair in chain.from_iterable(pairs.values()):
        if pair.document is None:
            hash, pieces = digest(pair.question, pair.answer), [pair.passage(0)]
            number = corpus.spool.add(packed(pieces))
            corpus.documents[pair.id] = Version(hash, ORIGIN, (), *measured(pieces), "", number)
        else:
            message = f"{pair.place}: not baked, since no document {pair.document!r} was read"
            if id := qualified.get(pair.document):
                message += f"; name it by its qualified id, such as {id!r}"
            corpus.problems.append(Problem(ORIGIN, message, pair.id))
