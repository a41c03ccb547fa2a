"""A stored document whose file can't be read counts as failed, until it is read again."""

import json
import shutil

import pytest
import yaml

import lorakiln
from lorakiln import RefusedError
from lorakiln.cli.main import run
from lorakiln.pipelines import watch as watching
from lorakiln.pipelines.submit import job
from lorakiln.pipelines.submit.client import Job
from tests.corpora import contents, jsonl, sentences, texts, write
from tests.corpus.reading import parquet

ROWS = {f"r{n}": text for n, text in enumerate(sentences(3))}
TABLES = {
    "t.csv": "id,text\n" + "".join(f"{id},{text}\n" for id, text in ROWS.items()),
    "t.jsonl": jsonl(**ROWS),
    "t.json": json.dumps({"rows": [{"id": id, "text": text} for id, text in ROWS.items()]}),
    "t.parquet": parquet(id=list(ROWS), text=list(ROWS.values())),
    "plain.jsonl": "".join(json.dumps({"text": text}) + "\n" for text in ROWS.values()),
}


def prices(column):
    return {"prices.csv": f"id,{column}\n" + "".join(f"p{n},It costs {n}.\n" for n in range(50))}


@pytest.fixture
def command(stages_run, config, corpus, store, tmp_path, capsys, monkeypatch):
    """Runs `bake` or `status`, and returns the exit status with the output."""
    (settings := tmp_path / "settings.yaml").write_text(yaml.safe_dump(config))

    def command(name, *flags, changed=None, source=corpus):
        if name == "bake":
            flags += (source, "--config", settings, "--max-passages=0")
        if changed:
            flags += ("--changed", write(tmp_path, {"list": changed}) / "list")
        capsys.readouterr()
        status = run([name, "--store", *map(str, (store, *flags))])
        out = capsys.readouterr().out
        return status, json.loads(out) if "--json" in flags else out

    return command


def failed(command):
    return command("status", "--json")[1]["failed"]


@pytest.mark.parametrize(
    ("name", "broken", "stale"),
    [
        ("t.csv", TABLES["t.csv"].replace("id,text", "id,body"), 3),
        ("t.csv", '{"error": "rate limited"}', 3),
        ("t.jsonl", TABLES["t.jsonl"].replace('"text"', '"body"'), 3),
        ("plain.jsonl", TABLES["plain.jsonl"].replace('"text"', '"body"'), 3),
        ("t.jsonl", jsonl(r0=ROWS["r0"]) + '{"id": "r', 2),
        ("t.jsonl", TABLES["t.jsonl"] + jsonl(r1="Again."), 1),
        ("t.json", "", 3),
        ("t.parquet", b"", 3),
        ("lamp.txt", b"\x89PNG\r\n\x1a\n", 1),
    ],
    ids=range(9),
)
def test_each_stale_document_fails_the_bake(command, corpus, store, name, broken, stale):
    sound = {name: TABLES.get(name, "Mirela trims lamps.")}
    write(corpus, sound)
    command("bake")
    before = texts(store)
    write(corpus, {name: broken})
    for flags, changed in ((["--dry-run"], None), ([], name), ([], None)):
        status, report = command("bake", "--json", *flags, changed=changed)
        assert (status, report["documents"]["failed"], report["stale"]) == (3, stale, stale)
        assert not report["plan"]["up_to_date"]
        assert "up to date" not in command("bake", *flags, changed=changed)[1]
        assert failed(command) == (0 if flags else stale)
    assert texts(store) == before
    write(corpus, sound)
    assert (command("bake")[0], failed(command)) == (0, 0)


def test_a_table_past_the_budget_stays_failed_while_other_files_are_baked(command, corpus, store):
    write(corpus, prices("text"))
    command("bake")
    write(corpus, prices("body") | {"lamp.txt": "Edited."})
    status, refusal = command("bake", "--json")
    assert (status, failed(command)) == (3, 50)
    assert "50 of 53 documents failed" in refusal["error"]["message"]
    assert "prices.csv" in command("status")[1]

    assert command("bake", changed="lamp.txt")[0] == 3
    assert (texts(store)["lamp.txt"], failed(command)) == ("Edited.", 50)
    assert command("bake", source=corpus / "mistyped")[0] == 2
    assert failed(command) == 50

    write(corpus, prices("content"))
    assert command("bake", "--set=train.rank=nonsense")[0] == 2
    assert failed(command) == 50
    assert (command("bake", changed="lamp.txt")[0], failed(command)) == (0, 0)


def test_a_mended_file_is_stale_until_it_is_committed(command, corpus):
    command("bake")
    write(corpus, {"lamp.txt": b"\x89PNG\r\n\x1a\n"})
    command("bake")
    write(corpus, {"lamp.txt": "Mended.", "bees.md": "", "boats/ferry.txt": ""})
    assert (command("bake")[0], failed(command)) == (3, 1)


@pytest.mark.parametrize(
    "skipped", [TABLES["t.json"].replace('"text"', '"body"'), '[{"question": "Q", "answer": "A"}]']
)
def test_a_table_that_is_skipped_is_stale_until_its_rows_may_go(command, corpus, store, skipped):
    write(corpus, {"t.json": TABLES["t.json"]})
    command("bake")
    write(corpus, {"t.json": skipped, "lamp.txt": "Edited."})
    assert (command("bake")[0], failed(command)) == (3, 3)
    assert (command("bake", changed="lamp.txt")[0], failed(command)) == (3, 3)
    assert texts(store)["lamp.txt"] == "Edited."
    assert (command("bake", "--allow-mass-delete")[0], failed(command)) == (0, 0)


