import threading
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from lorakiln import ConfigError, Engine, StoreError
from lorakiln.objects.folder import Folder
from lorakiln.question_log import tidying, writer
from lorakiln.question_log.files import LogFiles
from lorakiln.question_log.rows import Row, table_of
from lorakiln.question_log.writer import QuestionLogWriter
from lorakiln.store.store import Store
from tests.corpora import names
from tests.logs import answer, ask, double, ids, rows, tables, until


@pytest.fixture(autouse=True)
def _quick_flushes(monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 0.01)


def test_an_engines_answer_and_its_feedback_are_written_while_serving(baked, location):
    given, before = Engine(baked).ask("What is after Zuzu?", "parametric"), names(baked)
    with QuestionLogWriter(location, Store(baked), 30) as log:
        log.record("a", "What is after Zuzu?", given, 0.25)
        log.feedback("a", "down", "Too short.")
        until(lambda: log.written == 2)
        first, second = rows(location)
    (written,) = {*names(baked)} - {*before}
    assert (log.pending, log.dropped, written.startswith("logs/")) == (0, 0, True)
    told = ("What is after Zuzu?", given.answer, "adapter", given.confidence, 0.25)
    assert told == tuple(first[c] for c in ("question", "answer", "route", "confidence", "seconds"))
    assert [p["document"] for p in first["passages"]] == [s.document for s in given.sources]
    assert [p["document"] for p in first["passages"] if p["used"]] == ["bees.md"]
    assert (second["id"], second["rating"], second["comment"]) == ("a", "down", "Too short.")


def test_any_text_is_logged_and_the_folder_reads_as_one_table(baked, tmp_path):
    with QuestionLogWriter(tmp_path, Store(baked), 30) as log:
        log.record("a\ud800", "Lone \udfff?\0", answer(baked, None), float("nan"))
        log.feedback("a\ud800", "up", "x" * 1_000_000)
        log.record("b", "No answer?", None, 0)
    table = pq.read_table(tmp_path).sort_by("time")
    assert table["question"].to_pylist() == ["Lone \\udfff?\0", None]
    assert table["comment"][1].as_py() == "x" * 4000 + "\u2026"
    assert (log.written, log.dropped) == (2, 1)


def test_a_bad_place_or_retention_is_refused_at_the_start(baked, tmp_path):
    (tmp_path / "link").symlink_to(baked)
    for place in (baked, baked / "log", tmp_path / "link" / "log", baked.parent):
        with pytest.raises(ConfigError, match="the store"):
            QuestionLogWriter(place, Store(baked), 30)
    for days in (0, -1, float("nan")):
        with pytest.raises(ConfigError, match="above 0"):
            QuestionLogWriter(tmp_path / "log", Store(baked), days)
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="can't write to the question log"):
        QuestionLogWriter(tmp_path / "file", Store(baked), 30).__enter__()


def test_an_outage_costs_only_what_the_buffer_cannot_hold(baked, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(writer, "MAX_PENDING", 3)
    real, is_down = Folder.create, threading.Event()

    def create(*arguments):
        if is_down.is_set():
            raise OSError(5, "Input/output error")
        return real(*arguments)

    monkeypatch.setattr(Folder, "create", create)
    with QuestionLogWriter(tmp_path, Store(baked), 30) as log:
        is_down.set()
        for id in "abcde":
            log.feedback(id, "up")
        until(lambda: "can't be written" in caplog.text)
        assert (log.pending, log.dropped, caplog.text.count("dropping rows")) == (3, 2, 1)
        is_down.clear()
        until(lambda: log.written == 3)
        is_down.set()
        log.feedback("f", "up")
    assert ids(tmp_path) == list("abc")
    assert "1 rows never reached" in caplog.text


def test_a_hanging_log_holds_up_neither_a_request_nor_the_exit(baked, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "EXIT_SECONDS", 0.01)
    hanging, released = threading.Event(), threading.Event()
    with QuestionLogWriter(tmp_path, Store(baked), 30) as log:
        monkeypatch.setattr(log._files, "replace", lambda *_: hanging.set() or released.wait())
        log.feedback("a", "up")
        hanging.wait()
        log.feedback("b", "up")
        log.forget([])
    assert log.pending == 2
    released.set()


def test_rows_expire_at_the_start_and_while_serving(baked, tmp_path, monkeypatch):
    def aged(**days):
        now = datetime.now(UTC)
        return table_of([Row(id, "answer", now - timedelta(age)) for id, age in days.items()])

    LogFiles(tmp_path, Store(baked)).replace([], aged(a=40))
    LogFiles(tmp_path, Store(baked)).replace([], aged(b=30.1, c=29.9, d=1))
    with QuestionLogWriter(tmp_path, Store(baked), 30):
        until(lambda: ids(tmp_path) == ["c", "d"])
        monkeypatch.setattr(tidying, "time", SimpleNamespace(time=lambda: time.time() + 86400))
        until(lambda: ids(tmp_path) == ["d"])


def test_several_servers_files_are_merged_and_no_row_is_lost_or_doubled(
    baked, tmp_path, monkeypatch
):
    clock = SimpleNamespace(time=lambda now=time.time(): now)  # noqa: B008 (it stands still)
    monkeypatch.setattr(tidying, "time", clock)
    (tmp_path / "notes.txt").write_text("Somebody else's.")
    logs = [QuestionLogWriter(tmp_path, Store(baked), 30) for _ in range(3)]
    with logs[0], logs[1], logs[2]:
        until(lambda: not any(log._is_unchecked for log in logs))
        for n in range(12):
            logs[n % 3].feedback(str(n), "up")
            until(lambda: not any(log.pending for log in logs))
        assert len(tables(tmp_path)) == 12
        clock.time = lambda later=clock.time() + tidying.TURN_SECONDS: later  # noqa: B008
        until(lambda: len(tables(tmp_path)) <= 2)  # two, at midnight
    assert ids(tmp_path) == list(map(str, range(12)))
    assert (tmp_path / "notes.txt").exists()


def test_rows_that_an_interrupted_merge_left_twice_become_one(baked, tmp_path):
    (id,) = ask(tmp_path, baked, "bees.md")
    double(tmp_path, baked)
    assert ids(tmp_path) == [id, id]
    ask(tmp_path, baked, None, times=0)
    assert ids(tmp_path) == [id]
