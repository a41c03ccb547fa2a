"""Looks up in the store which versions of their documents the answers drew on, or were erased."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache

from lorakiln.question_log.rows import LoggedPassage, Row
from lorakiln.schemas.errors import LorakilnError
from lorakiln.schemas.records import File
from lorakiln.schemas.snapshot import Snapshot, Tombstone, erased_hashes, part_number
from lorakiln.store.erasure import Erasure
from lorakiln.store.store import Store

log = logging.getLogger(__name__)

CACHED_MANIFESTS = 256


class VersionFinder:
    """Goes by what it last knew while the store is out of reach, as the server does."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._latest: Snapshot | None = None
        self._erasure = Erasure()
        self._versions = lru_cache(CACHED_MANIFESTS)(self._read_versions)
        self._corrections = lru_cache(2)(store.corrections.read)

    def erasure(self, told: Sequence[Tombstone]) -> Erasure:
        """Returns what the store has erased by now, with the tombstones that the server told of."""
        store = self._store
        try:
            if told or not (self._latest and store.snapshots.is_latest(self._latest)):
                latest = store.current(past_damage=True)
                self._latest, self._erasure = latest, Erasure.of(store, latest, told)
        except LorakilnError as error:
            log.debug("the question log goes by the tombstones that it knows: %s", error)
            self._erasure = Erasure(self._erasure.hashes | erased_hashes(told))
        return self._erasure

    def trace(self, rows: Iterable[Row], erasure: Erasure) -> set[str]:
        """Fills in the passages' versions, and returns the ids of the rows that were erased."""
        snapshots, erased = cache(self._snapshot), set()
        for row in rows:
            for each in row.passages:
                is_there = True
                with suppress(LorakilnError):
                    if not each.version and (snapshot := snapshots(row.snapshot)):
                        is_there = self._fill_in(each, snapshot)
                # Only an erase takes a document out of a snapshot that had it, under whatever id.
                is_gone = not is_there and bool(erasure.hashes)
                documents = filter(None, (each.document, each.corrects))
                if is_gone or any(erasure.covers(id, each.version) for id in documents):
                    erased.add(row.id)
        return erased

    def _snapshot(self, number: int) -> Snapshot | None:
        latest = self._latest
        if latest and latest.oldest <= number < latest.number:
            with suppress(LorakilnError):
                return self._store.snapshots.earlier(latest, number)
        return latest if latest and number <= latest.number else None

    def _fill_in(self, passage: LoggedPassage, snapshot: Snapshot) -> bool:
        for each in self._corrections(snapshot.corrections):
            if each.id == passage.document:
                passage.corrects, passage.version = each.document, each.document_hash
                return True
        part = snapshot.parts[part_number(passage.document, len(snapshot.parts))]
        passage.version = self._versions(part.manifest).get(passage.document)
        return passage.version is not None

    def _read_versions(self, manifest: File) -> dict[str, str]:
        columns = self._store.files.read_table(manifest).select(["document", "document_hash"])
        return dict(zip(*columns.to_pydict().values(), strict=True))
