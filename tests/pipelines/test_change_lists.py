"""A list of changes, as git and S3 give it, leaves the store as a full bake would."""

import os
import shutil
import subprocess
from functools import partial

import pytest

from lorakiln import RefusedError
from tests.corpora import jsonl, overwrite, sentences, texts, write

NAMES = ["caf\u00e9.md", 'a "b".md', "c\\d.md", "e\tf\n\a.md", "\u65e5\u672c/g.md", "{{h}}/i.md"]
OTHERS = {f"keep/{n}.md": text for n, text in enumerate(sentences(8))}
FOLDER = {
    "old/a.md": "Ilse bakes rye.",
    "old/deep/t.jsonl": jsonl(row="A row."),
    "older.md": "Old.",
}


@pytest.fixture
def index(bake, store, monkeypatch):
    return lambda *sources, **options: bake(sources, store, max_passages=0, **options)


def git(repository, *arguments):
    command = ["git", "-c", "user.name=T", "-c", "user.email=t@example.org", *arguments]
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(command, cwd=repository, env=environment)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize(
    ("flags", "working", "source"),
    [
        ("diff --name-only --no-renames", "repo", "site/docs/"),
        ("diff --name-only --no-renames -z", "repo/site/docs", "."),
        ("-c core.quotepath=false diff --name-only --no-renames", ".", "repo/site/docs"),
        ("diff --name-status", "repo/site", "docs"),
        ("diff --name-only --no-renames --relative=site/docs", ".", "repo/site/docs"),
    ],
)
def test_gits_names_are_read_from_any_folder(
    index, store, tmp_path, monkeypatch, flags, working, source
):
    docs = write(tmp_path / "repo/site/docs", dict.fromkeys(NAMES, "Before.") | OTHERS | FOLDER)
    for arguments in ("init -q", "add .", "commit -qm First"):
        git(tmp_path / "repo", *arguments.split())
    monkeypatch.chdir(tmp_path / working)
    index(source)
    write(docs, dict.fromkeys(NAMES[1:], "After.") | {"n\u00e9e.md": "New."})
    (docs / NAMES[0]).unlink()
    (docs / "old").rename(docs / "\u00e4lter")
    git(tmp_path / "repo", "add", ".")
    changes = git(tmp_path / "repo", *flags.split(), "HEAD")
    index(source, changed=write(tmp_path, {"list": changes}) / "list")
    assert texts(store)[NAMES[3]] == "After."
    assert index(source).plan.up_to_date


def test_gits_quoting_is_undone_in_a_python_list(index, store, tmp_path):
    index(docs := write(tmp_path / "docs", {NAMES[0]: "Before."}))
    index(write(docs, {NAMES[0]: "After."}), changed=[r'"docs/caf\303\251.md"', ""])
    assert texts(store) == {NAMES[0]: "After."}


@pytest.mark.parametrize("form", ["{name}", "{name}/", "./{name}", "{source}/{name}/"])
def test_a_folder_stands_for_all_that_was_or_is_in_it(index, store, location, form):
    put = partial(overwrite, location)

    def refresh(*names):
        index(location, changed=[form.format(source=location, name=name) for name in names])
        return {id: text for id, text in texts(store).items() if id not in OTHERS}

    put(OTHERS | FOLDER)
    index(location)
    put(dict.fromkeys(FOLDER) | {name.replace("old/", "new/"): FOLDER[name] for name in FOLDER})
    put({"older.md": "Not named."})
    moved = {"new/a.md": "Ilse bakes rye.", "row": "A row.", "older.md": "Old."}
    assert refresh("old", "new") == moved
    put({"new/a.md": None, "new/deep/t.jsonl": jsonl(other="Another.", row="A row.")})
    assert refresh("new").keys() == {"row", "other", "older.md"}


@pytest.mark.parametrize("name", ["site/docs", "site/docs/", "site", ".", "docs"])
def test_the_source_or_a_folder_above_stands_for_everything(
    index, store, tmp_path, monkeypatch, name
):
    monkeypatch.chdir(tmp_path)
    index(docs := write(tmp_path / "site/docs", OTHERS | FOLDER))
    shutil.rmtree(write(docs, {"new.md": "New."}) / "old")
    index(docs, changed=[name])
    assert texts(store).keys() == {*OTHERS, "older.md", "new.md"}


def test_a_deleted_folder_is_weighed_as_any_deletion(index, tmp_path):
    index(docs := write(tmp_path / "docs", OTHERS | FOLDER))
    shutil.rmtree(docs / "keep")
    with pytest.raises(RefusedError, match="8 of the 11 documents"):
        index(docs, changed=["keep/"])


def test_a_named_row_is_not_lost_with_its_tables_id_column(index, store, tmp_path):
    index(docs := write(tmp_path / "docs", {"t.csv": "id,text\na,One.\nb,Two.\nc,Three."}))
    index(write(docs, {"t.csv": "key,text\na,One.\nb,Two.\nc,Three."}), changed=["b"])
    assert sorted(texts(store).values()) == ["One.", "Three.", "Two."]


def test_accents_match_however_they_are_composed(index, store, tmp_path):
    files = dict.fromkeys(["cafe\u0301.md", "the\u0301/a.md", "n\u00e9e.md"], "Before.")
    index(docs := write(tmp_path / "do\u0308cs", files | OTHERS))
    (docs / "n\u00e9e.md").rename(docs / "ne\u0301e.md")
    shutil.rmtree(write(docs, {"cafe\u0301.md": "After.", "u\u0308.md": "New."}) / "the\u0301")
    index(docs, changed=["d\u00f6cs/caf\u00e9.md", "th\u00e9", "n\u00e9e.md", "\u00fc.md"])
    assert texts(store)["cafe\u0301.md"] == "After."
    assert index(docs).plan.up_to_date


def test_a_name_that_matches_nothing_is_reported(index, tmp_path, caplog):
    index(docs := write(tmp_path / "docs", OTHERS | {"photo.png": "?"}))
    mistakes = [f"{docs}/tpyo.md", "tpyo.csv", "kep/", "s3://elsewhere/keep/1.md"]
    caplog.clear()
    index(docs, changed=[*mistakes, "docs/photo.png", "keep", "keep/1.md"])
    assert [message.split("'")[1] for message in caplog.messages] == sorted(mistakes)
