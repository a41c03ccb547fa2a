"""Follows a document through its renames and edits, back in time and forward.

No store records a rename, so it is inferred. Two texts that were ever in the store together are two
documents. Any doubt leaves a text where it is, and `remains.py` names it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cache

from lorakiln.corpus.shingles import NEAR, RELATED, Shingles
from lorakiln.maintenance.versions import StoredVersion, Versions
from lorakiln.schemas.records import StoredCorrection
from lorakiln.schemas.snapshot import Sketch, tombstone_id
from lorakiln.text.english import content_words

QUOTED_WORDS, SENTENCE_WORDS = 4, 8
"""A quotation is 4 words in a row in a question or an answer, and 8 in a document."""
RARE = 10  # documents


class Lineage:
    """Holds the versions that are surely one document's own, and the others that are near."""

    def __init__(self, versions: Versions, document: str, left: Collection[str]) -> None:
        """Follows the document. `left` has the hashed ids of those that the user calls others."""
        self.versions, self._left = versions, left
        self._by_id: dict[str, list[StoredVersion]] = defaultdict(list)
        for version in versions:
            self._by_id[version.document].append(version)
        self.documents = {document}
        """Has the ids that only this document had. It may have shared others, in turn."""
        self.own = set(self._by_id.get(document, ()))
        self.texts: dict[StoredVersion, Shingles] = {}
        self.near: dict[StoredVersion, Shingles] = {}
        """Has the other versions that have something in common with one of its own."""
        self.passages: dict[str, str] = {}
        """Has its passages by their keys."""
        self.others: dict[str, set[StoredVersion]] = {}
        """Has all other versions by their passages' keys."""
        self.unique: set[str | tuple[str, ...]] = set()
        """Has its names, numbers and runs of words that no other document has."""
        self.subject = cache(self._subject)
        self._survey()
        while self._follow():
            self._survey()

    def is_beside(self, version: StoredVersion) -> bool:
        """Says whether the store ever held it together with a version of this document."""
        return any(version.snapshots & v.snapshots or version.tables & v.tables for v in self.own)

    def is_live(self, document: str) -> bool:
        return any(self.versions.latest in v.snapshots for v in self._by_id.get(document, ()))

    def has(self, document: str) -> bool:
        return document in self._by_id

    def is_quoted(self, text: str) -> bool:
        """Says whether the text has a name, a number or a run of words that is this document's."""
        said = Shingles(text)
        return not self.unique.isdisjoint([*said.words, *said.runs(QUOTED_WORDS)])

    def relatives(self, own: StoredVersion) -> list[StoredVersion]:
        """Returns the texts of a version's form that were in the store with this document."""
        related = (v for v, text in self.near.items() if self.texts[own].likeness(text) >= RELATED)
        return list(filter(self.is_beside, related))

    def hashes(self) -> set[str]:
        """Returns what its tombstone knows it by, without what another document has too."""
        hashes = {hash for version in self.own for hash in (version.key, *version.hashes)}
        hashes |= {text.hash for text in self.texts.values()}
        hashes -= {hash for v in self.versions if v not in self.own for hash in (v.key, *v.hashes)}
        hashes -= {text.hash for text in self.near.values()}
        return hashes | {tombstone_id(id) for id in self.documents if self.is_live(id)}

    def sketches(self) -> list[Sketch]:
        subjects = ((text, self.subject(own)) for own, text in self.texts.items())
        return [text.sketch(subject) for text, subject in subjects if subject is not None]

    def corrections(
        self, every: Collection[StoredCorrection], erased: Collection[str]
    ) -> set[StoredCorrection]:
        """Returns its own, under whatever id. `erased` has the versions of an earlier erase."""
        hashes = {*erased, *(hash for version in self.own for hash in version.hashes)}

        def belongs(correction: StoredCorrection) -> bool:
            named = self._by_id.get(correction.document or "", ())
            is_anothers = any(correction.document_hash in v.hashes for v in {*named} - self.own)
            is_named = not self.documents.isdisjoint((correction.id, correction.document))
            return is_named or (correction.document_hash in hashes and not is_anothers)

        found = {(each.id, each.created) for each in every if belongs(each)}
        return {each for each in every if (each.id, each.created) in found}

    def _survey(self) -> None:
        """Reads its own texts, and then every other for what it has in common with them."""
        for table in {min(version.tables) for version in self.own if version.tables}:
            for version, passages in self.versions.in_table(table):
                if version in self.own:
                    self.texts[version] = Shingles.of(passages)
                    self.passages |= {p.key: p.titled for p in passages}
        whole = list(map(Shingles, self.passages.values()))
        rare = {word for text in whole for word in text.names | text.numbers if len(word) > 2}
        runs = {run for text in whole for run in text.runs(QUOTED_WORDS)}
        self.unique = {*rare, *(run for run in runs if len(content_words(" ".join(run))) > 1)}
        pairs = {pair for text in whole for pair in text.pairs}
        least = RELATED * min((len(text.pairs) for text in self.texts.values()), default=0)
        self.near, self.others, mentions = {}, defaultdict(set), Counter[str]()
        for version, passages in self.versions.texts():
            if version in self.own:
                continue
            for passage in passages:
                self.others[passage.key].add(version)
            if not self.texts:
                continue
            text = Shingles("\n\n".join(each.titled for each in passages))
            named, quoted = rare.intersection(text.words), runs & text.runs(QUOTED_WORDS)
            self.unique -= named | quoted
            mentions.update(named)
            if (
                len(pairs & text.pairs) >= min(least, len(text.pairs) / 2)
                or len(quoted) > SENTENCE_WORDS - QUOTED_WORDS
                or any(mentions[word] <= RARE for word in named)
            ):
                self.near[version] = Shingles.of(passages)
        self.subject.cache_clear()

    def _subject(self, own: StoredVersion) -> str | None:
        """Returns the term that tells a version from its relatives."""
        return self.texts[own].subject([self.near[version] for version in self.relatives(own)])

    def _follow(self) -> bool:
        """Takes in all that is surely this document, the likeliest first. Says if there was any."""
        before, sources = len(self.own), list(self.texts)
        while sources:
            own = sources.pop()
            scores = {v: self.texts[own].likeness(text) for v, text in self.near.items()}
            alike = [v for v, score in scores.items() if score >= NEAR and self._may_be(own, v)]
            rivals = Counter(number for version in alike for number in version.snapshots)
            for version in sorted(alike, key=lambda v: -scores[v]):
                is_alone = all(rivals[number] == 1 for number in version.snapshots)
                if version in self.near and self._is_same(own, version, is_alone):
                    sources += self._take(own, version)
        return len(self.own) > before

    def _may_be(self, own: StoredVersion, version: StoredVersion) -> bool:
        if tombstone_id(version.document) in self._left or self.is_beside(version):
            return False
        if version.snapshots and not own.snapshots:  # a bake that didn't finish may have copied it
            return False
        subject, theirs = self.subject(own), self.near[version]
        return subject == "" or subject in theirs.terms or theirs.hash == self.texts[own].hash

    def _is_same(self, own: StoredVersion, version: StoredVersion, is_alone: bool) -> bool:
        """Says whether it is this document. A later version may be in use, so needs more proof."""
        ours, theirs = self.texts[own], self.near[version]
        if (change := ours.replaced(theirs)) == "name" or self.is_beside(version):
            return False
        if version.snapshots and not self._is_later(own, version):
            return True
        keeps_name = not ours.names.isdisjoint((self.subject(own) or "").split())
        is_edit = change == "word" and (keeps_name or not ours.is_short)
        return is_alone and (not change or (is_edit and are_adjacent(own, version)))

    def _is_later(self, own: StoredVersion, version: StoredVersion) -> bool:
        is_newer = min(version.snapshots, default=0) > min(own.snapshots, default=0)
        return is_newer or self.versions.latest in version.snapshots

    def _take(self, own: StoredVersion, version: StoredVersion) -> list[StoredVersion]:
        """Takes all versions of its id, unless another document had that id before or after."""
        id, taken = version.document, self._by_id[version.document]
        is_reused = self.is_live(id) and not self._is_later(own, version)
        if is_reused or any(self.is_beside(v) for v in taken if v not in self.own):
            taken = [v for v in taken if v == version or v.hashes & version.hashes]
        else:
            self.documents.add(id)
        self.own.update(taken)
        texts = {v: self.near.pop(v) for v in taken if v in self.near}
        self.texts |= texts
        return list(texts)


def are_adjacent(one: StoredVersion, other: StoredVersion) -> bool:
    """Says whether one took the other's place from one snapshot to the next, or was about to."""
    next_to = {number + step for number in one.snapshots for step in (-1, 1)}
    return bool(next_to & other.snapshots) or not (one.snapshots and other.snapshots)
