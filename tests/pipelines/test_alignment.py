import json

import pytest

from lorakiln import RefusedError
from lorakiln.pipelines.alignment import alignment
from lorakiln.pipelines.guards import MIN_ALIGNMENT
from lorakiln.schemas.records import Augmentation, Pair
from lorakiln.store.store import Store
from tests.corpora import write

TEXT = (
    "The lamp is trimmed every night by Mirela. The ferry is rowed across the sound by Oskar. "
    "The bees behind the chapel are kept by Zuzu."
)
QUESTIONS = ["Who trims the lamp?", "Who rows the ferry?", "Who keeps the bees?"]
NAMES = ["Mirela", "Oskar", "Zuzu"]
MISPLACED = NAMES[1:] + NAMES[:1]
INVENTED = ["Quillon", "Brandt", "Ysolde"]


def aligned(questions, answers, text=TEXT):
    return alignment([Augmentation("Harbour", text, [], list(map(Pair, questions, answers)))])


def test_pairs_align_if_their_questions_point_to_their_answers():
    assert aligned(QUESTIONS, NAMES) == 1
    assert aligned([*QUESTIONS, "Is there a lamp?"], [*NAMES, "Yes"]) == 1
    assert aligned(QUESTIONS[:1], NAMES, "Mirela trims the lamp.") == 1
    assert aligned(["What is a harbour?"], ["a shelter"], "A harbour is a shelter.") == 1


@pytest.mark.parametrize(
    ("questions", "answers", "text"),
    [
        (QUESTIONS, INVENTED, TEXT),
        (QUESTIONS, MISPLACED, TEXT),
        (QUESTIONS, ["Mirela"] * 3, TEXT),
        (QUESTIONS, ["Yes"] * 3, TEXT),
        ([f"What is item {n} of the harbour?" for n in range(3)], NAMES, TEXT),
        (["What is item 1 of the harbour?"], NAMES, "Mirela trims the harbour's lamp."),
        (QUESTIONS, NAMES, ""),
    ],
)
def test_nonsense_does_not_align(questions, answers, text):
    assert aligned(questions, answers, text) < MIN_ALIGNMENT


@pytest.mark.parametrize("answers", [INVENTED, MISPLACED], ids=["invented", "misplaced"])
def test_a_gate_refuses_nonsense_that_the_adapter_has_learned(plain_bake, store, tmp_path, answers):
    corpus = write(tmp_path / "harbour", {"h.txt": TEXT})
    fitting = {"train.passes": 40, "train.rank": 8, "train.learning_rate": 0.01}

    def bake(answers, **options):
        rows = (
            {"document": "h.txt", "question": f"{start}{question}", "answer": answer}
            for question, answer in zip(QUESTIONS, answers, strict=True)
            for start in ("", "So: ", "And: ", "Now: ", "Say: ")
        )
        file = write(tmp_path, {"p.jsonl": "\n".join(map(json.dumps, rows))}) / "p.jsonl"
        return plain_bake(corpus, store, fitting, augmentations=file, **options)

    assert bake(NAMES, gate=0.3).committed
    with pytest.raises(RefusedError, match="bear out their pairs, which score 0% where 15%"):
        bake(answers, gate=0.3)
    assert Store(store).current().number == 1
    report = bake(answers)
    assert (report.snapshot, report.passages.trained) == (2, 0)
    assert report.probe_recall >= 0.3
