import json
import logging
import pydoc
import re
import subprocess
import sys

import pytest
import yaml

from lorakiln.cli import logs
from lorakiln.cli.main import run
from lorakiln.schemas.keys import text_key
from tests.corpora import jsonl, questions_file, write


@pytest.fixture
def lorakiln(capsys):
    def lorakiln(*arguments):
        capsys.readouterr()
        return run(list(map(str, arguments))), *capsys.readouterr()

    return lorakiln


@pytest.fixture
def settings(config, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", config["augment.endpoint"])  # for the bakes without it
    (path := tmp_path / "settings.yaml").write_text(yaml.safe_dump(config))
    return path


def test_bake_reports_in_json_and_in_words(lorakiln, stages_run, corpus, store, settings):
    status, out, _ = lorakiln("bake", corpus, "--store", store, "--config", settings, "--json")
    report = json.loads(out)
    assert (status, report["snapshot"]) == (0, 1)
    assert {name: list(value) for name, value in report.items() if isinstance(value, dict)} == {
        "documents": ["added", "changed", "removed", "unchanged", "failed"],
        "passages": ["total", "trained", "reused", "unbaked", "failed"],
        "tokens": ["generated", "trained"],
        "seconds": ["augment", "train", "index", "total"],
        "devices": ["embed", "index", "augment", "train"],
        "plan": [
            "up_to_date",
            "documents",
            "settings",
            "needs_allow_retrain",
            "seconds",
            "measured",
            "tokens",
        ],
    }
    assert "Nothing changed" in lorakiln("bake", corpus, "--store", store)[1]
    retrain = ("bake", corpus, "--store", store, "--set", "train.rank=1")
    foreseen = lorakiln(*retrain, "--dry-run")[1]
    for words in ("3 to train", "train.rank: 4 to 1; redoes train", "--allow-retrain", "about 0:"):
        assert words in foreseen
    assert lorakiln(*retrain)[0] == 3
    assert "Committed snapshot 2" in lorakiln(*retrain, "--allow-retrain")[1]


def test_a_store_is_looked_after_from_the_command_line(
    lorakiln, stages_run, corpus, store, settings, tmp_path
):
    def reply(*arguments, status=0):
        found, out, _ = lorakiln(*arguments, "--store", store, "--json")
        assert found == status
        return json.loads(out)

    first = reply("bake", corpus, "--config", settings, "--exclude", "boats", "--never-bake", "b*")
    assert first["passages"] == {"total": 2, "trained": 1, "reused": 0, "unbaked": 1, "failed": 0}
    write(tmp_path, {"corpus/lamp.txt": "Mirela paints lamps.", "changed": "lamp.txt\n"})
    assert reply("bake", corpus, "--changed", tmp_path / "changed")["documents"]["changed"] == 1
    assert reply("bake", corpus, "--exclude", "", "--deadline", "0s")["passages"]["unbaked"] == 2
    assert reply("rollback", "--to", 2).items() >= {"snapshot": 4, "restored": 2}.items()
    assert reply("gc", "--keep", 1)["oldest"] == 4
    assert reply("erase", "bees.md")["documents"] == ["bees.md"]
    assert reply("status").items() >= {"snapshot": 6, "documents": 1, "erased": 1}.items()
    assert "is whole" in lorakiln("verify", "--store", store)[1]
    next(store.glob("adapters/*/*")).unlink()
    assert "is missing" in reply("verify", status=3)["error"]["message"]


def test_passages_prints_json_lines(lorakiln, corpus):
    status, out, _ = lorakiln("passages", corpus / "bees.md")
    expected = {"document": "bees.md", "title": "Buzzing", "text": "Zuzu keeps fuzzy bumblebees."}
    expected |= {"position": 0, "text_key": text_key(expected["title"], expected["text"])}
    assert (status, json.loads(out)) == (0, expected)


def test_passages_names_a_malformed_row_and_exits_2(lorakiln, tmp_path):
    status, out, err = lorakiln("passages", write(tmp_path, {"t.jsonl": jsonl(a="A") + "{\n"}))
    assert (status, json.loads(out)["document"]) == (2, "a")
    assert "t.jsonl, line 2: not valid JSON" in err


def test_a_store_alone_is_enough_for_the_other_commands(lorakiln, baked, base_model, tmp_path):
    def reply(*arguments):
        words = lorakiln(*arguments, "--store", baked)
        status, out, _ = lorakiln(*arguments, "--store", baked, "--json")
        assert words[0] == status == 0
        return words[1], json.loads(out)

    words, status = reply("status")
    assert (status["snapshot"], status["base_model"], status["documents"]) == (
        1,
        str(base_model),
        4,
    )
    assert status["passages"] == status["baked"] > 4
    assert str(base_model) in words

    words, answer = reply("ask", "What is after Zuzu?", "-k", 2, "--compose", "scores")
    assert list(answer)[:5] == ["answer", "abstained", "mode", "snapshot", "sources"]
    assert '"Zuzu keeps fuzzy bumblebees." (bees.md, passage 1)' in words
    assert {"document", "text", "score", "weight", "adapter_uri"} <= answer["sources"][1].keys()
    assert words.startswith(answer["answer"])

    words, found = reply("search", "What is after Zuzu?", "-k", 2)
    assert [s["text"] for s in found["sources"]] == [s["text"] for s in answer["sources"]]
    assert "bees.md" in words
    _, found = reply("search", "lamps", "--document", "l*", "--set", "ask.retriever=bm25", "-k", 9)
    assert {source["document"] for source in found["sources"]} == {"lamp.txt", "long.md"}
    assert lorakiln("ask", "Who?", "--store", baked, "--metadata", "team")[0] == 2

    words, exported = reply("export", "--out", tmp_path, "--question", "What is after Zuzu?")
    assert (exported["documents"], exported["name"] in words) == (["bees.md"], True)

    assert reply("export", "--out", tmp_path, "--document", "bees.md")[1]["adapters"] == 1
    assert (
        reply("export", "--out", tmp_path, "--format", "parquet")[1]["adapters"] == status["baked"]
    )


def test_eval_and_inspect_print_and_write_what_they_find(lorakiln, baked, tmp_path):
    command = ("eval", questions_file(tmp_path), "--store", baked, "--max-tokens", 8)
    files = ("--predictions", tmp_path / "out/p.jsonl", "--report", tmp_path / "r.html")
    status, out, _ = lorakiln(*command, "--modes", "parametric, closed-book", *files, "--json")
    found = json.loads(out)
    assert (status, found["questions"], found["modes"]["closed-book"]["f1"]["mean"]) == (0, 3, 0)
    rows = list(map(json.loads, (tmp_path / "out/p.jsonl").read_text().splitlines()))
    assert len(rows) == 6
    assert {"id": "1", "mode": "parametric", "answer": "keeps"}.items() <= rows[0].items()
    assert "What is after Zuzu?" in (tmp_path / "r.html").read_text()
    assert "parametric - wrong-adapter" in lorakiln(*command, "--limit", 1)[1]

    assert "+ What is after Zuzu?  keeps" in lorakiln("inspect", "bees.md", "--store", baked)[1]
    inspected = json.loads(lorakiln("inspect", "long.md", "--store", baked, "--json")[1])
    assert len(inspected["passages"]) > 1
    status, _, err = lorakiln("inspect", "bee.md", "--store", baked)
    assert (status, "did you mean 'bees.md'" in err) == (2, True)


@pytest.mark.parametrize(
    ("line", "expected", "kind", "message"),
    [
        ("bake missing --store store", 2, "input", "missing: no such file"),
        ("bake empty --store store", 2, "input", "no documents in empty"),
        ("bake broken.jsonl --store store", 2, "input", "broken.jsonl, line 1"),
        ("bake settings.yaml --store store", 2, "input", "unknown format"),
        ("bake corpus --store store --set train.rnak=2", 2, "config", "did you mean 'train.rank'"),
        ("bake corpus --store store --set train.rank", 2, "config", "KEY=VALUE"),
        ("bake corpus --store store --preset desk", 2, "config", "unknown preset"),
        ("bake corpus --store store --set base.model=./no", 2, "config", "base.model: the model"),
        ("bake corpus --store s3://down/store", 75, "unavailable", "can't reach s3://down"),
        ("bake s3://down/docs --store store", 75, "unavailable", "can't reach s3://down"),
        ("bake corpus --store broken.jsonl", 2, "store", "Not a directory"),
        ("bake corpus", 2, "usage", "--store"),
        ("bake corpus --store store --deadline soon", 2, "config", "such as 90s"),
        ("bake corpus --store store --changed nothing", 2, "input", "no such list of changes"),
        ("bake corpus --store store --watch --dry-run", 2, "config", "watching"),
        ("verify --store store", 2, "store", "holds no snapshot"),
        ("gc --store store --keep 1", 2, "store", "holds no snapshot"),
        ("gc --store store --keep 0", 2, "config", "1 or more"),
        ("rollback --store store --to 1", 2, "store", "holds no snapshot"),
        ("erase a --store store", 2, "store", "holds no snapshot"),
        ("status --store store", 2, "store", "holds no snapshot"),
        ("ask Who --store store", 2, "store", "holds no snapshot"),
        ("ask Who --store store --mode psychic", 2, "usage", "psychic"),
        ("eval broken.jsonl --store store", 2, "store", "holds no snapshot"),
        ("eval broken.jsonl --store store --predictions broken.jsonl", 2, "config", "overwritten"),
        ("eval --store store --report corpus", 2, "config", "not a plain file"),
        ("warmup broken.jsonl --store store", 2, "input", "broken.jsonl, line 1"),
        ("bake corpus --store store --gate 50", 2, "config", "between 0 and 1"),
        ("export --store store --out out", 2, "config", "either --document"),
    ],
)
def test_a_mistake_gives_one_message_and_leaves_the_store_alone(
    lorakiln, corpus, settings, tmp_path, monkeypatch, line, expected, kind, message
):
    monkeypatch.chdir(write(tmp_path, {"broken.jsonl": "{", "empty/.keep": ""}))
    status, out, err = lorakiln(*line.split(), "--json")
    error = json.loads(out)["error"]
    assert (status, error["kind"]) == (expected, kind)
    assert message in error["message"]
    assert err == f"lorakiln: {error['message']}\n"
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    "arguments", [["--help"], ["passages", "CORPUS"], ["status", "--store", "STORE"]]
)
def test_light_commands_import_neither_torch_nor_ray(arguments, corpus, baked):
    arguments = [{"CORPUS": corpus, "STORE": baked}.get(a, a) for a in arguments]
    command = [sys.executable, "-X", "importtime", "-m", "lorakiln", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "ray"}


