"""Removes a document from every snapshot, deletes all that was made from it, and keeps it out."""

import difflib
import logging
from collections.abc import Iterator
from contextlib import suppress

from lorakiln.maintenance.gc import Sweep
from lorakiln.maintenance.reviser import Reviser
from lorakiln.maintenance.traces import Traces
from lorakiln.objects.base import STORE_MARKER
from lorakiln.objects.locate import Location
from lorakiln.question_log.erasing import is_logged, with_log_erased
from lorakiln.question_log.files import LogFiles
from lorakiln.schemas.errors import DamagedError, InputError
from lorakiln.schemas.results import EraseReport
from lorakiln.schemas.snapshot import (
    Snapshot,
    Tombstone,
    tombstone_id,
)
from lorakiln.store.index import put_index
from lorakiln.store.lease import Lease
from lorakiln.store.store import Store
from lorakiln.store.tombstones import merged

log = logging.getLogger(__name__)


def erase(
    document: str, store: Location, *, undo: bool = False, question_log: Location | None = None
) -> EraseReport:
    """Erases a document from every snapshot of the store, and keeps later bakes from adding it.

    `document` may also be the id of a correction. Run again, it finishes an interrupted erase.
    `undo` only lets the document be baked again. `question_log` loses the rows that came from it.
    """
    target = Store(store)
    logged = None if question_log is None else LogFiles(question_log, target)
    if not target.files.exists(STORE_MARKER):  # with it, a first bake may have left text behind
        target.current()
    with Lease(target, "erase") as lease:
        lease.acquire()
        if undo:
            report = _undo(document, target)
        elif latest := target.snapshots.latest():
            report = _erase(document, target, latest, lease, logged)
        else:
            report = _erase_uncommitted(document, target, lease)
    if logged and not undo:
        report = with_log_erased(report, logged, target)
    for warning in report.warnings:
        log.warning("%s", warning)
    return report


def _erase(
    document: str, store: Store, latest: Snapshot, lease: Lease, logged: LogFiles | None
) -> EraseReport:
    reviser = Reviser(store, store.snapshots.history(latest), document)
    revised = reviser.revised()
    traces = Traces(store, reviser.documents)
    is_held = traces.texts or revised or _has_stray_correction(store, reviser)
    if not (is_held or (logged and is_logged(logged, document))):
        _require_erased(document, store, reviser.all_documents)

    tombstones = _bury(document, store, reviser.own_versions | traces.versions)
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
    kept = reviser.snapshots.values()
    sweep = Sweep(store, [*kept, record])
    garbage = traces.to_delete(sweep)
    traces.keep_the_rest()
    needed = bool(garbage or revised or tombstones != latest.tombstones)
    sweep.commit_and_delete(lease, record if needed else None, garbage)
    warnings = [*_losses(latest, record)]
    warnings += _warnings(store, traces, any(each.warmup for each in kept))
    number = latest.number + needed
    return EraseReport(number, sorted(reviser.documents), len(revised), len(garbage), warnings)


def _erase_uncommitted(document: str, store: Store, lease: Lease) -> EraseReport:
    """Erases from a store without a snapshot. Its first record will take the tombstone over."""
    traces = Traces(store, {document})
    if not traces.texts:
        _require_erased(document, store, traces.other_documents)
    _bury(document, store, traces.versions)
    store.runs.scrub({document})
    garbage = traces.to_delete(sweep := Sweep(store, []))
    traces.keep_the_rest()
    sweep.commit_and_delete(lease, None, garbage)
    return EraseReport(0, [document], 0, len(garbage), [*_warnings(store, traces, False)])


def _require_erased(document: str, store: Store, others: set[str]) -> None:
    """Raises for a document of which the store has nothing, unless it was erased, or may be."""
    is_erased = any(each.id == tombstone_id(document) for each in store.tombstones())
    if not (is_erased or store.snapshots.tombstones.gaps.read()):
        nearest = difflib.get_close_matches(document, others, n=1)
        hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
        raise InputError(f"{store.uri} has no document {document!r}{hint}")


def _bury(document: str, store: Store, versions: set[str]) -> list[Tombstone]:
    """Adds the document's tombstone to the store's list, and returns them all."""
    tombstones = merged([*store.tombstones(), Tombstone(tombstone_id(document), [*versions])])
    store.snapshots.tombstones.replace(tombstones)
    return tombstones


def _has_stray_correction(store: Store, reviser: Reviser) -> bool:
    """Says whether a table that no snapshot names has it, as an interrupted `correct` leaves."""
    for name in store.files.names("corrections"):
        with suppress(DamagedError):
            if any(map(reviser.is_erased, store.corrections.read(name))):
                return True
    return False


def _undo(document: str, store: Store) -> EraseReport:
    latest, tombstones, listed = (
        store.snapshots.latest(),
        store.tombstones(),
        store.snapshots.tombstones,
    )
    others = [each for each in tombstones if each.id != tombstone_id(document)]
    if others == tombstones:
        raise InputError(f"{store.uri} has no erased document {document!r}")
    listed.gaps.clear(listed.gaps.read())  # or a bake would recognise the document again
    listed.replace(others)
    record = latest and store.snapshots.commit(latest.following("erase", tombstones=others))
    return EraseReport(record.number if record else 0, [document], 0, 0, [])


def _losses(before: Snapshot, after: Snapshot) -> Iterator[str]:
    """Says what else has gone with the document."""
    if before.recipe.train.scope == "corpus" and before.baked and after.passages > after.baked == 0:
        yield "the corpus's adapter had learned it, so all passages are unbaked until the next bake"
    if before.query_encoder and not after.query_encoder:
        yield "the tuned query encoder had learned it, and is gone; run tune-retriever again"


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
