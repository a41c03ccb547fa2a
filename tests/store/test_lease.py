import json
import subprocess
import sys
import time

import pytest

from lorakiln import UnavailableError
from lorakiln.store import lease
from lorakiln.store.lease import Lease
from lorakiln.store.store import Store
from tests.faults import suspend_for


@pytest.fixture
def store(location):
    return Store(location)


def leave(store, **record):
    fields = {"token": "t", "host": "far", "written": time.time()} | record
    store.files.create("lease/00000007.json", json.dumps(fields).encode())


def test_a_holder_that_renews_keeps_others_out_until_it_is_done(store, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 2)
    with Lease(store, "bake") as first:
        assert first.acquire()
        with pytest.raises(UnavailableError, match=r"another bake \(process"):
            Lease(store, "gc").acquire()
        first.require()
    monkeypatch.setattr(lease, "SECONDS", 3600)
    with Lease(store, "gc") as second:
        second.await_turn()
        assert second.acquire()
    assert len(store.files.numbers("lease")) == 2


def test_a_silent_holder_elsewhere_is_waited_for_once(store, monkeypatch, caplog):
    monkeypatch.setattr(lease, "SECONDS", 0.3)
    leave(store)
    with Lease(store, "bake") as mine:
        mine.acquire()
    assert "waiting up to" in caplog.text


def test_a_holder_that_is_dead_here_or_long_gone_is_not_waited_for(store, caplog):
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        pass
    with Lease(store, "bake") as earlier:
        earlier.acquire()
    machine = json.loads(store.files.read(max(store.files.names("lease"))))["machine"]
    records = [{"written": time.time() - 3600}, {"machine": machine, "pid": dead.pid}]
    for record in records[: 2 if sys.platform == "linux" else 1]:
        for name in list(store.files.names("lease")):
            store.files.delete(name)
        leave(store, **record)
        with Lease(store, "bake") as mine:
            mine.acquire()
    assert "waiting" not in caplog.text


def test_a_stalled_holder_cannot_renew_into_a_number_that_was_tidied_away(store, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 3600)
    monkeypatch.setattr(lease, "STALE_SECONDS", -1)
    with Lease(store, "gc") as stalled:
        stalled.acquire()
        for _ in range(2):
            with Lease(store, "bake") as other:
                other.acquire()
        suspend_for(monkeypatch, 3600)
        with pytest.raises(UnavailableError, match="took over"):
            stalled.require()