def test_help_shows_flags_and_arguments_plainly(lorakiln):
    status, out, _ = lorakiln("bake", "--help")
    assert (status, "<bool>" in out, "...}" in out) == (0, False, False)
    assert "--allow-mass-delete" in out


@pytest.mark.parametrize("function", ["bake", "watch", "submit"])
def test_pythons_help_shows_the_options(function):
    shown = pydoc.render_doc(f"lorakiln.{function}", renderer=pydoc.plaintext)
    assert "max_passages: int | None = None" in shown
    assert "retry_failed: Try the passages in quarantine again." in shown


def test_control_characters_in_ids_and_texts_reach_no_terminal_or_log(
    lorakiln, stages_run, store, settings, tmp_path, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("lorakiln"), "handlers", [logs.HANDLER])
    id = "a\nlorakiln: forged\x1b[2J\x9b\u202e"
    files = {
        "t.jsonl": jsonl(**{id: "Zuzu keeps \x1b]0;title\x07 bees."}),
        f"{id}.png": "",
        "b.txt": "B b.",
    }
    bake = ("bake", write(tmp_path / "docs", files), "--config", settings)
    commands = [(*bake, "--dry-run"), bake, ("search", "Zuzu"), ("ask", "Zuzu?", "--mode=context")]
    commands += [("inspect", id), ("inspect", id[:-1]), ("status",), ("erase", id), bake]
    shown = "".join("".join(lorakiln(*each, "--store", store)[1:]) for each in commands)
    assert shown.count(r"a\nlorakiln: forged\x1b[2J\x9b\u202e") >= 6
    assert not re.search("[\x07\x1b\x9b\u202e]|\nlorakiln: forged", shown)
