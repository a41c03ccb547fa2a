"""A bake that leaves out a source is refused, however small that is. A move is no loss."""

import shutil

import pytest

import lorakiln
from lorakiln import RefusedError
from tests.corpora import jsonl, names, sentences, texts, write


def files(prefix, count):
    return {f"{prefix}{n}.txt": text for n, text in enumerate(sentences(count, prefix))}


def edit(folder):
    for file in folder.rglob("*.*"):
        file.write_text(file.read_text().replace(".", " today."))
    return folder


@pytest.fixture
def index(bake, store, monkeypatch):
    return lambda *sources, **options: bake(sources, store, max_passages=0, **options)


@pytest.fixture
def sources(index, tmp_path):
    """A large folder, a small one with a table that has no ids, and a file."""
    table = {"t.csv": "\n".join(["text", *sentences(2, "t")])}
    big = write(tmp_path / "here/big", files("a", 9) | files("sub/c", 12))
    small = write(tmp_path / "here/small", files("b", 2) | table)
    note = write(tmp_path / "here", files("note", 1)) / "note0.txt"
    index(big, small, note)
    return big, small, note


def refused(index, sources, had, changed=("a0.txt",)):
    for options in ({"dry_run": True}, {"changed": changed}, {}, {}):
        with pytest.raises(RefusedError, match=f"source that had {had}.*--allow-mass-delete"):
            index(*sources, **options)


def test_a_folder_or_file_that_is_left_out_is_refused(index, sources, store):
    big, small, note = sources
    written = names(store)
    refused(index, [big, note], "b0.txt, b1.txt, t.csv;")
    refused(index, [big, small], "note0.txt;")
    assert names(store) == written
    assert index(big, small, allow_mass_delete=True).documents.removed == 1
    write(big, {"a1.txt": "Not named."})
    assert not index(big, small, changed=[]).committed


def test_a_store_without_a_record_refuses_what_may_be_left_out(index, sources, store):
    big, small, note = sources
    shutil.rmtree(store / "sources")
    refused(index, [big, note], "b0.txt", changed=["b0.txt"])
    refused(index, [big, small], "note0.txt", changed=["note0.txt"])
    assert index(*sources, dry_run=True).plan.up_to_date


def test_a_source_is_missed_in_a_corpus_that_has_moved(index, sources, tmp_path):
    def checkout(name):
        shutil.copytree(tmp_path / "here", tmp_path / name)
        return [tmp_path / name / source.name for source in sources]

    write(sources[0], {"a0.txt": "Edited."})
    assert index(*checkout("first"), changed=["a0.txt"]).documents.changed == 1
    big, small, note = checkout("second")
    refused(index, [big, note], "b0.txt")
    (big / "a1.txt").unlink()
    assert index(big, small, note).documents.removed == 1


def test_a_part_of_a_source_is_not_the_source(index, sources):
    big, *others = sources
    refused(index, [big / "sub", *others], "a0.txt", changed=None)


def test_another_source_is_not_the_one_that_it_replaces(index, sources, tmp_path):
    big, _, note = sources
    refused(index, [big, write(tmp_path / "other", files("x", 9)), note], "b0.txt", changed=None)


def test_another_table_with_the_same_ids_is_not_the_one_that_it_replaces(index, sources, tmp_path):
    write(tmp_path, {"fares.jsonl": jsonl(a="Ten crowns."), "staff.jsonl": jsonl(a="Ilse Varga.")})
    index(*sources, tmp_path / "fares.jsonl")
    refused(index, [*sources, tmp_path / "staff.jsonl"], "fares.jsonl", changed=None)


def test_a_source_that_is_merged_only_in_part_is_refused(index, sources):
    big, small, note = sources
    for name in ("b0.txt", "t.csv"):
        (small / name).rename(big / name)
    refused(index, [big, note], "b1.txt;")


@pytest.mark.parametrize("has_record", [True, False])
def test_sources_may_be_renamed_and_merged_with_edits(index, sources, store, has_record):
    big, small, note = sources
    if not has_record:
        shutil.rmtree(store / "sources")
    edit(small.rename(big / "merged"))
    note = note.rename(note.with_name("memo.txt"))
    note.write_text(f"{note.read_text()} Checked.")
    index(big, note)
    assert len(texts(store)) == 26
    index(edit(note.parent))
    assert len(texts(store)) == 26


def test_a_rollback_past_a_move_does_not_look_like_a_source_left_out(index, sources, store):
    big, *others = sources
    (big / "a0.txt").unlink()
    index(*sources)
    index(big := big.rename(big.with_name("large")), *others)
    lorakiln.rollback(store, 1)
    assert index(big, *others).documents.removed == 1
