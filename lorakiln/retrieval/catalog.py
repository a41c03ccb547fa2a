"""Reads a snapshot's passages and adapters, a part at a time."""

import difflib
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from lorakiln.schemas.asking import Why
from lorakiln.schemas.errors import InputError, LorakilnError
from lorakiln.schemas.records import File, Hit, ManifestRow, Passage
from lorakiln.schemas.snapshot import Snapshot, part_and_row, part_number
from lorakiln.store.artefacts import augmentation_name
from lorakiln.store.cache import Cache
from lorakiln.store.store import Store
from lorakiln.text.english import stems

TABLE_BYTES = 128 << 20
_ROW_BYTES = 1000
"""About what Python spends on a manifest's row, or on a passage beside its text."""
_STEM_BYTES = 100


def table_cache(store: Store, timeout: float = math.inf) -> Cache[Any]:
    """Makes a cache of parts' tables and pairs' stems, which snapshots' catalogs may share."""

    def read(file: File) -> tuple[Any, int]:
        if file.uri.startswith("manifests/"):
            return (rows := store.parts.manifest(file)), _ROW_BYTES * len(rows)
        if file.uri.startswith("augmentations/"):
            pairs = store.augmentations.read(PurePath(file.uri).stem).pairs
            known = stems(" ".join(f"{pair.question} {pair.answer}" for pair in pairs))
            return known, _STEM_BYTES * len(known)
        passages = store.parts.passages(file)
        return passages, sum(_ROW_BYTES + len(passage.text) for passage in passages)

    return Cache(read, TABLE_BYTES, timeout)


class Catalog:
    def __init__(self, store: Store, snapshot: Snapshot, tables: Cache[Any] | None = None) -> None:
        self._store = store
        self._parts = snapshot.parts
        self._reading = snapshot.recipe.source
        self._tables = tables or table_cache(store)

    def hit(self, vector_id: int) -> Hit:
        return self.hits([(vector_id, 0, 0)])[0]

    def hits(self, scored: Sequence[tuple[int, float, float]]) -> list[Hit]:
        """Looks up vector ids, each given with its score and log odds."""
        parts = [self._parts[part_and_row(id)[0]] for id, _, _ in scored]
        tables = self._tables.fetch(file for p in parts for file in (p.passages, p.manifest))
        hits = []
        for part, (id, score, log_odds) in zip(parts, scored, strict=True):
            passage: Passage = tables[part.passages].result()[part_and_row(id)[1]]
            row: ManifestRow = tables[part.manifest].result()[part_and_row(id)[1]]
            file = row.adapter.file if row.adapter else None
            recall = row.adapter.fit.probe_recall if row.adapter else None
            why = self._why_unbaked(row)
            hits.append(Hit(passage, score, log_odds, file, row.augmentation_key, recall, why))
        return hits

    def vocabulary(self, hit: Hit) -> set[str]:
        """Returns the stems of a baked hit's passage, and of its pairs if those can be read."""
        own = stems(hit.passage.titled)
        with suppress(LorakilnError):
            return own | self._tables(File(augmentation_name(hit.augmentation_key), "", 0))
        return own

    def document(self, id: str) -> list[ManifestRow]:
        if not (rows := self.rows_of(id)):
            nearest = difflib.get_close_matches(id, {row.document for row in self.rows()}, n=1)
            hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
            raise InputError(f"{self._store.uri} has no document {id!r}{hint}")
        return rows

    def rows_of(self, document: str) -> list[ManifestRow]:
        part = self._parts[part_number(document, len(self._parts))]
        return [row for row in self._tables(part.manifest) if row.document == document]

    def rows(self) -> Iterator[ManifestRow]:
        return (row for part in self._parts for row in self._tables(part.manifest))

    def _why_unbaked(self, row: ManifestRow) -> Why:
        if not self._reading.bakes(row.document):
            return "fast-changing"
        return "bake-failed" if row.state == "failed" else "unbaked"
