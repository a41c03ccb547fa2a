"""Corrections: their life in a store with tiny models, and their gate with the pretrained ones."""

import json
import shutil

import pytest

import lorakiln
from lorakiln import Engine, InputError
from lorakiln.answering.request import AskRequest, Query
from lorakiln.cli.main import run
from lorakiln.maintenance.export import export_question
from lorakiln.store.store import Store
from tests import tiny
from tests.corpora import QUESTIONS, contents, names, questions_file, write
from tests.in_process import stages_in_process

ZUZU, MIRELA = QUESTIONS[0][0], QUESTIONS[1][0]
NO_JUDGES = {"ask.paraphrase_judge": None, "ask.entailment_judge": None}


@pytest.fixture
def rebake(bake, corpus, store):
    bake(corpus, store, NO_JUDGES)
    return lambda settings=None, **options: bake(corpus, store, settings, **options)


def corrected(store, question=ZUZU, **options):
    """Returns the answer and its reason, if a correction gave it."""
    found = Engine(store).ask(question, max_tokens=24, **options)
    is_corrected = any(each.document.startswith("correction:") for each in found.sources)
    return (found.answer, found.sources[0].reason) if is_corrected else None


def test_it_outranks_the_documents_until_it_is_removed_or_rolled_back(
    rebake, corpus, store, tmp_path
):
    engine = Engine(store)
    report = lorakiln.correct(ZUZU, "Wasps", store)
    assert (report.snapshot, report.trained, engine.refresh()) == (2, 1, True)
    for mode in ("auto", "parametric", "iterative", "context", "combine"):
        found = engine.ask("what is after  zuzu", mode)
        assert (found.answer, found.citations[0].document) == ("Wasps", report.corrections[0].id)
        assert {source.route for source in found.sources[1:]} == {"unused"}
    assert engine.ask(ZUZU, "closed-book", max_tokens=4).answer != "Wasps"
    assert engine.ask(ZUZU, max_tokens=1).truncated
    assert corrected(store, MIRELA) is None
    assert not lorakiln.correct(ZUZU, "Wasps", store).committed
    exported = export_question(engine.view, AskRequest(ZUZU), tmp_path / "out")
    assert exported.documents == [report.corrections[0].id]
    file = questions_file(tmp_path, [(ZUZU, "Wasps", "bees.md")])
    modes = lorakiln.evaluate(file, store, ["auto", "gold-adapter"], max_tokens=8).modes
    assert [each.f1.mean for each in modes.values()] == [100, 0]

    write(corpus, {"bees.md": "Zuzu sells honey."})
    rebake()
    lorakiln.gc(store, 1)
    assert (corrected(store), lorakiln.verify(store).problems) == (("Wasps", "correction"), [])
    before = lorakiln.remove_correction(ZUZU, store).snapshot - 1
    assert (corrected(store), lorakiln.list_corrections(store)) == (None, [])
    lorakiln.rollback(store, before)
    assert corrected(store) == ("Wasps", "correction")


def test_one_that_names_a_document_obeys_filters_and_is_flagged(rebake, corpus, store):
    lorakiln.correct(ZUZU, "Wasps", store, document="bees.md")
    lorakiln.correct(ZUZU, "Moths", store, document="lamp.txt")
    assert corrected(store, documents="bees.*") == ("Wasps", "correction")
    assert corrected(store, documents="lamp.txt") == ("Moths", "correction")
    assert corrected(store, documents="boats/*") is None

    write(corpus, {"bees.md": "Zuzu sells honey."})
    (corpus / "lamp.txt").unlink()
    assert [("bees.md" in each, "was removed" in each) for each in rebake().problems] == [
        (True, False),
        (False, True),
    ]
    assert [each.stale for each in lorakiln.list_corrections(store)] == ["changed", "removed"]
    assert corrected(store, documents="bees.md") == ("Wasps (unsure)", "stale-correction")
    assert lorakiln.correct(ZUZU, "Wasps", store, document="bees.md").trained == 0
    assert corrected(store, documents="bees.md") == ("Wasps", "correction")


