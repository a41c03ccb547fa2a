"""A snapshot's passages and adapters, read a part at a time."""

import difflib
from collections.abc import Iterator
from functools import lru_cache

from lorakiln.schemas.errors import InputError
from lorakiln.schemas.records import ManifestRow, Passage
from lorakiln.schemas.snapshot import Snapshot, part_and_row
from lorakiln.serving.jobs import Hit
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

    def hit(self, vector_id: int, score: float = 0, log_odds: float = 0) -> Hit:
        passage, row = self.entry(vector_id)
        file = row.adapter.file if row.adapter else None
        return Hit(passage, score, log_odds, file, row.augmentation_key)

    def document(self, id: str) -> list[ManifestRow]:
        rows = [row for row in self.rows() if row.document == id]
        if not rows:
            nearest = difflib.get_close_matches(id, {row.document for row in self.rows()}, n=1)
            hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
            raise InputError(f"{self._store.uri} has no document {id!r}{hint}")
        return rows

    def rows(self) -> Iterator[ManifestRow]:
        return (row for part in self._parts for row in self._manifest(part.manifest))
