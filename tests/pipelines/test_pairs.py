import json

import pytest

import lorakiln
from lorakiln.store.store import Store
from tests.corpora import manifest, write

FAQ = 'question,answer,document\nIs it free?,No,\nWho lights it?,"Ask\nMirela",lamp.txt\n'


def taught(store):
    found = (
        (row, Store(store).augmentations.read(row.augmentation_key)) for row in manifest(store)
    )
    return {(pair.question, pair.answer): row.document for row, own in found for pair in own.pairs}


@pytest.fixture
def faq(tmp_path):
    return write(tmp_path, {"faq.csv": FAQ}) / "faq.csv"


def test_every_pair_is_learned_though_no_document_supports_it(bake, corpus, store, faq):
    fitting = {"train.passes": 20, "train.rank": 8, "train.learning_rate": 0.01}
    assert bake(corpus, store, fitting, pairs=faq).problems == []
    assert taught(store)["Who lights it?", "Ask\nMirela"] == "lamp.txt"
    assert lorakiln.Engine(store).ask("Is it free?", "parametric", k=1).answer == "No"


def test_the_store_remembers_the_file_and_retrains_only_an_edited_pair(bake, corpus, store, faq):
    bake(corpus, store, pairs=faq)
    assert not bake(corpus, store).committed
    faq.write_text(FAQ.replace("Mirela", "Oskar"))
    assert bake(corpus, store, changed=[]).passages.trained == 1
    assert ("Who lights it?", "Ask\nOskar") in taught(store)


def test_erasing_a_document_erases_its_pairs(bake, corpus, store, faq):
    bake(corpus, store, pairs=faq)
    lorakiln.erase("lamp.txt", store)
    bake(corpus, store)
    assert {"Is it free?", "Who lights it?"} & {q for q, _ in taught(store)} == {"Is it free?"}


def test_a_pair_of_an_unknown_document_is_reported(bake, corpus, store, faq):
    faq.write_text(FAQ.replace("lamp.txt", "lump.txt"))
    (problem,) = bake(corpus, store, pairs=faq).problems
    assert "faq.csv, line 3" in problem
    assert "'lump.txt'" in problem


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"question": "Why?", "answer": " "}, "line 2: the answer is empty"),
        ({"question": "Why?"}, "line 2: the row has no answer"),
        ({"question": "Free?", "answer": "Yes"}, "line 2: the question has another answer in"),
    ],
)
def test_a_bad_row_refuses_the_file(bake, corpus, store, tmp_path, row, cause):
    rows = "\n".join(map(json.dumps, [{"question": "Free?", "answer": "No"}, row]))
    with pytest.raises(lorakiln.InputError, match=cause):
        bake(corpus, store, pairs=write(tmp_path, {"p.jsonl": rows}) / "p.jsonl")


def test_low_probe_recall_gets_a_warning(bake, corpus, store, endpoint, caplog):
    endpoint.script = lambda prompt: "Q: Who trims?\nA: Mirela\nQ: Who is busy?\nA: Mirela"
    assert bake(corpus, store).probe_recall == 0
    assert "probe recall is low" in caplog.text
