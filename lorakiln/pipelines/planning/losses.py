"""Counts what a bake would remove: from the store, from each source and from each table."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, islice

from lorakiln.corpus.formats import is_table
from lorakiln.corpus.ids import ALIKE, likeness, words_of
from lorakiln.corpus.scan import Corpus
from lorakiln.corpus.sources import SourceLocation
from lorakiln.pipelines.planning.baseline import Baseline
from lorakiln.pipelines.planning.plan import Layout
from lorakiln.pipelines.planning.provenance import Provenance
from lorakiln.schemas.records import ManifestRow

Group = tuple[SourceLocation, str]
"""Is a source and one of its tables, or the source as a whole if the name is empty."""

_CANDIDATES = 20


@dataclass(frozen=True)
class Loss:
    of: str
    removed: int
    before: int
    is_inferred: bool = False
    """The store doesn't record which source some of these documents came from."""


class Losses:
    def __init__(
        self, baseline: Baseline, corpus: Corpus, layout: Layout, provenance: Provenance
    ) -> None:
        self._baseline, self._corpus, self._layout = baseline, corpus, layout
        self._provenance = provenance
        self._stored = {id: rows[0] for id, rows in baseline.documents.items()}

    def over_half(self) -> list[Loss]:
        """Returns each loss of over half. Renamed, moved and edited documents are no loss."""
        removed = self._not_renamed()
        if any(self._losses(removed, self._stored.values())):
            removed = list(self._not_edited(removed))
            # The parts that this bake leaves alone are read only if they can change the verdict.
            if any(self._losses(removed, self._stored.values())):
                return list(self._losses(removed, self._baseline.first_rows()))
        return []

    def _losses(self, removed: list[ManifestRow], stored: Iterable[ManifestRow]) -> Iterator[Loss]:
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
            if id not in now and id not in self._corpus.documents:  # or else it was erased
                arrivals[row.document_hash] -= 1
                removed += [row] * (arrivals[row.document_hash] < 0)
        return removed

    def _not_edited(self, removed: list[ManifestRow]) -> Iterator[ManifestRow]:
        """Yields all but the rows without ids for which their table has a similar new row."""
        yield from (row for row in removed if not _has_no_id(row.document))
        new = defaultdict(list)
        hashes = {row.document_hash for row in self._stored.values()}
        for id, version in self._corpus.documents.items():
            if _has_no_id(id) and version.hash not in hashes:
                new[version.origin].append(id)
        rows = sorted((r for r in removed if _has_no_id(r.document)), key=lambda r: r.origin)
        for table, old in ((table, [*old]) for table, old in groupby(rows, lambda r: r.origin)):
            successors = _Successors(words_of(self._corpus.spool.passages([d])) for d in new[table])
            passages = self._baseline.passages(old if new[table] else [])
            yield from (r for r in old if not successors.take(words_of(passages[r.document])))


class _Successors:
    """Finds a similar new row by an old row's rarest words, and gives each out once."""

    def __init__(self, rows: Iterable[set[str]]) -> None:
        self._words = list(rows)
        self._having: dict[str, set[int]] = defaultdict(set)
        for number, words in enumerate(self._words):
            for word in words:
                self._having[word].add(number)

    def take(self, words: set[str]) -> bool:
        having = sorted((self._having.get(word, set()) for word in sorted(words)), key=len)
        candidates = islice(chain.from_iterable(having), _CANDIDATES)
        score, best = max(
            ((likeness(words, self._words[n]), n) for n in candidates), default=(0, 0)
        )
        for word in self._words[best] if score >= ALIKE else ():
            self._having[word].discard(best)
        return score >= ALIKE


def _has_no_id(document: str) -> bool:
    """Says whether it is a row whose id was made from its text."""
    table, _, end = document.rpartition("/")
    return is_table(table) and bool(re.fullmatch(r"[0-9a-f]{16}", end))
