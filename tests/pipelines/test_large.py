"""Large corpora: workers read them, and the driver plans them part by part on disk."""

import shutil
import tracemalloc
from contextlib import nullcontext
from dataclasses import replace

import lorakiln
from lorakiln.corpus import scratch, sharding
from lorakiln.pipelines import backlog, baseline
from lorakiln.pipelines import bake as baking
from lorakiln.pipelines.executor import StageResult
from lorakiln.pipelines.planning import forecast, layout
from lorakiln.schemas.records import File, Fit
from lorakiln.schemas.results import Device
from lorakiln.schemas.work import Outcome
from lorakiln.store.store import Store
from tests.corpora import jsonl, manifest, sentences, write
from tests.corpus import awkward

ROWS = {f"r{n}": text for n, text in enumerate(sentences(12))}


def test_a_history_of_bakes_is_the_same_with_workers_that_read(
    bake, stages_run, tmp_path, monkeypatch
):
    corpus, seen = tmp_path / "c", []
    monkeypatch.setattr(layout, "PART_PASSAGES", 4)
    monkeypatch.setattr(sharding, "SLICE_BYTES", 300)

    def step(files, **options):
        report = bake(write(corpus, files), store, max_passages=0, **options)
        seen.append((report.documents, report.plan.documents, report.problems, manifest(store)))

    for worth in (1000, 0):
        monkeypatch.setattr(sharding, "WORTH_SECONDS", worth)
        store, edited = tmp_path / f"store{worth}", dict(ROWS, r3="Edited.")
        step({"a.txt": "One.", "b.txt": "Ida's secret plan.", "t.jsonl": jsonl(**ROWS)})
        lorakiln.erase("b.txt", store)
        (corpus / "b.txt").rename(corpus / "copy.txt")
        step({"a.txt": "Two.", "t.jsonl": jsonl(**edited) + "{\n", "u.jsonl": jsonl(r1="Rival.")})
        (corpus / "t.jsonl").rename(corpus / "v.jsonl")
        step({"a.txt": "Three."}, changed=["a.txt", "t.jsonl", "v.jsonl"])
        shutil.rmtree(corpus)
        assert stages_run.count("Reading") == (0 if worth else 3)
    assert seen[:3] == seen[3:]


def test_no_worker_is_started_to_find_no_change_or_for_a_dry_run(
    bake, stages_run, corpus, store, monkeypatch
):
    awkward.shard_everything(monkeypatch)
    bake(corpus, store, dry_run=True)
    assert stages_run == []
    bake(corpus, store)
    lorakiln.erase("bees.md", store)
    write(corpus, {"a copy.md": (corpus / "bees.md").read_text(), "a.pdf": "Unreadable."})
    stages_run.clear()
    assert (bake(corpus, store).committed, stages_run) == (False, [])
    write(corpus, {"boats/ferry.txt": "Oskar has retired."})
    with awkward.files_read() as here:
        bake(corpus, store)
    assert (stages_run[0], here[-1]) == ("Reading", "boats/ferry.txt")


def test_a_full_scan_plans_only_the_parts_that_change(bake, tmp_path, store, monkeypatch):
    monkeypatch.setattr(layout, "PART_PASSAGES", 4)
    bake(write(tmp_path / "c", {"t.jsonl": jsonl(**ROWS)}), store)
    real, planned = layout.Layout._assign_rows, []
    monkeypatch.setattr(
        layout.Layout, "_assign_rows", lambda *given: planned.append(given[1]) or real(*given)
    )
    report = bake(write(tmp_path / "c", {"t.jsonl": jsonl(**dict(ROWS, r3=ROWS["r4"]))}), store)
    assert (len(planned), len(Store(store).current().parts)) == (1, 4)
    assert (report.documents.unchanged, report.passages.reused) == (11, 12)


class Idle:
    """Implements `Executor`, and makes nothing."""

    def have_room(self, *_):
        return False

    def run(self, run, context, progress):
        (stage,) = run.stages
        name = {"embed": "embeddings/{}.parquet", "index": "index/{}.faiss"}.get(stage.name, "{}")
        done = Outcome("", fit=Fit(1, 1, 0, 1, 1) if stage.name == "train" else None)
        outcomes = [
            replace(done, key=t.key, file=File(name.format(t.key), "", 0)) for t in run.tasks
        ]
        yield StageResult(stage.name, outcomes, 0, 0, Device("cpu", "float32"))


def test_the_drivers_memory_does_not_grow_with_the_rows(config, endpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(baking, "open_executor", lambda *_: nullcontext(Idle()))
    monkeypatch.setattr("lorakiln.formats.unpacking.BLOCK", 4096)
    monkeypatch.setattr("lorakiln.pipelines.guards.LANGUAGE_SAMPLE", 5)
    monkeypatch.setattr(layout, "PART_PASSAGES", 300)
    monkeypatch.setattr(backlog, "MAX_RUN_TASKS", 200)
    monkeypatch.setattr(baseline, "MAX_THREADS", 1)
    monkeypatch.setattr(forecast, "LISTED_DOCUMENTS", 5)
    monkeypatch.setattr(forecast, "cpu_rate", lambda: 1e9)

    def peak(count):
        rows = ({"text": f"Row {n}."} for n in range(count))
        folder = write(tmp_path / str(count), {"c/t.jsonl": awkward.lines(rows)})
        tracemalloc.start()
        try:
            trained = lorakiln.bake(folder / "c", folder / "store", config).passages.trained
            again = lorakiln.bake(folder / "c", folder / "store", config)
            assert (trained, again.documents.unchanged) == (count, count)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few = 2 * scratch.BATCH + 100
    peak(1)  # imports and caches
    assert peak(2 * few) - peak(few) < 300 * few  # a row's record alone has 1,000 bytes