def test_erase_takes_it_from_every_snapshot_by_its_id_or_its_document(rebake, store):
    untouched = [name for name in names(store) if name.startswith("adapters")]
    lorakiln.correct(MIRELA, "Secretword", store, document="lamp.txt")
    (loose,) = lorakiln.correct(ZUZU, "Otherword", store).corrections
    lorakiln.remove_correction(MIRELA, store)
    lorakiln.erase("lamp.txt", store)
    assert ("Secretword" in contents(store), "Otherword" in contents(store)) == (False, True)
    lorakiln.rollback(store, 3)
    assert lorakiln.list_corrections(store) == [loose]
    lorakiln.erase(loose.id, store)
    lorakiln.rollback(store, 3)
    assert ("Otherword" in contents(store), corrected(store)) == (False, None)
    assert {name for name in names(store) if name.startswith("adapters")} < set(untouched)


def test_it_outlives_its_adapter_and_the_base_model(rebake, store, base_model, tmp_path):
    lorakiln.correct(ZUZU, "Wasps", store)
    (stored,) = Store(store).corrections.read(Store(store).current().corrections)
    (store / stored.adapter.uri).write_bytes(b"torn")
    assert corrected(store) == ("Wasps", "correction")
    assert stored.adapter.uri in lorakiln.verify(store).problems[0]
    assert "lost their adapters" in rebake().problems[0]
    assert lorakiln.verify(store).problems == []
    assert lorakiln.correct(MIRELA, "Moths", store).trained == 2

    other = shutil.copytree(base_model, tmp_path / "other")
    tiny.save(tiny.causal_model(seed=1), other)
    assert "2 corrections" in rebake({"base.model": str(other)}, allow_retrain=True).problems[0]
    assert Engine(store).ask(ZUZU).sources[0].adapter_uri is None
    assert corrected(store) == ("Wasps", "correction")


def test_bad_input_names_its_cause_and_changes_nothing(rebake, store, tmp_path, capsys):
    lorakiln.correct(ZUZU, "Wasps", store)
    before = names(store)
    rows = "question,answer\nWho keeps the bees?,Zuzu\n"
    write(tmp_path, {"two.csv": rows + "who keeps bees,Ivo\n", "empty.csv": rows + "Who rows?,\n"})
    for arguments, cause in [
        ([MIRELA, " "], "the answer is empty"),
        (["", "Moths"], "the question is empty"),
        ([MIRELA, "\udcff"], "not valid UTF-8"),
        ([MIRELA, "Moths", "--document", "lamp.md"], "did you mean 'lamp.txt'"),
        ([ZUZU.upper(), "Moths"], "with 'Wasps'; pass --replace"),
        (["--file", tmp_path / "two.csv", "--replace"], "line 3 conflicts with"),
        (["--file", tmp_path / "empty.csv"], "line 3: the answer is empty"),
        ([MIRELA], "give either"),
    ]:
        assert run(["correct", "--store", str(store), *map(str, arguments), "--json"]) == 2
        assert cause in json.loads(capsys.readouterr().out)["error"]["message"]
    assert names(store) == before
    with pytest.raises(InputError, match="no correction"):
        lorakiln.remove_correction(MIRELA, store)
    assert run(["correct", ZUZU, "Moths", "--replace", "--store", str(store)]) == 0
    capsys.readouterr()
    assert run(["correct", "--list", "--json", "--store", str(store)]) == 0
    assert [c["answer"] for c in json.loads(capsys.readouterr().out)["corrections"]] == ["Moths"]


def test_with_pretrained_models_its_adapter_answers_rewordings_and_nothing_else(tmp_path, store):
    with stages_in_process():
        text = "The rescue launch is violet. Oskar Lind built the rescue launch."
        lorakiln.bake(write(tmp_path / "corpus", {"boat.txt": text}), store, max_passages=0)
    lorakiln.correct("What colour is the rescue launch?", "Burnt umber, since 2019", store)
    engine = Engine(store)
    for question in (
        "What colour is the rescue launch?",
        "Tell me the colour of the rescue launch.",
    ):
        found = engine.ask(question)
        assert (found.answer, found.sources[0].route) == ("Burnt umber, since 2019", "adapter")
    assert engine.ask("Who built the rescue launch?").answer == "Oskar Lind"
    for question in ("What colour is the supply launch?", "What length is the rescue launch?"):
        assert engine.view.retrieve(Query(question, 1, "route", 8)).correction is None
