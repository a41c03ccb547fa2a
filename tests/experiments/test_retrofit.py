"""`lorakiln retrofit`, and the mode `retro`."""

import json
import subprocess
import sys

import pytest
import torch

import lorakiln
from lorakiln import Engine
from lorakiln.answering.request import AskRequest
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.experiments.retro import mode, training
from lorakiln.experiments.retro.samples import Samples
from lorakiln.pipelines.ray import train
from lorakiln.retrieval.filtering import Filter
from lorakiln.schemas.errors import InputError
from lorakiln.store.checkpoints import Checkpoints
from lorakiln.store.store import Store
from tests import corpora, tiny
from tests.corpora import DOCUMENTS, names, write

QUESTION = "What is after Mirela?"


@pytest.fixture
def here(monkeypatch):
    """Trains in this process, and lists the runs."""
    runs = []
    monkeypatch.setattr(train, "run_data_parallel", lambda work, *_: runs.append(work()))
    return runs


@pytest.fixture
def retrofitted(plain_bake, corpus, store, here):
    plain_bake(corpus, store)
    lorakiln.retrofit(store, steps=3)
    return store


def encoders(store):
    return [name for name in names(store) if name.startswith(("encoders", "checkpoints"))]


def test_training_lowers_the_loss_and_is_a_snapshot(plain_bake, corpus, store, here):
    plain_bake(corpus, store)
    with pytest.raises(InputError, match="run `lorakiln retrofit`"):
        Engine(store).ask(QUESTION, "retro")
    assert lorakiln.retrofit(store, steps=20).snapshot == 2
    view = SnapshotView(store)
    model, weights = mode.load(view, view.snapshot.retrofit)
    groups = list(Samples(view).of_store(3))
    before, after = (
        torch.cat([training.losses(model, each, group) for group in groups]).mean()
        for each in (model.initial(), weights)
    )
    assert after < 0.95 * before
    assert not lorakiln.retrofit(store, steps=20).committed
    assert len(here) == 1
    assert lorakiln.retrofit(store, reset=True).committed
    assert Store(store).current().retrofit is None
    lorakiln.rollback(store, 2)
    lorakiln.gc(store, 1)
    assert Engine(store).ask(QUESTION, "retro", max_tokens=2).sources[0].route == "text"


def test_a_document_added_later_is_read_without_training(retrofitted, plain_bake, corpus):
    replies = set()
    for text in ("Quentin juggles pink jam jars.", "Quentin juggles with 47 axes."):
        write(corpus, {"new.txt": text})
        plain_bake(corpus, retrofitted, max_passages=0)
        answer = Engine(retrofitted).ask("Quentin juggles what?", "retro", k=1, max_tokens=8)
        assert [source.text for source in answer.sources] == [text]
        replies.add(answer.answer)
    assert len(replies) == 2


def test_a_long_answer_retrieves_for_each_chunk(retrofitted, monkeypatch):
    engine, asked = Engine(retrofitted), []
    find = engine.view.retriever.find
    monkeypatch.setattr(mode, "CHUNK_TOKENS", 40)
    monkeypatch.setattr(mode.sequence.Sequence, "append", lambda seq, *_: _goes_on(seq))
    monkeypatch.setattr(engine.view.retriever, "find", lambda *g: asked.append(g[0]) or find(*g))
    assert engine.ask(QUESTION, "retro", max_tokens=90).usage.completion_tokens == 90
    assert len(asked) == 3
    assert all(each.startswith(QUESTION) and len(each) > len(QUESTION) for each in asked[1:])


def _goes_on(seq):
    seq.tokens.append(70)
    seq.ended = len(seq.output_tokens) == seq.prompt.max_tokens


def test_no_neighbour_in_training_holds_the_chunks_continuation(plain_bake, corpus, store):
    text = " ".join(corpora.sentences(4))
    copies = {"a.md": f"# Tides\n\n{text}", "b.md": f"# Tides\n\n{text.replace(' ', '  ')}"}
    plain_bake(write(corpus, copies), store, max_passages=0)
    view = SnapshotView(store)
    chat = mode.RetroModel(view.base.folder).chat
    checked = 0
    for [(sample, chunks)] in Samples(view).of_store(8):
        for end, neighbours in chunks:
            continuation = "".join(chat.decode(sample.tokens[end : end + 32]).split())
            assert not any(continuation in "".join(each.split()) for each in neighbours)
            checked += len(neighbours)
    assert checked > 10


