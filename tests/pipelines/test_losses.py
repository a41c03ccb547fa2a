"""A bake that would remove over half of the store, of a source or of a table is refused."""

import json
import shutil

import pytest

import lorakiln
from lorakiln import RefusedError
from lorakiln.pipelines import watch as watching
from lorakiln.pipelines.planning import layout
from tests.corpora import jsonl, names, sentences, texts, write


def files(prefix, count):
    return {f"{prefix}{n}.txt": text for n, text in enumerate(sentences(count, prefix))}


def rows(prefix, count):
    return {f"{prefix}{n}": text for n, text in enumerate(sentences(count, prefix))}


def array(prefix, count):
    return json.dumps([{"id": id, "text": text} for id, text in rows(prefix, count).items()])


def csv(texts):
    return "text\n" + "".join(f"{text}\n" for text in texts)


def empty(folder):
    shutil.rmtree(folder)
    folder.mkdir()
    return folder


def remove(folder, *names):
    for name in names:
        (folder / name).unlink()


TABLES = {
    "t.json": array("t", 4),
    "u.csv": csv(sentences(4, "u")),
}


@pytest.fixture
def index(bake, store, monkeypatch):
    return lambda *sources, **options: bake(sources, store, max_passages=0, **options)


@pytest.fixture
def sources(index, tmp_path):
    """Three baked sources: a large one with two tables, a small one, and an empty one."""
    big = write(tmp_path / "big", files("a", 12) | TABLES)
    small = write(tmp_path / "small", files("b", 4))
    (tmp_path / "spare").mkdir()
    index(big, small, tmp_path / "spare")
    return big, small, tmp_path / "spare"


def refused(index, sources, message, changed):
    for options in ({}, {"dry_run": True, "changed": changed}):
        with pytest.raises(RefusedError, match=rf"{message}\b.*--allow-mass-delete"):
            index(*sources, **options)


def test_a_source_that_is_emptied_thinned_out_or_replaced_is_refused(index, sources, store):
    small, written = sources[1], names(store)
    for left in ({}, files("b", 1), files("other", 9)):
        write(empty(small), left)
        message = rf"{3 if len(left) == 1 else 4} of the 4 documents of the source \S+small"
        refused(index, sources, message, [*files("b", 4)])
    assert names(store) == written
    assert index(*sources, allow_mass_delete=True).documents.removed == 4
    assert not index(*sources).committed


def test_a_table_that_loses_most_rows_is_refused(index, sources):
    big = sources[0]
    for name, text, count in (
        ("t.json", '{"error": "rate limited"}', 4),
        ("t.json", array("t", 1), 3),
        ("t.json", array("other", 4), 4),
        ("t.json", None, 4),
        ("u.csv", "", 4),
        ("u.csv", "text\n", 4),
        ("u.csv", csv(sentences(4, "other")), 4),
    ):
        remove(big, name) if text is None else write(big, {name: text})
        refused(index, sources, rf"{count} of the 4 documents of the table \S+big/{name}", [name])
        write(big, TABLES)
    write(big, {"t.json": array("t", 1)})
    refused(index, sources, r"3 of the 4 documents of the table \S+t.json", ["t1", "t2", "t3"])


def test_renames_moves_and_edits_are_no_loss(index, sources):
    big, small, _ = sources
    for name in files("b", 4):
        (small / name).rename(big / f"moved-{name}")
    (big / "t.json").rename(small / "renamed.json")
    write(big, {"u.csv": csv(f"{text} Checked today." for text in sentences(4, "u"))})
    assert index(*sources).documents.removed == 8
    (big / "u.csv").rename(big / "v.csv")
    assert index(*sources, changed=["u.csv", "v.csv"]).documents.removed == 4


def test_half_may_go_beside_a_source_that_was_always_empty(index, sources):
    big, small, _ = sources
    remove(big, *files("a", 5))
    assert index(*sources).documents.removed == 5
    remove(small, "b0.txt", "b1.txt")
    assert index(*sources).documents.removed == 2


def test_a_source_that_is_left_out_is_remembered_for_a_rollback(index, sources):
    big, small, _ = sources
    with pytest.raises(RefusedError, match=r"remove 20 of the 24 documents of the store;"):
        index(small)
    assert index(big, allow_mass_delete=True).documents.removed == 4
    lorakiln.rollback(big.with_name("store"), 1)
    with pytest.raises(RefusedError, match=r"4 of the 4 documents of the source \S+small"):
        index(big, empty(small))


