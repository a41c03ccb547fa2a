"""The reader, with its pretrained models, on a store that is indexed and not baked."""

import json

import pytest

import lorakiln
from lorakiln.answering.readers.spans import whole_words
from lorakiln.answering.render import NEAREST
from lorakiln.cli.scoring import eval_summary
from lorakiln.queries.forms import form_of
from tests.conversations import turns
from tests.corpora import write
from tests.in_process import stages_in_process

STEPS = "To drain the tank:\n\n1. Close valve K.\n2. Run `pumpctl drain --slow`."
HEADER = "| Command | Purpose |\n| --- | --- |"
ROWS = ["| `lampctl dim` | Dim the lamp. |", "| `lampctl log` | Print the lamp's fault log. |"]
FACT = "The ferry was built by Oskar Lind in 1962."
BUILDER = "Who built the ferry?"
DOCUMENTS = {
    "tank.md": f"The tank stands behind the mill.\n\n{STEPS}\n\nIt holds rain water.",
    "lamp.md": "\n".join(["# Lamp commands\n", HEADER, *ROWS]),
    "ferry.md": f"{FACT} It sails on Mondays. The `--no-pets` flag hides sailings with dogs.",
}


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reading")
    pairs = write(folder, {"p.csv": "question,answer\nMay I swim there?,Never. It is deep."})
    with stages_in_process():
        corpus = write(folder / "corpus", DOCUMENTS)
        lorakiln.bake(corpus, folder / "store", max_passages=0, pairs=pairs / "p.csv")
    return folder / "store"


@pytest.fixture(scope="module")
def engine(indexed):
    return lorakiln.Engine(indexed)


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        (BUILDER, "Oskar Lind"),
        ("How do I drain the tank?", STEPS),
        ("How do I print the lamp's fault log?", f"{HEADER}\n{ROWS[1]}"),
        ("What commands does the lamp have?", "\n".join([HEADER, *ROWS])),
        ("Was the ferry built by Oskar Lind?", f"Yes. {FACT}"),
        ("May I swim there?", "Never. It is deep."),
    ],
)
def test_an_answer_has_the_form_that_its_question_needs(engine, question, expected):
    answer = engine.ask(question)
    assert (answer.answer, answer.supported) == (expected, True)
    for each in answer.citations:
        assert answer.sources[each.source].text[each.start : each.end] == each.sentence
        assert answer.sources[each.source].route == "text"


def test_a_covered_question_without_an_answer_gets_doubt_and_the_nearest_text(engine):
    answer = engine.ask("How many passengers does the ferry carry?")
    assert (answer.answer.startswith(NEAREST), answer.doubt) == (True, "nearest")
    nearest = engine.ask("How do I paint the tank?")
    assert (nearest.answer.startswith(NEAREST), nearest.doubt) == (True, "nearest")
    assert engine.ask(BUILDER).doubt is None
    assert (answer.supported, answer.abstained, answer.citations) == (False, False, [])
    assert answer.confidence < 0.45 < engine.ask(BUILDER).confidence
    assert answer.sources[0].document == "ferry.md"
    assert engine.ask("Which enzyme unwinds DNA?").abstained


def test_a_system_prompt_stops_and_limits_are_honoured(engine):
    history = [{"role": "system", "content": "Answer in full sentences."}]
    assert engine.ask(BUILDER, history=history).answer == FACT
    stopped = engine.ask(BUILDER, history=history, sampling=lorakiln.Sampling(stop=" by"))
    assert stopped.answer == "The ferry was built"
    cut = engine.ask(BUILDER, history=history, max_tokens=2)
    assert (cut.answer, cut.truncated) == ("The ferry", True)


def test_without_its_reader_a_store_uses_its_base_model_and_eval_goes_on(baked, tmp_path, caplog):
    config, question = {"ask.reader": str(tmp_path / "gone")}, "What is after Zuzu?"
    engine = lorakiln.Engine(baked, config=config)
    readerless = lorakiln.Engine(baked, config={"ask.reader": None})
    assert engine.ask(question) == readerless.ask(question)
    assert caplog.text.count("without a reader") == 1
    with pytest.raises(lorakiln.ConfigError, match="gone"):
        engine.ask(question, "reader")
    file = write(tmp_path, {"q.csv": f"question,answer\n{question},keeps"}) / "q.csv"
    modes = lorakiln.evaluate(file, baked, config=config, max_tokens=4).modes
    assert modes.keys() & {"auto", "reader"} == {"auto"}


