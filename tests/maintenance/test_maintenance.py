"""Tests verify and repair, rollback, and gc."""

import os
import time

import pytest

import lorakiln
from lorakiln import ConfigError, RefusedError, StoreError
from lorakiln.store.artefacts import augmentation_name
from lorakiln.store.index import build_index
from lorakiln.store.store import Store
from tests.corpora import DOCUMENTS, manifest, names, state, texts, write

EDITED = {"lamp.txt": "Mirela paints lamps weekly."}


def name_of(kind, location):
    snapshot, row = Store(location).current(), manifest(location)[0]
    if kind == "augmentation":
        return augmentation_name(row.augmentation_key)
    files = {"adapter": row.adapter.file, "index": snapshot.index} | vars(snapshot.parts[0])
    return files[kind].uri


def spoil(location, name, how):
    files = Store(location).files
    data = bytearray(files.read(name))
    files.delete(name)
    data[len(data) // 2 if "augmentations" not in name else 40] ^= 1
    if how != "missing":
        files.create(name, bytes(data if how == "flipped" else data[:50]))


@pytest.mark.parametrize("how", ["missing", "flipped", "cut"])
@pytest.mark.parametrize(
    ("kind", "stages"),
    [
        ("adapter", ["Training"]),
        ("augmentation", ["Augmenting"]),
        ("passages", []),
        ("keywords", []),
        ("manifest", []),
        ("embeddings", ["Embedding"]),
        ("index", ["Indexing"]),
    ],
)
def test_verify_names_a_damaged_file_and_a_bake_redoes_only_that(
    bake, corpus, store, stages_run, kind, stages, how
):
    bake(corpus, store)
    whole, written, name = state(store), names(store), name_of(kind, store)
    assert lorakiln.verify(store).files == 3 + 3 + 5
    assert names(store) == written
    spoil(store, name, how)
    (problem,) = lorakiln.verify(store).problems
    assert name in problem
    stages_run.clear()
    bake(corpus, store, changed=[])
    assert (stages_run, state(store), lorakiln.verify(store).problems) == (stages, whole, [])
    assert bake(corpus, store).plan.up_to_date


def test_an_index_of_other_passages_is_found_although_its_checksum_is_right(bake, corpus, location):
    bake(corpus, location)
    store = Store(location)
    old = [part.embeddings for part in store.current().parts]
    bake(write(corpus, EDITED), location)
    latest = store.current()
    store.files.delete(latest.index.uri)
    stale = store.files.put(latest.index.uri, build_index(store, old))
    store.snapshots.commit(latest.following("bake", index=stale))
    assert "aren't the embeddings" in lorakiln.verify(location).problems[0]
    bake(corpus, location)
    assert lorakiln.verify(location).problems == []


def test_damage_that_a_bake_runs_into_says_what_to_do(bake, corpus, store):
    bake(corpus, store)
    spoil(store, name_of("manifest", store), "cut")
    with pytest.raises(StoreError, match="run `lorakiln verify`"):
        bake(corpus, store)


def test_a_file_that_was_restored_after_verify_is_not_made_again(bake, corpus, store):
    bake(corpus, store)
    good = (store / (name := name_of("adapter", store))).read_bytes()
    spoil(store, name, "flipped")
    lorakiln.verify(store)
    (store / name).write_bytes(good)
    report = bake(corpus, store)
    assert (report.passages.trained, report.committed) == (0, False)


def test_a_rollback_is_a_new_commit_of_the_old_documents_and_recipe(bake, corpus, location):
    bake(corpus, location)
    first = state(location)
    bake(write(corpus, EDITED), location, {"train.rank": 2}, allow_retrain=True)
    assert lorakiln.rollback(location, 1).snapshot == 3
    assert (state(location), Store(location).current().recipe.train.rank) == (first, 4)
    assert not lorakiln.rollback(location, 1).committed
    assert (
        lorakiln.Engine(location).search(DOCUMENTS["lamp.txt"]).sources[0].text
        == DOCUMENTS["lamp.txt"]
    )
    for number in (0, 9):
        with pytest.raises(ConfigError, match="doesn't exist; the store has 1 to 3"):
            lorakiln.rollback(location, number)


def test_a_rollback_takes_a_repaired_adapter_and_refuses_a_damaged_one(bake, corpus, store):
    bake(corpus, store)
    only_in_first = manifest(store)[-1].adapter.file.uri
    bake(write(corpus, EDITED), store)
    spoil(store, name_of("adapter", store), "cut")
    lorakiln.verify(store)
    bake(corpus, store, {"resources.precision": "bfloat16"})
    lorakiln.rollback(store, 1)
    assert lorakiln.verify(store).problems == []
    lorakiln.rollback(store, 3)
    spoil(store, only_in_first, "flipped")
    with pytest.raises(RefusedError, match="snapshot 1 can't be restored"):
        lorakiln.rollback(store, 1)


def test_a_rollback_gets_past_a_damaged_record(bake, corpus, store):
    bake(corpus, store)
    bake(write(corpus, EDITED), store)
    spoil(store, "snapshots/00000002.json", "cut")
    assert "roll back" in lorakiln.verify(store).problems[0]
    assert lorakiln.rollback(store, 1).snapshot == 3
    assert bake(corpus, store).passages.trained == 0
    assert lorakiln.gc(store, 1).oldest == 4


def test_gc_deletes_just_what_expired_snapshots_alone_need(bake, corpus, location, tmp_path):
    for text in ("One.", "Two.", "Three."):
        bake(write(corpus, {"lamp.txt": text}), location)
    Store(location).files.create("index/notes.txt", b"Not ours.")
    before = names(location)
    foreseen = lorakiln.gc(location, 2, dry_run=True)
    assert names(location) == before
    assert lorakiln.gc(location, 1, keep_for="1h").files == 0
    report = lorakiln.gc(location, 2)
    assert (report.snapshot, report.oldest, report.files) == (4, 2, 7)
    assert (report.files, report.bytes) == (foreseen.files, foreseen.bytes)
    assert lorakiln.gc(location, 2).snapshot == 4
    with pytest.raises(ConfigError, match="snapshot 1 was removed by gc"):
        lorakiln.rollback(location, 1)
    lorakiln.rollback(location, 2)
    assert (texts(location)["lamp.txt"], lorakiln.verify(location).problems) == ("Two.", [])

    lorakiln.gc(location, 1)
    bake(write(corpus, {"lamp.txt": "Two."}), tmp_path / "fresh")
    ours, fresh = ([n.split("/")[0] for n in names(s)] for s in (location, tmp_path / "fresh"))
    extra = ["snapshots"] * 5 + ["index"]
    assert sorted(ours) == sorted(fresh + extra)


def test_gc_keeps_uncommitted_work_for_a_week(bake, corpus, store):
    bake(corpus, store)
    with pytest.raises(RefusedError, match="gate"):
        bake(write(corpus, EDITED), store, gate=1)
    write(store, {f"adapters/ab/.{'0' * 32}.tmp": "Half an adapter"})
    assert lorakiln.gc(store, 1).files == 1
    assert bake(corpus, store, dry_run=True).passages.trained == 0
    for path in store.rglob("*.*"):
        os.utime(path, (time.time() - 8 * 86400,) * 2)
    assert lorakiln.gc(store, 1).files == 6
    assert lorakiln.verify(store).problems == []


def test_gc_stops_where_it_cannot_tell_what_is_needed(bake, corpus, store):
    bake(corpus, store)
    bake(write(corpus, EDITED), store)
    spoil(store, name_of("manifest", store), "cut")
    with pytest.raises(StoreError, match="is damaged"):
        lorakiln.gc(store, 1)
    assert len(list(store.glob("adapters/*/*"))) == 4


def test_a_reader_whose_snapshot_expires_moves_on(bake, corpus, location):
    bake(corpus, location)
    warm, cold = lorakiln.Engine(location), lorakiln.Engine(location)
    bake(write(corpus, EDITED), location)
    assert warm.ask(DOCUMENTS["bees.md"], k=1).snapshot == 1
    lorakiln.gc(location, 1)
    for engine in (warm, cold):
        answer = engine.ask(DOCUMENTS["lamp.txt"], "parametric", k=1)
        assert (answer.snapshot, answer.sources[0].text) == (3, EDITED["lamp.txt"])
