"""The default recipe with its pretrained models, which are downloaded if they aren't cached."""

import json
from pathlib import Path

import lorakiln
from lorakiln.store.store import Store
from tests.corpora import manifest

EXAMPLES = Path(__file__).parents[1] / "examples"
PAGES = ["kitchen.md", "power.md"]


def test_adapters_answer_unseen_questions_about_invented_facts(store, stages_run):
    lorakiln.bake([EXAMPLES / "handbook" / page for page in PAGES], store)
    rows = map(json.loads, (EXAMPLES / "questions.jsonl").read_text().splitlines())
    questions = {
        r["question"]: r["answers"][0] for r in rows if Path(r["documents"][0]).name in PAGES
    }
    augmentations = [
        Store(store).augmentations.read(row.augmentation_key) for row in manifest(store)
    ]
    assert not questions.keys() & {pair.question for a in augmentations for pair in a.pairs}
    engine = lorakiln.Engine(store)

    def right(mode):
        return sum(
            gold.lower() in engine.ask(q, mode).answer.lower() for q, gold in questions.items()
        )

    assert len(questions) == 4
    assert right("closed-book") == 0
    assert right("parametric") >= 2
