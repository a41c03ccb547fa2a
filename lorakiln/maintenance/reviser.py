"""Rewrites the snapshots of a store without a document, or without a correction."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache

from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.keys import Keys
from lorakiln.schemas.records import File, ManifestRow, StoredCorrection
from lorakiln.schemas.snapshot import (
    Part,
    Snapshot,
    sums_of,
    tombstone_id,
    totals,
    vector_id,
)
from lorakiln.store.parts import embeddings_name, keywords_name, passages_name
from lorakiln.store.store import Store


class Reviser:
    """Rewrites the snapshots that hold a document, without it and all that has learned it.

    That is its adapters, the corrections that name it, and any query encoder. The document may also
    be a correction's id.

    An older snapshot that is damaged is left out, so its own files count as unneeded.
    """

    def __init__(self, store: Store, history: list[Snapshot], document: str) -> None:
        self._store = store
        self._latest = history[-1]
        self.snapshots = {snapshot.number: snapshot for snapshot in history}
        self._parts: dict[tuple[Part, frozenset[str]], Part] = {}
        self._hashes: dict[str, set[str]] = defaultdict(set)
        self._numbers: dict[str, set[int]] = defaultdict(set)
        self._versions = cache(self._read_versions)
        self._corrections = cache(store.corrections.read)
        self._has_learned = cache(self._read_learned)
        for snapshot in history:
            try:
                self._corrections(snapshot.corrections)
                versions = [self._versions(part.manifest) for part in snapshot.parts]
            except DamagedError as error:
                self._leave_out(snapshot, error)
                continue
            for id, hash in (item for each in versions for item in each.items()):
                self._hashes[id].add(hash)
                self._numbers[id].add(snapshot.number)
        self.all_documents = set(self._hashes)
        self.documents = self._with_former_names(document)
        others = (self._hashes[id] for id in self.all_documents - self.documents)
        self.own_versions = self._hashes_of(self.documents).difference(*others)

    def revised(self) -> dict[int, Snapshot]:
        """Writes and returns the revised snapshots, with no index since it copies all vectors."""
        revised = {}
        holding = {n for id in self.documents for n in self._numbers[id]}
        for number, snapshot in list(self.snapshots.items()):
            try:
                new = self._without_passages(snapshot) if number in holding else snapshot
                if (new := self._without_additions(new)) != snapshot:
                    revised[number] = self.snapshots[number] = new
            except DamagedError as error:
                self._leave_out(snapshot, error)
        return revised

    def is_erased(self, correction: StoredCorrection) -> bool:
        return not self.documents.isdisjoint((correction.id, correction.document))

    def _without_additions(self, snapshot: Snapshot) -> Snapshot:
        changes: dict[str, File | None] = {}
        corrections = self._corrections(snapshot.corrections)
        if len(kept := [c for c in corrections if not self.is_erased(c)]) < len(corrections):
            changes["corrections"] = self._store.corrections.put(kept)
        if snapshot.query_encoder and self._has_learned(snapshot.query_encoder):
            changes["query_encoder"] = None
        return snapshot.model_copy(update=changes)

    def _read_learned(self, encoder: File) -> bool:
        traces = {*map(tombstone_id, self.documents), *self._hashes_of(self.documents)}
        with suppress(DamagedError):
            return not traces.isdisjoint(self._store.encoders.learned(encoder))
        return True

    def _with_former_names(self, document: str) -> set[str]:
        """Adds the document's former ids, which had its content and were gone before it came."""
        documents = {document}
        while True:
            hashes = self._hashes_of(documents)
            taken = {self._latest.number}.union(*(self._numbers[id] for id in documents))
            former = {
                id
                for id in self.all_documents - documents
                if self._hashes[id] & hashes and not self._numbers[id] & taken
            }
            if not former:
                return documents
            documents |= former

    def _hashes_of(self, documents: set[str]) -> set[str]:
        return {hash for id in documents for hash in self._hashes[id]}

    def _read_versions(self, manifest: File) -> dict[str, str]:
        return {row.document: row.document_hash for row in self._store.parts.manifest(manifest)}

    def _leave_out(self, snapshot: Snapshot, error: DamagedError) -> None:
        if snapshot.number == self._latest.number:
            raise error
        del self.snapshots[snapshot.number]

    def _without_passages(self, snapshot: Snapshot) -> Snapshot:
        holding = [p for p in snapshot.parts if self.documents & self._versions(p.manifest).keys()]
        shared: frozenset[str] = frozenset()
        if snapshot.recipe.train.scope == "corpus":
            rows = (row for part in holding for row in self._store.parts.manifest(part.manifest))
            shared = frozenset(row.adapter_key for row in rows if row.document in self.documents)
        for number, part in enumerate(snapshot.parts):
            if (part, shared) not in self._parts and (shared or part in holding):
                self._parts[part, shared] = self._rewritten(number, part, snapshot, shared)
        parts = [self._parts.get((part, shared), part) for part in snapshot.parts]
        sums = (self._store.parts.sums(part, snapshot.recipe.source) for part in parts)
        return snapshot.model_copy(update={"parts": parts, "index": None, **totals(sums)})

    def _rewritten(
        self, number: int, part: Part, snapshot: Snapshot, shared: frozenset[str]
    ) -> Part:
        """Leaves the other documents unbaked where their adapter has one of the `shared` keys."""
        tables, keys = self._store.parts, Keys(snapshot.recipe, snapshot.fingerprints)
        old_rows, passages = tables.manifest(part.manifest), tables.passages(part.passages)
        vector_keys, vectors_nd = tables.embeddings(part.embeddings)
        kept = [n for n, row in enumerate(old_rows) if row.document not in self.documents]
        rows = [replace(old_rows[n], vector_id=vector_id(number, i)) for i, n in enumerate(kept)]
        rows = [_unbaked(row, keys) if row.adapter_key in shared else row for row in rows]
        embeddings = embeddings_name(keys.embeddings(row.text_key for row in rows))
        vector_keys = [vector_keys[n] for n in kept]
        name, passages = passages_name(rows), [passages[n] for n in kept]
        return Part(
            tables.put_passages(name, passages),
            tables.put_manifest(rows),
            tables.put_embeddings(embeddings, vector_keys, list(vectors_nd[kept])),
            sums_of(rows, snapshot.recipe.source),
            tables.put_keywords(keywords_name(name), passages),
        )


def _unbaked(row: ManifestRow, keys: Keys) -> ManifestRow:
    if row.state == "failed":
        return row
    return replace(row, adapter_key=keys.adapter(row.text_key), state="unbaked", adapter=None)
