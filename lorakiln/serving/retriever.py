"""Finds the passages nearest to a question."""

from dataclasses import dataclass

from lorakiln.models.embedder import Embedder
from lorakiln.models.hub import find_exactly
from lorakiln.schemas.records import File, Passage
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.serving.catalog import Catalog
from lorakiln.store.index import Index
from lorakiln.store.store import Store


@dataclass(frozen=True)
class Hit:
    passage: Passage
    score: float
    adapter: File | None


class Retriever:
    def __init__(self, store: Store, snapshot: Snapshot) -> None:
        files = find_exactly(snapshot.recipe.embed, snapshot.fingerprints.embed, "embedder")
        self._embedder = Embedder(files.folder)
        self._index = Index(store, snapshot)
        self._catalog = Catalog(store, snapshot)

    def search(self, question: str, k: int) -> list[Hit]:
        hits = []
        for vector_id, score in self._index.search(self._embedder.question(question), k):
            passage, row = self._catalog.entry(vector_id)
            hits.append(Hit(passage, score, row.adapter.file if row.adapter else None))
        return hits
