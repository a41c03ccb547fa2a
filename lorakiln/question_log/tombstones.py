"""Finds the rows of a log that came from what a store's tombstones say was erased."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from lorakiln.question_log.files import LogFiles
from lorakiln.question_log.rows import passages_of
from lorakiln.store.erasure import Erasure

LATEST_ANSWER = timedelta(hours=1)
"""An answer that isn't in the log this long after its feedback has expired, or was lost."""


def erased_ids(files: LogFiles, erasure: Erasure) -> set[str]:
    """Returns the ids of the rows that came, or may have come, from what was erased."""
    if not erasure.hashes:
        return set()
    until: dict[str, datetime] = {}
    answered, rated, long_ago = [], set(), datetime.now(UTC) - LATEST_ANSWER
    for _, table in files.tables():
        for document, version, time in origins(table):
            if erasure.covers(document, version):
                until[document] = max(time, until.get(document, time))
        is_answer = pc.field("kind") == "answer"
        answered += table.filter(is_answer)["id"].chunks
        rated |= {*table.filter(~is_answer & (pc.field("time") < long_ago))["id"].to_pylist()}
    # Without its answer, nothing shows whose text a comment quotes.
    feedback = pa.table({"id": pa.array(rated, pa.string())})
    is_known = pc.is_in(feedback["id"], pa.chunked_array(answered, pa.string()))
    ids = set(feedback.filter(pc.invert(is_known))["id"].to_pylist())
    # A former id takes its earlier versions along, but not a document that was given it later.
    for _, table in files.tables() if until else ():
        passages = passages_of(table)
        for column in ("document", "corrects"):
            found = passages.filter(pc.field(column).isin(list(until)))
            columns = found.select(["id", column, "time"]).to_pydict().values()
            ids |= {id for id, name, time in zip(*columns, strict=True) if time <= until[name]}
    return ids


def origins(table: pa.Table) -> Iterator[tuple[str, str | None, datetime]]:
    """Yields each document and version that the answers drew on, and when they last did."""
    passages = passages_of(table)
    for column in ("document", "corrects"):
        named = passages.filter(pc.field(column).is_valid())
        for each in named.group_by([column, "version"]).aggregate([("time", "max")]).to_pylist():
            yield each[column], each["version"], each["time_max"]
