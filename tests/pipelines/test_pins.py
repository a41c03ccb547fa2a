"""A bake fixes the commits of the models that questions use, in an offline Hugging Face cache."""

import json
import shutil

import pytest
import torch
from huggingface_hub import constants
from transformers import AutoConfig, AutoModelForSequenceClassification

import lorakiln
from lorakiln.schemas.settings import resolve
from lorakiln.store.store import Store
from tests import tiny

OLD, NEW, OTHER = "a" * 40, "b" * 40, "c" * 40
RERANKED = {"ask.reranker": "org/ranker"}
ROLES = {"reader", "second_reader", "segment_ranker", "entailment_judge", "paraphrase_judge"}
DEFAULTS = {f"ask.{role}": getattr(resolve(None, None, None).ask, role) for role in ROLES}


@pytest.fixture(autouse=True)
def publish(tmp_path, monkeypatch):
    """Makes a new cross-encoder the latest commit of a model."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def publish(commit, name="org/ranker"):
        repository = tmp_path / "cache" / f"models--{name.replace('/', '--')}"
        sizes = {"hidden_size": 24, "num_hidden_layers": 1, "intermediate_size": 8}
        config = AutoConfig.for_model("bert", vocab_size=tiny.VOCABULARY, num_labels=1, **sizes)
        torch.manual_seed(ord(commit[0]))
        model = AutoModelForSequenceClassification.from_config(config)
        folder = tiny.save(model, repository / "snapshots" / commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(commit)
        return folder

    return publish


def recorded(store):
    ask = json.loads(max(store.glob("snapshots/*")).read_text())["recipe"]["ask"]
    pinned = [key for key in ask if key.endswith("_revision") and ask[key]]
    return {key.removesuffix("_revision"): ask[key] for key in pinned}


def scores(store, config=None):
    return [hit.score for hit in lorakiln.Engine(store, config=config).search("bees").sources]


def test_an_update_on_the_hub_changes_no_answer_until_it_is_asked_for(bake, corpus, store, publish):
    publish(OLD)
    bake(corpus, store, RERANKED)
    before = scores(store)
    publish(NEW)
    assert scores(store) == scores(store, RERANKED) == before
    assert scores(store, {"ask.reranker_revision": "main"}) != before
    assert not bake(corpus, store, RERANKED, preset="laptop-3").committed
    assert bake(corpus, store, {"ask.reranker_revision": "main"}).passages.trained == 0
    assert recorded(store)["reranker"] == NEW
    assert scores(store) != before


def test_another_model_gets_its_own_commit_and_a_folder_none(bake, corpus, store, publish):
    publish(OLD)
    folder = publish(OTHER, "org/other")
    bake(corpus, store, RERANKED)
    other = scores(store, {"ask.reranker": "org/other"})
    bake(corpus, store, {"ask.reranker": "org/other"})
    assert (recorded(store)["reranker"], scores(store)) == (OTHER, other)
    bake(corpus, store, {"ask.reranker": folder})
    assert "reranker" not in recorded(store)


def test_the_defaults_have_their_fitted_commits_with_no_hub_or_cache(bake, corpus, store, publish):
    publish(NEW, DEFAULTS["ask.reader"])
    bake(corpus, store, DEFAULTS)
    assert recorded(store).keys() == ROLES
    assert recorded(store)["reader"].startswith("12b287c9")
    bake(corpus, store, DEFAULTS | {"ask.reader_revision": NEW})
    assert not bake(corpus, store, DEFAULTS, preset="laptop-3").committed
    assert recorded(store)["reader"] == NEW


def test_a_model_that_a_bake_lacks_is_pinned_by_a_later_one_and_stays_so(
    bake, corpus, store, publish, tmp_path, caplog
):
    assert bake(corpus, store, RERANKED).committed
    assert "ask.reranker_revision" in caplog.text
    (publish(OLD) / "model.safetensors").unlink()
    assert bake(corpus, store).passages.trained == 0
    shutil.rmtree(tmp_path / "cache")
    assert not bake(corpus, store, {"ask.reranker_revision": "main"}).committed
    assert recorded(store)["reranker"] == OLD


def test_a_store_without_pins_is_up_to_date_and_gets_them_with_its_next_commit(bake, corpus, store):
    bake(corpus, store, DEFAULTS)
    pins, record = recorded(store), json.loads((file := max(store.glob("snapshots/*"))).read_text())
    for role in pins:
        del record["recipe"]["ask"][f"{role}_revision"]
    file.write_text(json.dumps(record))
    assert Store(store).current().recipe.ask.model("reader").revision == pins["reader"]
    assert bake(corpus, store, DEFAULTS).plan.up_to_date
    (corpus / "new.txt").write_text("Orla mends nets daily.")
    assert bake(corpus, store, DEFAULTS).passages.trained == 1
    assert recorded(store) == pins
