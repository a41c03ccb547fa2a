"""The default recipe with its pretrained models, which are downloaded if they aren't cached."""

import json
from pathlib import Path

import pytest

import lorakiln
from lorakiln.evaluation import evaluator
from lorakiln.store.store import Store
from lorakiln.text.sentences import words
from tests.corpora import manifest, write

INVENTED = Path(__file__).parents[1] / "benchmarks" / "data" / "invented"
DOCUMENTS = {"ledger-2", "vey-2"}
STEPS = "To drain the tank:\n\n1. Close valve K.\n2. Run `pumpctl drain --slow`."


@pytest.mark.slow
def test_adapters_know_invented_facts_and_recite_steps_exactly(
    tmp_path, store, stages_run, monkeypatch
):
    monkeypatch.setattr(evaluator, "TIMED_ALONE", 1)  # latency isn't checked here

    def chosen(name, document):
        lines = (INVENTED / name).read_text().splitlines(keepends=True)
        return "".join(line for line in lines if document(json.loads(line)) in DOCUMENTS)

    corpus = chosen("corpus.jsonl", lambda row: row["id"])
    corpus += json.dumps({"id": "tank", "text": f"The tank is green.\n\n{STEPS}"})
    questions = chosen("questions.jsonl", lambda row: row["documents"][0])
    write(tmp_path, {"corpus.jsonl": corpus, "questions.jsonl": questions})
    lorakiln.bake(tmp_path / "corpus.jsonl", store)
    modes = ["parametric", "wrong-adapter"]
    evaluation = lorakiln.evaluate(tmp_path / "questions.jsonl", store, modes, max_tokens=16)

    taught = [Store(store).augmentations.read(row.augmentation_key) for row in manifest(store)]
    trained = [words(pair.question) for each in taught for pair in each.pairs]
    fresh = [q for q in evaluation.questions if words(q.text) not in trained]
    assert len(fresh) >= len(evaluation.questions) - 2 == 10  # the augmenter may hit on a wording
    (comparison,) = evaluation.comparisons
    assert comparison.f1.mean >= 25
    assert comparison.f1.low > 0
    assert evaluation.modes["wrong-adapter"].contains.mean < 10

    engine = lorakiln.Engine(store)
    steps = engine.ask("How can I drain that tank?", "parametric")
    assert STEPS in steps.answer
    assert [source.route for source in steps.sources if source.weight] == ["adapter"]
    facts = [pair for each in taught for pair in each.pairs if len(pair.answer.split()) <= 3]
    answers = [engine.ask(pair.question) for pair in facts[:12]]
    by_adapter = [a for a in answers if {s.route for s in a.sources} <= {"adapter", "unused"}]
    assert by_adapter
    assert all(answer.supported and answer.confidence >= 0.8 for answer in by_adapter)
