"""Recognises what a store's tombstones say was erased."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from lorakiln.schemas.records import ManifestRow, StoredCorrection
from lorakiln.schemas.snapshot import Snapshot, Tombstone, erased_hashes, tombstone_id
from lorakiln.store.store import Store


@dataclass(frozen=True)
class Erasure:
    """Holds the hashes by which tombstones know the erased documents and corrections."""

    hashes: frozenset[str] = frozenset()

    @classmethod
    def of(cls, store: Store, snapshot: Snapshot, more: Iterable[Tombstone] = ()) -> Self:
        hashes = erased_hashes([*snapshot.tombstones, *more])
        # A correction can be made again under its id, while its tombstone stays.
        corrections = store.corrections.read(snapshot.corrections) if hashes else []
        return cls(hashes - {tombstone_id(each.id) for each in corrections})

    def covers(self, document: str, version: str | None) -> bool:
        return version in self.hashes or tombstone_id(document) in self.hashes

    def covers_any_row(self, rows: Iterable[ManifestRow]) -> bool:
        return any(self.covers(row.document, row.document_hash) for row in rows)

    def covers_any_correction(self, corrections: Iterable[StoredCorrection]) -> bool:
        """Says whether one was erased, by its own id or with its document."""
        return any(
            self.covers(id, c.document_hash) for c in corrections for id in (c.id, c.document) if id
        )
