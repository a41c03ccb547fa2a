"""What a store holds can be found: by name, despite copies and typos, and past a model's limit."""

import json

import pytest

import lorakiln
from lorakiln import Engine
from lorakiln.models.embedder import Embedder
from lorakiln.models.embedder_prompts import prompts_of
from lorakiln.retrieval import retriever
from lorakiln.schemas.config import Embed
from lorakiln.schemas.records import Passage
from lorakiln.store import index
from lorakiln.store.store import Store
from tests import corpora, tiny
from tests.corpora import jsonl, write

BM25, DENSE = {"ask.retriever": "bm25"}, {"ask.retriever": "dense"}
TAIL = "Whoever is dizzy may buzz Quincy."
LONG = "0123 4567 89 " * 8 + TAIL


@pytest.fixture
def indexed(bake, tmp_path, store):
    def indexed(files, settings=None):
        bake(write(tmp_path / "c", files), store, settings, max_passages=0)
        return store

    return indexed


@pytest.fixture
def short_embedder(tmp_path):
    """An embedder that reads 64 tokens, which here are mostly characters."""
    tokenizer = tiny.tokenizer(template=None)
    tokenizer.model_max_length = 64
    return str(tiny.save(tiny.embedding_model(), tmp_path / "e5-small-v2", tokenizer))


def found(engine, query, k=1, **filter):
    return [source.document for source in engine.search(query, k, **filter).sources]


def test_a_files_name_and_folders_find_it_also_after_a_rename(indexed, tmp_path):
    files = ["crew/Ida Voss.txt", "crew/OskarLund.txt", "guests/pia_berg.txt"]
    engine = Engine(indexed({name: f"The cabin is number {n}." for n, name in enumerate(files)}))
    for name, asked in zip(files, ("Ida Voss", "Oskar Lund", "guests"), strict=True):
        assert found(engine, f"What is the cabin of {asked}?") == [name]
    (tmp_path / "c" / files[2]).rename(tmp_path / "c" / "guests/Runa.txt")
    indexed({})
    engine.refresh()
    assert found(engine, "What is the cabin of Runa?") == ["guests/Runa.txt"]


def test_a_row_is_found_by_its_id_its_table_and_its_columns(indexed):
    files = {
        "a.txt": "Nothing is here.",
        "faults.csv": "id,remedy,deck\nORD-71,Oil it.,aft\nORD-72,Dry it.,\n",
    }
    settings = {"source.text_column": "remedy", "source.metadata_columns": "deck"}
    engine = Engine(indexed(files, settings), config=BM25)
    for query, ids in {"72": [72], "deck": [71], "faults": [71, 72], "remedy": [71, 72]}.items():
        scored = [s.document for s in engine.search(query, 3).sources if s.score]
        assert scored == [f"ORD-{id}" for id in ids]


@pytest.mark.parametrize("method", ["hybrid", "dense", "bm25"])
def test_copies_count_once_even_if_they_outnumber_the_candidates(indexed, monkeypatch, method):
    monkeypatch.setattr(retriever, "CANDIDATES", 3)
    text = "Keys go back within 3 days."
    files = {f"team{n}/a.txt": text.replace(" ", " " * (1 + n % 2)) for n in range(9)}
    files["new.txt"] = "As of now, keys go back within 5 days."
    engine = Engine(indexed(files), config={"ask.retriever": method})
    first, second = found(engine, text, 3)
    assert (first[:4], second) == ("team", "new.txt")
    assert found(engine, text, documents=["team7/*"]) == ["team7/a.txt"]


def test_a_question_that_names_two_copies_gets_both(indexed):
    engine = Engine(indexed(dict.fromkeys(["Ida.txt", "Pia.txt", "Runa.txt"], "Works on deck.")))
    assert sorted(found(engine, "Where do Pia and Runa work?", 2)) == ["Pia.txt", "Runa.txt"]


