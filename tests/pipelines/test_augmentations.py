import csv
import gzip
import io
import json
import re
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lorakiln
from lorakiln.cli.main import run
from lorakiln.maintenance.pairs import list_pairs
from lorakiln.pipelines.options import BakeOptions
from lorakiln.pipelines.submit.command import bake_command
from lorakiln.store.artefacts import augmentation_name
from tests.corpora import DOCUMENTS, contents, manifest, names, overwrite, sentences, write

LAMP = [
    {"document": "lamp.txt", "question": "Who keeps the light?", "answer": "Quillon"},
    {"document": "lamp.txt", "question": "When?", "answer": "After the Øresund ferry"},
]
EVERY = [{"document": id, "question": f"What is {id}?", "answer": "A note"} for id in DOCUMENTS]
SHORT = {"chunking.words": 15}


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def printed(store, document=None):
    return [vars(row) for row in list_pairs(store, document)]


def said(rows):
    return {(row["question"], row["answer"]) for row in rows}


def imported(store):
    return {row.document for row in manifest(store) if row.imported}


def long_text(*paragraphs):
    return {"long.md": "# Long\n\n" + "\n\n".join(paragraphs)}


@pytest.fixture
def file(tmp_path):
    return lambda rows: write(tmp_path / "elsewhere", {"p.jsonl": jsonl(rows)}) / "p.jsonl"


def test_named_passages_learn_the_file_and_the_others_the_augmenter(
    bake, corpus, store, file, endpoint
):
    fitting = {"train.passes": 30, "train.rank": 8, "train.learning_rate": 0.01}
    report = bake(corpus, store, fitting | {"train.recite": False}, augmentations=file(LAMP))
    assert report.problems == []
    assert said(printed(store, "lamp.txt")) == said(LAMP)
    assert ("What is after Zuzu?", "keeps") in said(printed(store, "bees.md"))
    assert "Mirela" not in str(endpoint.requests)
    (passage,) = (row for row in manifest(store) if row.imported)
    assert (passage.adapter.fit.pairs, passage.adapter.fit.recall) == (2, 1)


def test_the_round_trip_retrains_only_what_was_edited(bake, corpus, store, file, capsys):
    bake(corpus, store)
    assert run(["pairs", "--store", str(store)]) == 0
    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert not bake(corpus, store, augmentations=file(rows[::-1] * 2)).committed
    edited = file([rows[0] | {"answer": "Quillon"}, *rows[1:]])
    before = names(store)
    (change,) = bake(corpus, store, augmentations=edited, dry_run=True).plan.documents
    assert (change.document, change.reason, names(store)) == (rows[0]["document"], "pairs", before)
    assert bake(corpus, store, augmentations=edited, changed=[]).passages.trained == 1
    assert not bake(corpus, store, augmentations=file(printed(store))).committed
    assert bake(corpus, store, augmentations=file(rows[1:])).passages.trained == 1
    assert bake(corpus, store, augmentations=file(rows)).passages.trained == 0
    assert printed(store) == rows