def test_neither_a_filter_nor_a_scope_gets_what_it_has_learned(retrofitted):
    engine = Engine(retrofitted)
    with pytest.raises(InputError, match="takes no filter"):
        engine.ask(QUESTION, "retro", documents=["lamp.txt"])
    with pytest.raises(InputError, match="a key without a scope"):
        engine.answer(AskRequest(QUESTION, "retro"), scope=Filter.of(["lamp.txt"], None))


def test_erasing_drops_it_only_if_it_has_learned_the_document(retrofitted, plain_bake, corpus):
    plain_bake(write(corpus, {"new.txt": "Quentin juggles jam jars."}), retrofitted)
    lorakiln.erase("new.txt", retrofitted)
    engine = Engine(retrofitted)
    assert engine.ask(QUESTION, "retro", max_tokens=1).sources
    lorakiln.erase("bees.md", retrofitted)
    assert not encoders(retrofitted)
    with pytest.raises(InputError, match="needs a retrofit"):
        engine.ask(QUESTION, "retro")


def test_other_text_is_learned_except_what_was_erased(retrofitted, tmp_path):
    lorakiln.erase("bees.md", retrofitted)
    jam = "Quentin boils red jam in a copper pan, and sells it at the harbour each Friday."
    other = write(tmp_path / "other", {"hive.md": DOCUMENTS["bees.md"], "jam.txt": jam})
    view = SnapshotView(retrofitted)
    chat = mode.RetroModel(view.base.folder).chat
    groups = Samples(view).of_sources([other], 4)
    assert {chat.decode(group[0].sample.tokens).strip() for group in groups} == {jam}
    assert lorakiln.retrofit(retrofitted, other, steps=2).committed
    with pytest.raises(InputError, match=r"bad\.jsonl"):
        lorakiln.retrofit(retrofitted, write(other, {"bad.jsonl": "{"}), steps=2)


def test_one_unbaked_document_is_too_little(plain_bake, store, tmp_path):
    plain_bake(write(tmp_path / "one", {"bees.md": DOCUMENTS["bees.md"]}), store, max_passages=0)
    with pytest.raises(InputError, match="no chunk has a neighbour"):
        lorakiln.retrofit(store, steps=1)


def test_another_base_drops_it(retrofitted, plain_bake, corpus, tmp_path):
    other = {"base.model": str(tiny.save(tiny.causal_model(seed=1), tmp_path / "base"))}
    plain_bake(corpus, retrofitted, other, allow_retrain=True)
    assert Store(retrofitted).current().retrofit is None


def test_an_interrupted_retrofit_resumes_to_the_same_weights(retrofitted, monkeypatch):
    whole = Store(retrofitted).current().retrofit
    lorakiln.retrofit(retrofitted, reset=True)
    (retrofitted / whole.uri).write_bytes(b"damaged")
    put = Checkpoints.put

    def interrupt(*given):
        put(*given)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "put", interrupt)
        lorakiln.retrofit(retrofitted, steps=3)
    lorakiln.retrofit(retrofitted, steps=3)
    assert encoders(retrofitted) == [whole.uri]


@pytest.mark.slow
def test_the_command_trains_on_ray_as_one_process_would(retrofitted):
    opened = Store(retrofitted)
    alone = opened.encoders.read_retrofit(file := opened.current().retrofit)
    lorakiln.retrofit(retrofitted, reset=True)
    opened.files.delete(file.uri)
    command = ["retrofit", "--store", retrofitted, "--steps", "3", "--json"]
    command += ["--set", "resources.actors=2"]
    done = subprocess.run([sys.executable, "-m", "lorakiln", *command], capture_output=True)
    assert json.loads(done.stdout)["committed"], done.stderr
    assert opened.encoders.read_retrofit(opened.current().retrofit) == pytest.approx(
        alone, abs=1e-3
    )
