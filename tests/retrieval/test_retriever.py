import json
import shutil
from pathlib import Path

import bm25s
import pytest
import torch
from transformers import AutoConfig, AutoModelForSequenceClassification

from lorakiln import ConfigError, Engine, InputError
from lorakiln.models.prompts import order_for_prompt
from lorakiln.pipelines.planning import layout
from lorakiln.queries.followups import background
from lorakiln.retrieval import retriever
from lorakiln.schemas.asking import Message
from lorakiln.store.artefacts import Adapters
from lorakiln.store.parts import Parts
from lorakiln.text.sentences import words
from tests import corpora, tiny
from tests.corpora import jsonl, write

ROWS = [
    {"id": "hr/pay_1", "text": "Wages come monthly.", "metadata": {"Team": "hr", "year": 2024}},
    {"id": "hr/payX1", "text": "Wages come weekly.", "metadata": {"team": ["hr", "ops"]}},
    {"id": "ops/hr/pay_1", "text": "Pumps hum.", "metadata": {"team": "ops", "open": True}},
    {"id": "100%", "text": "Nothing is known."},
]


def found(engine, query, k=9, **filter):
    return [source.document for source in engine.search(query, k, **filter).sources]


@pytest.fixture
def many(bake, tmp_path, store, monkeypatch):
    """Forty passages in several parts."""
    monkeypatch.setattr(layout, "PART_PASSAGES", 8)
    texts = {f"d{n}": text for n, text in enumerate(corpora.sentences(40))}
    texts["d7"] += " Fault E4711."
    bake(write(tmp_path / "c", {"t.jsonl": jsonl(**texts)}), store, max_passages=0)
    return texts


def test_bm25_over_all_parts_is_that_of_bm25s(many, store):
    theirs = bm25s.BM25(k1=1.2)
    theirs.index(list(map(words, many.values())), show_progress=False)
    query = list(dict.fromkeys(words(f"{many['d3']} E4711 unheard")))
    ours = Engine(store, config={"ask.retriever": "bm25"}).search(" ".join(query), 40).sources
    expected = dict(zip(many, theirs.get_scores(query), strict=True))
    assert {s.document: s.score for s in ours} == pytest.approx(expected, rel=1e-4)
    assert [s.score for s in ours] == sorted((s.score for s in ours), reverse=True)


def test_hybrid_finds_what_only_one_of_its_halves_does(many, store, monkeypatch):
    monkeypatch.setattr(retriever, "CANDIDATES", 1)
    hybrid, dense = Engine(store), Engine(store, config={"ask.retriever": "dense"})
    by_a_word, misspelt = "e4711", many["d5"].replace(" ", "")
    assert found(dense, by_a_word, 1) != found(hybrid, by_a_word, 1) == ["d7"]
    assert found(dense, misspelt, 1) == found(hybrid, misspelt, 1)


def test_a_search_reads_the_text_of_its_hits_parts_alone(many, store, monkeypatch):
    read, passages = [], Parts.passages
    monkeypatch.setattr(Parts, "passages", lambda s, file: read.append(file) or passages(s, file))
    assert found(Engine(store), many["d7"], 1, documents=["d*"]) == ["d7"]
    assert len(read) == 1


def test_a_store_without_keyword_tables_finds_the_same(many, store, tmp_path):
    older = shutil.copytree(store, tmp_path / "older", ignore=shutil.ignore_patterns("keywords"))
    record = json.loads((path := older / "snapshots" / "00000001.json").read_text())
    for part in record["parts"]:
        del part["keywords"]
    path.write_text(json.dumps(record | {"format_version": 1}))
    assert Engine(older).search(many["d3"], 40) == Engine(store).search(many["d3"], 40)


