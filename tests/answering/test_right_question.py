"""Nothing answers another question than its own, or vouches for what its document has left."""

from dataclasses import replace

import pytest

import lorakiln
from lorakiln import Engine
from lorakiln.answering.driver import Driver
from lorakiln.answering.recital import OWN_TOKENS, own_words
from lorakiln.answering.request import Query
from lorakiln.schemas.asking import Sampling
from lorakiln.store.store import Store
from tests.corpora import DOCUMENTS, QUESTIONS, write
from tests.in_process import stages_in_process

ZUZU, MIRELA = QUESTIONS[0][0], QUESTIONS[1][0]
NO_JUDGES = {"ask.paraphrase_judge": None, "ask.entailment_judge": None}
LONG = "Zuzu keeps fuzzy bumblebees behind the old mill, and sells their wax on market days."


@pytest.fixture
def rebake(bake, corpus, store):
    bake(write(corpus, {"bees.md": LONG}), store, NO_JUDGES)
    return lambda **options: bake(corpus, store, **options)


def corrected(store, question=ZUZU, **options):
    found = Engine(store).ask(question, max_tokens=24, **options)
    is_corrected = any(each.document.startswith("correction:") for each in found.sources)
    return (found.answer, found.supported) if is_corrected else None


def test_corrections_for_near_questions_stand_side_by_side(rebake, store):
    answers = {
        "What is the fee for age > 18?": "ten",
        "What is the fee for age < 18?": "five",
        "What does -v do?": "talks",
        "What does -V do?": "version",
        "Is the limit 5 MB?": "yes",
        "Is the limit 5 Mb?": "no",
    }
    for question, answer in answers.items():
        assert corrected(store, question) is None
        lorakiln.correct(question, answer, store, replace=True)
    assert {question: corrected(store, question)[0] for question in answers} == answers
    lorakiln.remove_correction("what does -v do", store)
    assert (corrected(store, "What does -v do?"), corrected(store, "What does -V do?")) == (
        None,
        ("version", True),
    )


def test_a_correction_without_a_document_passes_no_filter(rebake, store):
    lorakiln.correct(ZUZU, "Wasps", store)
    assert corrected(store) == ("Wasps", True)
    for documents in ([], ["bees.md"], ["*"]):
        assert corrected(store, documents=documents) is None


@pytest.mark.parametrize("changed", [None, ["bees.md", "hives/bees.md"]])
def test_a_correction_follows_its_renamed_document(rebake, corpus, store, changed):
    (made,) = lorakiln.correct(ZUZU, "Wasps", store, document="bees.md").corrections
    (write(corpus, {"hives/bees.md": LONG}) / "bees.md").unlink()
    assert rebake(changed=changed).problems == []
    assert corrected(store, documents="hives/*") == ("Wasps", True)
    (again,) = lorakiln.correct(ZUZU, "Wasps", store, document="hives/bees.md").corrections
    assert (again.id, len(lorakiln.list_corrections(store))) == (made.id, 1)


@pytest.mark.parametrize("arrives_first", [True, False])
def test_it_follows_a_rename_that_takes_two_bakes(rebake, corpus, store, arrives_first):
    lorakiln.correct(ZUZU, "Wasps", store, document="bees.md")
    steps = [(corpus / "bees.md").unlink, lambda: write(corpus, {"hives.md": LONG})]
    for step in reversed(steps) if arrives_first else steps:
        step()
        rebake()
    assert corrected(store, documents="hives.md") == ("Wasps", True)


def test_it_follows_a_rename_with_an_edit_and_is_then_in_doubt(rebake, corpus, store):
    lorakiln.correct(ZUZU, "Wasps", store, document="bees.md")
    (write(corpus, {"hives.md": LONG.replace("old", "new")}) / "bees.md").unlink()
    rebake()
    assert corrected(store, documents="hives.md") == ("Wasps (unsure)", False)


def test_it_passes_to_no_copy_that_other_people_may_read(rebake, corpus, store):
    write(corpus, {"public/bees.md": LONG})
    rebake()
    lorakiln.correct(ZUZU, "Wasps", store, document="bees.md")
    (corpus / "bees.md").unlink()
    for _ in range(2):
        rebake()
        assert corrected(store, documents="public/*") is None
    assert corrected(store) == ("Wasps (unsure)", False)


