"""Removes from a log the answers that drew on erased documents, and all feedback on them.

The answers' ids are noted before any file is rewritten, and whoever writes a file looks at the
notes and the store's tombstones afterwards. So of an eraser and a writer, one sees the other.
"""

import logging
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime

from lorakiln.objects.locate import Location
from lorakiln.question_log.files import ERASED, LogFiles, without, written
from lorakiln.question_log.tidying import delete_temporaries
from lorakiln.question_log.tombstones import erased_ids, origins
from lorakiln.schemas.results import EraseReport
from lorakiln.schemas.snapshot import tombstone_id
from lorakiln.store.erasure import Erasure
from lorakiln.store.store import Store

log = logging.getLogger(__name__)


def erase_from_log(
    location: Location, documents: Collection[str], store: Store | None = None
) -> int:
    """Removes all rows that came from the documents or corrections, and returns their number.

    With the store, it also goes by the tombstones, which know former ids that `gc` has forgotten.
    """
    latest = store.snapshots.latest() if store else None
    known = Erasure.of(store, latest).hashes if store and latest else frozenset()
    return purge(LogFiles(location, store), Erasure(known | {*map(tombstone_id, documents)}))


def is_logged(files: LogFiles, document: str) -> bool:
    """Says whether an answer drew on the document, which the store may have lost all trace of."""
    return any(id == document for _, table in files.tables() for id, _, _ in origins(table))


def with_log_erased(report: EraseReport, files: LogFiles, store: Store) -> EraseReport:
    """Finishes an erase that the store has committed, and adds to its report."""
    rows = erase_from_log(files.uri, report.documents, store)
    warnings = []
    if not files.exists():
        warnings.append(f"{files.uri} holds no question log; check the path, and erase again")
    elif files.keeps_versions() is not False:
        warnings.append(
            f"the bucket of {files.uri} may keep versions, so the log's deleted rows can be "
            "restored until you remove its noncurrent versions"
        )
    return replace(report, log_rows=rows, warnings=report.warnings + warnings)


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


def _remove(files: LogFiles, ids: frozenset[str]) -> int:
    removed = 0
    for name, table in files.tables() if ids else ():
        if len(kept := without(table, ids)) < len(table):
            files.replace([name], kept)
            removed += len(table) - len(kept)
    return removed
