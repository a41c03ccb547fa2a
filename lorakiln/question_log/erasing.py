"""Removes from a log the answers that drew on erased documents, and all feedback on them.

The answers' ids are noted before any file is rewritten, and whoever writes a file looks at the
notes and the store's tombstones afterwards. So of an eraser and a writer, one sees the other.
"""

import logging
from collections.abc import Callable, Collection
from datetime import UTC, datetime

import pyarrow.compute as pc

from lorakiln.question_log.files import ERASED, LogFiles, without, written
from lorakiln.question_log.rows import passages_of
from lorakiln.question_log.tidying import delete_temporaries
from lorakiln.question_log.tombstones import erased_ids
from lorakiln.store.erasure import Erasure

log = logging.getLogger(__name__)

SAME_SKETCH = 0.75


def condemn(
    files: LogFiles,
    passages: dict[str, set[str]],
    stored: Callable[[str], bool],
    is_quoted: Callable[[str], bool],
) -> None:
    """Notes for a purge the rows that only a document's text can show to be about it.

    Those quote it, or drew on a passage like one of its `passages` (word hashes, by text key) under
    an id that isn't `stored` any more.
    """
    ids, former = set[str](), set[str]()
    for _, table in files.tables():
        for column in ("question", "answer", "comment"):
            quotes = [text for text in table[column].unique().to_pylist() if is_quoted(text or "")]
            ids.update(
                table.filter(pc.field(column).isin(quotes))["id"].to_pylist() if quotes else ()
            )
        sources = passages_of(table).group_by(["document", "text_key", "sketch"])
        for each in sources.aggregate([]).to_pylist():
            if not stored(each["document"]) and _is_among(each, passages):
                former.add(each["document"])
    for _, table in files.tables() if former else ():
        named = pc.field("document").isin(former) | pc.field("corrects").isin(former)
        ids.update(passages_of(table).filter(named)["id"].to_pylist())
    _note(files, ids)


def _is_among(source: dict[str, str], passages: dict[str, set[str]]) -> bool:
    sketch = set(source["sketch"].split())
    shared = max((len(sketch & words) for words in passages.values()), default=0)
    return source["text_key"] in passages or shared >= max(1, SAME_SKETCH * len(sketch))


def _note(files: LogFiles, ids: Collection[str]) -> None:
    if new := set(ids) - files.erased():
        files.note(ERASED, datetime.now(UTC), sorted(new))


def purge(files: LogFiles, erasure: Erasure) -> int:
    _note(files, erased_ids(files, erasure))
    removed = 0
    while count := _remove(files, files.erased()):  # again, as a rival may have put rows back
        removed += count
    delete_temporaries(files)
    for name in [name for name in files.damaged if written(name)]:
        log.warning("deleted %s/%s: it is damaged, and may hold erased text", files.uri, name)
        files.delete(name)
        del files.damaged[name]
    return removed


def _remove(files: LogFiles, ids: frozenset[str]) -> int:
    removed = 0
    for name, table in files.tables() if ids else ():
        if len(kept := without(table, ids)) < len(table):
            files.replace([name], kept)
            removed += len(table) - len(kept)
    return removed