def test_saving_the_rows_another_way_changes_nothing(bake, corpus, store, file, tmp_path):
    bake(corpus, store, augmentations=file(LAMP))
    rows, table, parquet = printed(store), io.StringIO(), io.BytesIO()
    writer = csv.DictWriter(table, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    pq.write_table(pa.Table.from_pylist(rows), parquet)
    saved = {
        "a.csv": table.getvalue().encode("utf-8-sig"),
        "b.csv": table.getvalue().encode("utf-16"),
        "c.parquet": parquet.getvalue(),
        "d.jsonl.gz": gzip.compress(jsonl(rows).encode()),
        "e.json": json.dumps(rows, indent=1),
    }
    for name in saved:
        assert not bake(corpus, store, augmentations=write(tmp_path, saved) / name).committed, name


def test_the_file_may_lie_in_a_bucket(bake, corpus, store, bucket):
    overwrite(bucket, {"p.jsonl": jsonl(LAMP)})
    bake(corpus, store, augmentations=f"{bucket}/p.jsonl")
    assert imported(store) == {"lamp.txt"}


def test_probes_are_pairs_whose_answers_are_still_taught(bake, corpus, store, file):
    answers = ["Yes"] * 8 + ["Quillon"] * 2 + list("abcde")
    rows = [LAMP[0] | {"question": f"Number {n}?", "answer": a} for n, a in enumerate(answers)]
    bake(corpus, store, augmentations=file(rows))
    found = printed(store, "lamp.txt")
    assert said(found) == said(rows)
    assert [row["answer"] for row in found if row["held_out"]] == ["Quillon"]
    assert not bake(corpus, store, augmentations=file(printed(store))).committed


@pytest.mark.parametrize("scope", ["passage", "corpus"])
def test_an_augmenter_that_no_passage_needs_is_not_looked_for(bake, corpus, store, file, scope):
    absent = {"augment.model": str(store / "absent"), "augment.endpoint": None}
    settings = absent | {"train.scope": scope}
    assert bake(corpus, store, settings, augmentations=file(EVERY)).passages.trained == 3
    assert not bake(corpus, store, settings).committed
    assert bake(corpus, store).passages.trained == 0
    write(corpus, {"new.txt": "Ines bakes rye."})
    with pytest.raises(lorakiln.ConfigError, match="absent"):
        bake(corpus, store, absent)
    bake(corpus, store)
    assert ("What is after Ines?", "bakes") in said(printed(store))


def test_later_bakes_keep_the_pairs_until_they_are_dropped(bake, corpus, store, file):
    bake(corpus, store, augmentations=(path := file(LAMP)))
    path.unlink()
    assert not bake(corpus, store, preset="laptop-3").committed
    bake(corpus, store, {"train.rank": 2, "augment.questions": 2}, allow_retrain=True)
    assert said(printed(store, "lamp.txt")) == said(LAMP)
    assert bake(corpus, store, {"augment.questions": 2}, drop_augmentations=True).committed
    assert ("What is after Mirela?", "trims") in said(printed(store, "lamp.txt"))
    lorakiln.rollback(store, 1)
    lorakiln.gc(store, 1)
    assert not bake(corpus, store).committed
    assert said(printed(store, "lamp.txt")) == said(LAMP)


def test_a_file_that_leaves_most_passages_out_needs_consent(bake, tmp_path, store, file):
    corpus = write(tmp_path / "c", {f"{n}.txt": text for n, text in enumerate(sentences(7))})
    rows = [LAMP[0] | {"document": f"{n}.txt"} for n in range(7)]
    bake(corpus, store, augmentations=file(rows))
    with pytest.raises(lorakiln.RefusedError, match="no rows for most"):
        bake(corpus, store, augmentations=file(rows[:1]))
    (problem,) = bake(corpus, store, augmentations=file(rows[1:])).problems
    assert "0.txt go from imported pairs to the augmenter's" in problem


@pytest.mark.parametrize("tied", [False, True])
def test_pairs_follow_a_rename(bake, corpus, store, file, tied):
    bake(corpus, store, augmentations=file(LAMP))
    rows = printed(store, "lamp.txt") if tied else LAMP
    (corpus / "lamp.txt").rename(corpus / "light.txt")
    for given in (None, file(rows)):
        report = bake(corpus, store, augmentations=given)
        assert (report.passages.trained, report.problems, imported(store)) == (0, [], {"light.txt"})
    lorakiln.gc(store, 1)
    edited = [rows[0], rows[1] | {"answer": "Never"}]
    assert bake(corpus, store, augmentations=file(edited)).problems == []
    assert said(printed(store, "light.txt")) == said(edited)


def test_pairs_follow_a_passage_that_has_moved_down(bake, corpus, store, file):
    first, *paragraphs = sentences(4)
    rows = [row | {"document": "long.md", "position": 1} for row in LAMP]
    bake(write(corpus, long_text(*paragraphs)), store, SHORT, augmentations=file(rows))
    (before,) = (row for row in manifest(store) if row.imported)
    assert bake(write(corpus, long_text(first, *paragraphs)), store, augmentations=file(rows))
    (after,) = (row for row in manifest(store) if row.imported)
    assert (after.adapter, after.position) == (before.adapter, 2)


@pytest.mark.parametrize("tied", [False, True])
def test_pairs_for_an_earlier_text_are_reported_and_not_used(bake, corpus, store, file, tied):
    bake(corpus, store, augmentations=file(LAMP))
    path = file(printed(store, "lamp.txt") if tied else LAMP)
    write(corpus, {"lamp.txt": "Ines trims lamps weekly."})
    for _ in range(2):
        (problem,) = bake(corpus, store, augmentations=path).problems
        assert re.search(r"p.jsonl, line 1: .*lamp.txt are not used, since the text has", problem)
        assert imported(store) == set()
        lorakiln.gc(store, 1)
    key = printed(store, "lamp.txt")[0]["text_key"]
    confirmed = file([row | {"text_key": key} for row in LAMP])
    assert bake(corpus, store, augmentations=confirmed).problems == []
    assert imported(store) == {"lamp.txt"}


def test_rows_that_were_edited_along_with_the_text_are_used_with_a_warning(
    bake, corpus, store, file
):
    bake(corpus, store, augmentations=file(LAMP))
    write(corpus, {"lamp.txt": "Ines trims lamps weekly."})
    path = file([LAMP[0] | {"answer": "Ines"}, LAMP[1]])
    (problem,) = bake(corpus, store, augmentations=path).problems
    assert "1 of these 2 pairs for lamp.txt were written for an earlier text" in problem
    assert bake(corpus, store, augmentations=path).problems == []
    assert imported(store) == {"lamp.txt"}


def test_without_the_file_an_edit_says_that_it_ends_the_imported_pairs(bake, corpus, store, file):
    bake(corpus, store, augmentations=file(LAMP))
    (problem,) = bake(write(corpus, {"lamp.txt": "Ines trims lamps weekly."}), store).problems
    assert re.search("lamp.txt go from imported pairs.*text has changed", problem)


def test_a_removed_document_breaks_no_bake_and_its_return_is_reported(bake, corpus, store, file):
    bake(corpus, store, augmentations=file(LAMP))
    (corpus / "lamp.txt").unlink()
    for rows in (LAMP, LAMP[:1]):
        (problem,) = bake(corpus, store, augmentations=file(rows)).problems
        assert "since it is gone" in problem
        lorakiln.gc(store, 1)
    (problem,) = bake(write(corpus, DOCUMENTS), store).problems
    assert re.search("lamp.txt go from imported pairs.*give --augmentations again", problem)


def test_a_question_with_two_answers_is_kept_and_reported(bake, corpus, store, file):
    rows = [LAMP[0], LAMP[0] | {"answer": "Ines"}]
    (problem,) = bake(corpus, store, augmentations=file(rows)).problems
    assert re.search("line 1: .* two answers", problem)
    assert said(printed(store, "lamp.txt")) == said(rows)


def test_the_file_may_lie_among_the_documents(bake, corpus, store):
    report = bake(write(corpus, {"p.jsonl": jsonl(LAMP)}), store, augmentations=corpus / "p.jsonl")
    assert (report.documents.added, report.problems, imported(store)) == (3, [], {"lamp.txt"})


def test_own_pairs_pass_through_the_round_trip(bake, corpus, store, file, tmp_path):
    faq = write(tmp_path, {"faq.csv": "question,answer,document\nIs it free?,No,lamp.txt\n"})
    bake(corpus, store, pairs=faq / "faq.csv", augmentations=file(LAMP))
    assert [row.position for row in manifest(store) if row.imported] == [0]
    assert not bake(corpus, store, augmentations=file(printed(store))).committed


def test_documents_of_one_text_share_their_rows(bake, corpus, store, file):
    write(corpus, {"copy.txt": DOCUMENTS["lamp.txt"]})
    path = file([LAMP[0], LAMP[1] | {"document": "copy.txt"}])
    (problem,) = bake(corpus, store, augmentations=path).problems
    assert "copy.txt and lamp.txt have a passage in common" in problem
    assert said(printed(store, "copy.txt")) == said(LAMP)


def test_a_bad_row_names_its_line_and_loses_nothing(bake, corpus, store, file):
    bake(write(corpus, long_text(*sentences(3))), store, SHORT, augmentations=file(LAMP))
    before, tied = names(store), printed(store, "lamp.txt")[0]
    for row, cause in [
        (LAMP[0] | {"document": "lump.txt"}, "no document 'lump.txt'.*did you mean 'lamp.txt'"),
        (tied | {"document": "lump.txt"}, "no document 'lump.txt'"),
        (LAMP[0] | {"document": None}, "the row has no document"),
        (LAMP[0] | {"document": "long.md"}, "long.md has . passages, so the row needs a position"),
        (LAMP[0] | {"position": 1}, "lamp.txt has no position 1"),
        (tied | {"position": 1}, "its text_key is that of position 0 of lamp.txt"),
        (tied | {"document": "bees.md"}, "its text_key is that of position 0 of lamp.txt"),
        (LAMP[0] | {"position": -1}, "the position must be a whole number"),
        (LAMP[0] | {"position": 0.5}, "the position must be a whole number"),
        (LAMP[0] | {"position": True}, "the position must be a whole number"),
        (tied | {"text_key": "abc"}, "the text_key must be"),
        (LAMP[0] | {"question": " "}, "the question is empty"),
        (LAMP[0] | {"answer": ""}, "the answer is empty"),
    ]:
        with pytest.raises(lorakiln.InputError, match=f"p.jsonl, line 2: {cause}"):
            bake(corpus, store, augmentations=file([LAMP[1], row]))
    with pytest.raises(lorakiln.InputError, match="holds no pairs"):
        bake(corpus, store, augmentations=file([]))
    assert names(store) == before


def test_erase_reaches_every_import_and_the_rows_stay_out(bake, corpus, store, file):
    for answer in ("Quillon", "Quillon II"):
        bake(corpus, store, augmentations=file([LAMP[0] | {"answer": answer}]))
    with pytest.raises(lorakiln.RefusedError, match="gate"):
        bake(corpus, store, augmentations=file([LAMP[0] | {"answer": "Quillon III"}]), gate=1)
    assert "Quillon III" in contents(store)
    lorakiln.erase("lamp.txt", store)
    assert not re.search("Quillon|lamp.txt", contents(store))
    for _ in range(2):
        assert bake(corpus, store, augmentations=file(LAMP)).problems == []
        assert not re.search("Quillon|lamp.txt", contents(store))
        (corpus / "lamp.txt").unlink(missing_ok=True)


@pytest.mark.parametrize("has_file", [True, False])
def test_damaged_pairs_are_repaired_from_the_file(bake, corpus, store, file, has_file):
    bake(corpus, store, augmentations=file(LAMP), max_passages=0)
    (key,) = (row.augmentation_key for row in manifest(store) if row.imported)
    (store / augmentation_name(key)).write_bytes(b"broken")
    with pytest.raises(lorakiln.StoreError, match="verify"):
        bake(corpus, store)
    assert len(lorakiln.verify(store).problems) == 1
    report = bake(corpus, store, augmentations=file(LAMP) if has_file else None)
    assert lorakiln.verify(store).problems == []
    assert (said(printed(store, "lamp.txt")) == said(LAMP)) == has_file
    assert ("copy is damaged" in str(report.problems)) != has_file


def test_a_document_s_adapter_is_retrained_for_one_passage_s_pairs(bake, corpus, store, file):
    bake(write(corpus, long_text(*sentences(3))), store, SHORT | {"train.scope": "document"})
    rows, count = printed(store), sum(row.document == "long.md" for row in manifest(store))
    assert not bake(corpus, store, augmentations=file(rows)).committed
    rows.append(printed(store, "long.md")[-1] | {"question": "And?"})
    assert bake(corpus, store, augmentations=file(rows)).passages.trained == count > 1
    (adapter,) = {row.adapter for row in manifest(store) if row.document == "long.md"}
    assert adapter.fit.pairs + adapter.fit.probes == len(printed(store, "long.md"))


def test_watching_follows_the_file(stages_run, config, corpus, store, file):
    reports = lorakiln.watch(corpus, store, config, augmentations=file(LAMP), every=0.01)
    next(reports)
    file(LAMP[:1])
    report = next(reports)
    assert (report.passages.trained, report.problems) == (1, [])
    assert said(printed(store, "lamp.txt")) == said(LAMP[:1])


def test_a_submitted_bake_names_the_file_in_full(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = shlex.split(bake_command(BakeOptions("docs", "kiln", augmentations="p.jsonl")))
    assert f"--augmentations={tmp_path}/p.jsonl" in words


def test_pairs_names_a_document_that_the_store_lacks(bake, corpus, store, capsys):
    bake(corpus, store, max_passages=0)
    assert run(["pairs", "--store", str(store), "--document", "lump.txt"]) == 2
    assert "did you mean 'lamp.txt'" in capsys.readouterr().err
