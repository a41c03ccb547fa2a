import shutil
from dataclasses import astuple

import pyarrow.parquet as pq
import pytest
from transformers import T5Config

import lorakiln
from lorakiln import ConfigError, InputError, RefusedError
from lorakiln.models.embedder import Embedder
from lorakiln.pipelines.planning import layout
from lorakiln.schemas import tables
from lorakiln.store.store import Store
from tests import servers, tiny
from tests.corpora import DOCUMENTS, jsonl, manifest, names, texts, write

EVERY_STAGE = ["Embedding", "Indexing", "Augmenting", "Training"]


def counts(report):
    """(added, changed, removed, unchanged, failed), (total, trained, reused, unbaked, failed)"""
    return astuple(report.documents), astuple(report.passages)


def test_a_bake_commits_an_adapter_per_passage_and_a_second_does_nothing(
    bake, corpus, location, stages_run
):
    report = bake(corpus, location)
    assert (report.snapshot, report.committed) == (1, True)
    assert counts(report) == ((3, 0, 0, 0, 0), (3, 3, 0, 0, 0))
    rows = manifest(location)
    assert report.tokens.generated > 0
    assert report.tokens.trained == sum(row.adapter.fit.tokens for row in rows)
    pairs = {row.document: row.adapter.fit.pairs for row in rows}
    assert pairs == {"lamp.txt": 4, "boats/ferry.txt": 4, "bees.md": 6}
    written = names(location)
    assert {row.adapter.file.uri for row in rows} == {n for n in written if "safetensors" in n}

    again = lorakiln.bake(corpus, location)  # the store remembers its recipe
    assert (again.snapshot, again.committed) == (1, False)
    assert counts(again) == ((0, 0, 0, 3, 0), (3, 0, 3, 0, 0))
    assert stages_run == EVERY_STAGE
    assert names(location) == written


def test_tables_have_their_declared_schemas_and_the_record_no_text(baked):
    schemas = {
        "passages": tables.PASSAGES,
        "manifests": tables.MANIFEST,
        "embeddings": tables.EMBEDDINGS,
        "augmentations": tables.AUGMENTATION,
    }
    for folder, schema in schemas.items():
        assert pq.read_table(baked / folder).schema == schema
    record = (baked / "snapshots" / "00000001.json").read_text()
    assert not any(word in record for word in ("Mirela", "lamp.txt", str(baked)))


def test_an_edit_costs_one_passage_and_a_rename_or_an_undo_none(bake, corpus, store, monkeypatch):
    bake(corpus, store)
    embedded, embed = [], Embedder.passages
    monkeypatch.setattr(Embedder, "passages", lambda s, p: (embedded.extend(p), embed(s, p))[1])
    write(corpus, {"lamp.txt": "Mirela paints lamps weekly."})
    assert counts(bake(corpus, store)) == ((0, 1, 0, 2, 0), (3, 1, 2, 0, 0))
    (corpus / "bees.md").rename(corpus / "renamed.md")
    assert counts(bake(corpus, store)) == ((1, 0, 1, 2, 0), (3, 0, 3, 0, 0))
    assert [passage.document for passage in embedded] == ["lamp.txt"]
    write(corpus, {"lamp.txt": DOCUMENTS["lamp.txt"]})
    (corpus / "renamed.md").unlink()
    assert counts(bake(corpus, store)) == ((0, 1, 1, 1, 0), (2, 0, 2, 0, 0))
    found = lorakiln.Engine(store).search("bumblebees", k=9).sources
    assert {source.document for source in found} == {"lamp.txt", "boats/ferry.txt"}


def test_a_setting_redoes_only_the_stages_after_it(
    bake, corpus, store, stages_run, tmp_path, endpoint, monkeypatch
):
    monkeypatch.setenv("LORAKILN_ALLOW", endpoint.url)
    bake(corpus, store)
    embedder = tiny.embedding_model()
    embedder.embeddings.word_embeddings.weight.data *= -1
    for change, expected in [
        ({"resources.shard_size": 1}, []),
        ({"train.learning_rate": 0.01}, ["Training"]),
        ({"embed.model": tiny.save(embedder, tmp_path / "e")}, ["Embedding", "Indexing"]),
        ({"augment.temperature": 0.5}, ["Augmenting", "Training"]),
    ]:
        stages_run.clear()
        assert lorakiln.bake(corpus, store, change, allow_retrain=True).committed == bool(expected)
        assert stages_run == expected


def test_equal_passages_share_an_adapter(bake, tmp_path, store):
    corpus = write(tmp_path / "c", {"t.jsonl": jsonl(a="Same old words.", b="Same old words.")})
    assert astuple(bake(corpus, store).passages) == (2, 1, 1, 0, 0)
    assert len({row.adapter for row in manifest(store)}) == 1


def test_an_edit_rewrites_only_its_own_part(bake, tmp_path, store, monkeypatch):
    monkeypatch.setattr(layout, "PART_PASSAGES", 4)
    rows = {f"id{i}": letter * 9 for i, letter in enumerate("abcdefghijklmnop")}
    corpus = write(tmp_path / "c", {"t.jsonl": jsonl(**rows)})
    bake(corpus, store, max_passages=0)
    before = Store(store).current().parts
    bake(write(corpus, {"t.jsonl": jsonl(**rows | {"id3": "zzz"})}), store, max_passages=0)
    assert len(before) == 4
    assert len(set(Store(store).current().parts) - set(before)) == 1
    engine = lorakiln.Engine(store)
    for id, text in (rows | {"id3": "zzz"}).items():
        assert engine.search(text).sources[0].document == id


