"""A snapshot's passages and adapters, read a part at a time."""

from collections.abc import Iterator
from functools import lru_cache

from lorakiln.schemas.records import ManifestRow, Passage
from lorakiln.schemas.snapshot import Snapshot, part_and_row
from lorakiln.store.store import Store

_CACHED_PARTS = 16


class Catalog:
    def __init__(self, store: Store, snapshot: Snapshot) -> None:
        self._store = store
        self._parts = snapshot.parts
        self._manifest = lru_cache(_CACHED_PARTS)(store.parts.manifest)
        self._passages = lru_cache(_CACHED_PARTS)(store.parts.passages)

    def entry(self, vector_id: int) -> tuple[Passage, ManifestRow]:
        number, row = part_and_row(vector_id)
        part = self._parts[number]
        return self._passages(part.passages)[row], self._manifest(part.manifest)[row]

    def rows(self) -> Iterator[ManifestRow]:
        return (row for part in self._parts for row in self._manifest(part.manifest))
