"""Reads a snapshot's passages and adapters, a part at a time."""

import difflib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from lorakiln.retrieval.scope import Scope
from lorakiln.schemas.asking import Why
from lorakiln.schemas.errors import InputError, LorakilnError
from lorakiln.schemas.records import File, Hit, ManifestRow, Passage
from lorakiln.schemas.snapshot import Snapshot, part_and_row, part_number, vector_id
from lorakiln.store.artefacts import augmentation_name
from lorakiln.store.cache import Cache
from lorakiln.store.store import Store
from lorakiln.text.pair_index import PairIndex

SECTION_REACH = 4
"""A list or a procedure is followed through so many passages each way."""
TABLE_BYTES = 128 << 20
_ROW_BYTES = 1000
"""About what Python spends on a manifest's row, or on a passage beside its text."""
_PAIR_BYTES = 2000


def table_cache(store: Store, timeout: float = math.inf) -> Cache[Any]:
    """Makes a cache of parts' tables and passages' pairs, which snapshots' catalogs may share."""

    def read(file: File) -> tuple[Any, int]:
        if file.uri.startswith("manifests/"):
            return (rows := store.parts.manifest(file)), _ROW_BYTES * len(rows)
        if file.uri.startswith("augmentations/"):
            pairs = store.augmentations.read(PurePath(file.uri).stem).pairs
            return PairIndex((p.question, p.answer) for p in pairs), _PAIR_BYTES * len(pairs)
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
            (row,) = self._shown([tables[part.manifest].result()[part_and_row(id)[1]]])
            file = row.adapter.file if row.adapter else None
            recall = row.adapter.fit.probe_recall if row.adapter else None
            why = self._why_unbaked(row)
            hits.append(Hit(passage, score, log_odds, file, row.augmentation_key, recall, why))
        return hits

    def ids_in(self, part: int) -> Sequence[int]:
        return range(vector_id(part, 0), vector_id(part, self._parts[part].sums.passages))

    def neighbours(self, passage: Passage) -> list[Hit]:
        """Returns the passages just before and after this one, and those near it in its section."""

        def is_near(other: Passage) -> bool:
            reach = SECTION_REACH if other.title == passage.title else 1
            distance = abs(other.position - passage.position)
            return other.document == passage.document and 0 < distance <= reach

        number = part_number(passage.document, len(self._parts))
        rows = enumerate(self._tables(self._parts[number].passages))
        return self.hits([(vector_id(number, n), 0, 0) for n, each in rows if is_near(each)])

    def pairs(self, hit: Hit) -> PairIndex | None:
        """Returns the pairs that a baked hit's adapter learned, or None if they can't be read."""
        with suppress(LorakilnError):
            return self._tables(File(augmentation_name(hit.augmentation_key), "", 0))
        return None

    def document(self, id: str) -> list[ManifestRow]:
        if not (rows := self.rows_of(id)):
            nearest = difflib.get_close_matches(id, {row.document for row in self.rows()}, n=1)
            hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
            raise InputError(f"{self._store.uri} has no document {id!r}{hint}")
        return rows

    def rows_of(self, document: str) -> list[ManifestRow]:
        part = self._parts[part_number(document, len(self._parts))]
        return [*self._shown(r for r in self._tables(part.manifest) if r.document == document)]

    def rows(self) -> Iterator[ManifestRow]:
        return self._shown(row for part in self._parts for row in self._tables(part.manifest))

    def _shown(self, rows: Iterable[ManifestRow]) -> Iterator[ManifestRow]:
        """Returns the rows as callers get them. Every row and every hit passes here."""
        return iter(rows)

    def _why_unbaked(self, row: ManifestRow) -> Why:
        if not self._reading.bakes(row.document):
            return "fast-changing"
        return "bake-failed" if row.state == "failed" else "unbaked"


class ScopedCatalog(Catalog):
    """Has only a scope's passages, and of their adapters only those that learned nothing else."""

    def __init__(self, store: Store, scope: Scope, tables: Cache[Any]) -> None:
        super().__init__(store, scope.snapshot, tables)
        self._scope = scope

    def ids_in(self, part: int) -> Sequence[int]:
        return self._scope.ids_in(part)

    def _shown(self, rows: Iterable[ManifestRow]) -> Iterator[ManifestRow]:
        for row in (row for row in rows if self._scope.has(row.vector_id)):
            if self._scope.withholds(row.vector_id):
                row = replace(row, adapter=None, adapter_key="", augmentation_key="")
            yield row

    def _why_unbaked(self, row: ManifestRow) -> Why:
        return "withheld" if self._scope.withholds(row.vector_id) else super()._why_unbaked(row)