def test_a_store_inside_its_source_is_not_read(bake, corpus):
    bake(corpus, corpus / "store")
    assert counts(bake(corpus, corpus / "store")) == ((0, 0, 0, 3, 0), (3, 0, 3, 0, 0))


def test_a_dry_run_counts_and_writes_nothing(bake, corpus, store, stages_run):
    assert astuple(bake(corpus, store, dry_run=True).passages) == (3, 3, 0, 0, 0)
    assert not store.exists()
    assert stages_run == []


def test_passages_past_the_limit_are_searchable_and_baked_next_time(bake, corpus, store):
    assert astuple(bake(corpus, store, max_passages=1).passages) == (3, 1, 0, 2, 0)
    sources = lorakiln.Engine(store).search("Who?", k=3).sources
    assert sorted((s.weight, s.adapter_uri is None) for s in sources) == [
        (0, True),
        (0, True),
        (1, False),
    ]
    assert astuple(bake(corpus, store).passages) == (3, 2, 1, 0, 0)


def test_a_passage_with_no_usable_pair_trains_on_its_text(
    plain_bake, corpus, store, endpoint, caplog
):
    endpoint.script = lambda prompt: "Q: Who is it?\nA: Nobody at all"
    assert plain_bake(corpus, store).passages.trained == 3
    assert "3 of 3 passages got no usable pair" in caplog.text
    fits = [row.adapter.fit for row in manifest(store)]
    assert all(fit.pairs == 0 and fit.recall is None and fit.steps > 0 for fit in fits)


def test_what_cannot_be_read_keeps_its_last_good_version(bake, corpus, store):
    bake(write(corpus, {"t.jsonl": jsonl(a="Row one.", b="Row two.", c="Row three.")}), store)
    before = texts(store)
    broken = jsonl(a="Row one, edited.") + '{"id": "b", "te\n' + jsonl(c="Twice.") * 2
    write(corpus, {"t.jsonl": broken, "lamp.txt": b"\x89PNG\r\n\x1a\n"})
    (corpus / "bees.md").unlink()
    report = bake(corpus, store)
    assert counts(report) == ((0, 1, 1, 1, 3), (5, 1, 4, 0, 0))
    assert len(report.problems) == 3
    del before["bees.md"]
    assert texts(store) == before | {"a": "Row one, edited."}


@pytest.mark.parametrize(("bad_rows", "budget"), [(6, 0.1), (1, 0)])
def test_past_the_failure_budget_nothing_is_written(bake, corpus, store, bad_rows, budget):
    write(corpus, {"t.jsonl": "oops\n" * bad_rows})
    with pytest.raises(RefusedError, match=r"failure_budget.*t\.jsonl, line 1"):
        bake(corpus, store, {"resources.failure_budget": budget})
    assert not store.exists()


def test_a_passage_that_fails_is_in_quarantine_until_it_is_retried(
    bake, corpus, store, endpoint, stages_run
):
    endpoint.script = lambda p: (400, {}) if "Oskar" in p else servers.next_word_pairs(p)
    report = bake(corpus, store)
    assert astuple(report.passages) == (3, 2, 0, 0, 1)
    assert "passage 1 of boats/ferry.txt: BadRequestError" in report.problems[0]
    endpoint.script = servers.next_word_pairs
    stages_run.clear()
    again = bake(corpus, store)
    assert (astuple(again.passages), again.committed, stages_run) == ((3, 0, 2, 0, 1), False, [])
    assert [row.error[:15] for row in manifest(store) if row.error] == ["BadRequestError"]
    assert astuple(bake(corpus, store, retry_failed=True).passages) == (3, 1, 2, 0, 0)


def test_if_every_passage_fails_nothing_is_committed(bake, corpus, store):
    with pytest.raises(RefusedError, match=r"3 of 3 passages failed.*not finite"):
        bake(corpus, store, {"train.learning_rate": 1e30})
    assert Store(store).snapshots.latest() is None


def test_a_source_that_lost_most_documents_is_refused_unless_allowed(bake, corpus, store):
    bake(corpus, store)
    shutil.rmtree(corpus)
    corpus.mkdir()
    written = names(store)
    for files in ({}, {"lamp.txt": DOCUMENTS["lamp.txt"]}):
        with pytest.raises(RefusedError, match="--allow-mass-delete"):
            bake(write(corpus, files), store)
    assert names(store) == written
    (corpus / "lamp.txt").unlink()
    assert bake(corpus, store, allow_mass_delete=True).documents.removed == 3
    assert lorakiln.Engine(store).ask("Who?").sources == []


def test_a_seq2seq_base_is_refused_before_anything_is_written(
    bake, corpus, store, base_model, tmp_path
):
    T5Config().save_pretrained(other := shutil.copytree(base_model, tmp_path / "t5"))
    with pytest.raises(ConfigError, match="of type t5; choose a causal"):
        bake(corpus, store, {"base.model": other})
    assert not store.exists()


def test_an_endpoint_without_the_model_is_found_before_anything_is_written(
    bake, corpus, store, endpoint
):
    endpoint.script = lambda prompt: (404, {})
    with pytest.raises(ConfigError, match="404 for the model scripted"):
        bake(corpus, store)
    assert not store.exists()


def test_no_sources_are_an_error(bake, store):
    with pytest.raises(InputError, match="nothing to bake"):
        bake([], store)
