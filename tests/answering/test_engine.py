import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lorakiln import ConfigError, Engine, InputError, RefusedError, StoreError
from lorakiln.models.chat import Chat
from lorakiln.models.lora import MultiLoRA
from lorakiln.models.merging import compose, weigh
from lorakiln.store.store import Store
from tests import servers, tiny
from tests.corpora import DOCUMENTS, manifest, write

QUESTION = "What is after Zuzu?"


@pytest.fixture(scope="module")
def engine(baked):
    return Engine(baked, precision="float32")


def test_the_retrieved_adapter_gives_an_answer_that_the_base_does_not_know(engine):
    answer = engine.ask(QUESTION, "parametric", k=1)
    assert (answer.answer, answer.mode, answer.snapshot) == ("keeps", "parametric", 1)
    (source,) = answer.sources
    assert (source.document, source.title, source.weight) == ("bees.md", "Buzzing", 1)
    assert Path(source.adapter_uri).is_file()
    assert engine.search(QUESTION, k=1).sources == [replace(source, route=None, reason=None)]
    assert engine.ask(QUESTION, mode="closed-book").answer != "keeps"


@pytest.mark.parametrize(
    ("mode", "in_prompt", "weights"),
    [
        ("parametric", False, [1]),
        ("context", True, [0]),
        ("combine", True, [0.5]),
        ("closed-book", False, []),
    ],
)
def test_a_mode_uses_what_it_says(engine, monkeypatch, mode, in_prompt, weights):
    prompts, prompt = [], Chat.prompt
    monkeypatch.setattr(Chat, "prompt", lambda c, m, *h: (prompts.append(m), prompt(c, m, *h))[1])
    answer = engine.ask(QUESTION, mode=mode, k=1)
    assert any("fuzzy bumblebees" in each for each in prompts) == in_prompt
    assert [source.weight for source in answer.sources] == weights
    monkeypatch.setattr(MultiLoRA, "applied", lambda *_: nullcontext())
    assert (answer.answer == engine.ask(QUESTION, mode=mode, k=1).answer) == (not any(weights))


def test_no_question_leaves_a_trace_on_another_even_across_threads(baked, engine):
    asks = [(QUESTION, "closed-book"), (QUESTION, "parametric"), (DOCUMENTS["lamp.txt"], "combine")]
    alone = [Engine(baked, precision="float32").ask(*ask) for ask in asks]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda ask: engine.ask(*ask), asks * 3)) == alone * 3


def test_rules_weigh_the_hits(engine):
    def weights(rule):
        return [source.weight for source in engine.ask(QUESTION, "parametric", 2, rule).sources]

    assert weights("sum") == [1, 1]
    assert weights("mean") == [0.5, 0.5]
    assert weights("scores")[0] > weights("scores")[1] > 0
    assert weigh([18, 17], "scores") == pytest.approx([0.731, 0.269], abs=1e-3)


def test_the_paper_preset_keeps_three_pairs_and_sums_what_bm25_finds(bake, corpus, store, endpoint):
    write(corpus, {"more.txt": "One two three four. Five six seven eight nine."})
    endpoint.script = lambda prompt: servers.next_word_pairs(prompt) + "\nQ: The end?\nA: nine"
    bake(corpus, store, preset="paper")
    assert "Write 3 different" in endpoint.requests[1]["messages"][0]["content"]
    assert {row.adapter.fit.pairs for row in manifest(store)} == {3}
    sources = (
        Engine(store).ask("Who keeps BUMBLEBEES, or lamps?", "parametric", max_tokens=1).sources
    )
    assert [source.document for source in sources[:2]] == ["bees.md", "lamp.txt"]
    assert [(s.score > 0, s.weight) for s in sources] == [(True, 1), (True, 1), (False, 1)]
    assert Engine(store).search("?", k=1).sources[0].score == 0


def test_a_composed_adapter_is_the_weighted_sum_of_the_updates(baked):
    adapters = [Store(baked).adapters.read(row.adapter.file) for row in manifest(baked)[:2]]

    def update(adapter, module):
        a_ri, b_or = adapter.factors[module]
        return adapter.scale * b_or.astype(np.float64) @ a_ri

    composed = compose(adapters, [0.7, 0.3])
    for module in composed.factors:
        expected = 0.7 * update(adapters[0], module) + 0.3 * update(adapters[1], module)
        np.testing.assert_allclose(update(composed, module), expected, atol=1e-6)


def test_a_copied_store_works_with_a_copied_model(baked, base_model, tmp_path):
    store, model = (
        shutil.copytree(baked, tmp_path / "s"),
        shutil.copytree(base_model, tmp_path / "m"),
    )
    answer = Engine(store, base_model=model, precision="float32").ask(QUESTION)
    assert answer.answer == "keeps"
    assert answer.sources[0].adapter_uri.startswith(str(store))


def test_a_store_made_for_another_base_model_is_refused(bake, corpus, store, tmp_path):
    folder = tiny.save(tiny.causal_model(seed=1), tmp_path / "model")
    bake(corpus, store, {"base.model": folder})
    other = tiny.save(tiny.causal_model(seed=2), tmp_path / "other")
    with pytest.raises(RefusedError, match="another base model"):
        Engine(store, base_model=other)
    shutil.copy(other / "model.safetensors", folder)
    with pytest.raises(RefusedError, match="another base model"):
        Engine(store).ask(QUESTION)


def test_a_damaged_adapter_is_not_used(baked, tmp_path):
    engine = Engine(shutil.copytree(baked, tmp_path / "store"))
    path = Path(engine.search(QUESTION).sources[0].adapter_uri)
    path.write_bytes(path.read_bytes()[:-2] + b"!!")
    with pytest.raises(StoreError, match=path.name):
        engine.ask(QUESTION, "parametric")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"question": " "}, InputError),
        ({"question": "\udcff"}, InputError),
        ({"question": "long " * 3000, "mode": "parametric"}, InputError),
        ({"mode": "psychic"}, ConfigError),
        ({"compose": "stir"}, ConfigError),
        ({"history": ["Hello"]}, ConfigError),
        ({"history": [{"role": "tool", "content": "7"}]}, ConfigError),
        ({"documents": [7]}, ConfigError),
        ({"metadata": {"lang": None}}, ConfigError),
        ({"k": 0}, ConfigError),
        ({"max_tokens": 0}, ConfigError),
    ],
)
def test_a_bad_argument_is_refused(engine, arguments, error):
    with pytest.raises(error):
        engine.ask(**{"question": QUESTION} | arguments)