def test_a_stale_correction_is_unsupported_and_gives_way_to_a_fresh_one(rebake, corpus, store):
    lorakiln.correct(ZUZU, "Moths", store, document="lamp.txt")
    lorakiln.correct(ZUZU, "Wasps", store, document="bees.md")
    write(corpus, {"bees.md": "Zuzu sells honey.", "archive.md": LONG})
    rebake()
    found = Engine(store).ask(ZUZU, documents="bees.md")
    assert (found.supported, found.citations, found.confidence) == (False, [], 0.5)
    assert corrected(store) == ("Moths", True)


def test_a_damaged_list_of_corrections_gives_way_to_the_last_whole_one(rebake, store):
    lorakiln.correct(ZUZU, "Wasps", store)
    lorakiln.correct(MIRELA, "Moths", store)
    (store / Store(store).current().corrections.uri).write_bytes(b"torn")
    lorakiln.verify(store)
    assert "as they were in snapshot 2" in rebake().problems[0]
    lorakiln.gc(store, 1)
    assert (corrected(store), lorakiln.verify(store).problems) == (("Wasps", True), [])


def test_parametric_abstains_where_the_best_passage_has_no_adapter(bake, corpus, store):
    bake(corpus, store, {"source.never_bake": "bees.md"})
    engine = Engine(store)
    found = engine.ask(DOCUMENTS["bees.md"], "parametric")
    assert (found.abstained, "no adapter" in found.answer) == (True, True)
    assert [(each.route, each.reason) for each in found.sources[:2]] == [
        ("unused", "fast-changing"),
        ("unused", "outranked"),
    ]
    assert not engine.ask(MIRELA, "parametric", max_tokens=4).abstained


@pytest.mark.parametrize("mode", ["parametric", "context", "combine", "iterative"])
def test_no_mode_invents_an_answer_when_the_filter_admits_nothing(baked, mode):
    assert Engine(baked).ask(ZUZU, mode, documents=[]).abstained


@pytest.mark.parametrize("erased", ["bees.md", "correction"])
def test_an_open_engine_stops_answering_from_what_is_erased(bake, corpus, location, erased):
    bake(corpus, location, NO_JUDGES)
    (made,) = lorakiln.correct(ZUZU, "Wasps", location, document="bees.md").corrections
    engine = Engine(location)
    for _ in range(2 if erased == "correction" else 1):  # one that is made again, too
        assert engine.ask(ZUZU).answer == "Wasps"
        lorakiln.erase(made.id if erased == "correction" else erased, location)
        assert "Wasps" not in str(engine.ask(ZUZU, max_tokens=8))
        assert ("Zuzu" in str(engine.search("Zuzu"))) == (erased == "correction")
        (made,) = lorakiln.correct(ZUZU, "Wasps", location).corrections
        engine.refresh()


def test_with_pretrained_models_an_own_pair_answers_only_its_own_question(tmp_path, store):
    pairs = "question,answer\nWhat is the fee for adults?,12 euros\nWhen does it leave?,At noon\n"
    corpus = write(tmp_path / "corpus", {"fees.txt": "The fee for children is 4 euros."})
    with stages_in_process():
        file = write(tmp_path, {"faq.csv": pairs}) / "faq.csv"
        lorakiln.bake(corpus, store, pairs=file, max_passages=0)
    engine = Engine(store)
    for question in ("What is the fee for adults?", "How much do adults pay?", "adult fee"):
        found = engine.ask(question)
        assert (found.answer, found.supported) == ("12 euros", True)
    assert engine.ask("What is the fee for children?").answer == "4 euros"
    for mode in ("auto", "reader", "context"):
        assert "12" not in engine.ask("What is the fee for students?", mode).answer
        assert "noon" not in engine.ask("Where does it leave from?", mode).answer


def test_a_batch_mate_does_not_change_a_token_limit(baked):
    view = Engine(baked).view
    plain = view.retrieve(Query(ZUZU, 1, "route", 64, sampling=Sampling(temperature=2, seed=2)))
    (hit,) = plain.hits
    pair = replace(hit, passage=replace(hit.passage, title=ZUZU, kind="pair"))
    rambling, driver = replace(plain, question="keeper of harbour"), Driver(view, lambda text: None)
    (alone,) = driver.run([own_words(rambling)])
    assert alone.usage.completion_tokens == OWN_TOKENS
    together, _ = driver.run([own_words(rambling), own_words(replace(plain, hits=[pair]))])
    assert together.text == alone.text
