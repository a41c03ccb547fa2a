"""The reports that bakes leave, and what `status` makes of them."""

import json
import logging
from datetime import timedelta

import pytest

import lorakiln
from lorakiln import InputError, RefusedError
from lorakiln.cli import logs
from lorakiln.cli.main import run
from lorakiln.maintenance import gc
from lorakiln.store.store import Store
from tests import servers
from tests.corpora import contents, write


def runs(location):
    return list(Store(location).runs.read(Store(location).runs.names()))


def test_each_bake_leaves_a_report_however_it_ends(bake, corpus, location, endpoint):
    endpoint.script = lambda p: (400, {}) if "Oskar" in p else servers.next_word_pairs(p)
    report = bake(corpus, location)
    bake(corpus, location, dry_run=True)
    bake(corpus, location)
    with pytest.raises(InputError):
        bake(corpus / "missing", location)
    failed, idle, first = runs(location)
    assert (first.error, first.snapshot, first.passages) == (None, 1, report.passages)
    assert first.problems == report.problems != []
    augment, train = first.stages["augment"], first.stages["train"]
    assert (augment.tasks, augment.failures, augment.tokens) == (2, 1, report.tokens.generated)
    assert (train.tokens, train.seconds) == (report.tokens.trained, report.seconds.train)
    assert {"python", "lorakiln", "ray", "torch"} <= first.versions.keys()
    assert (idle.error, idle.committed, idle.stages) == (None, False, {})
    assert (failed.error.kind, failed.passages) == ("input", None)

    lorakiln.erase("boats/ferry.txt", location)
    assert "ferry" not in contents(location)
    assert [each.finished for each in runs(location)] == [r.finished for r in (failed, idle, first)]


def test_status_lists_runs_and_exits_3_when_the_last_good_one_is_too_old(
    bake, corpus, store, capsys, monkeypatch
):
    def status(*options):
        capsys.readouterr()
        code = run(["status", "--store", str(store), "--json", *options])
        return code, json.loads(capsys.readouterr().out)

    bake(corpus, store)
    (good,) = runs(store)
    next(store.glob("runs/*")).unlink()
    Store(store).runs.put(good.model_copy(update={"finished": good.finished - timedelta(days=2)}))
    with pytest.raises(RefusedError):
        bake(corpus, store, {"train.rank": 1})
    code, found = status("--max-age", "3d")
    assert (code, [each["error"] is None for each in found["runs"]]) == (0, [False, True])
    code, found = status("--max-age", "26h")
    assert code == 3
    assert "was 2 days" in found["error"]["message"]
    assert "--allow-retrain" in found["error"]["message"]

    monkeypatch.setattr(gc, "KEPT_RUNS", 0)
    lorakiln.gc(store, 1)
    assert [each.error for each in runs(store)] == [None]
    bake(corpus, store)  # with nothing to do
    assert status("--max-age", "1h")[0] == 0


def test_logs_are_json_on_request(bake, corpus, store, endpoint, capsys, monkeypatch):
    monkeypatch.setenv("LORAKILN_ALLOW", endpoint.url)
    bake(corpus, store)
    monkeypatch.setattr(logging.getLogger("lorakiln"), "handlers", [logs.HANDLER])
    write(corpus, {"lamp.txt": "Edited.", "photo.png": "?"})
    capsys.readouterr()
    assert run(["bake", str(corpus), "--store", str(store), "--log-format", "json"]) == 0
    monkeypatch.setenv("LORAKILN_LOG_FORMAT", "json")
    assert run(["status", "--store", str(corpus)]) == 2
    skipped, *lines, error = map(json.loads, capsys.readouterr().err.splitlines())
    stages = [line for line in lines if "stage" in line]
    assert (skipped["level"], "photo.png" in skipped["message"]) == ("warning", True)
    assert (stages[-1]["stage"], stages[-1]["done"], stages[-1]["total"]) == ("training", 1, 1)
    assert (error["level"], error["kind"]) == ("error", "store")
