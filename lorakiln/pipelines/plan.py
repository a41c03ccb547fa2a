"""Works out what a bake must do, as a difference against the last snapshot. It writes nothing."""

import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from lorakiln.corpus.scan import Corpus, Version
from lorakiln.schemas.keys import Keys
from lorakiln.schemas.records import File, ManifestRow, StoredAdapter
from lorakiln.schemas.results import DocumentCounts
from lorakiln.schemas.snapshot import Snapshot, vector_id
from lorakiln.store.store import Store

PART_PASSAGES = 4096
_PROBES_AT_ONCE = 16


@dataclass(frozen=True)
class Plan:
    documents: DocumentCounts
    parts: list[list[ManifestRow]]
    """The next manifests, with every row still unbaked."""
    adapters: dict[str, StoredAdapter]
    """Those that the store has already, by text key, as is everything below."""
    train: dict[str, int]
    """The passages to train, each with a part that has its text."""
    augment: list[str]
    """Those of them that have no augmentation yet."""
    embeddings: dict[str, File]
    """Where a passage's vector can be copied from."""


def make_plan(
    store: Store, previous: Snapshot | None, corpus: Corpus, keys: Keys, max_passages: int | None
) -> Plan:
    """Also adds to the corpus the last good version of each document that couldn't be read."""
    old_parts = previous.parts if previous else []
    old: dict[str, Version] = {}
    adapters: dict[str, StoredAdapter] = {}
    embeddings: dict[str, File] = {}
    readable = dict(corpus.documents)
    failed_ids, damaged = corpus.failed_ids, {p.origin for p in corpus.problems if not p.document}
    for part in old_parts:
        kept = set()
        for row in store.parts.manifest(part.manifest):
            old[row.document] = Version(row.document_hash, row.origin)
            if row.adapter and row.adapter_key == keys.adapter(row.text_key):
                adapters[row.text_key] = row.adapter
            embeddings[row.text_key] = part.embeddings
            # A document missing from a damaged file may be the very row that can't be read.
            if row.document not in readable and (
                row.document in failed_ids or row.origin in damaged
            ):
                kept.add(row.document)
        if kept:
            corpus.spool.add(p for p in store.parts.passages(part.passages) if p.document in kept)
            corpus.documents |= {document: old[document] for document in kept}

    parts = _partition(corpus, keys, at_least=len(old_parts))
    new = {
        r.text_key: n for n, rows in enumerate(parts) for r in rows if r.text_key not in adapters
    }
    adapters |= _found_adapters(store, keys, new)
    train = dict([(key, part) for key, part in new.items() if key not in adapters][:max_passages])
    added = len(readable.keys() - old.keys())
    unchanged = sum(d in old and old[d].hash == version.hash for d, version in readable.items())
    counts = DocumentCounts(
        added=added,
        changed=len(readable) - added - unchanged,
        removed=len(old.keys() - corpus.documents.keys()),
        unchanged=unchanged,
        failed=corpus.failures,
    )
    return Plan(counts, parts, adapters, train, _unaugmented(store, keys, train), embeddings)


def _partition(corpus: Corpus, keys: Keys, at_least: int) -> list[list[ManifestRow]]:
    """A document's part follows from its id, so a small change rewrites few parts."""
    count = max(1, at_least)
    while count * PART_PASSAGES < len(corpus.spool):
        count *= 2
    parts: list[list[ManifestRow]] = [[] for _ in range(count)]
    for passage in corpus.spool.passages(sorted(corpus.documents)):
        number = zlib.crc32(passage.document.encode()) % count
        version, key = corpus.documents[passage.document], passage.key
        row = ManifestRow(
            document=passage.document,
            document_hash=version.hash,
            origin=version.origin,
            position=passage.position,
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


def _found_adapters(store: Store, keys: Keys, new: Iterable[str]) -> dict[str, StoredAdapter]:
    """Adapters that no current manifest names: an interrupted bake's, or an undone edit's."""
    if not new or not any(store.files.names("adapters")):
        return {}
    with ThreadPoolExecutor(_PROBES_AT_ONCE) as pool:
        found = pool.map(store.adapters.find, map(keys.adapter, new))
        return {key: adapter for key, adapter in zip(new, found, strict=True) if adapter}


def _unaugmented(store: Store, keys: Keys, train: Iterable[str]) -> list[str]:
    if not train or not any(store.files.names("augmentations")):
        return list(train)
    with ThreadPoolExecutor(_PROBES_AT_ONCE) as pool:
        present = pool.map(store.augmentations.has, map(keys.augmentation, train))
        return [key for key, there in zip(train, present, strict=True) if not there]