@pytest.mark.parametrize("method", ["hybrid", "dense", "bm25"])
def test_a_filter_admits_exactly_what_it_names(bake, tmp_path, store, method):
    corpus = write(tmp_path / "c", {"t.jsonl": "\n".join(map(json.dumps, ROWS))})
    bake(corpus, store, max_passages=0)
    engine, ids = Engine(store, config={"ask.retriever": method}), [row["id"] for row in ROWS]
    for filter, admitted in [
        ({"documents": "hr/pay_1"}, [0]),
        ({"documents": ["hr/pay_*"]}, [0]),
        ({"documents": ["hr/*", "100%"]}, [0, 1, 3]),
        ({"documents": ["*%", "HR/*", "hr"]}, [3]),
        ({"documents": []}, []),
        ({"metadata": {"TEAM": "ops"}}, [1, 2]),
        ({"metadata": {"team": ["hr", "ops"], "year": "2024"}}, [0]),
        ({"metadata": {"open": "TRUE"}}, [2]),
        ({"metadata": {"year": "2024.0"}}, [0]),
        ({"metadata": {"team": []}}, []),
        ({"metadata": {"team": "ops"}, "documents": ["hr/*"]}, [1]),
    ]:
        assert sorted(found(engine, "Wages", **filter)) == sorted(ids[n] for n in admitted)
    assert found(engine, "Wages come monthly.", 1, documents=["ops/*"]) == [ids[2]]
    with pytest.raises(InputError, match="no document has the metadata 'taem'"):
        engine.search("Wages", metadata={"taem": "hr"})


@pytest.mark.parametrize("mode", ["auto", "parametric", "combine"])
def test_a_filter_binds_the_adapters_that_are_loaded(baked, monkeypatch, mode):
    loaded, read = [], Adapters.read
    monkeypatch.setattr(Adapters, "read", lambda s, file: loaded.append(file) or read(s, file))
    eager = {"ask.min_relevance": 0, "ask.min_adapter_confidence": 0}
    engine = Engine(baked, precision="float32", config=eager)
    answer = engine.ask("What is after Zuzu?", mode, max_tokens=6, documents=["lamp.txt"])
    (source,), (file,) = answer.sources, loaded
    assert (source.document, Path(source.adapter_uri)) == ("lamp.txt", baked / file.uri)
    assert "keeps" not in answer.answer


def test_a_reranker_puts_the_candidates_in_its_own_order(baked, tmp_path, config):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "num_labels": 1}
    torch.manual_seed(0)
    judge = AutoModelForSequenceClassification.from_config(
        AutoConfig.for_model("bert", vocab_size=tiny.VOCABULARY, initializer_range=1.0, **sizes)
    ).eval()
    judge.save_pretrained(tmp_path)
    tiny.tokenizer(template=None).save_pretrained(tmp_path)
    engine = Engine(baked, config={"ask.reranker": tmp_path})
    ranked = engine.search("Who?", 99).sources
    for source in ranked:
        text = f"{source.title}\n{source.text}".strip()
        pair = tiny.tokenizer()("Who?", text, return_tensors="pt")
        logit = judge(**pair).logits.item()
        assert source.score == pytest.approx(logit, abs=1e-3)
    assert [s.score for s in ranked] == sorted((s.score for s in ranked), reverse=True)
    assert engine.search("Who?", 1).sources[0].text == ranked[0].text
    with pytest.raises(ConfigError, match="must be a cross-encoder"):
        Engine(baked, config={"ask.reranker": config["embed.model"]}).search("Who?")
    with pytest.raises(ConfigError, match="takes only ask"):
        Engine(baked, config={"train.rank": 2})


def test_the_best_passages_go_at_the_ends_of_a_prompt():
    assert ["".join(order_for_prompt("12345"[:k])) for k in (1, 2, 3, 5)] == [
        "1",
        "21",
        "231",
        "24531",
    ]


@pytest.mark.parametrize(
    ("question", "leans"),
    [
        ("Where was she born?", True),
        ("And the ferry timetable in winter?", True),
        ("How long?", True),
        ("What is Mars?", False),
        ("who wrote hamlet?", False),
        ("Thanks!", False),
        ("Who repairs the supply boats?", False),
    ],
)
def test_only_a_question_that_leans_on_earlier_turns_is_searched_with_them(question, leans):
    turns = [
        "Who owns the old mill?",
        "Corwin",
        "Who is Maren Oduvey?",
        "A composer",
        "Why?",
        "Joy",
    ]
    history = [Message(("user", "assistant")[n % 2], turn) for n, turn in enumerate(turns)]
    history.insert(0, Message("system", "Be brief."))
    assert background(question, history) == (" ".join(turns[2:]) if leans else "")
