"""Each command is failed at each write and read on a folder, and loses each write's reply on S3."""

import errno
import os
import threading
from contextlib import suppress

import pytest

import lorakiln
from lorakiln import StoreError, UnavailableError
from lorakiln.store import lease, parallel
from lorakiln.store.store import Store
from tests import servers
from tests.corpora import DOCUMENTS, contents, manifest, names, state, texts, write
from tests.faults import WRITES, Faults, Killed, suspend_for

QUICK = {"augment.questions": 1, "train.recite": False}  # half the steps, in hundreds of bakes
EDITED = {"lamp.txt": "Mirela paints lamps weekly."}


@pytest.fixture
def faults(monkeypatch):
    return Faults(monkeypatch)


@pytest.fixture
def refresh(bake, corpus, location):
    return lambda **options: bake(corpus, location, QUICK, progress=False, **options)


def saved(location):
    files = Store(location).files
    return {name: files.read(name) for name in names(location)}


def restore(location, before):
    files, now = Store(location).files, set(names(location))
    for name in now - before.keys():
        files.delete(name)
    for name in before.keys() - now:
        files.create(name, before[name])


def prepare(command, refresh, corpus, location):
    (corpus / "boats/ferry.txt").unlink()
    if command == "first bake":
        return refresh
    refresh()
    write(corpus, EDITED)
    if command == "refresh":
        return refresh
    refresh()
    if command == "repair":
        files, snapshot = Store(location).files, Store(location).current()
        for name in (manifest(location)[0].adapter.file.uri, snapshot.index.uri):
            files.delete(name)
            files.create(name, b"rot")
        assert len(lorakiln.verify(location).problems) == 2
        return refresh
    return {
        "rollback": lambda: lorakiln.rollback(location, 1),
        "gc": lambda: lorakiln.gc(location, 1),
        "erase": lambda: lorakiln.erase("lamp.txt", location),
    }[command]


def finished_work(location):
    return {n for n in names(location) if n.startswith(("adapters/", "augmentations/"))}


@pytest.mark.slow
@pytest.mark.parametrize("command", ["first bake", "refresh", "repair", "rollback", "gc", "erase"])
def test_after_a_fault_anywhere_readers_see_a_whole_snapshot_and_a_second_run_finishes(
    faults, refresh, corpus, location, command
):
    run = prepare(command, refresh, corpus, location)
    before, has_snapshot = saved(location), command != "first bake"
    states = [state(location)] if has_snapshot else []
    with faults.striking():
        run()
    states.append(state(location))
    work, operations = finished_work(location), faults.operations
    writes = sum(verb in WRITES for verb, _ in operations)
    assert writes >= 4
    trials = [("error", at, None) for at in range(len(operations))]
    # A kill at a read leaves what a kill at the next write does.
    trials += [(kind, at, WRITES) for kind in ("kill", "lost reply") for at in range(writes)]
    if location.startswith("s3:"):  # commands meet the other faults alike on each back end
        trials = [trial for trial in trials if trial[0] == "lost reply"]

    for trial in trials:
        if command == "repair":
            restore(location, {})  # the same names have other bytes by now
        restore(location, before)
        with faults.striking(*trial), suppress(Killed, UnavailableError):
            run()
        struck = (trial, faults.operations[trial[1] :][:1])
        if command != "repair" and (has_snapshot or Store(location).snapshots.highest()):
            assert lorakiln.verify(location).problems == [], struck
            assert state(location) in states, struck
        kept = {n for n in finished_work(location) if Store(location).files.read(n) != b"rot"}
        with faults.striking(among=WRITES):
            run()
        assert not kept & {name for verb, name in faults.operations if verb == "create"}, struck
        assert (state(location), finished_work(location)) == (states[-1], work), struck
        assert lorakiln.verify(location).problems == [], struck
        assert command != "erase" or "Mirela" not in contents(location), struck


def test_a_full_disk_is_worth_retrying_and_loses_nothing(bake, corpus, store, monkeypatch):
    bake(corpus, store, max_passages=0)
    fsync = os.fsync
    monkeypatch.setattr(parallel, "MAX_THREADS", 1)  # so that the disk fills between two uploads

    def filling(descriptor):
        if any(store.glob("adapters/*/*.safetensors")):
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(UnavailableError, match="No space"):
        patch.setattr(os, "fsync", filling)
        bake(corpus, store)
    assert (lorakiln.verify(store).problems, list(store.rglob("*.tmp"))) == ([], [])
    monkeypatch.setattr(lease, "SECONDS", 0.2)  # there was no room to release it
    report = bake(corpus, store)
    assert (report.passages.reused, report.tokens.generated) == (1, 0)