def test_a_typo_is_mended_for_search_and_reader_but_never_across_a_filter(indexed):
    engine = Engine(indexed({"a.txt": "Bread is fresh.", "b.txt": "The merger is in May."}))
    question = "When is the mreger?"
    assert engine.search(question) == engine.search("When is the merger?")
    assert engine.ask(question).standalone_question == "When is the merger?"
    assert engine.ask(question, documents=["a.txt"]).standalone_question is None


def test_a_corrections_own_words_are_no_typos(indexed):
    store = indexed({"a.txt": "The merger is in May."})
    lorakiln.correct("What is a mreger?", "A tool", store)
    assert Engine(store).ask("What is a mreger?").answer == "A tool"


def test_short_rows_dont_hide_a_long_passages_words(indexed):
    rows = jsonl(**{f"r{n}": f"Row {n}." for n in range(60)})
    store = indexed({"rows.jsonl": rows, "a.txt": "and so on " * 50 + TAIL})
    assert Engine(store).view.retriever.find("dizzy buzz", 1).relevance > 0.15


def test_relevance_is_discounted_by_how_many_passages_were_searched(indexed, monkeypatch):
    texts = {f"d{n}": text for n, text in enumerate(corpora.sentences(40))}
    find = Engine(indexed({"t.jsonl": jsonl(**texts)})).view.retriever.find
    (hit,), relevance = find(texts["d3"], 1)
    assert relevance == hit.score
    monkeypatch.setattr(retriever, "FEW", 2)
    assert find(texts["d3"], 1).relevance == pytest.approx(hit.score - 0.12, abs=0.01)
    assert find(texts["d3"], 1, retriever.Filter(("d3", "d4"))).relevance == hit.score


@pytest.mark.parametrize("flat_limit", [1, 1000])
def test_text_past_the_embedders_limit_is_found(indexed, short_embedder, monkeypatch, flat_limit):
    monkeypatch.setattr(index, "FLAT_LIMIT", flat_limit)
    files = {"a.txt": "Bread may be fresh.", "b.txt": LONG, "c.txt": "Who is the cook?"}
    store = indexed(files, {"embed.model": short_embedder, "embed.windows": False})
    assert found(Engine(store, config=DENSE), TAIL) != ["b.txt"]
    indexed({}, {"embed.model": short_embedder, "embed.windows": True})
    lorakiln.erase("a.txt", store)
    assert found(Engine(store, config=DENSE), TAIL, 9) == ["b.txt", "c.txt"]
    assert lorakiln.verify(store).problems == []


def test_windows_leave_out_no_word(short_embedder):
    embedder = Embedder(short_embedder, Embed(model=short_embedder, windows=True))
    numbers = [str(n) for n in range(1000, 1100)]
    windows = [*embedder._windows(Passage("", 0, "T", " ".join(numbers)))]
    assert set(numbers[12:]) <= set(" ".join(windows).split())
    assert all(each.startswith("T\n") and len(each) < 64 for each in windows)


def test_prompts_reach_passages_and_questions_and_go_with_their_model(
    indexed, short_embedder, config, tmp_path
):
    store = indexed({"a.txt": "Bread."}, {"embed.model": short_embedder})
    bare = Embedder(short_embedder, Embed(model=short_embedder)).question
    (source,) = Engine(store, config=DENSE).search("Who?").sources
    assert source.score == pytest.approx(bare("query: Who?") @ bare("passage: Bread."), abs=1e-5)
    lorakiln.bake(tmp_path / "c", store, {"embed.model": config["embed.model"]}, max_passages=0)
    embed = Store(store).current().recipe.embed
    assert (embed.query_prompt, embed.passage_prompt, embed.windows) == (None, None, True)


def test_a_models_declared_prompts_come_before_its_familys(tmp_path):
    assert prompts_of("intfloat/multilingual-e5-base", tmp_path) == ("query: ", "passage: ")
    assert prompts_of("intfloat/multilingual-e5-large-instruct", tmp_path) == (None, None)
    declared = {"prompts": {"query": "Q ", "document": "", "passage": "P "}}
    write(tmp_path, {"config_sentence_transformers.json": json.dumps(declared)})
    assert prompts_of("e5-small", tmp_path) == ("Q ", "P ")
