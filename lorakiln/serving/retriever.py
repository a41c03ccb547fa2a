"""Finds the passages nearest to a question: by their embeddings, or by their words."""

from lorakiln.models.hub import find_exactly
from lorakiln.schemas.records import titled
from lorakiln.schemas.sentences import words
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.serving.catalog import Catalog
from lorakiln.serving.jobs import Hit
from lorakiln.store.index import Index
from lorakiln.store.store import Store


class _Dense:
    temperature = 0.05
    """Sharp, because the adapters of neighbouring passages spoil each other."""

    def __init__(self, store: Store, snapshot: Snapshot) -> None:
        from lorakiln.models.embedder import Embedder

        files = find_exactly(snapshot.recipe.embed, snapshot.fingerprints.embed, "embedder")
        self._embedder = Embedder(files.folder)
        self._index = Index(store, snapshot)

    def search(self, question: str, k: int) -> list[tuple[int, float]]:
        return self._index.search(self._embedder.question(question), k)


class _Keywords:
    """BM25, over an index that is built in memory from all the passages."""

    temperature = 1.0

    def __init__(self, catalog: Catalog) -> None:
        import bm25s

        self._ids = [row.vector_id for row in catalog.rows()]
        passages = (catalog.entry(vector_id)[0] for vector_id in self._ids)
        documents = [_terms(titled(passage.title, passage.text)) for passage in passages]
        self._index = bm25s.BM25(k1=1.2)
        if documents:
            self._index.index(documents, show_progress=False)

    def search(self, question: str, k: int) -> list[tuple[int, float]]:
        if not self._ids:
            return []
        scores_n = self._index.get_scores(_terms(question))
        return [(self._ids[n], float(scores_n[n])) for n in (-scores_n).argsort(stable=True)[:k]]


def _terms(text: str) -> list[str]:
    """Never empty, which bm25s can't take."""
    return words(text) or [" "]


class Retriever:
    def __init__(self, store: Store, snapshot: Snapshot, catalog: Catalog) -> None:
        self._catalog = catalog
        by_words = snapshot.recipe.ask.retriever == "bm25"
        self._finder = _Keywords(catalog) if by_words else _Dense(store, snapshot)

    def search(self, question: str, k: int) -> list[Hit]:
        return [
            self._catalog.hit(vector_id, score, score / self._finder.temperature)
            for vector_id, score in self._finder.search(question, k)
        ]
