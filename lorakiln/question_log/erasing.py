"""Removes from a log the answers that drew on erased documents, and all feedback on them.

The answers' ids are noted before any file is rewritten, and whoever writes a file looks at the
notes and the store's tombstones afterwards. So of an eraser and a writer, one sees the other.
"""

import logging
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from lorakiln.question_log.files import LogFiles, written
from lorakiln.question_log.rows import IS_ANSWER, ids_of, passages_of, without
from lorakiln.store.erasure import Erasure

log = logging.getLogger(__name__)

SAME_SKETCH = 0.75
LATEST_ANSWER = timedelta(hours=1)
"""An answer that isn't in the log this long after its feedback has expired, or was lost."""


def purge(files: LogFiles, erasure: Erasure) -> int:
    """Removes the rows of all that is erased or marked as such, and returns their number."""
    files.mark_erased(erased_ids(files, erasure))
    removed = 0
    while count := _remove(files, files.erased()):  # again, as a rival may have put rows back
        removed += count
    files.delete_temporaries()
    for name in [name for name in files.damaged if written(name)]:
        log.warning("deleted %s/%s: it is damaged, and may hold erased text", files.uri, name)
        files.delete(name)
        del files.damaged[name]
    return removed


def erased_ids(files: LogFiles, erasure: Erasure) -> set[str]:
    """Returns the ids of the rows that came, or may have come, from what was erased."""
    if not erasure.hashes:
        return set()
    until: dict[str, datetime] = {}
    orphans, long_ago = set[str](), datetime.now(UTC) - LATEST_ANSWER
    for _, table in files.tables():
        for document, version, time in origins(table):
            if erasure.covers(document, version):
                until[document] = max(time, until.get(document, time))
        orphans |= ids_of(table, ~IS_ANSWER & (pc.field("time") < long_ago))
    ids = set[str]()
    for _, table in files.tables() if until or orphans else ():
        # Without its answer, nothing shows whose text a comment quotes.
        orphans -= ids_of(table, IS_ANSWER)
        # A former id takes its earlier versions along, but not a document that was given it later.
        ids |= _drawing_on(table, until)
    return ids | orphans


def quoting_ids(files: LogFiles, is_quoted: Callable[[str], bool]) -> Iterator[str]:
    """Yields the ids of the rows whose question, answer or comment quotes a document."""
    for _, table in files.tables():
        for column in ("question", "asked", "answer", "comment"):
            texts = table[column].drop_null().unique().to_pylist()
            if quotes := list(filter(is_quoted, texts)):
                yield from ids_of(table, pc.field(column).isin(quotes))


def renamed_ids(
    files: LogFiles, passages: dict[str, set[str]], is_stored: Callable[[str], bool]
) -> Iterator[str]:
    """Yields the ids of the answers that drew on a document under an id that isn't stored any more.

    The document is recognised by its `passages`, which has their word hashes by their keys.
    """
    former: dict[str, datetime] = {}
    for _, table in files.tables():
        sources = passages_of(table).group_by(["document", "text_key", "sketch"]).aggregate([])
        for each in sources.to_pylist():
            if not is_stored(each["document"]) and _is_among(each, passages):
                former[each["document"]] = datetime.max.replace(tzinfo=UTC)
    for _, table in files.tables() if former else ():
        yield from _drawing_on(table, former)


def origins(table: pa.Table) -> Iterator[tuple[str, str | None, datetime]]:
    """Yields each document and version that the answers drew on, and when they last did."""
    passages = passages_of(table)
    for column in ("document", "corrects"):
        named = passages.filter(pc.field(column).is_valid())
        for each in named.group_by([column, "version"]).aggregate([("time", "max")]).to_pylist():
            yield each[column], each["version"], each["time_max"]


def _drawing_on(table: pa.Table, until: dict[str, datetime]) -> set[str]:
    """Returns the ids of the answers that drew on one of these documents, up to its time."""
    passages, ids = passages_of(table), set[str]()
    for column in ("document", "corrects") if until else ():
        found = passages.filter(pc.field(column).isin(list(until)))
        columns = found.select(["id", column, "time"]).to_pydict().values()
        ids |= {id for id, name, time in zip(*columns, strict=True) if time <= until[name]}
    return ids


def _is_among(source: dict[str, str], passages: dict[str, set[str]]) -> bool:
    sketch = set(source["sketch"].split())
    shared = max((len(sketch & words) for words in passages.values()), default=0)
    return source["text_key"] in passages or shared >= max(1, SAME_SKETCH * len(sketch))


def _remove(files: LogFiles, ids: frozenset[str]) -> int:
    removed = 0
    for name, table in files.tables() if ids else ():
        if len(kept := without(table, ids)) < len(table):
            files.replace([name], kept)
            removed += len(table) - len(kept)
    return removed
