"""Takes a document out of every snapshot, deletes all that came of it, and keeps it out."""

import difflib
import logging
from collections.abc import Iterator

from lorakiln.maintenance.revise import Reviser
from lorakiln.maintenance.sweep import Sweep
from lorakiln.maintenance.traces import Traces
from lorakiln.objects.locate import Location
from lorakiln.schemas.errors import InputError
from lorakiln.schemas.results import EraseReport
from lorakiln.schemas.snapshot import Snapshot, Tombstone, tombstone_id
from lorakiln.store.indexing import put_index
from lorakiln.store.lease import Lease
from lorakiln.store.store import Store

log = logging.getLogger(__name__)


def erase(document: str, store: Location, *, undo: bool = False) -> EraseReport:
    """Run again, it finishes an erase that was interrupted. `undo` only lets the document back."""
    target = Store(store)
    target.current()
    with Lease(target, "erase") as lease:
        lease.acquire()
        report = _undo(document, target) if undo else _erase(document, target, lease)
    for warning in report.warnings:
        log.warning("%s", warning)
    return report


def _erase(document: str, store: Store, lease: Lease) -> EraseReport:
    latest = store.current()
    reviser = Reviser(store, store.snapshots.history(latest), document)
    own, others = _tombstones(latest, document)
    revised = reviser.revised()
    traces = Traces(store, reviser.documents)
    if not (own or traces.is_known or revised):
        nearest = difflib.get_close_matches(document, reviser.all_documents, n=1)
        hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
        raise InputError(f"{store.uri} has no document {document!r}{hint}")

    versions = sorted({*reviser.own_versions, *(own.versions if own else ())})
    tombstones = [*others, Tombstone(tombstone_id(document), versions)]
    record = revised.get(latest.number, latest).following("erase", tombstones=tombstones)
    if revised:
        earlier = [s for n, s in store.snapshots.revised(latest).items() if n >= latest.oldest]
        revisions = {each.number: each for each in earlier} | revised
        embeddings = [part.embeddings for part in record.parts]
        changes = {
            "revisions": store.snapshots.put_revisions(list(revisions.values())),
            "index": record.index or (put_index(store, embeddings) if record.passages else None),
        }
        record = record.model_copy(update=changes)
    store.runs.scrub(reviser.documents)
    sweep = Sweep(store, [*reviser.sound(), record])
    doomed = traces.doomed(sweep)
    needed = bool(doomed or revised or own not in tombstones)
    sweep.carry_out(lease, record if needed else None, doomed)
    warnings = list(_warnings(store, traces, any(each.warmup for each in reviser.sound())))
    number = latest.number + needed
    return EraseReport(number, sorted(reviser.documents), len(revised), len(doomed), warnings)


def _undo(document: str, store: Store) -> EraseReport:
    own, others = _tombstones(latest := store.current(), document)
    if own is None:
        raise InputError(f"{store.uri} has no erased document {document!r}")
    record = store.snapshots.commit(latest.following("erase", tombstones=others))
    return EraseReport(record.number, [document], 0, 0, [])


def _tombstones(snapshot: Snapshot, document: str) -> tuple[Tombstone | None, list[Tombstone]]:
    others = {tombstone.id: tombstone for tombstone in snapshot.tombstones}
    return others.pop(tombstone_id(document), None), list(others.values())


def _warnings(store: Store, traces: Traces, warmed_up: bool) -> Iterator[str]:
    if sharers := sorted(traces.sharers):
        more = f" and {len(sharers) - 5} more" if len(sharers) > 5 else ""
        yield f"some of its text stays, because it is also in {', '.join(sharers[:5])}{more}"
    if warmed_up or store.warmups.latest():
        yield "the store's warm-up may have been trained on its text; if so, make a new one"
    if (versioned := store.files.keeps_versions()) is not False:
        keeps = "keeps versions" if versioned else "may keep versions (its settings can't be read)"
        yield (
            f"the bucket of {store.uri} {keeps}, so the deleted objects can be restored until "
            "you remove their noncurrent versions"
        )
