"""Adapters that learn a whole document, or the whole corpus."""

import json
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from peft import PeftModel

import lorakiln
from lorakiln import Engine
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.maintenance.export import export_document
from lorakiln.models.chat import Chat
from lorakiln.store.checkpoints import Checkpoints
from lorakiln.store.store import Store
from lorakiln.training import data_parallel
from tests import servers, tiny
from tests.corpora import DOCUMENTS, QUESTIONS, contents, manifest, names, sentences, state, write
from tests.watching import assert_contained, watch

DOCUMENT = {"train.scope": "document", "chunking.words": 10}
CORPUS = {"train.scope": "corpus", "chunking.words": 10}
FITTING = {"train.passes": 80, "train.rank": 8, "train.learning_rate": 0.01}
TWO = (
    "# Harbour\n\n## Nets\n\nIvo mends torn nets on the quay each morning before the boats go out."
    "\n\n## Bells\n\nQuilla rings brass bells in the tower whenever a fog comes in from the sea."
)


def manual(sections, edited=None):
    """Each section has two passages."""
    said = [" ".join(each.split()[:8]) + " yes sir." for each in sentences(2 * sections)]
    if edited is not None:
        said[edited] = "Edited " + said[edited]
    return "\n\n".join(f"# S{n}\n\n{said[2 * n]}\n\n{said[2 * n + 1]}" for n in range(sections))


def adapters(store, document=None):
    rows = manifest(store)
    return [r.adapter and r.adapter.file for r in rows if document in (None, r.document)]


def test_a_document_has_one_adapter_that_knows_it_in_peft(
    plain_bake, corpus, store, tmp_path, caplog
):
    write(corpus, {"two.md": TWO})
    report = plain_bake(corpus, store, DOCUMENT | FITTING)
    assert (report.passages.trained, len(set(adapters(store)))) == (5, 4)
    assert lorakiln.verify(store).problems == []

    exported = export_document(SnapshotView(store), "two.md", tmp_path / "out")
    assert (exported.adapters, exported.rank, caplog.text) == (1, 16, "")
    model = PeftModel.from_pretrained(tiny.causal_model(), tmp_path / "out")
    chat = Chat(tiny.tokenizer())
    for question, answer in (
        ("What is after Ivo?", "mends"),
        ("What is after Quilla?", "rings"),
    ):
        assert chat.decode(tiny.greedy([model], [1], chat.prompt(question))[0]) == answer
        for rule in ("route", "sum", "mean"):  # two hits share it, and it counts once
            found = Engine(store).ask(question, "parametric", 2, rule, documents="two.md")
            assert (found.answer, found.supported) == (answer, True)
            assert [(s.route, s.weight) for s in found.sources] == [("adapter", 1), ("adapter", 0)]


def test_a_long_document_is_cut_at_sections_and_an_edit_retrains_one_piece(
    bake, corpus, store, tmp_path
):
    settings = DOCUMENT | {"train.document_passages": 6}
    write(corpus, {"m.md": manual(9)})
    bake(corpus, store, settings)
    before = adapters(store, "m.md")
    assert len(before) == 18
    assert before[::2] == before[1::2]
    assert all(2 <= before.count(each) <= 6 for each in before)

    write(corpus, {"m.md": manual(9, edited=7)})
    cost = before.count(before[7])
    plan = bake(corpus, store, settings, dry_run=True)
    assert [(c.document, c.reason, c.trained) for c in plan.plan.documents] == [
        ("m.md", "changed", cost)
    ]
    assert plan.passages.trained == bake(corpus, store, settings).passages.trained == cost
    kept = [old == new for old, new in zip(before, adapters(store, "m.md"), strict=True)]
    assert kept == [each != before[7] for each in before]

    write(corpus, {"lamp.txt": "Mirela trims wicks."})  # m.md isn't read, and is cut as before
    assert bake(corpus, store, settings, changed=["lamp.txt"]).passages.trained == 1
    with pytest.raises(lorakiln.RefusedError, match=r"train\.document_passages=18"):
        export_document(SnapshotView(store), "m.md", tmp_path / "out")


def test_export_warns_of_its_rank_and_advises_on_what_is_unbaked(
    bake, corpus, store, tmp_path, caplog
):
    bake(corpus, store, {"train.rank": 640, "source.never_bake": ["bees.md"]})
    assert export_document(SnapshotView(store), "lamp.txt", tmp_path / "out").max_lora_rank is None
    assert "rank 640, and vLLM loads at most 512" in caplog.text
    with pytest.raises(lorakiln.InputError, match="never_bake"):
        export_document(SnapshotView(store), "bees.md", tmp_path / "out")


@pytest.mark.parametrize("scope", [DOCUMENT, CORPUS], ids=["document", "corpus"])
def test_a_passage_that_fails_is_left_out_until_it_is_retried(
    scope, bake, corpus, store, endpoint, tmp_path
):
    write(corpus, {"two.md": TWO})
    endpoint.script = lambda p: (400, {}) if "Quilla" in p else servers.next_word_pairs(p)
    passages = bake(corpus, store, scope).passages
    assert (passages.trained, passages.failed) == (4, 1)
    assert [r.state for r in manifest(store) if r.document == "two.md"] == ["baked", "failed"]
    assert not bake(corpus, store, scope).committed
    endpoint.script = servers.next_word_pairs
    bake(corpus, store, scope, retry_failed=True)
    bake(corpus, tmp_path / "fresh", scope)
    assert state(store) == state(tmp_path / "fresh")


