"""Counts what a bake would remove: from the store, from each source and from each table."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice

from lorakiln.corpus.ids import ALIKE, likeness, words_of
from lorakiln.corpus.scan import Corpus
from lorakiln.corpus.sources import SourceLocation
from lorakiln.formats import is_table
from lorakiln.pipelines.planning.baseline import Baseline
from lorakiln.pipelines.planning.plan import Layout
from lorakiln.pipelines.planning.provenance import Provenance
from lorakiln.schemas.records import ManifestRow

Group = tuple[SourceLocation, str]
"""Is a source and one of its tables, or the source as a whole if the name is empty."""
Rows = Collection[ManifestRow]

_CANDIDATES = 20
_NEARLY_SAME = 0.8  # a moved and edited document that has also changed its name


@dataclass(frozen=True)
class Loss:
    of: str
    removed: int
    before: int
    is_inferred: bool = False
    """The store doesn't record which source some of these documents came from."""
    left_out: tuple[str, ...] = ()
    """The command leaves out the source that had these files."""


class Losses:
    def __init__(
        self, baseline: Baseline, corpus: Corpus, layout: Layout, provenance: Provenance
    ) -> None:
        self._baseline, self._corpus, self._layout = baseline, corpus, layout
        self._provenance = provenance
        self._stored = {id: rows[0] for id, rows in baseline.documents.items()}

    def refusable(self) -> list[Loss]:
        """Returns each loss of over half, or of a source. A rename, move or edit is no loss."""
        removed = self._not_renamed()
        if any(self._losses(removed, self._stored.values())):
            removed = self._not_edited(removed)
            # The parts that this bake leaves alone are read only if they can change the verdict.
            if any(self._losses(removed, self._stored.values())):
                return list(self._losses(removed, [*self._baseline.first_rows()]))
        return []

    def _losses(self, removed: list[ManifestRow], stored: Rows) -> Iterator[Loss]:
        lost: dict[Group, list[ManifestRow]] = defaultdict(list)
        for row in removed:
            for group in self._groups(row):
                lost[group].append(row)
        sizes = Counter(group for row in (stored if lost else ()) for group in self._groups(row))
        for group, rows in sorted(lost.items(), key=lambda item: item[0][1]):
            if 2 * len(rows) > sizes[group] and not (sizes[group] == 1 and self._gives_way(group)):
                source, table = group
                name = f"the table {source.path(table)}" if table else f"the source {source.given}"
                is_inferred = not all(map(self._provenance.is_recorded, rows))
                if not (table and source.is_file):
                    yield Loss(name, len(rows), sizes[group], is_inferred)
        before = self._baseline.snapshot.documents if self._baseline.snapshot else 0
        after = len(self._layout.versions) + self._layout.elsewhere.documents
        # A damaged manifest hides which documents go, though not how many are left.
        unseen = before - len(self._stored) - self._layout.elsewhere.documents
        count = max(len(removed), before - after if unseen else 0)
        if 2 * count > before and not (before == 1 and after):
            yield Loss("the store", count, before)
        if rows := self._left_out(removed, stored):
            yield Loss("", len(rows), before, left_out=tuple(sorted({row.origin for row in rows})))

    def _left_out(self, removed: list[ManifestRow], stored: Rows) -> list[ManifestRow]:
        """Returns all that goes with a source, unless it has moved and keeps half of it."""
        provenance = self._provenance
        keys = {
            r.document: provenance.recorded(r.document)
            for r in filter(provenance.is_left_out, removed)
        }
        lost = Counter(keys.values())
        sizes = Counter(provenance.recorded(row.document) for row in (stored if lost else ()))
        gone = {k for k in lost if 2 * lost[k] > sizes[k] or not provenance.may_have_moved(k)}
        return [row for row in removed if keys.get(row.document) in gone]

    def _groups(self, row: ManifestRow) -> Iterator[Group]:
        for source in self._provenance.sources(row):
            yield source, ""
            if is_table(row.origin) and row.document.rpartition(row.origin)[2]:  # not a workbook
                yield source, row.origin

    def _gives_way(self, group: Group) -> bool:
        """Says whether a lone document's going is an everyday edit, or the deletion of its file."""
        source, table = group
        if table and not source.find(table):
            return True
        now = (v for v in self._corpus.documents.values() if v.source == source.name)
        return any(version.origin == table or not table for version in now)

    def _not_renamed(self) -> list[ManifestRow]:
        """Returns the documents that go, but for one for each arrival of the same content."""
        stored, now = self._stored, self._layout.versions
        arrivals = Counter(
            version.hash
            for id, version in now.items()
            if id not in stored or stored[id].document_hash != version.hash
        )
        removed = []
        for id, row in stored.items():
            is_gone = id not in now and id not in self._corpus.documents  # or else it was erased
            if is_gone or self._is_displaced(row):
                arrivals[row.document_hash] -= 1
                removed += [row] * (arrivals[row.document_hash] < 0)
        return removed

    def _is_displaced(self, row: ManifestRow) -> bool:
        """Says whether its source is left out, and a new one has other text under its id."""
        now, provenance = self._corpus.documents.get(row.document), self._provenance
        if not now or now.origin == row.origin or now.hash == row.document_hash:
            return False
        key = provenance.recorded(row.document)
        return provenance.may_have_left(row) and provenance.may_have_moved(key)

    def _not_edited(self, removed: list[ManifestRow]) -> list[ManifestRow]:
        """Returns all but those with a similar new document: in their table, or after a move."""
        hashes = {row.document_hash for row in self._stored.values()}
        origins = {id: row.origin for id, row in self._stored.items()}
        new = {
            id: version.origin
            for id, version in self._corpus.documents.items()
            if version.hash not in hashes and version.origin != origins.get(id)
        }
        removed = self._without_successor(removed, new, _lasting_name, ALIKE)
        moved = [row for row in removed if self._provenance.may_have_left(row)]
        moved = self._without_successor(moved, new, _last_name, ALIKE)
        moved = self._without_successor(moved, new, lambda *_: "", _NEARLY_SAME)
        return moved + [row for row in removed if not self._provenance.may_have_left(row)]

    def _without_successor(
        self, rows: Rows, new: dict[str, str], name: Callable[[str, str], str], least: float
    ) -> list[ManifestRow]:
        """Returns the rows that no new document of the same `name` is like, and uses up those."""
        named = defaultdict(list)
        for id, origin in new.items():
            named[name(id, origin)].append(id)

        @cache
        def successors(name: str) -> _Successors:
            read = self._corpus.spool.passages
            return _Successors({id: words_of(read([id])) for id in named.get(name, ())})

        passages = self._baseline.passages([r for r in rows if name(r.document, r.origin) in named])
        left = []
        for row in rows:
            words = words_of(passages.get(row.document, ()))
            if words and (heir := successors(name(row.document, row.origin)).take(words, least)):
                del new[heir]
            else:
                left.append(row)
        return left


class _Successors:
    """Finds a similar new document by an old one's rarest words, and gives each out once."""

    def __init__(self, words: dict[str, set[str]]) -> None:
        self._words = words
        self._having: dict[str, dict[str, None]] = defaultdict(dict)
        for id, its in words.items():
            for word in its:
                self._having[word][id] = None

    def take(self, words: set[str], least: float) -> str | None:
        having = sorted((self._having.get(word, {}) for word in sorted(words)), key=len)
        candidates = islice(chain.from_iterable(having), _CANDIDATES)
        scores = ((likeness(words, self._words[id]), id) for id in candidates)
        score, best = max(scores, default=(0, ""))
        if score < least:
            return None
        for word in self._words[best]:
            del self._having[word][best]
        return best


def _lasting_name(document: str, origin: str) -> str:
    """Returns what an edit leaves alone: the id, or the table's name if the id is from the text."""
    return origin if _has_no_id(document) else document


def _last_name(document: str, origin: str) -> str:
    return _lasting_name(document, origin).rpartition("/")[2]


def _has_no_id(document: str) -> bool:
    """Says whether it is a row whose id was made from its text."""
    table, _, end = document.rpartition("/")
    return is_table(table) and bool(re.fullmatch(r"[0-9a-f]{16}", end))
