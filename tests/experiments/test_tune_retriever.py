"""The tuned query encoder."""

import math
from importlib import import_module

import numpy as np
import pytest
import torch

import lorakiln
from lorakiln import Engine
from lorakiln.experiments import query_encoder
from lorakiln.experiments.query_encoder import RetrievalExample, loss
from lorakiln.models.embedder import Embedder
from lorakiln.schemas.config import Embed
from lorakiln.schemas.results import Recall
from lorakiln.store.store import Store
from tests import tiny
from tests.corpora import DOCUMENTS, names, write

CODES = dict(
    zip(
        ("Mirela", "Oskar", "Zuzu"),
        (
            "Oskar rows quickly down Hollow Brook",
            "Zuzu keeps fuzzy bumblebees",
            "Mirela trims lamps nightly",
        ),
        strict=True,
    )
)
"""The questions on each document use another one's words, which misleads the embedder."""


@pytest.fixture
def rebake(plain_bake, corpus, store, endpoint, monkeypatch):
    def script(prompt):
        name = next((name for name in CODES if name in prompt), "Zuzu")
        return "\n".join(f"Q: {CODES[name]} {n}?\nA: {name}" for n in range(6))

    endpoint.script = script
    monkeypatch.setattr(query_encoder, "EPOCHS", 60)
    monkeypatch.setattr(query_encoder, "LEARNING_RATE", 0.02)
    fitting = {"train.passes": 20, "train.learning_rate": 0.01, "augment.rewrites": 0}
    settings = fitting | {"augment.questions": 6, "augment.probes": 1, "ask.retriever": "dense"}
    plain_bake(corpus, store, settings)
    return lambda more=None, **options: plain_bake(
        corpus, store, settings | (more or {}), **options
    )


def first(store):
    return Engine(store).search(CODES["Mirela"] + " 9?", 1).sources[0].document


def test_it_is_a_snapshot_that_embeds_nothing_and_that_erase_reaches(rebake, corpus, store):
    before = set(names(store))
    assert first(store) == "boats/ferry.txt"
    report = lorakiln.tune_retriever(store)
    assert (report.snapshot, report.recall["dense"].before, report.recall["dense"].after) == (
        2,
        0,
        1,
    )
    assert {name.partition("/")[0] for name in set(names(store)) - before} == {
        "encoders",
        "lease",
        "snapshots",
    }
    assert first(store) == "lamp.txt"
    lorakiln.rollback(store, 1)
    assert first(store) == "boats/ferry.txt"
    lorakiln.rollback(store, 2)

    (corpus / "bees.md").unlink()
    rebake()
    write(corpus, {"late.txt": "Zuzu came later."})
    rebake()
    lorakiln.gc(store, 1)
    lorakiln.erase("late.txt", store)  # which it hasn't learned
    assert (first(store), lorakiln.verify(store).problems) == ("lamp.txt", [])
    assert "query encoder" in lorakiln.erase("bees.md", store).warnings[0]  # in no snapshot by now
    assert first(store) == "boats/ferry.txt"
    assert not any(name.startswith("encoders") for name in names(store))


def test_hybrid_recall_counts_only_in_a_store_that_uses_it(rebake, store, monkeypatch):
    def recall(view, encoder, method, held_out):
        return Recall(0.8, 0.7 if method == "hybrid" else 0.9)

    monkeypatch.setattr(import_module("lorakiln.experiments.tune_retriever"), "_recall", recall)
    rebake({"ask.retriever": "hybrid"})
    with pytest.raises(lorakiln.RefusedError, match=r"hybrid finds .*ask.retriever=dense"):
        lorakiln.tune_retriever(store)
    rebake()
    assert lorakiln.tune_retriever(store).committed


def test_it_is_refused_if_recall_falls_and_goes_with_its_embedder(
    rebake, store, monkeypatch, tmp_path
):
    lorakiln.tune_retriever(store)
    monkeypatch.setattr(query_encoder, "LEARNING_RATE", 0)
    with pytest.raises(lorakiln.RefusedError, match=r"0.0% of 3 held-out questions, down from 100"):
        lorakiln.tune_retriever(store)
    assert Store(store).current().number == 2
    assert lorakiln.tune_retriever(store, reset=True).committed
    assert first(store) == "boats/ferry.txt"

    lorakiln.rollback(store, 2)
    model = tiny.embedding_model()
    model.embeddings.word_embeddings.weight.data.mul_(2)
    report = rebake({"embed.model": str(tiny.save(model, tmp_path / "other"))})
    assert "another embedder" in report.problems[0]
    assert Store(store).current().query_encoder is None


def test_an_unbaked_store_has_nothing_to_tune_on(bake, corpus, store):
    bake(corpus, store, max_passages=0)
    with pytest.raises(lorakiln.InputError, match="two baked passages"):
        lorakiln.tune_retriever(store)


def test_the_loss_is_the_marginal_likelihood():
    query_d, passages_zd = np.array([1.0, 0]), np.array([[0.6, 0.8], [0.5, 0.5]])
    example = RetrievalExample("", query_d, {0: math.log(0.1), 1: math.log(0.7)})
    p_first = 1 / (1 + math.exp(-0.1 / query_encoder.TEMPERATURE))
    expected = -math.log(p_first * 0.1 + (1 - p_first) * 0.7)
    assert loss(torch.tensor(query_d[None]), [example], passages_zd).item() == pytest.approx(
        expected
    )


def test_with_no_tuning_the_tuned_path_embeds_as_the_plain_one(config):
    settings = Embed(model=config["embed.model"], query_prompt="query: ")
    embedder, text = Embedder(settings.model, settings), DOCUMENTS["lamp.txt"]
    nothing = {
        name: (torch.ones(1, i), torch.zeros(o, 1)) for name, (i, o) in embedder.shapes.items()
    }
    assert embedder.question(text, nothing) == pytest.approx(embedder.question(text), abs=1e-6)
