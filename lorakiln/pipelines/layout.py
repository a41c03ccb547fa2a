"""Which documents the next snapshot has, and where in its parts each passage lies."""

import logging
import zlib
from dataclasses import dataclass

from lorakiln.corpus.scan import Corpus, Version
from lorakiln.pipelines.baseline import Baseline
from lorakiln.schemas.keys import Keys
from lorakiln.schemas.records import ManifestRow, titled
from lorakiln.schemas.results import DocumentCounts
from lorakiln.schemas.snapshot import tombstone_id, vector_id

log = logging.getLogger(__name__)

PART_PASSAGES = 4096


@dataclass(frozen=True)
class Layout:
    counts: DocumentCounts
    versions: dict[str, Version]
    parts: list[list[ManifestRow]]
    """The next manifests, with every row still unbaked."""
    carried: set[str]
    """The documents that weren't read, or couldn't be, and stay as the store has them."""
    characters: dict[str, int]
    """By text key, for the passages that were read."""


def lay_out(baseline: Baseline, corpus: Corpus, keys: Keys) -> Layout:
    old, read = baseline.documents, _without_erased(baseline, corpus)
    carried = {
        document: Version(row.document_hash, row.origin)
        for document, (row, *_) in old.items()
        if document not in corpus.documents
        and not corpus.has_lost(document, row.origin)
        and baseline.part(row).passages.uri in baseline.files
    }
    text_keys = {document: [row.text_key for row in old[document]] for document in carried}
    characters = {}
    for passage in corpus.spool.passages(read):
        text_keys.setdefault(passage.document, []).append(key := passage.key)
        characters[key] = len(titled(passage.title, passage.text))

    added = len(read.keys() - old.keys())
    changed = sum(d in old and old[d][0].document_hash != v.hash for d, v in read.items())
    unread = sum(corpus.was_skipped(d, version.origin) for d, version in carried.items())
    counts = DocumentCounts(
        added=added,
        changed=changed,
        removed=len(old.keys() - text_keys.keys()),
        unchanged=len(read) - added - changed + unread,
        failed=corpus.failures,
    )
    versions = read | carried
    parts = _partition(versions, text_keys, keys, at_least=len(baseline.parts))
    return Layout(counts, versions, parts, set(carried), characters)


def _without_erased(baseline: Baseline, corpus: Corpus) -> dict[str, Version]:
    tombstones = baseline.snapshot.tombstones if baseline.snapshot else []
    ids = {tombstone.id for tombstone in tombstones}
    hashes = {version for tombstone in tombstones for version in tombstone.versions}
    read = dict(corpus.documents)
    for document, version in corpus.documents.items() if tombstones else ():
        if version.hash in hashes or tombstone_id(document) in ids:
            log.warning("skipped %s: it was erased, under this id or another", document)
            del read[document]
    return read


def _partition(
    versions: dict[str, Version], text_keys: dict[str, list[str]], keys: Keys, at_least: int
) -> list[list[ManifestRow]]:
    """A document's part follows from its id, so a small change rewrites few parts."""
    count, passages = max(1, at_least), sum(map(len, text_keys.values()))
    while count * PART_PASSAGES < passages:
        count *= 2
    parts: list[list[ManifestRow]] = [[] for _ in range(count)]
    for document in sorted(versions):
        number = zlib.crc32(document.encode()) % count
        for position, key in enumerate(text_keys[document]):
            row = ManifestRow(
                document=document,
                document_hash=versions[document].hash,
                origin=versions[document].origin,
                position=position,
                vector_id=vector_id(number, len(parts[number])),
                text_key=key,
                augmentation_key=keys.augmentation(key),
                adapter_key=keys.adapter(key),
                state="unbaked",
                adapter=None,
                error=None,
            )
            parts[number].append(row)
    return parts