def test_eval_scores_doubt_and_grounding_and_asks_a_judge(indexed, tmp_path, endpoint):
    rows = [
        {"question": BUILDER, "answers": ["Oskar Lind"], "documents": ["ferry.md"]},
        {"question": "How many passengers does the ferry carry?"},
    ]
    file = write(tmp_path, {"q.jsonl": "\n".join(map(json.dumps, rows))}) / "q.jsonl"
    verdict = "correct: {}\n**Faithful**: yes\nrelevant: no"
    endpoint.script = lambda prompt: verdict.format("no" if "passengers" in prompt else "yes")
    judged = {"judge": endpoint.url, "judge_model": "m"}
    found = lorakiln.evaluate(file, indexed, ["reader", "auto"], **judged)
    scores = found.modes["reader"]
    assert (scores.f1.mean, scores.declined, scores.right_if_supported) == (100, 100, 100)
    assert (scores.faithfulness, scores.context_precision, scores.context_recall) == (100, 100, 100)
    assert [(c.coverage, c.accuracy) for c in scores.coverage] == [(50, 100), (100, 50)]
    assert (scores.judge.correct, scores.judge.faithful, scores.judge.relevant) == (50, 100, 0)
    assert "The reader alone, which needs no bake, answers as well" in "".join(eval_summary(found))


@pytest.mark.parametrize(
    ("question", "form"),
    [
        ("How many boats are there?", "fact"),
        ("How many did Ashby score versus Thorn?", "fact"),
        ("Is it red or green?", "fact"),
        ("Why is it red?", "reason"),
        ("Can I paint it?", "verdict"),
        ("Can I have more than one boat?", "verdict"),
        ("Can I use both oars?", "verdict"),
        ("Is the ferry longer than 30 m?", "verdict"),
        ("Is the ferry longer than the barge?", "comparison"),
        ("What's the command to stop it?", "steps"),
        ("What is the difference between them?", "comparison"),
        ("ferry timetable", "overview"),
    ],
)
def test_forms(question, form):
    assert form_of(question) == form


def test_a_follow_up_is_answered_across_thanks(engine):
    history = turns(BUILDER, "Oskar Lind", "Thanks!", engine.ask("Thanks!").answer)
    answer = engine.ask("On which day does it sail?", history=history)
    assert (answer.answer.rstrip("s"), answer.supported) == ("Monday", True)
    assert answer.standalone_question == "On which day does the ferry sail?"


def test_follow_ups_about_the_example_handbook_get_their_own_facts(handbook):
    engine = lorakiln.Engine(handbook)
    for opening, subject, follow_up, expected in [
        ("What is {} called?", "the rescue launch", "What colour is it?", "violet"),
        ("Who founded {}?", "Quillmere Tide Station", "When was it built?", "1962"),
    ]:
        first = opening.format(subject)
        answer = engine.ask(follow_up, history=turns(first, engine.ask(first).answer))
        assert (answer.answer, answer.supported) == (expected, True)
        assert answer.standalone_question == follow_up.replace(" it", f" {subject}")


def test_an_answer_loses_its_wraps_and_a_wrapped_year_begins_no_list(handbook):
    engine = lorakiln.Engine(handbook)
    (cited,) = engine.ask("When was the turbine installed?").citations
    assert cited.sentence == "The turbine was installed in\n2009."
    answer = engine.ask("Must the gauge be cleaned with almond oil?").answer
    assert "The gauge must be cleaned with almond oil." in answer


def test_a_span_keeps_both_of_its_brackets():
    text = "The size is (name) + (one byte)."
    start, end = whole_words(text, text.index("name"), text.index(")."))
    assert text[start:end] == "(name) + (one byte)"
