"""Refuses a bake that would drop a source, or most of one, of a table or of the store."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from itertools import chain, islice

from lorakiln.corpus.ids import ALIKE, likeness, words_of
from lorakiln.corpus.pairs import ORIGIN
from lorakiln.corpus.scan import Corpus
from lorakiln.corpus.scratch import batches
from lorakiln.pipelines.baseline import Baseline
from lorakiln.pipelines.planning.layout import Layout
from lorakiln.pipelines.planning.provenance import Provenance
from lorakiln.schemas.errors import RefusedError
from lorakiln.schemas.records import ManifestRow
from lorakiln.store.sources import UNKNOWN, short_hash

Group = tuple[str, str]
"""Is a source's key and one of its tables, or the source as a whole if the name is empty."""
Rows = Collection[ManifestRow]

_NAMED = 5
_CANDIDATES = 20
_NEARLY_SAME = 0.8  # a moved and edited document that has also changed its name


class Losses:
    def __init__(
        self, baseline: Baseline, corpus: Corpus, layout: Layout, provenance: Provenance
    ) -> None:
        self._baseline, self._corpus, self._layout = baseline, corpus, layout
        self._provenance = provenance
        self._stored = baseline.documents
        self._lone_tables = {(short_hash(t.source), t.name) for t in corpus.tables if t.is_lone}

    def check(self, sources: str) -> None:
        """Raises if too much would go. A rename, move or edit is no loss."""
        if not self._excess(removed := self._not_renamed(), self._stored.first_rows()):
            return
        # The parts that this bake leaves alone are read only if they can change the verdict.
        if not self._excess(removed := self._not_edited(removed), self._stored.first_rows()):
            return
        if excess := self._excess(removed, self._baseline.first_rows()):
            raise RefusedError(
                f"baking {sources} would remove {excess}; check the sources, and if that is "
                "meant, pass --allow-mass-delete"
            )

    def _excess(self, removed: Rows, stored: Iterable[ManifestRow]) -> str | None:
        """Describes each loss of over half, or of a source, if there is any."""
        provenance, halves = self._provenance, []
        lost: dict[Group, list[ManifestRow]] = defaultdict(list)
        for row in removed:
            for group in self._groups(row):
                lost[group].append(row)
        sizes = Counter(group for row in (stored if lost else ()) for group in self._groups(row))
        left_out: list[ManifestRow] = []
        for (key, table), rows in sorted(lost.items(), key=lambda item: item[0][1]):
            source, size = provenance.given.get(key), sizes[key, table]
            is_most = 2 * len(rows) > size
            if not (source or table):  # it may have moved, if it keeps half
                left_out += rows if is_most or not provenance.may_have_moved(key) else []
            elif is_most and not (size == 1 and self._gives_way(key, table)):
                name = (source.path(table) if table else source.given) if source else table
                kind = "table" if table else "source"
                halves.append(f"{len(rows):,} of the {size:,} documents of the {kind} {name}")

        before = self._baseline.snapshot.documents if self._baseline.snapshot else 0
        unopened = sum(part.sums.documents for part in self._layout.unopened.values())
        after = len(self._layout.versions) + unopened
        # A damaged manifest hides which documents go, though not how many are left.
        unseen = before - len(self._stored) - unopened
        count = max(len(removed), before - after if unseen else 0)
        if 2 * count > before and not (before == 1 and after):
            halves.append(f"{count:,} of the {before:,} documents of the store")
        named = _listed(halves, ", and ", ", and as much of {:,} more")
        if not left_out:
            return named
        named = named or f"{len(left_out):,} of the store's {before:,} documents"
        files = _listed(sorted({row.origin for row in left_out}), ", ", " and {:,} more files")
        if (UNKNOWN, "") in lost:
            return f"{named}; the store has no record of the source that had {files}"
        return f"{named}; it leaves out a source that had {files}"

    def _groups(self, row: ManifestRow) -> Iterator[Group]:
        if row.origin == ORIGIN:
            return
        yield (key := self._provenance.recorded(row.document)), ""
        source = self._provenance.given.get(key)
        is_folder = not source.is_file if source else self._provenance.may_have_moved(key)
        is_whole_file = _ends_in(row.document, row.origin)
        if is_folder and not is_whole_file and (key, row.origin) not in self._lone_tables:
            yield key, row.origin

    def _gives_way(self, key: str, table: str) -> bool:
        """Says whether a lone document's going is an everyday edit, or the deletion of its file."""
        given = self._provenance.given
        sources = {each.name: each for each in ([given[key]] if key in given else given.values())}
        if table and not any(source.find(table) for source in sources.values()):
            return True
        now = (v for v in self._corpus.documents.values() if v.source in sources)
        return any(version.origin == table or not table for version in now)

    def _not_renamed(self) -> list[ManifestRow]:
        """Returns the documents that go, but for one for each arrival of the same content."""
        stored, changes, removed = self._stored, self._layout.changes, []
        gone = (id for id in changes.removed if id not in self._corpus.documents)  # not erased
        displaced = filter(self._is_displaced, (stored[id][0] for id in changes.displaced))
        arrivals = self._arrivals() if changes.removed or changes.displaced else Counter()
        for row in chain((stored[id][0] for id in gone), displaced):
            if not self._provenance.is_in_table(row):
                arrivals[row.document_hash] -= 1
                if arrivals[row.document_hash] < 0:
                    removed.append(row)
        return removed

    def _arrivals(self) -> Counter[str]:
        """Counts by hash the documents that have a stored text under another id."""
        layout, arrivals = self._layout, Counter[str]()
        for number in layout.parts:
            old = self._stored.part(number % len(self._baseline.parts))
            kept = {(row.document, row.document_hash) for row in old}
            now = layout.versions.part(number, layout.part_count).items()
            hashes = [version.hash for id, version in now if (id, version.hash) not in kept]
            arrivals.update(
                filter(self._stored.among("document_hash", hashes).__contains__, hashes)
            )
        return arrivals

    def _is_displaced(self, row: ManifestRow) -> bool:
        """Says whether its source is left out, and a new one has other text under its id."""
        provenance, key = self._provenance, self._provenance.recorded(row.document)
        return provenance.may_have_left(row) and provenance.may_have_moved(key)

    def _not_edited(self, removed: list[ManifestRow]) -> list[ManifestRow]:
        """Returns all but those with a similar new document: in their table, or after a move."""
        new: dict[str, str] = {}
        for batch in batches(self._corpus.documents.items()):
            hashes = self._stored.among("document_hash", (version.hash for _, version in batch))
            others = {id: version.origin for id, version in batch if version.hash not in hashes}
            stored = {(r.document, r.origin) for r in self._stored.having("document", others)}
            new |= {id: origin for id, origin in others.items() if (id, origin) not in stored}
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

        wanted = (row.document for row in rows if name(row.document, row.origin) in named)
        passages = self._baseline.passages(wanted)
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


def _listed(items: list[str], separator: str, more: str) -> str:
    rest = more.format(len(items) - _NAMED) if len(items) > _NAMED else ""
    return separator.join(items[:_NAMED]) + rest


def _lasting_name(document: str, origin: str) -> str:
    """Returns what an edit leaves alone: the id, or the table's name if the id is from the text."""
    return origin if _has_no_id(document, origin) else document


def _last_name(document: str, origin: str) -> str:
    return _lasting_name(document, origin).rpartition("/")[2]


def _has_no_id(document: str, origin: str) -> bool:
    """Says whether it is a row whose id was made from its text."""
    table, _, end = document.rpartition("/")
    return _ends_in(table, origin) and bool(re.fullmatch(r"[0-9a-f]{16}", end))


def _ends_in(id: str, origin: str) -> bool:
    """Says whether the id is the file's name, plain or qualified."""
    return id in (origin, f"@{origin}") or id.endswith(f"/{origin}")
