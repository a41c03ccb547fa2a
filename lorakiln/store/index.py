"""Names and searches the FAISS index over a snapshot's embeddings.

On macOS the OpenMP runtimes of FAISS and torch can crash a process that has loaded both. So FAISS
is imported only where it is used, the index is built in a process without torch, and a process
that answers questions on macOS scans the embeddings with NumPy instead.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lorakiln.schemas.adapter import Matrix
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import File
from lorakiln.schemas.snapshot import Snapshot, vector_id
from lorakiln.store.store import Store


def index_key(embeddings: Sequence[File]) -> str:
    return digest("index", [file.checksum for file in embeddings])


def index_name(key: str) -> str:
    return f"index/{key}.faiss"


def read_index(store: Store, file: File) -> Any:
    import faiss

    return faiss.deserialize_index(np.frombuffer(store.files.read(file), np.uint8))


class Index:
    def __init__(self, store: Store, snapshot: Snapshot) -> None:
        self._faiss: Any = None
        self._blocks: list[tuple[NDArray[np.int64], Matrix]] = []
        if snapshot.index and sys.platform != "darwin":
            self._faiss = read_index(store, snapshot.index)
        else:
            self._blocks = list(vectors(store, [part.embeddings for part in snapshot.parts]))

    def search(
        self, query_d: Matrix, k: int, among_m: NDArray[np.int64] | None = None
    ) -> list[tuple[int, float]]:
        """Returns the ids and cosines of up to k nearest passages, best first."""
        if self._faiss is not None:
            only = None if among_m is None else self._only(among_m)
            scores, ids = self._faiss.search(query_d[None], min(k, self._faiss.ntotal), params=only)
            return [(int(i), float(s)) for i, s in zip(ids[0], scores[0], strict=True) if i >= 0]
        hits = []
        for ids_n, vectors_nd in self._blocks:
            kept = slice(None) if among_m is None else np.isin(ids_n, among_m)
            ids_n, scores_n = ids_n[kept], vectors_nd[kept] @ query_d
            hits += [(int(ids_n[i]), float(scores_n[i])) for i in np.argsort(-scores_n)[:k]]
        return sorted(hits, key=lambda hit: -hit[1])[:k]

    def _only(self, ids_m: NDArray[np.int64]) -> Any:
        """Returns parameters to search only these ids, in all IVF lists as any may hold them."""
        import faiss

        selector = faiss.IDSelectorBatch(ids_m)
        if isinstance(self._faiss, faiss.IndexIDMap):
            return faiss.SearchParameters(sel=selector)
        return faiss.SearchParametersIVF(sel=selector, nprobe=self._faiss.nlist)


def vectors(
    store: Store, files: Sequence[File], parts: Iterable[int] | None = None
) -> Iterator[tuple[NDArray[np.int64], Matrix]]:
    """Yields the ids and vectors of each part that has any."""
    for part in range(len(files)) if parts is None else parts:
        _, vectors_nd = store.parts.embeddings(files[part])
        if len(vectors_nd):
            yield vector_id(part, 0) + np.arange(len(vectors_nd), dtype=np.int64), vectors_nd
