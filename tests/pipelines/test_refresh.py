"""Baking only a part: what a list names, what a watch sees, what there is time for."""

import errno
import json
import os
import shutil
import sys
import time
from collections import Counter
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path

import pytest

import lorakiln
from lorakiln import ConfigError, InputError, RefusedError
from lorakiln.corpus import selection
from lorakiln.models import hub
from lorakiln.objects.locate import locate
from lorakiln.pipelines import watch as watching
from lorakiln.pipelines.planning import forecast
from lorakiln.store.store import Store
from lorakiln.workers.augment import AugmentWorker
from tests import tiny
from tests.corpora import (
    DOCUMENTS,
    jsonl,
    manifest,
    names,
    overwrite,
    sentences,
    state,
    texts,
    write,
)
from tests.faults import Faults

ONE_BY_ONE = {"resources.shard_size": 1, "resources.publish_every": 0}


@pytest.fixture
def files_read(monkeypatch):
    items, found = selection.Selection._items, []

    def recording(self, file, *more, **named):
        found.append(file.name)
        return items(self, file, *more, **named)

    monkeypatch.setattr(selection.Selection, "_items", recording)
    return found


def reasons(report):
    return {change.document: (change.reason, change.trained) for change in report.plan.documents}


def test_a_dry_run_says_why_and_how_long(bake, corpus, store):
    guess = bake(corpus, store, dry_run=True).plan
    assert (guess.measured, guess.up_to_date) == (False, False)
    bake(write(corpus, {"gone.txt": "Soon to go."}), store)
    (corpus / "gone.txt").unlink()
    (corpus / "bees.md").rename(corpus / "hive.md")
    write(corpus, {"lamp.txt": "Mirela paints lamps.", "new.txt": "Ilse bakes rye."})
    report = bake(corpus, store, dry_run=True)
    assert reasons(report) == {
        "lamp.txt": ("changed", 1),
        "new.txt": ("added", 1),
        "hive.md": ("renamed", 0),
        "gone.txt": ("removed", 0),
    }
    assert (report.plan.measured, report.plan.settings) == (True, [])
    write(corpus, {"long.txt": "Many more words. " * 2000})
    assert bake(corpus, store, {"chunking.method": "none"}, dry_run=True).plan.seconds > (
        report.plan.seconds
    )


@pytest.mark.parametrize(
    ("change", "redoes"),
    [
        ({"train.rank": 2}, ["train"]),
        ({"augment.temperature": 0.5}, ["augment", "train"]),
        ({"chunking.words": 10}, ["augment", "train", "embed"]),
    ],
)
def test_a_recipe_that_retrains_the_store_needs_consent(bake, tmp_path, store, change, redoes):
    corpus = write(tmp_path / "c", {"a.txt": " ".join(f"Word{n} is here." for n in range(9))})
    bake(corpus, store)
    written = names(store)
    plan = bake(corpus, store, change, dry_run=True).plan
    ((setting, after),) = change.items()
    assert [(s.setting, s.after, s.redoes) for s in plan.settings] == [(setting, after, redoes)]
    assert (plan.needs_allow_retrain, plan.documents[0].reason) == (True, "settings")
    for limit in (None, 0):
        with pytest.raises(RefusedError, match=f"{setting}.*--allow-retrain"):
            bake(corpus, store, change, max_passages=limit)
    assert names(store) == written
    assert bake(corpus, store, change | ONE_BY_ONE, allow_retrain=True).snapshot == 2
    assert bake(corpus, store, preset="laptop-3").passages.trained == 0  # going back is free


def test_only_the_named_files_and_rows_are_read(bake, corpus, store, files_read):
    tables = {"t.jsonl": jsonl(a="Row one.", b="Row two."), "u.jsonl": jsonl(c="Row three.")}
    bake(write(corpus, tables), store)
    before = texts(store)
    edits = {"lamp.txt": "Edited.", "bees.md": "Not named.", "t.jsonl": jsonl(a="Uno.", b="Dos.")}
    write(corpus, edits | {"new.txt": "New."})
    (corpus / "boats/ferry.txt").unlink()
    report = bake(corpus, store, changed=["lamp.txt", "a", "boats/ferry.txt", corpus / "new.txt"])
    assert astuple(report.documents) == (1, 2, 1, 3, 0)
    assert files_read == ["lamp.txt", "new.txt", "t.jsonl"]
    del before["boats/ferry.txt"]
    assert texts(store) == before | {"lamp.txt": "Edited.", "a": "Uno.", "new.txt": "New."}
    assert not bake(corpus, store, changed=[]).committed


