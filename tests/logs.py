"""Answers for a question log, made of a store's real passages, and ways to look at the log."""

import io
import time
import uuid
from dataclasses import replace
from functools import cache

import pyarrow.parquet as pq

from lorakiln import Answer, Source
from lorakiln.objects.locate import locate
from lorakiln.question_log.files import LogFiles
from lorakiln.question_log.writer import QuestionLogWriter
from lorakiln.store.store import Store

_located = cache(locate)


def answer(store, document, position=0, unused=()):
    """An answer read from that passage of the latest snapshot, or with None an abstention."""
    snapshot = (store := Store(store)).current()
    held = [p for part in snapshot.parts for p in store.parts.passages(part.passages)]
    sources = {
        (p.document, p.position): Source(p.document, p.title, p.text, 1, 0, None, p.position)
        for p in held
    }
    for c in store.corrections.read(snapshot.corrections):
        sources[c.id, 0] = Source(c.id, c.question, c.answer, 1, 0, None)
    used = [replace(sources[document, position], route="text")] if document else []
    others = [replace(sources[each, 0], route="unused") for each in unused]
    text = used[0].text if used else "I don't know."
    return Answer(text, not used, "auto", snapshot.number, used + others, confidence=0.5)


def ask(log, store, document, times=1, position=0, question="What is it?"):
    """Logs that many answers, and returns their ids."""
    ids, given = [uuid.uuid4().hex for _ in range(times)], answer(store, document, position)
    with QuestionLogWriter(log, Store(store)) as writer:
        for id in ids:
            writer.record(id, question, given, 0.1)
    return ids


def tables(log):
    return [e.name for e in _located(log).entries() if e.name.endswith(".parquet")]


def double(log, store):
    """Leaves the first file's rows in a second file too, as an interrupted merge does."""
    files = LogFiles(log, Store(store))
    files.replace(["gone"], files.read(tables(log)[0]))


def rows(log):
    while True:
        try:
            read = [pq.read_table(io.BytesIO(_located(log).read(name))) for name in tables(log)]
        except FileNotFoundError:  # a running writer has merged it
            continue
        return sorted((row for table in read for row in table.to_pylist()), key=lambda r: r["time"])


def ids(log):
    return [row["id"] for row in rows(log)]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