def test_a_bake_gets_through_a_server_that_fails_and_drops_replies(
    bake, corpus, bucket, s3_url, monkeypatch
):
    with servers.flaky_proxy(s3_url) as proxy, monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", proxy.url)
        report = bake(corpus, bucket)
    assert len(proxy.spoiled) == 6
    assert (report.snapshot, report.passages.trained) == (1, 3)
    assert lorakiln.verify(bucket).problems == []


def stall_at(faults, verb, folder, meanwhile, times=1):
    """Runs `meanwhile` just before such an operation, as if the writer had lost its lease."""
    left, inside = list(range(times)), []

    def before(found, name):
        if found == verb and name.startswith(folder) and left and not inside:
            inside.append(left.pop())
            meanwhile()
            inside.clear()

    faults.before = before


def test_a_stalled_bake_that_is_overtaken_plans_again(
    faults, refresh, bake, location, tmp_path, stages_run
):
    rival = write(tmp_path / "rival", {"r.txt": "A rival's document."})
    stall_at(faults, "create", "snapshots", lambda: bake(rival, location, QUICK, max_passages=0))
    report = refresh(allow_mass_delete=True)  # it leaves out the rival's source
    assert (report.snapshot, report.passages.trained, stages_run.count("Training")) == (2, 3, 1)
    assert texts(location).keys() == DOCUMENTS.keys()


def test_a_bake_that_keeps_losing_asks_to_be_retried(faults, refresh, bake, location, tmp_path):
    def rival():
        source = write(
            tmp_path / "rival", {"r.txt": f"Rival {Store(location).snapshots.highest()}"}
        )
        bake(source, location, QUICK, max_passages=0)

    stall_at(faults, "create", "snapshots", rival, times=3)
    with pytest.raises(UnavailableError, match="other writers"):
        refresh(allow_mass_delete=True)


@pytest.mark.parametrize("moment", ["lease", "snapshots"])
def test_a_bake_never_commits_an_old_adapter_that_gc_deleted_under_it(
    faults, refresh, corpus, location, moment
):
    refresh()
    write(corpus, EDITED)
    refresh()
    write(corpus, DOCUMENTS)
    assert refresh(dry_run=True).passages.trained == 0
    stall_at(faults, "create", moment, lambda: lorakiln.gc(location, 1))
    assert refresh().passages.trained == 1
    assert lorakiln.verify(location).problems == []


def test_a_gc_that_was_stalled_past_its_lease_deletes_nothing(
    faults, refresh, corpus, location, monkeypatch
):
    refresh()
    write(corpus, EDITED)
    refresh()
    write(corpus, DOCUMENTS)
    commit = type(Store(location).snapshots).commit

    def commit_and_stall(self, record):
        committed = commit(self, record)
        if record.operation == "gc":
            assert refresh().passages.trained == 0  # it takes an adapter that gc means to delete
            suspend_for(monkeypatch, 3600)
        return committed

    monkeypatch.setattr(type(Store(location).snapshots), "commit", commit_and_stall)
    with pytest.raises(UnavailableError, match="took over"):
        lorakiln.gc(location, 1)
    assert lorakiln.verify(location).problems == []


def test_of_two_bakes_at_once_both_land_or_one_is_told_to_retry(refresh, location, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 3)
    outcomes = []

    def run():
        try:
            outcomes.append(refresh().passages.trained)
        except UnavailableError:
            outcomes.append(0)

    threads = [threading.Thread(target=run) for _ in range(2)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert sorted(outcomes) == [0, 3]
    assert (Store(location).current().number, lorakiln.verify(location).problems) == (1, [])


def test_wrong_credentials_are_found_before_any_work(bake, corpus, bucket, stages_run, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-key")
    if not servers.is_real_s3():
        pytest.skip("moto's server takes any key")
    with pytest.raises(StoreError, match=r"can't list s3://.*signature"):
        bake(corpus, bucket)
    assert stages_run == []


def test_a_store_that_cannot_be_written_is_found_before_any_work(faults, refresh, stages_run):
    def read_only(verb, name):
        if verb in WRITES:
            raise PermissionError(errno.EACCES, "Access Denied")

    faults.before = read_only
    with pytest.raises(StoreError, match=r"can't write .*Access Denied"):
        refresh()
    assert stages_run == []


def test_a_server_that_ignores_conditional_writes_is_found_before_any_work(
    faults, refresh, location, stages_run
):
    files = Store(location).files
    faults.before = lambda verb, name: verb == "create" and files.delete(name)
    with pytest.raises(StoreError, match="ignores conditional writes"):
        refresh()
    assert stages_run == []
