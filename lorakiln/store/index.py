"""Builds and searches the FAISS index over a snapshot's embeddings.

On macOS the OpenMP runtimes of FAISS and torch can crash a process that has loaded both. So FAISS
is imported only where it is used, the index is built in a process without torch, and a process
that answers questions on macOS scans the embeddings with NumPy instead.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lorakiln.schemas.adapter import Matrix
from lorakiln.schemas.errors import brief
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import File
from lorakiln.schemas.snapshot import Snapshot, vector_id
from lorakiln.store.store import Store

FLAT_LIMIT = 100_000
"""Up to this many vectors the index is exact. Beyond, it is IVF with a byte per dimension."""
_SAMPLES_PER_LIST = 64


def index_key(embeddings: Sequence[File]) -> str:
    return digest("index", [file.checksum for file in embeddings])


def index_name(key: str) -> str:
    return f"index/{key}.faiss"


def put_index(store: Store, embeddings: Sequence[File]) -> File:
    name = index_name(index_key(embeddings))
    return store.files.find(name) or store.files.put(name, build_index(store, embeddings))


def check_index(store: Store, index: File, embeddings: Sequence[File]) -> None:
    """Raises unless it has each passage's vector under that passage's id, and nothing else."""
    import faiss

    try:
        found = faiss.deserialize_index(np.frombuffer(store.files.read(index), np.uint8))
        if exact := isinstance(found, faiss.IndexIDMap):
            places = {id: n for n, id in enumerate(faiss.vector_to_array(found.id_map).tolist())}
        else:
            faiss.extract_index_ivf(found).set_direct_map_type(faiss.DirectMap.Hashtable)
        count = 0
        for ids_n, vectors_nd in _vectors(store, embeddings):
            if exact:
                held_nd = found.index.reconstruct_batch([places[id] for id in ids_n.tolist()])
            else:
                held_nd = found.reconstruct_batch(ids_n)
            if not np.linalg.norm(held_nd - vectors_nd, axis=1).max() <= (0 if exact else 0.3):
                raise ValueError("its vectors aren't the embeddings")
            count += len(ids_n)
        if count != found.ntotal:
            raise ValueError(f"it has {found.ntotal} vectors for {count} passages")
    except (RuntimeError, ValueError, KeyError) as error:
        raise store.files.damaged(index.uri, f"it doesn't match ({brief(error)})") from error


def build_index(store: Store, embeddings: Sequence[File]) -> bytes:
    import faiss

    shapes = [vectors_nd.shape for _, vectors_nd in _vectors(store, embeddings)]
    count, dimension = sum(rows for rows, _ in shapes), shapes[0][1]
    if count <= FLAT_LIMIT:
        index = faiss.index_factory(dimension, "IDMap,Flat", faiss.METRIC_INNER_PRODUCT)
    else:
        lists = math.isqrt(count)
        index = faiss.index_factory(dimension, f"IVF{lists},SQ8", faiss.METRIC_INNER_PRODUCT)
        faiss.extract_index_ivf(index).nprobe = max(16, lists // 16)
    on_gpu = faiss.get_num_gpus() > 0
    if on_gpu:
        gpu = faiss.StandardGpuResources()
        index = faiss.index_cpu_to_gpu(gpu, 0, index)
    if not index.is_trained:
        stride = max(1, count // (lists * _SAMPLES_PER_LIST))
        index.train(np.concatenate([v[::stride].copy() for _, v in _vectors(store, embeddings)]))
    for ids_n, vectors_nd in _vectors(store, embeddings):
        index.add_with_ids(vectors_nd, ids_n)
    return faiss.serialize_index(faiss.index_gpu_to_cpu(index) if on_gpu else index).tobytes()


class Index:
    def __init__(self, store: Store, snapshot: Snapshot) -> None:
        self._faiss: Any = None
        self._blocks: list[tuple[NDArray[np.int64], Matrix]] = []
        if snapshot.index and sys.platform != "darwin":
            import faiss

            data = np.frombuffer(store.files.read(snapshot.index), np.uint8)
            self._faiss = faiss.deserialize_index(data)
        else:
            self._blocks = list(_vectors(store, [part.embeddings for part in snapshot.parts]))

    def search(self, query_d: Matrix, k: int) -> list[tuple[int, float]]:
        """The ids and cosines of the nearest passages, best first: k of them, or all there are."""
        if self._faiss is not None:
            scores, ids = self._faiss.search(query_d[None], min(k, self._faiss.ntotal))
            return [(int(i), float(s)) for i, s in zip(ids[0], scores[0], strict=True) if i >= 0]
        hits = []
        for ids_n, vectors_nd in self._blocks:
            scores_n = vectors_nd @ query_d
            hits += [(int(ids_n[i]), float(scores_n[i])) for i in np.argsort(-scores_n)[:k]]
        return sorted(hits, key=lambda hit: -hit[1])[:k]


def _vectors(store: Store, files: Sequence[File]) -> Iterator[tuple[NDArray[np.int64], Matrix]]:
    for part, file in enumerate(files):
        _, vectors_nd = store.parts.embeddings(file)
        if len(vectors_nd):
            yield vector_id(part, 0) + np.arange(len(vectors_nd), dtype=np.int64), vectors_nd