def test_all_behind_a_broken_link_is_stale(command, corpus, tmp_path):
    write(corpus, {"boats/t.csv": TABLES["t.csv"]})
    command("bake")
    (corpus / "boats").rename(tmp_path / "away")
    (corpus / "boats").symlink_to(tmp_path / "mount")
    for changed in ("boats/", None, "lamp.txt"):
        status, report = command("bake", "--json", changed=changed)
        assert (status, report["documents"]["failed"], failed(command)) == (3, 4, 4)
    (tmp_path / "away").rename(tmp_path / "mount")
    assert (command("bake", changed="lamp.txt")[0], failed(command)) == (0, 0)


def test_all_is_stale_while_a_source_or_the_pairs_stop_the_bake(command, corpus, store, tmp_path):
    command("bake")
    assert (command("bake", source=tmp_path / "mistyped")[0], failed(command)) == (2, 0)
    write(corpus, {"bees.md": b"\x89PNG\r\n\x1a\n"})
    assert (command("bake")[0], failed(command)) == (3, 1)
    shutil.move(write(corpus, {"bees.md": "Edited."}), tmp_path / "away")
    assert (command("bake")[0], failed(command)) == (2, 3)
    shutil.move(tmp_path / "away", corpus)
    assert (command("bake", changed="lamp.txt")[0], failed(command)) == (0, 0)
    assert texts(store)["bees.md"] == "Edited."
    pairs = write(tmp_path, {"faq.csv": "question,reply\nWho?,Zuzu"}) / "faq.csv"
    assert (command("bake", "--pairs", pairs)[0], failed(command)) == (2, 3)


def test_a_lone_table_that_cannot_be_read_is_stale(command, tmp_path):
    table = write(tmp_path, prices("text")) / "prices.csv"
    command("bake", source=table)
    write(tmp_path, prices("body"))
    assert (command("bake", source=table)[0], failed(command)) == (2, 50)


def test_a_bad_file_that_was_never_stored_leaves_nothing_stale(command, corpus):
    write(corpus, {"new.txt": b"\x89PNG\r\n\x1a\n"})
    status, report = command("bake", "--json")
    assert (status, report["documents"]["failed"], failed(command)) == (0, 1, 0)


def test_more_stale_files_than_a_report_lists_are_all_counted(command, corpus):
    write(corpus, {f"{n}.txt": f"Note {n}." for n in range(120)})
    command("bake")
    write(corpus, {f"{n}.txt": b"\x89PNG\r\n\x1a\n" for n in range(110)})
    for changed in (None, None, "lamp.txt"):
        assert (command("bake", changed=changed)[0], failed(command)) == (3, 110)


def test_a_bake_that_leaves_stale_documents_is_no_good_run(bake, command, corpus, store):
    command("bake")
    next(store.glob("runs/*")).unlink()
    report = bake(
        write(corpus, {"lamp.txt": b"\x89PNG\r\n\x1a\n", "bees.md": "Edited."}),
        store,
        max_passages=0,
    )
    assert (report.committed, report.stale, texts(store)["bees.md"]) == (True, 1, "Edited.")
    assert command("status", "--max-age=1h")[0] == 3
    with pytest.raises(RefusedError, match="failure_budget"):
        bake(corpus, store, {"resources.failure_budget": 0})
    lorakiln.erase("lamp.txt", store)
    assert ("lamp.txt" in contents(store), failed(command)) == (False, 0)


def test_submit_reports_stale_documents_as_bake_does(command, corpus, store, monkeypatch):
    command("bake")
    write(corpus, {"lamp.txt": b"\x89PNG\r\n\x1a\n"})
    status, printed = command("bake", "--json")
    ended = Job(submission_id="j", status="FAILED", driver_exit_code=status)
    monkeypatch.setattr(lorakiln, "submit", lambda **_: job._report(ended, printed))
    assert command("submit", str(corpus), "--address=http://127.0.0.1:1", "--json") == (3, printed)


def test_a_watch_reports_stale_documents_with_each_bake(bake, corpus, store, config, monkeypatch):
    bake(write(corpus, {"t.csv": TABLES["t.csv"]}), store, max_passages=0)
    edits = [{"t.csv": "id,body\n1,One."}, {}, {"lamp.txt": "Edited."}, {}]
    edits += [{"t.csv": TABLES["t.csv"]}, {}]
    monkeypatch.setattr(watching, "sleep", lambda _: write(corpus, edits.pop(0)))
    reports = lorakiln.watch(corpus, store, config, max_passages=0)
    assert [next(reports).documents.failed for _ in range(4)] == [0, 3, 3, 0]


def test_a_watch_follows_the_pairs_that_the_store_remembers(
    bake, corpus, store, config, tmp_path, monkeypatch
):
    pairs = write(tmp_path, {"faq.csv": "question,answer\nWho?,Zuzu"}) / "faq.csv"
    bake(corpus, store, pairs=pairs, max_passages=0)
    edits = [{"faq.csv": "question,answer\nWho?,Oskar"}, {}]
    monkeypatch.setattr(watching, "sleep", lambda _: write(tmp_path, edits.pop(0)))
    reports = lorakiln.watch(corpus, store, config, max_passages=0)
    assert [next(reports).documents.changed for _ in range(2)] == [0, 1]