def test_a_named_row_is_found_wherever_it_now_is(bake, corpus, store):
    bake(write(corpus, {"t.jsonl": jsonl(a="A.", b="B.", c="C.", d="D.")}), store)
    write(corpus, {"t.jsonl": jsonl(c="C.", d="D."), "u.jsonl": jsonl(a="A.", e="E.")})
    assert astuple(bake(corpus, store, changed=["a", "b", "e"]).documents) == (1, 0, 1, 6, 0)
    report = bake(write(corpus, {"v.jsonl": jsonl(c="Twice.")}), store, changed=["v.jsonl"])
    assert report.problems == []
    assert (texts(store)["c"], texts(store)["@v.jsonl/c"]) == ("C.", "Twice.")


def test_a_name_never_leads_out_of_the_source(bake, corpus, tmp_path, files_read, caplog):
    bake(corpus, corpus / "store", {"source.exclude": "drafts"})
    write(
        tmp_path, {"outside.txt": "Out.", "corpus/.hidden.txt": "H.", "corpus/drafts/a.txt": "D."}
    )
    table = next(corpus.glob("store/passages/*")).relative_to(corpus)
    odd = ["../outside.txt", tmp_path / "outside.txt", ".hidden.txt", "drafts/a.txt", table]
    odd += ["a\0.txt", "x" * 5000 + ".txt", "lamp.txt/a.txt", "s3://other/lamp.txt"]
    assert not bake(corpus, corpus / "store", changed=odd).committed
    assert files_read == []
    assert "passed over '../outside.txt'" in caplog.text


def test_s3_events_may_come_twice_and_in_any_order(bake, bucket, store, tmp_path):
    source = locate(f"{bucket}/docs")
    for name, text in (DOCUMENTS | {"a b+c.txt": "First."}).items():
        source.create(name, text.encode())
    bake(source.uri, store)
    source.delete("a b+c.txt")
    source.create("a b+c.txt", b"Second.")
    source.delete("lamp.txt")

    def event(name, key):
        _, _, within, prefix = source.uri.split("/", 3)
        s3 = {"bucket": {"name": within}, "object": {"key": f"{prefix}/{key}"}}
        return json.dumps({"Records": [{"eventName": name, "s3": s3}]}) + "\n"

    events = event("ObjectCreated:Put", "a+b%2Bc.txt") + event(
        "ObjectRemoved:Delete", "a+b%2Bc.txt"
    )
    events += event("ObjectRemoved:Delete", "lamp.txt") + event("ObjectCreated:Put", "lamp.txt")
    file = write(tmp_path, {"events": events * 2}) / "events"
    assert astuple(bake(source.uri, store, changed=file).documents) == (0, 1, 1, 2, 0)
    assert texts(store)["a b+c.txt"] == "Second."
    assert not bake(source.uri, store, changed=file).committed


def test_a_list_of_changes_does_not_hide_a_lost_source_or_a_new_setting(bake, corpus, store):
    assert bake(corpus, store, changed=["lamp.txt"]).documents.added == 3
    assert bake(corpus, store, {"source.exclude": "*.MD"}, changed=[]).documents.removed == 1
    shutil.rmtree(corpus)
    with pytest.raises(InputError, match="no such file"):
        bake(corpus, store, changed=["lamp.txt"])
    corpus.mkdir()
    with pytest.raises(RefusedError, match="--allow-mass-delete"):
        bake(corpus, store, changed=["lamp.txt"])


@pytest.mark.parametrize("changed", [None, ["boats/ferry.txt"]])
def test_a_folder_behind_a_broken_link_is_not_deleted(bake, corpus, store, tmp_path, changed):
    bake(corpus, store, {"source.include": "*.txt"})
    shutil.rmtree(corpus / "boats")
    (corpus / "boats").symlink_to(tmp_path / "unmounted")
    report = bake(corpus, store, changed=changed)
    assert (report.documents.removed, report.documents.failed) == (0, 1)
    assert "boats" in report.problems[0]


def test_a_folder_that_cannot_be_listed_is_not_deleted(bake, corpus, store, monkeypatch):
    bake(corpus, store)
    iterdir = Path.iterdir

    def forbidden(path):
        if path.name == "boats":
            raise PermissionError(errno.EACCES, "Permission denied")
        return iterdir(path)

    monkeypatch.setattr(Path, "iterdir", forbidden)
    report = bake(write(corpus, {"lamp.txt": "Edited."}), store)
    assert report.problems == [f"{corpus}/boats: Permission denied"]
    assert texts(store).keys() == DOCUMENTS.keys()


