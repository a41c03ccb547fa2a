"""Removes from a log the answers that drew on erased documents, and all feedback on them.

The answers' ids are noted before any file is rewritten, and whoever writes a file looks at the
notes and the store's tombstones afterwards. So of an eraser and a writer, one sees the other.
"""

import logging
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from lorakiln.objects.locate import Location
from lorakiln.question_log.files import ERASED, LogFiles, without, written
from lorakiln.question_log.rows import passages_of
from lorakiln.question_log.tidying import delete_temporaries
from lorakiln.schemas.snapshot import Snapshot, Tombstone, tombstone_id
from lorakiln.store.store import Store

log = logging.getLogger(__name__)

LATEST_ANSWER = timedelta(hours=1)
"""An answer that isn't in the log this long after its feedback has expired, or was lost."""


@dataclass(frozen=True)
class Erasure:
    """Holds the hashes by which tombstones know the erased documents and corrections."""

    hashes: frozenset[str] = frozenset()

    @classmethod
    def of(cls, store: Store, snapshot: Snapshot, more: Iterable[Tombstone] = ()) -> Self:
        hashes = {h for each in (*snapshot.tombstones, *more) for h in (each.id, *each.versions)}
        # A correction can be made again under its id, while its tombstone stays.
        corrections = store.corrections.read(snapshot.corrections) if hashes else []
        return cls(frozenset(hashes - {tombstone_id(each.id) for each in corrections}))

    def covers(self, document: str, version: str | None) -> bool:
        return version in self.hashes or tombstone_id(document) in self.hashes


def erase_from_log(
    location: Location, documents: Collection[str], store: Store | None = None
) -> int:
    """Removes all rows that came from the documents or corrections, and returns their number.

    With the store, it also goes by the tombstones, which know former ids that `gc` has forgotten.
    """
    known = Erasure.of(store, store.current()).hashes if store else frozenset()
    return purge(LogFiles(location, store), Erasure(known | {*map(tombstone_id, documents)}))


def purge(files: LogFiles, erasure: Erasure) -> int:
    if ids := erased_ids(files, erasure) - files.erased():
        files.note(ERASED, datetime.now(UTC), sorted(ids))
    removed = 0
    while count := _remove(files, files.erased()):  # again, as a rival may have put rows back
        removed += count
    delete_temporaries(files)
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
    answered, rated, long_ago = [], set(), datetime.now(UTC) - LATEST_ANSWER
    for _, table in files.tables():
        for document, version, time in _origins(table):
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
            found = passages.filter(pc.field(column).isin(list(until))).to_pylist()
            ids |= {each["id"] for each in found if each["time"] <= until[each[column]]}
    return ids


def _origins(table: pa.Table) -> Iterator[tuple[str, str | None, datetime]]:
    """Yields each document and version that the answers drew on, and when they last did."""
    passages = passages_of(table)
    for column in ("document", "corrects"):
        named = passages.filter(pc.field(column).is_valid())
        for each in named.group_by([column, "version"]).aggregate([("time", "max")]).to_pylist():
            yield each[column], each["version"], each["time_max"]


def _remove(files: LogFiles, ids: frozenset[str]) -> int:
    removed = 0
    for name, table in files.tables() if ids else ():
        if len(kept := without(table, ids)) < len(table):
            files.replace([name], kept)
            removed += len(table) - len(kept)
    return removed
