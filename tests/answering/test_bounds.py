"""One request's work is bounded, and nothing that it asks is left out in silence."""

from contextlib import contextmanager

import pytest
import torch

import lorakiln
from lorakiln.generation.model_runner import ModelRunner
from lorakiln.generation.scheduler import Scheduler
from lorakiln.generation.sequence import Prompt
from lorakiln.models.compute import ComputeThread
from lorakiln.queries.forms import parts_of
from lorakiln.retrieval.filtering import Facets
from tests.conversations import turns
from tests.corpora import write
from tests.in_process import stages_in_process
from tests.server.conftest import served

BUILT, SAILS = "The ferry was built by Oskar Lind in 1962.", "The ferry sails on Mondays."
BUILDER = "Who built the ferry?"
DOCUMENTS = {"ferry.md": f"{BUILT} Its hull is of larch. {SAILS}"} | {
    f"pump{n}.md": f"Pump {n} drains tank {n}. It stands behind the mill. Run `pump {n}` to start."
    for n in range(20)
}
CLAUSES = [f"how do I drain tank {n}" for n in range(40)]
CHATTER = "We went for a long walk along the shore that day. " * 300


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bounds")
    with stages_in_process():
        settings = {"ask.second_reader": None}
        lorakiln.bake(write(folder / "corpus", DOCUMENTS), folder / "s", settings, max_passages=0)
    return folder / "s"


@pytest.fixture(scope="module")
def engine(indexed):
    (engine := lorakiln.Engine(indexed)).ask(BUILDER)
    return engine


@contextmanager
def tokens_by_turn():
    """Counts the tokens that any model takes in, for each turn on the compute thread."""
    counts, run = [], ComputeThread.run

    def count(module, inputs):
        if isinstance(module, torch.nn.Embedding) and module.num_embeddings > 10_000:
            counts[-1] += inputs[0].numel()

    with (
        pytest.MonkeyPatch.context() as patch,
        torch.nn.modules.module.register_module_forward_pre_hook(count),
    ):
        patch.setattr(ComputeThread, "run", lambda *given: counts.append(0) or run(*given))
        yield counts


@pytest.mark.parametrize(
    "joint", [" and ", "? ", ", ", "; ", "\n- ", " ", ". Also, ", " and then "]
)
def test_forty_questions_in_one_are_refused_before_any_reading(engine, joint):
    for mode in ("auto", "reader", "iterative", "parametric"):
        with tokens_by_turn() as counts, pytest.raises(lorakiln.InputError, match="asks 40 quest"):
            engine.ask(joint.join(CLAUSES), mode)
        assert sum(counts) <= 256


@pytest.mark.parametrize(
    "question",
    [
        "Who built the ferry and on which day does it sail?",
        "Who built the ferry? When does it sail?",
        "Who built the ferry, and does it sail on Mondays?",
    ],
)
def test_two_questions_in_one_are_both_answered(engine, question):
    answer = engine.ask(question).answer
    assert BUILT in answer and SAILS in answer


@pytest.mark.parametrize(
    "question",
    [
        "When and where was Orla born?",
        "In the game, what is the score?",
        "When I run it, how do I stop it?",
        "Which magazine was founded in 1990 and is printed in York?",
        "My tank leaks. How do I drain it? Any ideas? Could you look it up?",
        "Which post does Rev. Lind have at the mill?",
        "Who directed Are We There Yet? in 2005?",
    ],
)
def test_one_question_is_not_taken_for_several(question):
    assert parts_of(question) == [question]


@pytest.mark.parametrize("message", [f"{CHATTER}{BUILDER}", f"{BUILDER} {CHATTER}"], ids="ab")
def test_of_a_long_message_the_question_is_answered_and_named(engine, message):
    with tokens_by_turn() as counts:
        answer = engine.ask(message)
    assert answer.answer.startswith("Oskar Lind\n\n(The message was too long")
    assert BUILDER in answer.answer and answer.standalone_question == BUILDER
    assert sum(counts) < 1000


def test_a_long_message_keeps_the_sentence_that_its_question_leans_on(engine):
    asked = "Then we saw the ferry. Who built it?"
    assert engine.ask(CHATTER + asked).standalone_question == asked


@pytest.mark.parametrize(
    ("question", "system", "cause"),
    [
        ("Who built the " + "old " * 500 + "ferry?", "", "too long for the reader"),
        ("a" * 31_000, "", "too long for the reader"),
        (CHATTER * 3 + BUILDER, "", "32,000"),
        (BUILDER, CHATTER * 3, "32,000"),
    ],
    ids=["a sentence", "a word", "a message", "a system message"],
)
def test_what_cannot_be_read_whole_is_refused(engine, question, system, cause):
    with pytest.raises(lorakiln.InputError, match=cause):
        engine.ask(question, history=[{"role": "system", "content": system}])


def test_a_large_k_costs_little_more_and_gives_others_their_turns(engine):
    with tokens_by_turn() as few:
        engine.ask("How do I drain tank 7?", "reader", k=5)
    with tokens_by_turn() as many:
        assert "7" in engine.ask("How do I drain tank 7?", "reader", k=20).answer
    assert sum(many) < 3 * sum(few)
    assert max(many) < 2 * max(few)


def test_a_long_chat_is_not_read_again_with_each_segment(engine):
    history = turns(*[f"And what about it, {CHATTER}"] * 200)
    with tokens_by_turn() as counts:
        engine.ask("Who built it?", "reader", history=history)
    assert sum(counts) < 3000


def test_the_base_model_gets_only_the_latest_turns(baked):
    history = turns(*["What is after the lamp?"] * 500)
    answer = lorakiln.Engine(baked).ask("Well?", "closed-book", max_tokens=1, history=history)
    assert 400 < answer.usage.prompt_tokens < 1100


def test_a_short_prompt_does_not_wait_for_a_long_one_before_it(base_model):
    runner, compute = ModelRunner.from_folder(base_model, "float32", None), ComputeThread()
    prompts = [Prompt([5] * length, [[]], 1) for length in (2000, 10)]
    ended = []
    Scheduler(runner, compute).complete(prompts, lambda both: ended.append([s.done for s in both]))
    assert ended[1] == [False, True]


def test_a_filter_is_scanned_for_once_in_all_hops(indexed, monkeypatch):
    scans, admitted = [], Facets.admitted
    monkeypatch.setattr(Facets, "admitted", lambda *given: scans.append(1) or admitted(*given))
    lorakiln.Engine(indexed).ask("Where was the builder of the ferry born?", documents=["f*", "p*"])
    assert len(scans) == 1


def test_every_route_refuses_too_many_questions_and_a_batch_is_bounded_as_a_whole(baked):
    many = " and ".join(CLAUSES)
    with served(baked) as server:
        for route, body, cause in [
            ("chat/completions", {"messages": turns(many), "stream": True}, "40 questions"),
            ("completions", {"prompt": [BUILDER, many]}, "40 questions"),
            ("responses", {"input": many}, "40 questions"),
            ("completions", {"prompt": ["a" * 1700] * 20}, "send fewer"),
        ]:
            reply = server.http.post(f"/v1/{route}", json={"model": "lorakiln"} | body)
            assert reply.status_code == 400
            assert cause in reply.json()["error"]["message"]