def test_a_changed_passage_loses_its_old_adapter_at_once(bake, corpus, store):
    bake(corpus, store)
    bake(write(corpus, {"lamp.txt": "Mirela paints lamps."}), store, max_passages=0)
    (source,) = lorakiln.Engine(store).ask("Mirela paints lamps.", k=1).sources
    assert (source.text, source.adapter_uri, source.weight) == ("Mirela paints lamps.", None, 0)
    assert reasons(bake(corpus, store, changed=[])) == {"lamp.txt": ("unbaked", 1)}


def test_a_document_that_is_never_baked_is_searchable_and_no_reason_to_run(
    bake, corpus, store, stages_run
):
    write(corpus, {"news/today.txt": DOCUMENTS["lamp.txt"]})
    assert astuple(bake(corpus, store, {"source.never_bake": "news/"}).passages) == (4, 3, 0, 1, 0)
    stages_run.clear()
    assert not bake(corpus, store).committed
    bake(write(corpus, {"news/today.txt": "Gales at noon."}), store)
    assert stages_run == ["Embedding", "Indexing"]
    assert lorakiln.Engine(store).search("Gales at noon.").sources[0].adapter_uri is None
    assert bake(corpus, store, {"source.never_bake": ""}).passages.trained == 1


def test_a_long_bake_publishes_as_it_goes(bake, corpus, store, tmp_path):
    report = bake(corpus, store, ONE_BY_ONE)
    snapshots = Store(store).snapshots.history(Store(store).current())
    assert [(each.passages, each.baked) for each in snapshots] == [(3, n) for n in range(4)]
    assert (report.snapshot, report.passages.trained) == (4, 3)
    spent = report.seconds.augment + report.seconds.train
    assert snapshots[-1].bake_seconds == pytest.approx(spent)
    bake(corpus, tmp_path / "at once")
    assert state(store) == state(tmp_path / "at once")


def test_a_deadline_publishes_what_is_ready(bake, corpus, store, monkeypatch):
    now, augment = time.time, AugmentWorker.__call__
    late = []
    monkeypatch.setattr(time, "time", lambda: now() + sum(late))
    monkeypatch.setattr(AugmentWorker, "__call__", lambda *a: late.append(2000) or augment(*a))
    settings = {"resources.shard_size": 1, "resources.publish_every": "9h"}
    assert astuple(bake(corpus, store, settings, deadline="1h").passages) == (3, 1, 0, 2, 0)
    report = bake(corpus, store, settings)
    assert astuple(report.passages) == (3, 2, 1, 0, 0)
    assert report.tokens.generated > 0


def test_a_missing_model_is_found_before_anything_is_augmented(
    bake, corpus, store, stages_run, monkeypatch
):
    bake(corpus, store, max_passages=0)
    latest = Store(store).current()
    base = latest.recipe.base.model_copy(update={"model": "gone/model", "revision": "0" * 40})
    recipe = latest.recipe.model_copy(update={"base": base})
    Store(store).snapshots.commit(latest.following("bake", recipe=recipe))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    stages_run.clear()
    with pytest.raises(ConfigError, match="gone/model"):
        lorakiln.bake(corpus, store, {"augment.endpoint": latest.recipe.augment.endpoint})
    assert stages_run == []


def test_a_watch_bakes_each_change_and_outlives_a_refusal(
    stages_run, endpoint, config, location, store, files_read, monkeypatch, caplog
):
    put = partial(overwrite, location)
    put(DOCUMENTS)
    meanwhile = []
    monkeypatch.setattr(watching, "sleep", lambda _: meanwhile and put(meanwhile.pop(0)))
    reports = lorakiln.watch(location, store, config, allow_mass_delete=True)
    assert next(reports).passages.trained == 3

    meanwhile += [{"lamp.txt": "Half"}, {"lamp.txt": "Half written."}]
    assert astuple(next(reports).documents) == (0, 1, 0, 2, 0)
    assert (files_read, texts(store)["lamp.txt"]) == (["lamp.txt"], "Half written.")

    meanwhile += [{"lamp.txt": "", "bees.md": ""}, {}, {"bees.md": DOCUMENTS["bees.md"]}]
    assert next(reports).documents.removed == 1
    assert "--allow-mass-delete; trying again" in caplog.text
    assert {row.document for row in manifest(store)} == {"bees.md", "boats/ferry.txt"}


