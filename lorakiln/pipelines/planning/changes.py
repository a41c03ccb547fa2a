"""Compares the documents that were read with the stored ones, part by part."""

from collections.abc import Iterator, Mapping
from itertools import chain

from lorakiln.corpus.scan import Corpus
from lorakiln.corpus.scratch import DiskDict, StreamedMapping
from lorakiln.corpus.spool import Version
from lorakiln.pipelines.baseline import Baseline
from lorakiln.pipelines.rows import by_document
from lorakiln.progress import part_by_part
from lorakiln.schemas.config import Config
from lorakiln.schemas.records import ManifestRow


class NextVersions(StreamedMapping[Version]):
    """Has the next snapshot's documents, apart from those of the parts that weren't opened."""

    def __init__(self, read: DiskDict[Version], erased: set[str]) -> None:
        self._read, self._erased = read, erased
        self.carried = DiskDict[Version](tuple, Version._make)
        """Has the documents that weren't read, or couldn't be, and stay as they are stored."""

    def __len__(self) -> int:
        return len(self._read) - len(self._erased) + len(self.carried)

    def __getitem__(self, document: str) -> Version:
        if document in self._erased:
            raise KeyError(document)
        return self._read.get(document) or self.carried[document]

    def stream(self) -> Iterator[tuple[str, Version]]:
        read = (item for item in self._read.items() if item[0] not in self._erased)
        return chain(read, self.carried.items())

    def part(self, number: int, parts: int) -> dict[str, Version]:
        found = self._read.part(number, parts) | self.carried.part(number, parts)
        return {id: version for id, version in found.items() if id not in self._erased}


class TextKeys(StreamedMapping[tuple[str, ...]]):
    """Maps the same documents to their passages' text keys."""

    def __init__(self, versions: Mapping[str, Version]) -> None:
        self._versions = versions

    def __len__(self) -> int:
        return len(self._versions)

    def __getitem__(self, document: str) -> tuple[str, ...]:
        return self._versions[document].text_keys

    def stream(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        return ((id, version.text_keys) for id, version in self._versions.items())


class Changes:
    def __init__(
        self, baseline: Baseline, corpus: Corpus, erased: set[str], config: Config
    ) -> None:
        self._baseline, self._corpus, self._erased = baseline, corpus, erased
        last = baseline.snapshot.recipe if baseline.snapshot else config
        self._reads_alike = (last.chunking, last.source) == (config.chunking, config.source)
        self.versions = NextVersions(corpus.documents, erased)
        self.removed = DiskDict[str]()
        """Maps the stored documents that go to their hashes."""
        self.displaced: list[str] = []
        """Lists the stored documents whose ids now belong to another text from another file."""
        self.reread = self.changed = self.skipped = 0
        """Count the stored documents that were read, that differ, and that weren't sought."""
        opened = part_by_part("planning the changes", sorted(baseline.opened))
        self.same_parts = set(filter(self._compare, opened))
        """Has the opened parts whose documents are all as they are stored."""

    def is_recut(self, version: Version, rows: list[ManifestRow]) -> bool:
        """Says whether a stored document's text, under the same settings, gives other passages."""
        is_same = self._reads_alike and version.hash == rows[0].document_hash
        return is_same and version.text_keys != _text_keys(rows)

    def unread(self) -> Iterator[str]:
        """Yields the stored documents of the opened parts that the scan hasn't read."""
        return chain(self.versions.carried, (id for id in self.removed if id not in self._erased))

    def _compare(self, number: int) -> bool:
        """Sorts a part's stored documents by what becomes of them. Says whether all stay alike."""
        baseline, corpus = self._baseline, self._corpus
        old = dict(by_document(baseline.documents.part(number)))
        read = corpus.documents.part(number, len(baseline.parts))
        is_sound = baseline.parts[number].passages.uri in baseline.files
        is_same, carried, removed = read.keys() - self._erased <= old.keys(), {}, {}
        for id, rows in old.items():
            first, version = rows[0], read.get(id)
            if version and version.origin != first.origin and version.hash != first.document_hash:
                self.displaced.append(id)
            if version and id not in self._erased:
                is_changed = version.differs_from(first) or self.is_recut(version, rows)
                is_moved = version.origin != first.origin
                self.reread, self.changed = self.reread + 1, self.changed + is_changed
                is_same = is_same and not (is_changed or is_moved)
            elif not version and is_sound and not corpus.has_lost(id, first.origin):
                keys = _text_keys(rows)
                carried[id] = Version(first.document_hash, first.origin, first.metadata, keys)
                self.skipped += corpus.was_skipped(id, first.origin)
            else:
                removed[id] = first.document_hash
        self.versions.carried.update(carried.items())
        self.removed.update(removed.items())
        return is_same and not removed


def _text_keys(rows: list[ManifestRow]) -> tuple[str, ...]:
    return tuple(row.text_key for row in rows)