def test_an_unchanged_corpus_commits_nothing_wherever_it_lies(index, sources, store, tmp_path):
    assert not index(*sources).committed
    written = names(store)
    assert not index(*reversed(sources)).committed
    assert names(store) == written
    moved = [shutil.copytree(each, tmp_path / "moved" / each.name) for each in sources[:2]]
    with pytest.raises(RefusedError, match=r"leaves out a source that had b0\.txt"):
        index(moved[0], write(tmp_path / "elsewhere/small", {".keep": ""}))
    assert not index(*moved).committed


def test_a_table_is_guarded_in_a_corpus_that_has_moved(index, sources, tmp_path):
    moved = [shutil.copytree(each, tmp_path / "moved" / each.name) for each in sources]
    remove(moved[0], "t.json")
    refused(index, moved, "4 of the 4 documents of the table t.json", ["t.json"])
    remove(write(moved[0], TABLES), *files("a", 5))
    assert index(*moved).documents.removed == 5


def test_a_store_with_no_record_of_its_sources_loses_nothing_unasked(index, sources, store):
    big = sources[0]
    shutil.rmtree(store / "sources")
    remove(big, "a0.txt")
    refused(index, sources, "1 of the store's 24 .* no record of the source that had a0.txt", [])
    write(big, {"t.json": array("t", 3), "renamed.txt": files("a", 1)["a0.txt"]})
    refused(index, sources, "no record of the source that had t.json", ["t3"])
    assert index(*sources, changed=["t3"], allow_mass_delete=True).documents.removed == 2
    remove(big, "a1.txt")
    assert index(*sources, changed=["a1.txt"]).documents.removed == 1


def test_a_missing_mount_is_not_taken_for_a_source_that_was_always_empty(index, sources):
    big, small, spare = sources
    shutil.rmtree(small)
    small.symlink_to(spare)  # as old as a mount point is
    with pytest.raises(RefusedError, match=r"4 of the 4 documents of the source \S+small"):
        index(write(big, files("new", 1)), small)


def test_a_wrong_folder_is_refused_however_many_documents_it_has(index, tmp_path):
    index(write(tmp_path / "right", files("a", 10)))
    for count in (5, 20):
        with pytest.raises(RefusedError, match="10 of the 10 documents of the store"):
            index(write(tmp_path / "wrong", files("b", count)))


def test_a_single_document_may_be_rewritten_but_not_emptied(index, tmp_path):
    given = {"note.txt": "First.", "row.csv": csv(["One."])}
    folder = write(tmp_path / "folder", files("a", 6) | {"page.jsonl": jsonl(page="A page.")})
    sources = [folder, *(write(tmp_path, given) / name for name in given)]
    index(*sources)
    write(tmp_path, {"note.txt": "Quite another.", "row.csv": csv(["Two."])})
    remove(folder, "page.jsonl")
    assert index(*sources).documents.removed == 2
    write(tmp_path, dict.fromkeys(given, ""))
    refused(index, sources, r"source \S+note.txt, and 1 of the 1 documents of the source", given)


def test_a_list_of_changes_is_weighed_against_the_parts_that_it_leaves_alone(
    index, store, tmp_path, monkeypatch
):
    monkeypatch.setattr(layout, "PART_PASSAGES", 1)
    sources = [write(tmp_path / name, files(name, n)) for name, n in (("a", 4), ("b", 3))]
    index(*sources)
    remove(sources[1], "b0.txt")
    assert index(*sources, changed=["b0.txt"]).documents.removed == 1
    assert len(texts(store)) == 6


def test_tables_of_one_name_are_told_apart(index, tmp_path):
    tables = {"a/t.jsonl": jsonl(**rows("a", 9)), "b/t.jsonl": jsonl(**rows("b", 3))}
    index(*(sources := [write(tmp_path, tables) / name for name in "ab"]))
    write(tmp_path, {"b/t.jsonl": ""})
    refused(index, sources, r"3 of the 3 documents of the table \S+/b/t.jsonl", ["t.jsonl"])


def test_a_watch_keeps_a_lost_source_until_it_is_back(
    index, sources, store, config, monkeypatch, caplog
):
    small = sources[1]
    steps = [lambda: empty(small), list, lambda: write(small, files("b", 5)), list]
    monkeypatch.setattr(watching, "sleep", lambda _: steps.pop(0)())
    reports = lorakiln.watch(sources, store, config, max_passages=0)
    assert not next(reports).committed
    assert next(reports).documents.removed == 0
    assert "4 of the 4 documents of the source" in caplog.text
