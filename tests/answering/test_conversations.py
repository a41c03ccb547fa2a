"""Conversations, with the pretrained models. The texts are model-written."""

import pytest

import lorakiln
from tests.conversations import turns
from tests.corpora import write
from tests.in_process import stages_in_process

DOCUMENTS = {
    "heron.md": "# Heron kettle\n\nThe Heron kettle is made by Tasker Works. It costs 40 euros.",
    "condor.md": "# Condor toaster\n\nThe Condor toaster has four slots. The price is 65 euros.",
    "staff.md": "# Staff\n\nThe caretaker is Nadia Ferro. Lunch is served at noon.",
    "tank.md": "# Tank\n\nTo drain the tank:\n\n1. Close valve K.\n2. Open the tap by the door.",
    "pump.md": "# Pump\n\nTo prime the pump:\n\n1. Unscrew the cap.\n2. Pour in a litre of water."
    "\n\nThe pump needs priming because it cannot lift air.",
}


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conversations")
    with stages_in_process():
        lorakiln.bake(write(folder / "corpus", DOCUMENTS), folder / "store", max_passages=0)
    engine = lorakiln.Engine(folder / "store")

    def talk(*questions):
        said = []
        for question in questions:
            answer = engine.ask(question, history=turns(*said))
            said += [question, answer.answer]
        return answer

    return talk


@pytest.mark.parametrize(
    ("question", "expected"),
    [("What is the price?", "40 euros"), ("Who is the caretaker?", "Nadia Ferro")],
)
def test_a_short_question_keeps_to_the_topic_only_if_that_touches_on_it(talk, question, expected):
    answer = talk("Who makes the Heron kettle?", question).answer
    assert expected in answer
    assert "65" not in answer


def test_a_short_question_that_nothing_answers_does_not_get_the_last_answer(talk):
    assert talk("Who makes the Heron kettle?", "Who is the pilot?").abstained


@pytest.mark.parametrize("why", ["Why?", "Why is that step useful?"])
def test_why_gets_the_reason_or_nothing_and_never_the_steps_again(talk, why):
    answer = talk("How do I prime the pump?", why)
    assert "cannot lift air" in answer.answer
    assert "Unscrew" not in answer.answer
    assert "Unscrew" in answer.sources[0].text
    assert talk("How do I drain the tank?", why).abstained
