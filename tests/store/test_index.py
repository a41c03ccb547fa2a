import sys
from types import SimpleNamespace

import numpy as np
import pytest

from lorakiln import StoreError
from lorakiln.schemas.snapshot import vector_id
from lorakiln.store import index as module
from lorakiln.store.index import Index, build_index, check_index, read_index
from lorakiln.store.store import Store


def indexed(folder, sizes):
    store, rng = Store(folder), np.random.default_rng(0)
    parts = [rng.normal(size=(size, 16)).astype(np.float32) for size in sizes]
    parts = [part / np.linalg.norm(part, axis=1, keepdims=True) for part in parts]
    files = [
        store.parts.put_embeddings(str(n), ["key"] * len(p), list(p[:, None]))
        for n, p in enumerate(parts)
    ]
    snapshot = SimpleNamespace(
        index=store.files.put("index", build_index(store, files)),
        parts=[SimpleNamespace(embeddings=file) for file in files],
    )
    return store, snapshot, parts


def test_a_vector_finds_its_own_part_and_row_and_no_padding(tmp_path):
    store, snapshot, parts = indexed(tmp_path, [3, 0, 4])
    hits = Index(store, snapshot).search(parts[2][1], k=10**9)
    assert hits[0] == (vector_id(2, 1), pytest.approx(1))
    assert len(hits) == 7


def test_a_large_index_is_compressed_and_still_finds_each_vector(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "FLAT_LIMIT", 1000)
    store, snapshot, parts = indexed(tmp_path, [2000, 2000])
    index = Index(store, snapshot)
    assert snapshot.index.size < sum(part.nbytes for part in parts) / 2
    assert all(index.search(parts[1][i], 1)[0][0] == vector_id(1, i) for i in range(50))
    embeddings = [part.embeddings for part in snapshot.parts]
    check_index(store, snapshot.index, embeddings)
    for wrong in (embeddings[::-1], embeddings[:1], embeddings * 2):
        with pytest.raises(StoreError, match="doesn't match"):
            check_index(store, snapshot.index, wrong)


@pytest.mark.parametrize(
    ("limit", "platform"), [(1000, "linux"), (9999, "linux"), (9999, "darwin")]
)
def test_a_filter_finds_its_vectors_however_far_they_are(tmp_path, monkeypatch, limit, platform):
    monkeypatch.setattr(module, "FLAT_LIMIT", limit)
    store, snapshot, parts = indexed(tmp_path, [2000, 2000])
    monkeypatch.setattr(sys, "platform", platform)
    among = np.array([vector_id(0, 5), vector_id(1, 5)])
    hits = Index(store, snapshot).search(-parts[1][5], 3, among)
    assert [id for id, _ in hits] == among.tolist()


def test_on_macos_the_same_hits_are_found_without_faiss(tmp_path, monkeypatch):
    store, snapshot, parts = indexed(tmp_path, [30, 0, 40])
    expected = Index(store, snapshot).search(parts[0][0], 5)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setitem(sys.modules, "faiss", None)
    hits = Index(store, snapshot).search(parts[0][0], 5)
    assert hits == [(id, pytest.approx(score, abs=1e-5)) for id, score in expected]


@pytest.mark.parametrize("limit", [1000, 10**6])
@pytest.mark.parametrize("removals", [0, 16])
def test_a_refresh_updates_the_index_without_training_it(tmp_path, monkeypatch, limit, removals):
    monkeypatch.setattr(module, "FLAT_LIMIT", limit)
    monkeypatch.setattr(module, "MAX_REMOVALS", removals)
    store, snapshot, parts = indexed(tmp_path, [2000, 2000, 5])
    old = [part.embeddings for part in snapshot.parts]
    new = [
        old[0],
        store.parts.put_embeddings("new", ["key"] * 9, list(-parts[1][:9, None])),
        old[2],
    ]
    monkeypatch.setattr("faiss.index_factory", None)
    updated = store.files.put("updated", build_index(store, new, [snapshot.index, *old]))
    check_index(store, updated, new)


def test_an_index_that_has_outgrown_itself_is_built_anew(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "FLAT_LIMIT", 1500)
    store, snapshot, _ = indexed(tmp_path, [1000])
    index, held = snapshot.index, [snapshot.parts[0].embeddings]
    for copies, lists in ((2, 44), (4, 44), (16, 126), (1, None)):
        files = held[:1] * copies
        data = build_index(store, files, [index, *held])
        index, held = store.files.put(str(copies) + "x", data), files
        assert getattr(read_index(store, index), "nlist", None) == lists
