"""Makes the stand-ins for the snapshots that hold an erased document."""

from collections import defaultdict
from dataclasses import replace
from functools import cache

from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.keys import Keys
from lorakiln.schemas.records import File
from lorakiln.schemas.snapshot import Part, Snapshot, vector_id
from lorakiln.schemas.totals import sums_of, totals
from lorakiln.store.parts import embeddings_name, keywords_name, passages_name
from lorakiln.store.store import Store


class Reviser:
    """An older snapshot that is damaged is left out, so its own files count as unneeded."""

    def __init__(self, store: Store, history: list[Snapshot], document: str) -> None:
        self._store = store
        self._latest = history[-1]
        self._snapshots = {snapshot.number: snapshot for snapshot in history}
        self._parts: dict[Part, Part] = {}
        self._hashes: dict[str, set[str]] = defaultdict(set)
        self._numbers: dict[str, set[int]] = defaultdict(set)
        self._versions = cache(self._read_versions)
        for snapshot in history:
            try:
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
        """Writes their files. They have no index, which is a copy of all the vectors."""
        revised = {}
        for number in sorted({n for id in self.documents for n in self._numbers[id]}):
            try:
                revised[number] = self._snapshots[number] = self._without(self._snapshots[number])
            except DamagedError as error:
                self._leave_out(self._snapshots[number], error)
        return revised

    def sound(self) -> list[Snapshot]:
        return list(self._snapshots.values())

    def _with_former_names(self, document: str) -> set[str]:
        """A former name had the same content, and was gone before the new one came."""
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
        del self._snapshots[snapshot.number]

    def _without(self, snapshot: Snapshot) -> Snapshot:
        for number, part in enumerate(snapshot.parts):
            if part not in self._parts and self.documents & self._versions(part.manifest).keys():
                self._parts[part] = self._rewritten(number, part, snapshot)
        parts = [self._parts.get(part, part) for part in snapshot.parts]
        sums = (self._store.parts.sums(part, snapshot.recipe.source) for part in parts)
        return snapshot.model_copy(update={"parts": parts, "index": None, **totals(sums)})

    def _rewritten(self, number: int, part: Part, snapshot: Snapshot) -> Part:
        tables, keys = self._store.parts, Keys(snapshot.recipe, snapshot.fingerprints)
        old_rows, passages = tables.manifest(part.manifest), tables.passages(part.passages)
        vector_keys, vectors_nd = tables.embeddings(part.embeddings)
        kept = [n for n, row in enumerate(old_rows) if row.document not in self.documents]
        rows = [replace(old_rows[n], vector_id=vector_id(number, i)) for i, n in enumerate(kept)]
        embeddings = embeddings_name(keys.embeddings(row.text_key for row in rows))
        name, passages = passages_name(rows), [passages[n] for n in kept]
        return Part(
            tables.put_passages(name, passages),
            tables.put_manifest(rows),
            tables.put_embeddings(
                embeddings, [vector_keys[n] for n in kept], list(vectors_nd[kept])
            ),
            sums_of(rows, snapshot.recipe.source),
            tables.put_keywords(keywords_name(name), passages),
        )