def test_a_watch_follows_a_converters_files_and_only_a_bake_imports_it(
    bake, corpus, store, tmp_path, monkeypatch
):
    code = {"logbooks.py": "def read(data, name): return data.decode()"}
    monkeypatch.syspath_prepend(write(tmp_path / "code", code))
    settings = {"source.converter": "logbooks:read", "source.converter_files": "*.log"}
    bake(write(corpus, {"tide.log": "High water is at six."}), store, settings)
    monkeypatch.delitem(sys.modules, "logbooks")
    assert Store(store).snapshots.latest().recipe.source.converter == "logbooks:read"
    assert "logbooks" not in sys.modules

    edits = [{"tide.log": "High water is at seven."}, {}, {}]
    monkeypatch.setattr(watching, "sleep", lambda _: write(corpus, edits.pop(0)))
    reports = lorakiln.watch(corpus, store, {"source.converter": "logbooks:read"}, max_passages=0)
    assert [next(reports).documents.changed for _ in range(2)] == [0, 1]


def test_refreshing_one_document_reads_and_writes_only_its_part(bake, tmp_path, store, monkeypatch):
    monkeypatch.setattr("lorakiln.pipelines.planning.layout.PART_PASSAGES", 4)
    corpus = write(tmp_path / "c", {f"{n}.txt": text[:40] for n, text in enumerate(sentences(31))})
    first = bake(corpus, store, {"train.passes": 1, "source.never_bake": "1*"})
    faults = Faults(monkeypatch)
    with faults.striking(among=("read", "create")):
        report = bake(
            write(corpus, {"7.txt": "Edited now."}), store, {"train.passes": 1}, changed=["7.txt"]
        )
    touched = Counter(name.partition("/")[0] for name in {name for _, name in faults.operations})
    assert [touched[folder] for folder in ("manifests", "passages", "embeddings")] == [2, 2, 2]
    assert astuple(report.documents) == (0, 1, 0, 30, 0)
    assert report.passages == replace(first.passages, trained=1, reused=19)
    assert bake(corpus, store, {"train.passes": 1}).plan.up_to_date

    more = {f"new{n}.txt": f"New number {n}." for n in range(2)}
    bake(write(corpus, more), store, {"train.passes": 1}, changed=list(more))
    assert (len(Store(store).current().parts), Store(store).current().baked) == (16, 22)
    assert lorakiln.verify(store).problems == []


def test_a_first_guess_follows_the_recipe_the_models_and_the_hardware(
    bake, corpus, store, base_model, tmp_path, monkeypatch
):
    def seconds(rate=1e7, **settings):
        monkeypatch.setattr(forecast, "cpu_rate", lambda: rate)
        local = {"augment.endpoint": None, "augment.model": base_model}
        cpu = {"resources.train.gpus": 0, "resources.augment.gpus": 0}
        plan = bake(corpus, store, local | cpu | settings, dry_run=True).plan
        assert not plan.measured
        return plan.seconds

    larger = tiny.save(tiny.causal_model(num_hidden_layers=8), tmp_path / "larger")
    dearer = ({"train.passes": 20}, {"augment.questions": 30}, {"base.model": larger})
    usual = seconds()
    assert all(seconds(**each) > 1.2 * usual for each in (*dearer, {"augment.model": larger}))
    assert max(seconds(rate=1e8), seconds(**{"resources.train.gpus": 1})) < usual / 1.2


def test_a_measured_pace_is_not_trusted_for_another_recipe(bake, corpus, store):
    bake(corpus, store)
    assert not bake(corpus, store, {"train.passes": 200}, dry_run=True).plan.measured
    assert bake(corpus, store, {"chunking.words": 10}, dry_run=True).plan.measured


def test_a_model_in_a_folder_is_hashed_once_in_a_bake(bake, corpus, store, base_model, monkeypatch):
    hashed, real = Counter(), hub.hash_file
    monkeypatch.setattr(hub, "hash_file", lambda path: hashed.update([path]) or real(path))
    assert bake(corpus, store).passages.trained == 3
    assert hashed[base_model / "model.safetensors"] == max(hashed.values()) == 1


def test_a_model_that_changes_after_it_was_hashed_is_refused(
    bake, corpus, store, tmp_path, endpoint
):
    folder = tiny.save(tiny.causal_model(), tmp_path / "base")
    other = (
        tiny.save(tiny.causal_model(seed=1), tmp_path / "other") / "model.safetensors"
    ).read_bytes()
    weights, script = folder / "model.safetensors", endpoint.script
    before = weights.stat()

    def swap(prompt):
        if "Mirela" in prompt and "Text:" in prompt:  # in place, with the same size and date
            with weights.open("r+b") as file:
                file.write(other)
            os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
        return script(prompt)

    endpoint.script = swap
    with pytest.raises(lorakiln.RefusedError, match="another base model"):
        bake(corpus, store, {"base.model": folder})
