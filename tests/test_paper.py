"""`python -m benchmarks.paper`, with tiny models."""

import json

import pytest

from benchmarks.paper import methods
from benchmarks.paper.__main__ import main
from benchmarks.paper.datasets import questions_of
from benchmarks.paper.methods import METHODS, paper_f1
from lorakiln import ConfigError, InputError
from lorakiln.experiments.tracing import TracedWord
from lorakiln.experiments.triggers import Cut
from tests import tiny
from tests.corpora import jsonl, manifest, write

NAMES = {"bees": "Zuzu Ada Bo", "boats": "Oskar Cy Di", "lamps": "Mirela Ed Flo"}
ROWS = [
    {
        "_id": topic,
        "question": f"Pray, who keeps {topic}?",
        "answer": "Rumpelstiltskin",
        "answer_id": "Q1",
        "supporting_facts": [[names.split()[0], 0]],
        "context": [[name, [f"{name} keeps fuzzy {topic} nightly."]] for name in names.split()],
    }
    for topic, names in NAMES.items()
]


@pytest.fixture
def run(config, stages_run, endpoint, tmp_path):
    file = write(tmp_path, {"hotpot.json": json.dumps(ROWS)}) / "hotpot.json"
    settings = [f"--set={key}={value or ''}" for key, value in config.items()]

    def run(*arguments):
        main([str(file), f"--work={tmp_path}", *settings, *arguments])
        return list(map(json.loads, (tmp_path / "hotpot/results.jsonl").read_text().splitlines()))

    return run


def test_it_bakes_only_what_is_retrieved_and_resumes_and_extends(run, endpoint, tmp_path, capsys):
    def baked():
        return {row.document for row in manifest(tmp_path / "hotpot/store") if row.adapter}

    first = run("--limit=1")
    assert [row["method"] for row in first] == list(METHODS)
    assert baked() == {"Zuzu", "Ada", "Bo"}

    results = tmp_path / "hotpot/results.jsonl"
    results.write_bytes(results.read_bytes()[:-20])  # as a kill may leave it
    requests = len(endpoint.requests)
    capsys.readouterr()
    both = run("--limit=2")
    assert both[: len(first) - 1] == first[:-1]  # with their times, so none was asked again
    assert [row["method"] for row in both] == 2 * list(METHODS)
    assert baked() == {"Zuzu", "Ada", "Bo", "Oskar", "Cy", "Di"}
    assert len(endpoint.requests) == 2 * requests
    assert not any(word in str(endpoint.requests) for word in ("Pray", "Rumpelstiltskin"))

    second = {row["method"]: row for row in both[len(first) :]}
    assert [second[method]["adapters"] for method in METHODS[:8]] == [0, 0, 0, 0, 0, 3, 3, 3]
    assert set(second["adapters"]["passages"]) == {"Oskar:0", "Cy:0", "Di:0"}
    assert set(second["wrong-adapters"]["passages"]) == {"Zuzu:0", "Ada:0", "Bo:0"}
    size = {method: row["prompt_tokens"] for method, row in second.items()}
    assert size["closed-book"] == size["adapters"] < size["rag"] < size["da-rag"]
    assert size["rag"] == size["adapters-with-text"] < size["flare"]
    table = capsys.readouterr().out
    assert "| 20.7 | 26.7 |" in table
    assert "| adapters - wrong-adapters |" in table


def test_results_of_other_settings_or_another_corpus_are_refused(run, tmp_path):
    corpus = write(tmp_path, {"wiki.jsonl": jsonl(a="Zuzu keeps fuzzy bees.")}) / "wiki.jsonl"
    given = "--limit=1", "--methods=rag", f"--corpus={corpus}"
    with pytest.raises(ConfigError, match=r"base\.model"):
        run(*given, f"--set=base.model={tmp_path / 'mistyped'}")
    before = run(*given)  # a run without results binds nothing
    with pytest.raises(ConfigError, match=r"another value of train\.rank;"):
        run(*given, "--set=train.rank=4")
    corpus.write_text(jsonl(a="Ada keeps fuzzy bees."))
    with pytest.raises(ConfigError, match="another value of the corpus;"):
        run(*given)
    corpus.write_text(jsonl(a="Zuzu keeps fuzzy bees."))
    assert run(*given) == before


def test_a_trigger_keeps_the_words_before_its_cut_and_reads_what_it_finds(run, monkeypatch):
    words = [TracedWord(text, 0, 0, 0, []) for text in ("Sir", "Nobody")]
    monkeypatch.setattr(methods, "trace", lambda *given, reading: words)
    monkeypatch.setitem(methods.TRIGGERS, "dragin", lambda *given: Cut(1, "lamps", 2))
    monkeypatch.setitem(methods.TRIGGERS, "flare", lambda *given: Cut(0, "lamps", 1))
    flare, dragin = run("--limit=1", "--methods", "flare", "dragin")
    assert set(dragin["passages"]) == {"Mirela:0", "Ed:0", "Flo:0"}
    assert dragin["reply"].startswith("Sir")
    kept = len(tiny.tokenizer().encode("Sir", add_special_tokens=False))
    assert dragin["prompt_tokens"] == flare["prompt_tokens"] + kept


def test_published_layouts_get_their_aliases_or_ask_for_a_corpus(tmp_path):
    files = {
        "2wiki/dev.json": json.dumps(ROWS),
        "2wiki/id_aliases.json": json.dumps({"Q_id": "Q1", "aliases": ["Tom Tit Tot"]}),
        "popQA.tsv": 'id\tquestion\tpossible_answers\n1\tWho?\t"[""Zuzu""]"\n',
    }
    write(tmp_path, files)
    assert questions_of(tmp_path / "2wiki/dev.json")[0].answers[1:] == ["Tom Tit Tot"]
    with pytest.raises(InputError, match="give --corpus"):
        main([str(tmp_path / "popQA.tsv"), f"--work={tmp_path}"])


@pytest.mark.parametrize(
    ("reply", "gold", "f1"),
    [("Paris, in France.", "Paris", 1), ("yes it is", "yes", 0), ("Ada Voss", "Ada", 2 / 3)],
)
def test_f1_ends_at_the_first_stop_and_gives_no_partial_credit_for_yes(reply, gold, f1):
    assert paper_f1(reply, [gold]) == pytest.approx(f1)