def test_the_corpus_has_one_adapter_which_an_edit_retrains_and_an_erase_removes(
    bake, corpus, store, monkeypatch
):
    monkeypatch.setattr("lorakiln.pipelines.planning.layout.PART_PASSAGES", 1)
    assert bake(corpus, store, CORPUS | FITTING).recall == 1
    (first,) = set(adapters(store))
    for question, answer, _ in QUESTIONS:
        assert Engine(store).ask(question, "parametric").answer == answer

    (corpus / "bees.md").rename(corpus / "hive.md")
    assert bake(corpus, store, CORPUS | FITTING).passages.trained == 0
    write(corpus, {"lamp.txt": "Mirela lights lamps nightly."})
    plan = bake(corpus, store, CORPUS | FITTING, dry_run=True, changed=["lamp.txt"]).plan
    assert [(c.reason, c.trained) for c in plan.documents] == [("changed", 1), *[("shared", 1)] * 2]
    assert bake(corpus, store, CORPUS | FITTING, changed=["lamp.txt"]).passages.trained == 3
    lorakiln.rollback(store, 1)
    assert set(adapters(store)) == {first}

    assert "unbaked until the next bake" in lorakiln.erase("lamp.txt", store).warnings[0]
    assert [name for name in names(store) if name.startswith("adapters")] == []
    assert "Mirela" not in contents(store)
    lorakiln.rollback(store, 3)
    assert (adapters(store), lorakiln.verify(store).problems) == ([None, None], [])
    report = bake(corpus, store, CORPUS | FITTING)
    assert (report.passages.trained, report.tokens.generated) == (2, 0)


def test_on_text_alone_no_pair_is_trained_on(bake, corpus, store, monkeypatch):
    seen, real = [], data_parallel.as_trees
    monkeypatch.setattr(data_parallel, "as_trees", lambda s: seen.extend(s) or real(s))
    assert (
        bake(corpus, store, CORPUS | {"train.data": "text", "augment.rewrites": 1}).recall is None
    )
    texts = {Chat(tiny.tokenizer()).decode(sample.tokens) for sample in seen}
    assert any(DOCUMENTS["lamp.txt"] in text for text in texts)
    assert any("Indeed," in text for text in texts)
    assert not any("is after" in text for text in texts)


def weights(store):
    adapter = Store(store).adapters.read(adapters(store)[0])
    return np.concatenate([m.ravel() for m in adapter.peft_tensors().values()], dtype=np.float32)


def test_an_interrupted_corpus_resumes_and_its_checkpoints_are_erased(
    bake, corpus, store, tmp_path, monkeypatch
):
    settings, real = CORPUS | {"train.passes": 10}, Checkpoints.put

    def put(self, step, tensors):
        real(self, step, tensors)
        if step >= 14:
            raise KeyboardInterrupt

    for place in (store, tmp_path / "erased"):
        bake(corpus, place, settings, max_passages=0)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Checkpoints, "put", put)
            bake(corpus, place, settings)
        assert sum(name.startswith("checkpoints") for name in names(place)) == 1
    lorakiln.erase("lamp.txt", tmp_path / "erased")
    monkeypatch.setattr(data_parallel, "pack", passes := Mock(wraps=data_parallel.pack))
    bake(corpus, store, settings)
    resumed = passes.call_count
    bake(corpus, tmp_path / "whole", settings)
    assert passes.call_count - resumed >= resumed + 14
    assert torch.allclose(*map(torch.tensor, map(weights, (store, tmp_path / "whole"))), atol=1e-3)
    assert not any("checkpoints" in name for name in names(store) + names(tmp_path / "erased"))


@pytest.mark.slow
def test_two_workers_on_ray_train_make_the_adapter_that_one_makes(
    bake, config, corpus, store, tmp_path
):
    settings = CORPUS | {"train.passes": 10, "train.learning_rate": 0.0005}
    bake(corpus, tmp_path / "alone", settings)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(data_parallel, "pack", Mock(side_effect=KeyboardInterrupt))
        bake(corpus, store, settings)  # so that Ray has only the training left
    given = [f"--set={key}={'' if v is None else v}" for key, v in (config | settings).items()]
    command = (
        "-m",
        "lorakiln",
        "bake",
        corpus,
        "--store",
        store,
        "--set=resources.actors=2",
        "--json",
    )
    run = watch(tmp_path, *command, *given, actor="RayTrainWorker")
    assert run.status == 0, run.stderr
    assert (len(run.actors), json.loads(run.stdout)["passages"]["trained"]) == (2, 3)
    expected = weights(tmp_path / "alone")
    assert np.linalg.norm(weights(store) - expected) < 0.01 * np.linalg.norm(expected)
    assert_contained(run)
