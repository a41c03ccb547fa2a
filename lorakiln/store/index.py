"""Builds, updates, checks and searches the FAISS index over a snapshot's embeddings.

On macOS the OpenMP runtimes of FAISS and torch can crash a process that has loaded both. So FAISS
is imported only where it is used. There the index is built in a process without torch, and a
process that answers questions scans the embeddings with NumPy instead.
"""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lorakiln.progress import doing
from lorakiln.schemas.adapter import Matrix
from lorakiln.schemas.errors import brief
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import File
from lorakiln.schemas.snapshot import Snapshot, vector_id
from lorakiln.store.store import Store

FLAT_LIMIT = 100_000
"""Up to this many vectors the index is exact. Beyond, it is IVF with a byte per dimension."""
DRIFT = 4
"""An IVF index is trained again once it has grown or shrunk by this factor."""
TARGET_RECALL = 0.99
_SAMPLES_PER_LIST = 64
_TRIAL_QUERIES = 200
MAX_REMOVALS = 16
"""Removing a part scans the whole index, so past this many it is quicker to add all again."""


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
        """Returns the ids and cosines of up to k nearest passages, best first.

        A passage with several vectors is as near as the nearest of them.
        """
        wanted = 2 * k
        while True:
            found, best = self._nearest(query_d, wanted, among_m), dict[int, float]()
            for id, cosine in found:
                best.setdefault(id, cosine)
            if len(best) >= k or len(found) < wanted:
                return [*best.items()][:k]
            wanted *= 4

    def _nearest(
        self, query_d: Matrix, k: int, among_m: NDArray[np.int64] | None
    ) -> list[tuple[int, float]]:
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
    """Yields the ids and vectors of each part that has any. A passage's vectors share its id."""
    for part in range(len(files)) if parts is None else parts:
        _, each = store.parts.embeddings(files[part])
        if each:
            rows_n = np.arange(len(each), dtype=np.int64).repeat(list(map(len, each)))
            yield vector_id(part, 0) + rows_n, np.concatenate(each)


def _announced(
    verb: str, store: Store, files: Sequence[File], parts: Sequence[int] | None = None
) -> Iterator[tuple[NDArray[np.int64], Matrix]]:
    """Yields what `vectors` does, and says how far it has come."""
    parts = range(len(files)) if parts is None else parts
    with doing(verb) as say:
        for n, part in enumerate(parts):
            say(f"{verb} vectors, {n / len(parts):.0%} through")
            yield from vectors(store, files, [part])


def has_gpu() -> bool:
    """Says whether a new index is built on a GPU, which takes faiss-gpu."""
    import faiss

    return faiss.get_num_gpus() > 0


def put_index(store: Store, embeddings: Sequence[File], earlier: Sequence[File] = ()) -> File:
    """Stores the index if it is missing. `earlier` is an index to update, then its embeddings."""
    name = index_name(index_key(embeddings))
    return store.files.find(name) or store.files.put(name, build_index(store, embeddings, earlier))


def build_index(store: Store, embeddings: Sequence[File], earlier: Sequence[File] = ()) -> bytes:
    import faiss

    index = _updated(store, embeddings, earlier[0], earlier[1:]) if earlier else None
    return faiss.serialize_index(_built(store, embeddings) if index is None else index).tobytes()


def check_index(store: Store, index: File, embeddings: Sequence[File]) -> None:
    """Raises unless the index has a vector of each passage under its id, and as many in all."""
    import faiss

    try:
        found = read_index(store, index)
        if exact := isinstance(found, faiss.IndexIDMap):
            places = {id: n for n, id in enumerate(faiss.vector_to_array(found.id_map).tolist())}
        else:
            faiss.extract_index_ivf(found).set_direct_map_type(faiss.DirectMap.Hashtable)
        count = 0
        for ids_n, vectors_nd in vectors(store, embeddings):
            if exact:
                stored_nd = found.index.reconstruct_batch([places[id] for id in ids_n.tolist()])
            else:
                stored_nd = found.reconstruct_batch(ids_n)
            firsts = np.unique(ids_n, return_index=True)[1]
            errors = np.minimum.reduceat(np.linalg.norm(stored_nd - vectors_nd, axis=1), firsts)
            if not errors.max() <= (0 if exact else 0.3):
                raise ValueError("its vectors aren't the embeddings")
            count += len(ids_n)
        if count != found.ntotal:
            raise ValueError(f"it has {found.ntotal} vectors, not {count}")
    except (RuntimeError, ValueError, KeyError) as error:
        raise store.files.damaged(index.uri, f"it doesn't match ({brief(error)})") from error


def _updated(store: Store, embeddings: Sequence[File], old: File, held: Sequence[File]) -> Any:
    """Returns the old index updated, or None if it has outgrown its kind or its training."""
    import faiss

    index = read_index(store, old)
    changed = [n for n, file in enumerate(embeddings) if [file] != list(held[n : n + 1])]
    if len(changed) > MAX_REMOVALS or len(held) != len(embeddings):
        index.reset()
        changed = list(range(len(embeddings)))
    for part in changed if index.ntotal else ():
        index.remove_ids(faiss.IDSelectorRange(vector_id(part, 0), vector_id(part + 1, 0)))
    exact = isinstance(index, faiss.IndexIDMap)
    most = FLAT_LIMIT if exact else DRIFT * index.nlist**2
    for ids_n, vectors_nd in _announced("adding", store, embeddings, changed):
        index.add_with_ids(vectors_nd, ids_n)
        if index.ntotal > most:
            return None
    return index if exact or index.ntotal * DRIFT >= index.nlist**2 else None


def _built(store: Store, embeddings: Sequence[File]) -> Any:
    import faiss

    shapes = [vectors_nd.shape for _, vectors_nd in _announced("counting", store, embeddings)]
    count, dimension = sum(rows for rows, _ in shapes), shapes[0][1]
    kind = "IDMap,Flat" if count <= FLAT_LIMIT else f"IVF{(lists := math.isqrt(count))},SQ8"
    index = faiss.index_factory(dimension, kind, faiss.METRIC_INNER_PRODUCT)
    if on_gpu := has_gpu():
        gpu = faiss.StandardGpuResources()
        index = faiss.index_cpu_to_gpu(gpu, 0, index)
    if count > FLAT_LIMIT:
        stride = max(1, count // (lists * _SAMPLES_PER_LIST))
        parts = _announced("sampling", store, embeddings)
        sample_nd = np.concatenate([v[::stride].copy() for _, v in parts])
        with doing(f"clustering {len(sample_nd):,} vectors"):
            index.train(sample_nd)
    for ids_n, vectors_nd in _announced("adding", store, embeddings):
        index.add_with_ids(vectors_nd, ids_n)
    index = faiss.index_gpu_to_cpu(index) if on_gpu else index
    if count > FLAT_LIMIT:
        _tune_nprobe(index, sample_nd[:: max(1, len(sample_nd) // _TRIAL_QUERIES)])
    return index


@doing("tuning the search")
def _tune_nprobe(index: Any, queries_qd: Any) -> None:
    """Sets `nprobe` to the fewest lists that reach TARGET_RECALL on these queries."""
    index.nprobe = index.nlist
    _, best_qk = index.search(queries_qd, 11)  # the first is the query itself
    index.nprobe = min(index.nlist, max(16, index.nlist // 32))
    while index.nprobe < index.nlist:
        _, found_qk = index.search(queries_qd, 11)
        if (best_qk[:, 1:, None] == found_qk[:, None]).any(-1).mean() >= TARGET_RECALL:
            return
        index.nprobe = min(index.nlist, 2 * index.nprobe)
